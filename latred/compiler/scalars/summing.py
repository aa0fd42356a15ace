"""The sums within a site: contractions and reductions along axes, spelled out or in loops."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np

from latred.compiler.arithmetic.nodes import Node, Number
from latred.compiler.arithmetic.sums import with_term, with_varying_term
from latred.compiler.arrays.contractions import Contraction, Rows
from latred.compiler.arrays.nodes import (
    Across,
    Array,
    Contract,
    Gather,
    in_order,
)
from latred.compiler.limits import MAX_OPERATIONS
from latred.compiler.positions import (
    Counter,
    Position,
    looked_up,
    values_of,
)
from latred.compiler.scalars.nodes import Loop
from latred.compiler.scalars.walk import Sink, Steps, TooLong, Walk, by_element, joined

_STRAIGHT_ELEMENTS, _STRAIGHT_COST = 48, 600  # of an array that needs no loop
_MAX_UNROLLED, _UNROLLED_COST = 12, 160
_MAX_MIXED = 1024  # elements of unlike kinds that are spelled out, each in its own type


class Turns(NamedTuple):
    """The loops over some elements of a contraction, and which of them an iteration takes."""

    counters: list[Counter]
    row: Position
    offsets: list[Position]


def check_length(roots: list[Array]) -> None:
    """Refuse at once what would be far too long, even if its large arrays cost nothing."""
    small = (x for x in in_order(roots) if x.size <= _STRAIGHT_ELEMENTS)
    if sum(x.cost for x in small if x.cost <= _STRAIGHT_COST) > 2 * MAX_OPERATIONS:
        raise TooLong


class Summing(Walk):
    @abstractmethod
    def _kept(self, array: Array, at: Position) -> Steps[Number]: ...

    def _needs_loop(self, sums: Array) -> bool:
        return self._loops and self._is_long(sums) and not has_mixed_input(sums)

    def _is_long(self, sums: Array) -> bool:
        return sums.cost > _STRAIGHT_COST or sums.size > _STRAIGHT_ELEMENTS

    def _contracted(self, array: Array, op: Contract, at: int) -> Steps[Number]:
        terms, total = op.terms, Number()
        number, row, offset = terms.owners[at].tolist()
        if number >= 0:
            rows, starts = terms.rows[number], [int(x[offset]) for x in terms.operand_offsets]
            columns = zip(*(table[row].tolist() for table in rows.columns), strict=True)
            for factor, places in zip(rows.factors[row].tolist(), columns, strict=True):
                operands = []
                for x, start, place in zip(array.inputs, starts, places, strict=True):
                    operands.append((yield x, start + place))
                total = with_term(self._scalar, total, factor, operands, op.fuses)
        total = total or self._scalar.constant(0.0)
        total = self._scalar.complexified(total) if array.parts == 2 else total
        # A part with no terms is a constant, which would not round what it meets.
        return total if array.type == "double" or array.is_mixed else self._as_kind(array, total)

    def _contraction_loops(self, array: Array, op: Contract, sink: Sink) -> Steps[list[Node]]:
        terms, statements = op.terms, []
        for rows in terms.rows:
            counters, row, offsets = self._elements_in_turn(array, terms, rows)
            totals = yield from self._row_totals(array, op, rows, row, offsets)
            if array.parts == 2 and all(x.parts == 1 for x in array.inputs):
                totals = [self._with_plain_zero(array, x, rows, row) for x in totals]
            places = (looked_up(rows.places, row) + looked_up(terms.offsets, x) for x in offsets)
            inner = sink(list(zip(places, totals, strict=True)))
            for counter in reversed(counters):
                inner = self._elements_loop(counter, inner)
            statements += inner
        if (zeros := np.flatnonzero(terms.owners[:, 0] < 0)).size:
            zero = self._scalar.constant(0j if array.parts == 2 else 0.0)
            counter = Counter(zeros.size)
            at = looked_up(zeros, counter.position)
            statements += self._elements_loop(counter, sink([(at, zero)]))
        return statements

    def _elements_in_turn(self, array: Array, terms: Contraction, rows: Rows) -> Turns:
        row, offset = Counter(rows.places.size), Counter(terms.offsets.size)
        return Turns([row, offset], row.position, [offset.position])

    def _operand(self, terms: Contraction, number: int, x: Array, at: Position) -> Steps[Number]:
        is_reused = terms.terms > 2 * x.size and x.size > 1
        return (yield from self._kept(x, at)) if is_reused else (yield x, at)

    def _row_totals(
        self, array: Array, op: Contract, rows: Rows, row: Position, offsets: list[Position]
    ) -> Steps[list[Number]]:
        """The elements at these offsets, whose sums advance together."""
        scalar, terms, fuses, count = self._scalar, op.terms, op.fuses, rows.factors.shape[1]

        def add(total: Number, offset: Position, term: Position) -> Steps[Number]:
            listed, operands = row * count + term, []
            tables = zip(array.inputs, terms.operand_offsets, rows.columns, strict=True)
            for k, (x, starts, columns) in enumerate(tables):
                at = looked_up(columns.ravel(), listed) + looked_up(starts, offset)
                operands.append((yield from self._operand(terms, k, x, at)))
            factors = rows.factors.ravel()
            if np.ptp(np.unique(factors[values_of(listed)], return_inverse=True)[1]) == 0:
                factor = np.ravel(factors[values_of(listed)])[0].item()
                return with_term(scalar, total, factor, operands, fuses)
            known = np.unique(np.sign(abs(factors.real)) + 1j * np.sign(abs(factors.imag)))
            total = total or self._zero(array, fuses and len(operands) > 1)
            factor = self._constant(factors, listed)
            return with_varying_term(scalar, total, factor, known.tolist(), operands, fuses)

        def add_all(first: Position, number: int) -> Steps[None]:
            for term, (k, offset) in itertools.product(range(number), enumerate(offsets)):
                totals[k] = yield from add(totals[k], offset, first + term)

        # The first terms are spelled out, and the rest go in whole iterations.
        width = _unrolled(count, len(offsets) * array.cost // max(1, terms.terms))
        totals, straight = [Number()] * len(offsets), count if count < 2 * width else count % width
        yield from add_all(0, straight)
        if straight < count:
            counter = Counter(count // width)
            zero = self._zero(array, fuses and len(array.inputs) > 1)
            starts = (scalar.add(x, zero) if len(x) == 1 else x or zero for x in totals)
            start = joined(self._as_kind(array, x) for x in starts)
            totals = by_element(variables := self._variables(counter, start), len(offsets))
            yield from add_all(counter.position * width + straight, width)
            finals = self._finals(Loop(counter, (), variables, start, joined(totals)))
            totals = by_element(finals, len(offsets))
        return [scalar.complexified(x) if array.parts == 2 else x for x in totals]

    def _with_plain_zero(self, array: Array, total: Number, rows: Rows, row: Position) -> Number:
        """A row of real terms has the imaginary part +0, as it has when it is spelled out."""
        has_terms = self._constant(rows.factors.imag.any(1), row)
        zero = self._zero(array, is_positive=True)[1:]
        return *total[:1], *self._scalar.where(has_terms, total[1:], zero)

    def _zero(self, array: Array, is_positive: bool) -> Number:
        """A chain of fmas starts from 0. Adding to −0 changes nothing at all."""
        zero = 0.0 if is_positive else -0.0
        return self._as_kind(array, self._scalar.constant(complex(zero, zero))[: array.parts])

    def _across(self, array: Array, op: Across, at: Position) -> Steps[Number]:
        (source,), combine = array.inputs, partial(self._scalar.apply, op.operation)
        count = source.size // array.size
        first, width = at * count, self._unrolling(source, count)
        element = partial(self._summand, source)
        total, straight = (yield from element(first)), 1 + (count - 1) % width if width else count
        for k in range(1, straight):
            total = combine(total, (yield from element(first + k)))
        if straight == count:
            return total
        counter, start = Counter((count - 1) // width), self._as_kind(array, total)
        total = variables = self._variables(counter, start)
        for k in range(straight, straight + width):
            total = combine(total, (yield from element(counter.position * width + k + first)))
        return self._finals(Loop(counter, (), variables, start, total))

    def _summand(self, source: Array, at: Position) -> Steps[Number]:
        return (yield source, at)

    def _may_loop(self, array: Array, count: int) -> bool:
        is_mixed = _is_small_and_mixed(array) and not isinstance(array.op, Gather)
        return self._loops and count > 1 and not is_mixed

    def _unrolling(self, array: Array, count: int) -> int:
        if not self._may_loop(array, count):
            return 0
        cost = sum(x.cost // x.size for x in in_order([array], _is_made_apart))
        if count <= _STRAIGHT_ELEMENTS and cost * count <= 4 * _STRAIGHT_COST:
            return 0
        return min(_unrolled(count, cost), count // 2)


def _is_made_apart(array: Array) -> bool:
    """Whether a loop that needs its elements has no code for them."""
    return array.size == 1 or not (array.is_elementwise or isinstance(array.op, Gather))


def _is_small_and_mixed(array: Array) -> bool:
    return array.is_mixed and array.size <= _MAX_MIXED


def has_mixed_input(array: Array) -> bool:
    return any(map(_is_small_and_mixed, array.inputs))


def _unrolled(count: int, cost: int) -> int:
    """How many go in one iteration of a loop. A divisor leaves none over."""
    most = max(1, min(_MAX_UNROLLED, _UNROLLED_COST // max(cost, 1)))
    return next((n for n in range(most, most // 2, -1) if count % n == 0), most)
