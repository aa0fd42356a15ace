"""A body as a graph: the arrays that it stores, and those whose elements it reduces."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from latred.compiler.arithmetic.nodes import Node, Output
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.iterations import as_iterations, outermost_length
from latred.compiler.arrays.nodes import Across, Array, Contract, Matrices, in_order
from latred.compiler.arrays.overlap import Overlap
from latred.compiler.arrays.pruning import pruned
from latred.compiler.arrays.rolling import rolled
from latred.compiler.kinds import SiteKind, SlotSites
from latred.compiler.operations import DRAWS
from latred.compiler.positions import Counter
from latred.compiler.schedule import Outline, Schedule
from latred.lazy import lazy
from latred.storage.precision import MAX_SITE_REALS

_STRAIGHT_COST = 3000  # operations, past which loops are worth their price
_MOST_ADDED = 1.1  # times the work, for a loop whose iterations need not wait for each other
_WIDE_REALS, _WIDE_IN_LOOPS, _WIDE_ORDER, _LEAST_SUMS = 96, 50, 5, 4
_MAX_CARRIED = 48  # elements from one iteration of a loop to the next, each of which is a variable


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
        arrays = in_order(roots := self.roots)
        is_large = any(x.size * x.parts > MAX_SITE_REALS for x in arrays)
        is_long = is_large or sum(map(_unfused_cost, arrays)) > _STRAIGHT_COST
        reaches_out = self.has_shift or any(slot.halves for slot in self.slots)
        needs_lanes = any(isinstance(x.op, Matrices) or x.op in DRAWS for x in arrays)
        efforts = [*((x, _effort(x)) for x in arrays), *((x, x.size) for x in roots)]
        return Outline(
            is_long,
            may_be_staged=not (is_long or reaches_out or needs_lanes),
            has_momenta=bool(self.kind.phased_sites),
            is_wide=sum(n if _is_wide(x, is_long) else -n for x, n in efforts) > 0,
        )

    def with_loops(self, schedule: Schedule) -> Body:
        """The same values, with what repeats rolled up if the schedule says so."""
        if not schedule.has_loops:
            return self
        is_shared = bool(schedule.shared_bytes)  # and then no thread holds a whole array
        needed = pruned(self.graph, self.roots) if is_shared else self.roots
        roots = iter(rolled(self.graph, needed, 1 if is_shared else _MAX_CARRIED))
        terms = {node: next(roots) for node in self.terms}
        stored = {slot: next(roots) for slot in self.stored}
        is_plain = not (is_shared or terms or any(self.slots[slot].is_fixed for slot in stored))
        if is_plain and (found := self._as_one_loop(stored)):
            return replace(self, outer_loop=found[0], stored=found[1])
        return replace(self, terms=terms, stored=stored)

    def _as_one_loop(self, stored: Mapping[int, Array]) -> tuple[Counter, dict[int, Array]] | None:
        """Where the loops that were found do not join, the body as it was written may."""
        graph, count = self.graph, outermost_length(stored.values())
        if not count:
            return None
        if found := as_iterations(graph, stored, count, self.overlap):
            return found
        found = as_iterations(graph, self.stored, count, self.overlap)
        if not found or _work(found[1].values()) > _MOST_ADDED * _work(stored.values()):
            return None
        inner = rolled(graph, [*found[1].values()], _MAX_CARRIED)
        return found[0], dict(zip(stored, inner, strict=True))


def _work(roots: Iterable[Array]) -> float:
    """The cost of all the iterations."""
    return sum(_effort(x) * math.prod(c.length for c in x.counters) for x in in_order(roots))


def _is_wide(array: Array, is_long: bool) -> bool:
    """A thread with loops holds less. But only it finds a constant matrix's entries in one load."""
    op = array.op
    if isinstance(op, Matrices):
        return op.order >= _WIDE_ORDER
    operands = array.inputs * isinstance(op, Contract | Across)
    largest = max((array, *operands), key=lambda x: x.size * x.parts)
    if (
        isinstance(op, Contract)
        and array.size < _LEAST_SUMS
        and op.terms.terms > _LEAST_SUMS * largest.size
    ):
        return False  # a few long sums, which no threads can share
    holds_less = is_long and not (isinstance(op, Contract) and len(operands) == 1)
    return largest.size * largest.parts >= (_WIDE_IN_LOOPS if holds_less else _WIDE_REALS)


def work_of(array: Array) -> float:
    """Its operations, whether or not they are fused."""
    return max(_unfused_cost(array), _effort(array))


def _unfused_cost(array: Array) -> int:
    """Fusing multiply-adds shortens no load, and so must not cost a body its loops."""
    return array.cost * (1 + (isinstance(array.op, Contract) and array.op.fuses))


def _effort(array: Array) -> float:
    """A matrix function's cost is only that of calling it."""
    if isinstance(op := array.op, Matrices):
        return op.function.products * op.order * array.inputs[0].size * 2 * array.parts**2
    return array.cost
