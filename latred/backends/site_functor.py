"""The functor of the kernel that takes whole sites."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latred.backends import abi
from latred.backends.functor import Functor
from latred.compiler import site_printer
from latred.compiler.ir import SiteProgram
from latred.lazy import lazy
from latred.storage.storage import Storage


@dataclass(eq=False)
class SiteFunctor(Functor):
    """For each slot, the `reals` of its site, and which of the call's sites share one."""

    program: SiteProgram
    reals: tuple[int, ...] = ()
    sharing: tuple[str, ...] = ()

    def _arg_type(self, members: int) -> Any:
        return abi.with_geometry(super()._arg_type(members))

    @lazy
    def moved(self) -> list[tuple[range, range]]:
        """For each slot, the runs of a site's reals that come in and that go out."""
        runs = []
        for slot, reals in enumerate(self.reals):
            loaded, stored = (self.program.touched(kind, slot) for kind in ("load", "store"))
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
        return f"Touched<{self.formats[slot]}, {bounds}, Sharing::{self.sharing[slot]}>"

    def _print(self, members: list[str]) -> str:
        return site_printer.functor(self.program, "Op", members)

    def traffic(self, fields: Sequence[Storage]) -> int:
        total = 0
        for slot, field in enumerate(fields):
            sites = field.size * field.parts // self.reals[slot]
            real_bytes = (
                field.array.itemsize if field.is_fixed else field.dtype.itemsize // field.parts
            )
            for kind in ("load", "store"):
                if count := len(self.program.touched(kind, slot)):
                    total += sites * (count * real_bytes + 4 * field.is_fixed)
        return total


def _hull(reals: list[int], site_reals: int) -> range:
    """The run of whole groups that holds these reals of a site."""
    group = math.gcd(site_reals, site_printer.GROUP)
    if not reals:
        return range(0)
    return range(min(reals) // group * group, (max(reals) // group + 1) * group)
