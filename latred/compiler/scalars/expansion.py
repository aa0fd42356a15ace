"""From arrays to scalar nodes. Short ones are spelled out, and long ones become loops.

An element is asked for at a position, which in a loop varies. That is passed down to the loads.
What cannot be computed at a varying position, or would be computed many times over, is first
written to a buffer.

Bodies may be far deeper than Python's stack, so a step yields the elements that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from latred.compiler.arithmetic.nodes import Level, Node, NodeOp, Number
from latred.compiler.arithmetic.sums import with_term, with_varying_term
from latred.compiler.arrays import nodes as arrays
from latred.compiler.arrays.contractions import Rows
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import (
    Across,
    Array,
    Contract,
    Elementwise,
    Gather,
    Map,
    in_order,
    located,
)
from latred.compiler.limits import MAX_OPERATIONS
from latred.compiler.positions import (
    Counter,
    Places,
    Position,
    counters_of,
    looked_up,
    split,
    values_of,
)
from latred.compiler.scalars import nodes
from latred.compiler.scalars.nodes import INDEX, VOID, Buffer, Loop
from latred.compiler.tables import Table

Result = TypeVar("Result")
Steps: TypeAlias = Generator[tuple[Array, Position], Number, Result]
Elements: TypeAlias = list[tuple[Position, Number]]
Sink: TypeAlias = Callable[[Elements], list[Node]]  # gives the statements that take them

_STRAIGHT_ELEMENTS, _STRAIGHT_COST = 48, 600  # of an array that needs no loop
_MAX_UNROLLED, _UNROLLED_COST = 12, 160
_MAX_MIXED = 1024  # elements of unlike kinds that are spelled out, each in its own type


class TooLong(Exception):
    pass


def check_length(roots: list[Array]) -> None:
    """Refuse at once what would be far too long, even if its large arrays cost nothing."""
    small = (x for x in in_order(roots) if x.size <= _STRAIGHT_ELEMENTS)
    if sum(x.cost for x in small if x.cost <= _STRAIGHT_COST) > 2 * MAX_OPERATIONS:
        raise TooLong


class Expansion:
    """Without `loops`, all is spelled out. `makers` has the array that each node was made for."""

    def __init__(self, graph: Graph, loops: bool) -> None:
        self._graph, self._scalar, self._loops = graph, graph.scalar, loops
        self._elements: dict[tuple[Array, Position], Number] = {}
        self._filled: dict[Array, Node] = {}
        self._carried: dict[Counter, list[Number]] = {}
        self._first_node, self.makers = self._scalar.count, dict[Node, Array]()

    def run(self, steps: Steps[Result]) -> Result:
        stack: list[tuple[Any, Steps[Any]]] = [(None, steps)]
        found: Any = None
        while True:
            wanted, steps = stack[-1]
            before = self._scalar.count
            try:
                asked = steps.send(found)
            except StopIteration as end:
                asked, found = None, end.value
            if wanted:
                self.makers.update(dict.fromkeys(self._scalar.made[before:], wanted[0]))
            if self._scalar.count - self._first_node > MAX_OPERATIONS:
                raise TooLong
            if asked:
                if (found := self._elements.get(asked)) is None:
                    stack.append((asked, self._element(*asked)))
                continue
            if stack.pop() and not stack:
                return found  # type: ignore[no-any-return]
            self._elements[wanted] = found

    # Single elements

    def _element(self, array: Array, at: Position) -> Steps[Number]:
        op = array.op
        if isinstance(op, Elementwise):
            if isinstance(at, int) or not _has_mixed_input(array):
                operands = []
                for x in array.inputs:
                    operands.append((yield x, at if x.size > 1 else 0))
                return self._scalar.apply(op, *operands)
            return (yield from self._buffered(array, at))
        match op, at:
            case arrays.Numbers(number), _:
                return number
            case arrays.Constants(table), _:
                return self._constant(table.values, at)
            case arrays.Load(slot, offset), _:
                base, inputs, first = self.position(at * array.parts)
                inputs += self._counts(counters_of(offset))
                return self._reals(array, partial(nodes.Load, slot, offset, base), first, inputs)
            case arrays.Coordinate(axis, steps), _:
                coordinate = nodes.Coordinate(axis, steps)
                return (self._scalar.node(coordinate, type="i64", level=Level.COORDINATE),)
            case arrays.ByParity(), _:
                return (yield array.inputs[0], at)
            case Gather() as gather, _ if source := _one_source(array, gather, at):
                return (yield source)
            case Across() as across, _ if array.size == 1 or not self._needs_loop(array):
                return (yield from self._across(array, across, at))
            case Contract() as contract, int(place) if not self._needs_loop(array):
                return (yield from self._contracted(array, contract, place))
            case arrays.Fold(counter), int():
                if counter not in self._carried:
                    yield from self._fold(array, counter)
                return self._elements[array, at]
            case arrays.Carried(counter), int(place):
                return self._carried[counter][place]
        return (yield from self._buffered(array, at))

    def _needs_loop(self, sums: Array) -> bool:
        is_long = sums.cost > _STRAIGHT_COST or sums.size > _STRAIGHT_ELEMENTS
        return self._loops and is_long and not _has_mixed_input(sums)

    def node(self, op: NodeOp, *inputs: Node, type: str = VOID) -> Node:
        return self._scalar.node(op, *inputs, type=type, level=Level.ELEMENT)

    def _counts(self, counters: Iterable[Counter]) -> list[Node]:
        return [self.node(nodes.Count(counter), type=INDEX) for counter in counters]

    def position(self, position: Position) -> tuple[Position, list[Node], int]:
        """What varies in it, the node for that if anything does, and the rest."""
        base, first = split(position)
        if base is None:
            return 0, [], first
        return (
            base,
            [self.node(nodes.Varies(base), *self._counts(base.counters), type=INDEX)],
            first,
        )

    def _reals(
        self, array: Array, op: Callable[[int], NodeOp], first: int, inputs: list[Node]
    ) -> Number:
        """The parts of an element that lies in memory, from the real `first` on."""
        return tuple(
            self._scalar.node(
                op(real), *inputs, type=array.type, level=max(level, Level.COORDINATE)
            )
            for real, (_, level) in enumerate(array.kind, first)
        )

    def _constant(self, values: Any, at: Position) -> Number:
        chosen = values[np.ravel(values_of(at))]
        if chosen.tobytes() == chosen[:1].tobytes() * chosen.size:  # as numbers, 0 and −0 are equal
            return self._scalar.constant(chosen[0].item())
        base, inputs, first = self.position(at)
        parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
        type = self._scalar.constant(values.max().item())[0].type
        entries = (nodes.Entry(Table(part), base, first) for part in parts)
        return tuple(
            self._scalar.node(entry, *inputs, type=type, level=Level.COORDINATE)
            for entry in entries
        )

    def _as_kind(self, array: Array, number: Number) -> Number:
        return self._scalar.as_kind(number, array.type, max(array.kind[0][1], Level.COORDINATE))

    # Sums within the site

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
            row, offset = Counter(rows.places.size), Counter(terms.offsets.size)
            total = yield from self._row_total(array, op, rows, row, offset)
            if array.parts == 2 and all(x.parts == 1 for x in array.inputs):
                total = self._with_plain_zero(array, total, rows, row.position)
            at = looked_up(rows.places, row.position) + looked_up(terms.offsets, offset.position)
            statements += self._loop(row, self._loop(offset, sink([(at, total)])))
        if (zeros := np.flatnonzero(terms.owners[:, 0] < 0)).size:
            zero = self._scalar.constant(0j if array.parts == 2 else 0.0)
            counter = Counter(zeros.size)
            statements += self._loop(counter, sink([(looked_up(zeros, counter.position), zero)]))
        return statements

    def _row_total(
        self, array: Array, op: Contract, rows: Rows, row: Counter, offset: Counter
    ) -> Steps[Number]:
        scalar, terms, fuses, count = self._scalar, op.terms, op.fuses, rows.factors.shape[1]
        starts = [looked_up(table, offset.position) for table in terms.operand_offsets]

        def add(total: Number, term: Position) -> Steps[Number]:
            listed, operands = row.position * count + term, []
            for x, start, table in zip(array.inputs, starts, rows.columns, strict=True):
                at = looked_up(table.ravel(), listed) + start
                is_reused = terms.terms > 2 * x.size and x.size > 1
                operands.append((yield from self._kept(x, at)) if is_reused else (yield x, at))
            factors = rows.factors.ravel()
            if np.ptp(np.unique(factors[values_of(listed)], return_inverse=True)[1]) == 0:
                factor = np.ravel(factors[values_of(listed)])[0].item()
                return with_term(scalar, total, factor, operands, fuses)
            known = np.unique(np.sign(abs(factors.real)) + 1j * np.sign(abs(factors.imag)))
            total = total or self._zero(array, fuses and len(operands) > 1)
            factor = self._constant(factors, listed)
            return with_varying_term(scalar, total, factor, known.tolist(), operands, fuses)

        # The first terms are spelled out, and the rest go in whole iterations.
        width = _unrolled(count, array.cost // max(1, terms.terms))
        total, straight = Number(), count if count < 2 * width else count % width
        for term in range(straight):
            total = yield from add(total, term)
        if straight < count:
            counter, zero = Counter(count // width), self._zero(array, fuses and len(starts) > 1)
            start = scalar.add(total, zero) if len(total) == 1 else total or zero
            start = self._as_kind(array, start)
            total = variables = self._variables(counter, start)
            for term in range(straight, straight + width):
                total = yield from add(total, counter.position * width + term)
            total = self._finals(Loop(counter, (), variables, start, total))
        return scalar.complexified(total) if array.parts == 2 else total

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
        first, width = at * count, self.width(source, count)
        total, straight = (yield source, first), 1 + (count - 1) % width if width else count
        for k in range(1, straight):
            total = combine(total, (yield source, first + k))
        if straight == count:
            return total
        counter, start = Counter((count - 1) // width), self._as_kind(array, total)
        total = variables = self._variables(counter, start)
        for k in range(straight, straight + width):
            total = combine(total, (yield source, counter.position * width + k + first))
        return self._finals(Loop(counter, (), variables, start, total))

    # Loops

    def _loop_node(self, loop: Loop) -> Node:
        inputs = *loop.variables, *loop.starts, *loop.nexts, *loop.statements
        return self.node(loop, *self._counts([loop.counter]), *inputs)

    def _loop(self, counter: Counter, statements: list[Node]) -> list[Node]:
        if counter.length == 1:
            return statements
        return [self._loop_node(Loop(counter, tuple(statements)))]

    def _variables(self, counter: Counter, start: Number) -> Number:
        return tuple(
            self._scalar.node(
                nodes.Variable(k), *self._counts([counter]), type=x.type, level=x.level
            )
            for k, x in enumerate(start)
        )

    def _finals(self, loop: Loop) -> Number:
        node = self._loop_node(loop)
        return tuple(
            self._scalar.node(nodes.Final(x), node, type=x.type, level=x.level)
            for x in loop.variables
        )

    def _fold(self, array: Array, counter: Counter) -> Steps[None]:
        parts, start, after = array.parts, Number(), Number()

        def by_element(reals: Number) -> list[Number]:
            return [reals[k : k + parts] for k in range(0, len(reals), parts)]

        for k in range(array.size):
            start += self._as_kind(array, (yield array.inputs[0], k))
        self._carried[counter] = by_element(variables := self._variables(counter, start))
        for k in range(array.size):
            after += yield array.inputs[1], k
        finals = by_element(self._finals(Loop(counter, (), variables, start, after)))
        self._elements.update(((array, k), number) for k, number in enumerate(finals))

    def each(self, array: Array, sink: Sink) -> Steps[list[Node]]:
        """Hand all the elements to a sink, and return its statements, in loops if they are many."""
        width, statements, elements = self.width(array), [], Elements()
        if width and len(pieces := self.pieces(array)) > 1:
            for chosen, piece in pieces:
                statements += yield from self.each(piece, moved(sink, chosen))
            return statements
        looped = array.size - array.size % width if width else 0
        if looped:
            counter = Counter(looped // width)
            for at in (counter.position * width + k for k in range(width)):
                elements.append((at, (yield array, at)))
            statements, elements = self._loop(counter, sink(elements)), []
        for k in range(looped, array.size):
            elements.append((k, (yield array, k)))
        return statements + sink(elements)

    def by_iteration(self, array: Array, op: Map, sink: Sink) -> Steps[list[Node]]:
        """Hand a map's elements to a sink as they are made, which needs no buffer."""
        (body,) = array.inputs
        own = moved(sink, np.arange(body.size), op.counter.position * body.size)
        return self._loop(op.counter, (yield from self.each(body, own)))

    def pieces(self, array: Array) -> list[tuple[Places, Array]]:
        """For each source of a gather, the places that it fills, and what it fills them with."""
        if not isinstance(array.op, Gather) or len(array.inputs) == 1:
            return [(np.arange(array.size), array)]
        owners, places = located(array.inputs, array.op.places)
        chosen = (np.flatnonzero(owners == k) for k in range(len(array.inputs)))
        pairs = zip(chosen, array.inputs, strict=True)
        return [(own, self._graph.gather([x], places[own])) for own, x in pairs]

    def width(self, array: Array, count: int | None = None) -> int:
        """The elements in each iteration of a loop over so many, or 0 if they are spelled out."""
        count = array.size if count is None else count
        is_mixed = _is_small_and_mixed(array) and not isinstance(array.op, Gather)
        if not self._loops or count < 2 or is_mixed:
            return 0
        cost = sum(x.cost // x.size for x in in_order([array], _is_made_apart))
        if count <= _STRAIGHT_ELEMENTS and cost * count <= 4 * _STRAIGHT_COST:
            return 0
        return min(_unrolled(count, cost), count // 2)

    # Buffers

    def _kept(self, array: Array, at: Position) -> Steps[Number]:
        """An element that many iterations need is computed once, in the order of its source."""
        if isinstance(array.op, Gather) and len(array.inputs) == 1:
            if isinstance(array.inputs[0].op, Contract | Map | arrays.Matrices | arrays.Constants):
                return (yield array, at)
            places, order = np.unique(array.op.places, return_inverse=True)
            sorted_out = Gather(places, array.op.base)
            array = self._graph.add(sorted_out, array.inputs, places.size, array.kind)
            at = looked_up(order, at)
        if isinstance(array.op, arrays.Constants):
            return (yield array, at)
        return (yield from self._buffered(array, at))

    def settled(self, array: Array) -> Steps[Array]:
        """The same values, which a loop over them takes from a buffer and so loads nothing."""
        if not self.width(array) or isinstance(array.op, Map):
            return array
        copy = self._graph.add(Map(Counter(1)), [array], array.size, array.kind)
        yield from self.filled(copy)
        return copy

    def _buffered(self, array: Array, at: Position) -> Steps[Number]:
        filled = yield from self.filled(array)
        base, inputs, first = self.position(at * array.parts)
        op = partial(nodes.Buffered, buffer_of(array), base)
        return self._reals(array, op, first, [*inputs, filled])

    def filled(self, array: Array) -> Steps[Node]:
        """The node that stands for its buffer once that is full."""
        if array not in self._filled:
            statements = yield from self._filling(array, buffer := buffer_of(array))
            self._filled[array] = self.node(nodes.Filled(buffer), *statements)
        return self._filled[array]

    def _filling(self, array: Array, buffer: Buffer) -> Steps[list[Node]]:
        def write(elements: Elements) -> list[Node]:
            return [
                self.node(nodes.Write(buffer, base, real), x, *inputs)
                for at, number in elements
                for base, inputs, first in [self.position(at * array.parts)]
                for real, x in enumerate(self._as_kind(array, number), first)
            ]

        match op := array.op:
            case arrays.Matrices():
                source = yield from self.filled(array.inputs[0])
                return [self.node(_matrices(array, op), source)]
            case Map():
                return (yield from self.by_iteration(array, op, write))
            case Contract() if self._needs_loop(array):
                return (yield from self._contraction_loops(array, op, write))
            case Across() if self._needs_loop(array):
                at = (row := Counter(array.size)).position
                return self._loop(row, write([(at, (yield from self._across(array, op, at)))]))
        takes_positions = isinstance(op, Elementwise | Gather | arrays.Load | arrays.ByParity)
        if takes_positions and not _has_mixed_input(array):
            return (yield from self.each(array, write))
        statements = []
        for k in range(array.size):
            statements += write([(k, (yield array, k))])
        return statements


def buffer_of(array: Array) -> Buffer:
    return Buffer(f"b{array.number}", array.type, array.size * array.parts)


def moved(sink: Sink, places: Any, base: Position = 0) -> Sink:
    """The sink for an array whose elements have these places in the given sink's."""
    return lambda elements: sink([(looked_up(places, at) + base, x) for at, x in elements])


def _matrices(array: Array, op: arrays.Matrices) -> nodes.Matrices:
    (source,) = array.inputs
    return nodes.Matrices(
        function=op.function,
        count=source.size // (op.order * (op.order + op.more_rows)),
        order=op.order,
        more_rows=op.more_rows,
        parts=array.parts,
        source=buffer_of(source),
        result=buffer_of(array),
        work=Buffer(f"work{array.number}", array.type, 3 * op.order**2 * array.parts),
    )


def _one_source(array: Array, op: Gather, at: Position) -> tuple[Array, Position] | None:
    """Where a gather takes this element from, if that is the same input in all iterations."""
    where = looked_up(op.places, at) + op.base
    if len(array.inputs) == 1:
        return array.inputs[0], where
    if np.ptp(owners := located(array.inputs, values_of(where))[0]):
        return None
    source = int(np.max(owners))
    return array.inputs[source], where + -sum(x.size for x in array.inputs[:source])


def _is_made_apart(array: Array) -> bool:
    """Whether a loop that needs its elements has no code for them."""
    return array.size == 1 or not (array.is_elementwise or isinstance(array.op, Gather))


def _is_small_and_mixed(array: Array) -> bool:
    return array.is_mixed and array.size <= _MAX_MIXED


def _has_mixed_input(array: Array) -> bool:
    return any(map(_is_small_and_mixed, array.inputs))


def _unrolled(count: int, cost: int) -> int:
    """How many go in one iteration of a loop. A divisor leaves none over."""
    most = max(1, min(_MAX_UNROLLED, _UNROLLED_COST // max(cost, 1)))
    return next((n for n in range(most, most // 2, -1) if count % n == 0), most)
