"""Which sites a traced call runs on, if it can be one pass."""

from __future__ import annotations

from collections.abc import Sequence

from latred.arguments.checks import Use
from latred.compiler.scalars.site_program import SiteProgram, SlotRead
from latred.compiler.site_trace import SiteTrace
from latred.fusions.sites import Sites
from latred.geometry.domain import SUBSETS, Domain, Subset
from latred.storage.storage import Storage


def periods_of(field: Storage) -> tuple[int, ...]:
    """After how many steps each axis comes round. On `.local` fields that is the rank's share."""
    if not field.domain:
        return (1,) * 5
    return (
        *field.domain.geometry()["global_extent" if field.comm else "extent"],
        field.domain.ls or 1,
    )


def shortest(read: SlotRead, periods: Sequence[int]) -> SlotRead:
    """The same read, by the shortest way round. A short way stays, and so does the kernel."""
    steps = zip(read.offset, periods, strict=True)
    return read._replace(
        offset=tuple(n if 2 * abs(n) <= p else (n + p // 2) % p - p // 2 for n, p in steps)
    )


class NeedsPasses(Exception):
    """One pass over the sites of one subset cannot do all that the body does."""


def subset_of_call(
    sites: Sites, uses: Sequence[Use], trace: SiteTrace, program: SiteProgram
) -> Subset:
    """That of one member, whose `uses` say what it stores."""
    placed = [use for use in uses if sites.domains([use.storage])]
    stored = list(dict.fromkeys(_domain(use).subset for use in placed if use.written))
    subsets = list(dict.fromkeys(_domain(use).subset for use in placed))
    halves = [subset for subset in subsets if subset != "full"]
    if not trace.has_shift:
        # Even pairs with odd element by element, and a full field lends one half.
        asks_where = "full" in subsets or any(trace.are_fields) or program.has_coordinates
        _require(not (halves and "full" in stored) and not (len(halves) > 1 and asks_where))
        return next(iter(halves), "full")
    _require(len(stored) <= 1)

    slots = list({use.storage.identity: use for use in uses}.values())
    periods, subset = periods_of(sites.reference_field), next(iter(stored), None)
    recalled = [SlotRead(slot, offset, frozenset()) for slot, offset in trace.recalled]
    for read in recalled:
        if set(program.overlap.stores_under(read.slot)) - {read.slot}:
            _require(not _crosses_odd_extent(read, periods))
    for read in [*program.slot_reads.values(), *recalled]:
        if (use := slots[read.slot]) in placed and (held := _domain(use)).subset != "full":
            needed = SUBSETS[1 + (held.parities[0] + sum(read.offset[:4])) % 2]
            subset = subset or needed
            _require(needed == subset and not _crosses_odd_extent(read, periods))

    for read in (read for read in program.slot_reads.values() if any(read.offset)):
        stays = sum(read.offset[:4]) % 2 == 0 or _crosses_odd_extent(read, periods)
        for slot in program.overlap.stores_under(read.slot, stays):
            _require(read.reals.isdisjoint(program.stored(slot)))  # or sites would race
    return subset or next(iter(halves), "full")


def _require(condition: bool) -> None:
    if not condition:
        raise NeedsPasses


def _crosses_odd_extent(read: SlotRead, periods: Sequence[int]) -> bool:
    return any(step and period % 2 for step, period in zip(read.offset[:4], periods, strict=False))


def _domain(use: Use) -> Domain:
    return use.storage.domain  # type: ignore[return-value]
