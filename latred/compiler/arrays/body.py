"""A body as a graph: the arrays that it stores, and those whose elements it reduces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from latred.compiler.arithmetic.nodes import Node, Output
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.iterations import as_iterations
from latred.compiler.arrays.nodes import Array, Matrices, cost_of, in_order
from latred.compiler.arrays.overlap import Overlap
from latred.compiler.arrays.rolling import rolled
from latred.compiler.kinds import SiteKind, SlotSites
from latred.compiler.positions import Counter
from latred.compiler.schedule import Outline, Schedule
from latred.lazy import lazy
from latred.storage.precision import MAX_SITE_REALS

_STRAIGHT_COST = 3000  # operations, past which loops are worth their price


@dataclass(frozen=True, eq=False, kw_only=True)
class Body:
    """The `slots` are those of the `kind`, and then any that returned values go to."""

    name: str
    kind: SiteKind
    slots: Sequence[SlotSites]
    graph: Graph
    terms: Mapping[Node, Array]  # of each reduction
    stored: Mapping[int, Array]  # in each slot
    outputs: tuple[Output, ...]
    coefficients: int
    has_shift: bool
    outer_loop: Counter | None = None  # if it is one iteration of a loop, which no other needs

    @property
    def roots(self) -> list[Array]:
        return [*self.terms.values(), *self.stored.values()]

    @lazy
    def overlap(self) -> Overlap:
        return Overlap(self.slots, self.stored)

    @lazy
    def outline(self) -> Outline:
        arrays = in_order(self.roots)
        is_large = any(x.size * x.parts > MAX_SITE_REALS for x in arrays)
        is_long = is_large or cost_of(self.roots) > _STRAIGHT_COST
        reaches_out = self.has_shift or any(slot.halves for slot in self.slots)
        has_matrices = any(isinstance(x.op, Matrices) for x in arrays)
        return Outline(is_long, may_be_staged=not (is_long or reaches_out or has_matrices))

    def with_loops(self, schedule: Schedule) -> Body:
        """The same values, with what repeats rolled up if the schedule says so."""
        if not schedule.has_loops:
            return self
        roots = iter(rolled(self.graph, self.roots))
        terms = {node: next(roots) for node in self.terms}
        stored = {slot: next(roots) for slot in self.stored}
        is_plain = not terms and not any(self.slots[slot].is_fixed for slot in stored)
        if is_plain and (found := as_iterations(self.graph, stored, self.overlap)):
            return replace(self, outer_loop=found[0], stored=found[1])
        return replace(self, terms=terms, stored=stored)
