"""Which sites a traced call runs on, and whether its fields can be read from all of them."""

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


def subset_of_call(
    name: str, sites: Sites, uses: Sequence[Use], trace: SiteTrace, program: SiteProgram
) -> Subset:
    """That of one member, whose `uses` say what it stores."""
    placed = [use for use in uses if sites.domains([use.storage])]
    stored = {_domain(use).subset: use.label for use in placed if use.written}
    halves = {_domain(use).subset: use.label for use in placed if _domain(use).subset != "full"}
    if not trace.has_shift:
        _check_pairing(name, placed, halves, stored, trace, program)
        return next(iter(halves), "full")
    if len(stored) > 1:
        found = " and ".join(f"{label} is {subset}" for subset, label in stored.items())
        raise ValueError(f"{name}: with a shift, the stored fields share one subset, but {found}.")

    by_identity: dict[object, Use] = {}
    for use in uses:
        by_identity.setdefault(use.storage.identity, use)
    slots = list(by_identity.values())
    periods, subset = periods_of(sites.reference_field), next(iter(stored), None)
    recalled = [SlotRead(slot, offset, frozenset()) for slot, offset in trace.recalled]
    for read in recalled:
        for slot in set(program.overlap.stores_under(read.slot)) - {read.slot}:
            _check_crossing(name, slots[slot], read, periods)
    for read in [*program.slot_reads.values(), *recalled]:
        if (use := slots[read.slot]) not in placed or (held := _domain(use)).subset == "full":
            continue
        _check_crossing(name, use, read, periods)
        needed = SUBSETS[1 + (held.parities[0] + sum(read.offset[:4])) % 2]
        if needed != (subset := subset or needed):
            raise ValueError(
                f"{name}: {use.label} is {held.subset}, and lacks the parity at the offset "
                f"{_text(read, held)} from the call's {subset} sites. An odd number of steps "
                "changes the parity. Pass the other half, or the full field."
            )
    _check_stores(name, slots, program, periods)
    return subset or next(iter(halves), "full")


def _check_crossing(name: str, use: Use, read: SlotRead, periods: Sequence[int]) -> None:
    if _crosses_odd_extent(read, periods):
        raise ValueError(
            f"{name}: {use.label} has one parity, and is shifted along an odd extent of "
            f"{periods[:4]}, across whose boundary a neighbour has the site's own parity. "
            "Use full fields."
        )


def _check_pairing(
    name: str,
    placed: Sequence[Use],
    halves: dict[Subset, str],
    stored: dict[Subset, str],
    trace: SiteTrace,
    program: SiteProgram,
) -> None:
    """Without a shift, even pairs with odd element by element, and a full field lends one half."""
    full = [use.label for use in placed if _domain(use).subset == "full"]
    if halves and "full" in stored:
        subset, other = next(iter(halves.items()))
        raise ValueError(
            f"{name}: {stored['full']} is full but {other} has only its {subset} sites, so "
            f"{stored['full']} can only be read. To store that half, pass its .{subset}."
        )
    if len(halves) > 1 and (full or any(trace.are_fields) or program.has_coordinates):
        what = (
            f"The full field {full[0]}"
            if full
            else "A returned value"
            if any(trace.are_fields)
            else "latred.coordinate"
        )
        raise ValueError(
            f"{name}: {halves['even']} is even and {halves['odd']} is odd, so they have different "
            f"sites. {what} needs fields with the same sites, or a shift between them."
        )


def _check_stores(
    name: str, slots: Sequence[Use], program: SiteProgram, periods: Sequence[int]
) -> None:
    """No site may read what another writes."""
    for read in (read for read in program.slot_reads.values() if any(read.offset)):
        is_crossing = _crosses_odd_extent(read, periods)
        stays = sum(read.offset[:4]) % 2 == 0 or is_crossing
        for slot in program.overlap.stores_under(read.slot, stays):
            if not read.reals.isdisjoint(program.stored(slot)):
                raise ValueError(
                    f"{name}: {slots[slot].label} is stored, and overlaps what is loaded at the "
                    f"offset {_text(read, _domain(slots[read.slot]))}, so the result would "
                    "depend on the order of the sites. Store to a second field."
                )


def _crosses_odd_extent(read: SlotRead, periods: Sequence[int]) -> bool:
    return any(step and period % 2 for step, period in zip(read.offset[:4], periods, strict=False))


def _domain(use: Use) -> Domain:
    return use.storage.domain  # type: ignore[return-value]


def _text(read: SlotRead, domain: Domain) -> str:
    return str(read.offset[: len(domain.lattice.dims)] + read.offset[4:] * bool(domain.ls))
