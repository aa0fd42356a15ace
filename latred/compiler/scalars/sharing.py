"""From arrays to scalar nodes, for a site that a team of threads shares.

They work an array at a time. Each takes some of its elements, and leaves them in a buffer that all
can read. An element's sum stays in one thread and in its order, so no bit changes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Node, Number
from latred.compiler.arrays.contractions import Contraction, Rows
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import Array, Contract, Gather, Matrices, use_counts
from latred.compiler.positions import Counter, Places, Position, Varying, looked_up, varying
from latred.compiler.scalars.expansion import Expansion, moved
from latred.compiler.scalars.nodes import bytes_of
from latred.compiler.scalars.summing import Turns
from latred.compiler.scalars.walk import Elements, Sink, Steps

_ACCESS_BYTES = 16  # of a thread's widest load
_FREE = op.CONJUGATE, op.NEGATIVE  # which a product takes in at no cost
_LONG_SUM = 24  # terms, from which arithmetic matters more than having many threads
_LEAST_TURNS = 16  # that patches must leave to share out


class _Spread(NamedTuple):
    """A copy of an array with gaps, and the place of each element in it."""

    source: Array
    places: Places


class SharedExpansion(Expansion):
    def __init__(self, graph: Graph, shared_bytes: int, roots: list[Array]) -> None:
        super().__init__(graph, loops=True)
        self._shared_bytes, self._uses = shared_bytes, use_counts(roots)
        self._shared, self._copies = set[Counter](), dict[Array, Array]()
        self._spreads: dict[Array, _Spread] = {}
        self._used_parts: dict[tuple[Contraction, int, Array], tuple[Array, Places]] = {}

    def _element(self, array: Array, at: Position) -> Steps[Number]:
        """A costly value with several uses is computed once."""
        is_costly = array.is_elementwise and array.size > 1 and array.cost > 20 * array.size
        if is_costly and self._uses[array] > 1 and not array.is_mixed:
            return (yield from self._buffered(array, at))
        return (yield from super()._element(array, at))

    # Loops

    def _elements_counter(self, length: int) -> Counter:
        self._shared.add(counter := Counter(length))
        return counter

    def _elements_loop(self, counter: Counter, statements: list[Node]) -> list[Node]:
        return self._loop(counter, statements, shares=True)

    def _is_long(self, sums: Array) -> bool:
        return sums.size > 1 or sums.inputs[0].size > 1

    def width(self, array: Array) -> int:
        elements = max(1, _ACCESS_BYTES // (array.parts * bytes_of(self._scalar.work)))
        return math.gcd(elements, array.size) * self._may_loop(array, array.size)

    def each(self, array: Array, sink: Sink) -> Steps[list[Node]]:
        """Sums that have a single use go to it as they are made."""
        own = array.op
        if not (isinstance(own, Contract) and self._uses[array] == 1 and self._needs_loop(array)):
            return (yield from super().each(array, sink))

        def typed(elements: Elements) -> list[Node]:
            return sink([(at, self._as_kind(array, number)) for at, number in elements])

        return (yield from self._contraction_loops(array, own, typed))

    def _elements_in_turn(self, array: Array, terms: Contraction, rows: Rows) -> Turns:
        patches = _patches(terms, rows)
        counter = self._elements_counter(rows.places.size * len(patches))
        row, patch = np.divmod(np.arange(counter.length), len(patches))
        offsets = [varying((counter,), members[patch]) for members in patches.T]
        return Turns([counter], varying((counter,), row), offsets)

    def _spare_matrices(self, op: Matrices, count: int) -> int:
        return max(3, op.function.shared_spares * count)

    # Operands, which neighbouring threads load from neighbouring addresses into a buffer

    def _operand(self, terms: Contraction, number: int, x: Array, at: Position) -> Steps[Number]:
        if (key := (terms, number, x)) not in self._used_parts:
            used = terms.used(number)
            ranks = np.searchsorted(used, np.arange(x.size))
            self._used_parts[key] = self._some_of(x, used), ranks
        part, ranks = self._used_parts[key]
        if part.size > 1 and self._fits(part):
            return (yield from self._kept(part, looked_up(ranks, at)))
        return (yield from super()._operand(terms, number, x, at))

    def _some_of(self, array: Array, places: Places) -> Array:
        own = array.op
        if isinstance(own, Gather) and isinstance(own.base, Varying):
            some = Gather(own.places[places], own.base)
            return self._graph.add(some, array.inputs, places.size, array.kind, 0, array.is_mixed)
        return self._graph.gather([array], places)

    def _summand(self, source: Array, at: Position) -> Steps[Number]:
        if self._may_loop(source, source.size) and not source.is_mixed and self._fits(source):
            return (yield from self._kept(source, at))
        return (yield source, at)

    def _fits(self, array: Array) -> bool:
        size = bytes_of(array.type)
        return 0 < array.size * array.parts * size <= self._shared_bytes * 7 // 8

    def _kept(self, array: Array, at: Position) -> Steps[Number]:
        is_gathered = isinstance(array.op, Gather) and len(array.inputs) == 1
        inner = array.inputs[0] if is_gathered else array
        if inner.op not in _FREE or inner.kind != inner.inputs[0].kind:
            return (yield from super()._kept(array, at))
        bare = self._graph.like(array, array.op, inner.inputs) if is_gathered else inner.inputs[0]
        return self._scalar.apply(inner.op, (yield from self._kept(bare, at)))  # type: ignore[arg-type]

    def _reused(self, array: Array, at: Position) -> Steps[Number]:
        if (places := array.fixed_places) is not None and len(array.inputs) == 1:
            array = self._graph.gather(array.inputs, places)  # which may be the whole source
        if array not in self._copies:
            self._copies[array] = self._with_gaps(array, at)
        if spread := self._spreads.get(copy := self._copies[array]):
            at = looked_up(spread.places, at)
        return (yield from self._buffered(copy, at))

    def _with_gaps(self, array: Array, at: Position) -> Array:
        """Threads that each take a row would meet in one bank, so rows get an odd pitch."""
        is_plain = array.is_elementwise or isinstance(array.op, Gather) or not array.inputs
        if not (is_plain and isinstance(at, Varying)) or array.is_mixed or array in self._filled:
            return array
        across = at.values[tuple(slice(None) if c in self._shared else 0 for c in at.counters)]
        steps = np.diff(np.unique(across))
        row, element = int(steps.min(initial=array.size)), array.parts * bytes_of(array.type)
        if row * element % (2 * _ACCESS_BYTES) or array.size % row or row == array.size:
            return array
        places = np.arange(array.size)
        places += places // row * (_ACCESS_BYTES // element)
        origins = np.zeros(places[-1] + 1, int)
        origins[places] = np.arange(array.size)
        copy = self._graph.add(Gather(origins), [array], origins.size, array.kind)
        self._spreads[copy] = _Spread(array, places)
        return copy

    def _filling(self, array: Array, write: Sink) -> Steps[list[Node]]:
        if spread := self._spreads.get(array):
            return (yield from self.each(spread.source, moved(write, spread.places)))
        if not array.is_elementwise or not self.width(array) or array.is_mixed:
            return (yield from super()._filling(array, write))
        uses, self._uses[array] = self._uses[array], 0  # or it would be read from this very buffer
        statements = yield from super()._filling(array, write)
        self._uses[array] = uses
        return statements


def _patches(terms: Contraction, rows: Rows) -> Places:
    """The numbers of the offsets, with a row for each thread's turn.

    Those in a turn have operands in common, such as a 2×2 patch of a matrix product does. They lie
    far apart, so that neighbouring threads have neighbouring elements.
    """
    patches = np.arange(terms.offsets.size)[:, None]
    sizes = (4, 3, 2, 5) if rows.factors.shape[1] >= _LONG_SUM else (2, 3)
    is_product = [np.unique(x).size < x.size for x in terms.operand_offsets] == [True, True]
    for starts in terms.operand_offsets * is_product:
        own = starts[patches[:, 0]]
        counts = np.unique(own, return_counts=True)[1]
        turns = rows.places.size * len(patches)
        size = next((n for n in sizes if counts[0] % n == 0 and turns >= n * _LEAST_TURNS), None)
        if size and not np.ptp(counts):
            groups = np.argsort(own, kind="stable").reshape(len(counts), size, -1)
            joined = patches[groups.transpose(0, 2, 1).reshape(-1, size)]
            patches = joined.reshape(len(joined), -1)[np.argsort(joined[:, 0, 0])]
    return patches
