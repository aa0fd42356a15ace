"""The functor of the kernel that takes whole sites."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from latred.backends import abi
from latred.backends.functor import Functor
from latred.compiler.cpp.expressions import flag
from latred.compiler.cpp.site_functor import site_functor
from latred.compiler.scalars.site_program import SiteProgram, SlotRead
from latred.compiler.statements.kinds import Statements
from latred.compiler.statements.order import ordered
from latred.compiler.statements.room import Room, room_of
from latred.compiler.statements.staged import GROUP
from latred.lazy import lazy
from latred.storage.storage import Storage


class Sharing(Enum):
    """Which of the call's sites have one value of a field."""

    NONE = auto()
    FIFTH = auto()
    BOX = auto()


class Holding(Enum):
    """Which sites a field holds: those of a call on all sites or on one parity, or more."""

    ALL = auto()
    ONE_PARITY = auto()
    BOTH_PARITIES = auto()


@dataclass(eq=False, kw_only=True)
class SiteFunctor(Functor):
    program: SiteProgram
    sharing: tuple[Sharing, ...]  # of each slot
    holding: tuple[Holding, ...]
    reads: tuple[SlotRead, ...]  # the program's, by the shortest way round this lattice
    has_halos: bool

    @lazy
    def reals(self) -> tuple[int, ...]:
        """Of each slot's site."""
        return tuple(format.reals for format in self.formats)

    @lazy
    def _statements(self) -> Statements:
        return ordered(self.program)

    @lazy
    def room(self) -> Room:
        return room_of(self.program, self._statements)

    @lazy
    def has_open_offset(self) -> bool:
        """A mere shift takes its offset from the call, so that one kernel serves them all."""
        return (
            len(self.reads) == 1 and self.program.schedule.fetches and not self.program.site_flops
        )

    def _arg_type(self, members: int) -> Any:
        halos = members * len(self.reals) * self.has_halos
        return abi.with_geometry(super()._arg_type(members), halos)

    @lazy
    def moved(self) -> list[tuple[range, range]]:
        """For each slot, the runs of a site's reals that are staged on the way in and out."""
        if self.program.schedule.fetches:
            return [(range(0), range(0))] * len(self.reals)
        runs = []
        for slot, reals in enumerate(self.reals):
            loaded, stored = self.program.loaded(slot), self.program.stored(slot)
            outward = _hull(stored, reals)
            kept = [] if len(stored) == len(outward) else [outward[0], outward[-1]]
            runs.append((_hull(loaded + kept, reals), outward))
        return runs

    def held(self, slot: int) -> range:
        """The run of a site's reals that a kernel needs room for."""
        return _hull(
            [k for run in self.moved[slot] for k in (*run[:1], *run[-1:])], self.reals[slot]
        )

    def _slot(self, slot: int) -> str:
        runs = *self.moved[slot], self.held(slot)
        bounds = ", ".join(f"Reals<{run.start}, {run.stop}>" for run in runs)
        sites = f"Sharing::{self.sharing[slot].name}, Holding::{self.holding[slot].name}"
        return f"Touched<{self.formats[slot]}, {bounds}, {sites}>"

    def _print(self, members: list[str]) -> str:
        reads = self.reads if self.program.schedule.fetches else ()
        reads = (reads[0]._replace(offset=(0,) * 5),) if self.has_open_offset else reads
        listed = (f"{{{read.slot}, {{{{{', '.join(map(str, read.offset))}}}}}}}" for read in reads)
        members = [
            *members,
            f"static constexpr int read_count = {len(reads)};",
            f"static constexpr bool has_halos = {flag(self.has_halos)};",
            f"static constexpr bool has_open_offset = {flag(self.has_open_offset)};",
            "LATRED_INLINE static const Read& read(int k) { return reads[k]; }",
        ]
        table = f"LATRED_TABLE Read reads[] = {{{', '.join(listed) or '{}'}}};\n"
        return table + site_functor(self.program, self._statements, self.room, members)

    def traffic(self, fields: Sequence[Storage]) -> int:
        """Each component that is touched counts once, however many sites read it."""
        total = 0
        for slot, field in enumerate(fields):
            sites = field.size * field.parts // self.reals[slot]
            real_bytes = (
                field.array.itemsize if field.is_fixed else field.dtype.itemsize // field.parts
            )
            site_bytes = [
                count * real_bytes + 4 * field.is_fixed * bool(count)
                for count in self._touched(slot)
            ]
            total += sites * sum(site_bytes) // (1 + (self.holding[slot] is Holding.BOTH_PARITIES))
        return total

    def _touched(self, slot: int) -> list[int]:
        """How many reals are stored, and how many are loaded of each parity that counts apart."""
        halves: dict[int, set[int]] = {}
        for read in (read for read in self.program.slot_reads.values() if read.slot == slot):
            parity = sum(read.offset[:4]) % 2 * (self.holding[slot] is Holding.BOTH_PARITIES)
            halves.setdefault(parity, set()).update(read.reals)
        return [len(self.program.stored(slot)), *map(len, halves.values())]


def _hull(reals: list[int], site_reals: int) -> range:
    """The run of whole groups that holds these reals of a site."""
    group = math.gcd(site_reals, GROUP)
    if not reals:
        return range(0)
    return range(min(reals) // group * group, (max(reals) // group + 1) * group)
