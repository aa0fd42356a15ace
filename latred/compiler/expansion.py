"""From arrays to scalar nodes. Short ones are spelled out, and long ones become loops.

An element is asked for at a position, which in a loop varies. That is passed down to the loads.
What cannot be computed at a varying position, or would be computed many times over, is first
written to a *buffer*, which each site has for itself.

Bodies may be far deeper than Python's stack, so a step yields the elements that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from latred.compiler.arithmetic import Number
from latred.compiler.contractions import Rows
from latred.compiler.graph import STRUCTURAL, Array, Graph, in_order, located
from latred.compiler.ir import Level, Node
from latred.compiler.positions import (
    Counter,
    Position,
    looked_up,
    split,
    values_of,
)

Result = TypeVar("Result")
Steps: TypeAlias = Generator[tuple[Array, Position], Number, Result]
Elements: TypeAlias = list[tuple[Position, Number]]
Sink: TypeAlias = Callable[[Elements], list[Node]]  # gives the statements that take them

MAX_OPERATIONS = 200_000  # that are printed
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


class Buffer(NamedTuple):
    number: int
    type: str
    size: int


class Expansion:
    """Without `loops`, all is spelled out. `makers` has the array that each node was made for."""

    def __init__(self, graph: Graph, loops: bool) -> None:
        self._graph, self._scalar, self._loops = graph, graph.scalar, loops
        self._elements: dict[tuple[Array, Position], Number] = {}
        self._filled: dict[Array, Node] = {}
        self._carried: dict[Counter, list[Number]] = {}
        self._first_node, self.makers = self._scalar.count, dict[int, Array]()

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
                self.makers.update(dict.fromkeys(range(before, self._scalar.count), wanted[0]))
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
        operation, detail, is_known = array.operation, array.detail, isinstance(at, int)
        if operation == "numbers":
            return detail  # type: ignore[no-any-return]
        if operation == "constants":
            return self._constant(detail, at)
        if operation == "load":
            return self._leaves("load", array, at, detail.slot, detail.offset)
        if operation == "coordinate":
            return (self._node("coordinate", type="i64", level=Level.COORDINATE, detail=detail),)
        if operation == "by_parity":
            return (yield array.inputs[0], at)
        if operation == "gather":
            where = looked_up(detail.places, at) + detail.base
            if len(array.inputs) == 1:
                return (yield array.inputs[0], where)
            owners = located(array.inputs, values_of(where))[0]
            if np.ptp(owners) == 0:
                source = int(np.max(owners))
                return (
                    yield array.inputs[source], where + -sum(x.size for x in array.inputs[:source])
                )
        elif operation == "across":
            return (yield from self._across(array))
        elif array.is_elementwise:
            if is_known or not any(map(_is_small_and_mixed, array.inputs)):
                operands = []
                for x in array.inputs:
                    operands.append((yield x, at if x.size > 1 else 0))
                return self._scalar.step(operation, operands, detail)
        elif isinstance(at, int) and not self._needs_loop(array):
            if operation == "contract":
                return (yield from self._contracted(array, at))
            if operation == "fold" and detail not in self._carried:
                yield from self._fold(array)
            return self._elements[array, at] if operation == "fold" else self._carried[detail][at]
        return (yield from self._buffered(array, at))

    def _needs_loop(self, array: Array) -> bool:
        if array.operation != "contract":
            return array.operation in ("map", "matrices")
        is_long = array.cost > _STRAIGHT_COST or array.size > _STRAIGHT_ELEMENTS
        return self._loops and is_long and not any(map(_is_small_and_mixed, array.inputs))

    def _node(self, operation: str, *inputs: Node, type: str = "void", **traits: Any) -> Node:
        traits.setdefault("level", Level.ELEMENT)
        return self._scalar.node(operation, *inputs, type=type, **traits)

    def _counter(self, counter: Counter) -> Node:
        return self._node("counter", type="int", detail=counter)

    def position(self, position: Position) -> tuple[list[Node], int]:
        """The node for what varies in it, if anything does, and the rest."""
        part, first = split(position)
        if part is None:
            return [], first
        return [
            self._node("position", *map(self._counter, part.counters), type="int", detail=part)
        ], first

    def _leaves(self, operation: str, array: Array, at: Position, *detail: Any) -> Number:
        """A load's, or a buffer's, whose `filled` node comes first in the detail."""
        inputs, first = self.position(at * array.parts)
        if operation == "load":
            inputs += map(self._counter, getattr(detail[1], "counters", ()))
        else:
            inputs, detail = [*inputs, detail[0]], (detail[0].detail,)
        return tuple(
            self._node(
                operation,
                *inputs,
                type=array.kind[0][0],
                level=max(level, Level.COORDINATE),
                detail=(*detail, first + p),
            )
            for p, (_, level) in enumerate(array.kind)
        )

    def _constant(self, values: Any, at: Position) -> Number:
        if isinstance(at, int) or (values[at.values] == values.flat[at.values.flat[0]]).all():
            return self._scalar.constant(values[np.ravel(values_of(at))[0]].item())
        inputs, first = self.position(at)
        parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
        type = self._scalar.constant(values.max().item())[0].type
        return tuple(
            self._node(
                "entry", *inputs, type=type, level=Level.COORDINATE, detail=(_Table(part), first)
            )
            for part in parts
        )

    # Sums within the site

    def _contracted(self, array: Array, at: int) -> Steps[Number]:
        (terms, fuses), total = array.detail, Number()
        number, row, offset = terms.owners[at].tolist()
        if number >= 0:
            rows, starts = terms.rows[number], [int(x[offset]) for x in terms.operand_offsets]
            columns = zip(*(table[row].tolist() for table in rows.columns), strict=True)
            for factor, places in zip(rows.factors[row].tolist(), columns, strict=True):
                operands = []
                for x, start, place in zip(array.inputs, starts, places, strict=True):
                    operands.append((yield x, start + place))
                total = self._scalar.accumulated(total, factor, operands, fuses)
        total = total or self._scalar.constant(0.0)
        return self._scalar.complexified(total) if array.parts == 2 else total

    def _contraction_loops(self, array: Array, sink: Sink) -> Steps[list[Node]]:
        terms, statements = array.detail[0], []
        for rows in terms.rows:
            row, offset = Counter(rows.places.size), Counter(terms.offsets.size)
            total = yield from self._row_total(array, rows, row, offset)
            at = looked_up(rows.places, row.position) + looked_up(terms.offsets, offset.position)
            statements += self._loop(row, self._loop(offset, sink([(at, total)])))
        if (zeros := np.flatnonzero(terms.owners[:, 0] < 0)).size:
            zero, counter = (
                self._scalar.constant(0j if array.parts == 2 else 0.0),
                Counter(zeros.size),
            )
            statements += self._loop(counter, sink([(looked_up(zeros, counter.position), zero)]))
        return statements

    def _row_total(self, array: Array, rows: Rows, row: Counter, offset: Counter) -> Steps[Number]:
        scalar, (terms, fuses), count = self._scalar, array.detail, rows.factors.shape[1]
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
                return scalar.accumulated(total, factor, operands, fuses)
            known = np.unique(np.sign(abs(factors.real)) + 1j * np.sign(abs(factors.imag)))
            total = total or self._zero(array, fuses and len(operands) > 1)
            factor = self._constant(factors, listed)
            return scalar.accumulated_varying(total, factor, known.tolist(), operands, fuses)

        # The first terms are spelled out, and the rest go in whole turns.
        width = _unrolled(count, array.cost // max(1, terms.terms))
        total, straight = Number(), count if count < 2 * width else count % width
        for term in range(straight):
            total = yield from add(total, term)
        if straight < count:
            counter, zero = Counter(count // width), self._zero(array, fuses and len(starts) > 1)
            start = self._as_kind(
                array, scalar.add(total, zero) if len(total) == 1 else total or zero
            )
            total = carried = self._carry(counter, start)
            for term in range(straight, straight + width):
                total = yield from add(total, counter.position * width + term)
            total = self._finals(counter, carried, start, total)
        return scalar.complexified(total) if array.parts == 2 else total

    def _zero(self, array: Array, is_positive: bool) -> Number:
        """A chain of fmas starts from 0. Adding to −0 changes nothing at all."""
        zero = 0.0 if is_positive else -0.0
        return self._as_kind(array, self._scalar.constant(complex(zero, zero))[: array.parts])

    def _as_kind(self, array: Array, number: Number) -> Number:
        type, level = array.kind[0][0], max(array.kind[0][1], Level.COORDINATE)
        return tuple(
            x
            if (x.type, x.level) == (type, level)
            else self._node("cast", x, type=type, level=level)
            for x in number
        )

    def _across(self, array: Array) -> Steps[Number]:
        (source,), combine = array.inputs, getattr(self._scalar, array.detail)
        width = self.width(source)
        total, straight = (yield source, 0), 1 + (source.size - 1) % width if width else source.size
        for k in range(1, straight):
            total = combine(total, (yield source, k))
        if straight == source.size:
            return total
        counter, start = Counter((source.size - 1) // width), self._as_kind(array, total)
        total = carried = self._carry(counter, start)
        for k in range(straight, straight + width):
            total = combine(total, (yield source, counter.position * width + k))
        return self._finals(counter, carried, start, total)

    # Loops

    def _loop(self, counter: Counter, statements: list[Node]) -> list[Node]:
        if counter.turns == 1:
            return statements
        return [self._node("loop", self._counter(counter), *statements, detail=0)]

    def _carry(self, counter: Counter, start: Number) -> Number:
        return tuple(
            self._node("carried", self._counter(counter), type=x.type, level=x.level, detail=k)
            for k, x in enumerate(start)
        )

    def _finals(self, counter: Counter, carried: Number, start: Number, after: Number) -> Number:
        """A loop's inputs are its counter, these three for `detail` variables, and statements."""
        loop = self._node(
            "loop", self._counter(counter), *carried, *start, *after, detail=len(start)
        )
        return tuple(
            self._node("final", loop, type=x.type, level=x.level, detail=k)
            for k, x in enumerate(carried)
        )

    def _fold(self, array: Array) -> Steps[None]:
        counter, parts, start, after = array.detail, array.parts, Number(), Number()

        def by_element(nodes: Number) -> list[Number]:
            return [nodes[k : k + parts] for k in range(0, len(nodes), parts)]

        for k in range(array.size):
            start += self._as_kind(array, (yield array.inputs[0], k))
        self._carried[counter] = by_element(carried := self._carry(counter, start))
        for k in range(array.size):
            after += yield array.inputs[1], k
        finals = by_element(self._finals(counter, carried, start, after))
        self._elements.update(((array, k), number) for k, number in enumerate(finals))

    def each(self, array: Array, sink: Sink) -> Steps[list[Node]]:
        """Hand all the elements to a sink, and return its statements, in loops if they are many."""
        if array.operation == "gather" and len(array.inputs) > 1 and self.width(array):
            statements = []
            for chosen, piece in self.pieces(array):
                statements += yield from self.each(piece, moved(sink, chosen))
            return statements
        width, statements, elements = self.width(array), [], Elements()
        looped = array.size - array.size % width if width else 0
        if looped:
            counter = Counter(looped // width)
            for at in (counter.position * width + k for k in range(width)):
                elements.append((at, (yield array, at)))
            statements, elements = self._loop(counter, sink(elements)), []
        for k in range(looped, array.size):
            elements.append((k, (yield array, k)))
        return statements + sink(elements)

    def turn_by_turn(self, loop: Array, sink: Sink) -> Steps[list[Node]]:
        """Hand a map's elements to a sink as they are made, which needs no buffer."""
        counter, (body,) = loop.detail, loop.inputs
        in_turn = moved(sink, np.arange(body.size), counter.position * body.size)
        return self._loop(counter, (yield from self.each(body, in_turn)))

    def pieces(self, gather: Array) -> list[tuple[Any, Array]]:
        """For each source of a gather, the places that it fills, and what it fills them with."""
        owners, places = located(gather.inputs, gather.detail.places)
        chosen = (np.flatnonzero(owners == k) for k in range(len(gather.inputs)))
        return [
            (c, self._graph.gather([x], places[c]))
            for c, x in zip(chosen, gather.inputs, strict=True)
        ]

    def width(self, array: Array) -> int:
        """The elements in each turn of a loop over it, or 0 if it is better spelled out."""
        if (
            not self._loops
            or array.size < 2
            or (_is_small_and_mixed(array) and array.operation != "gather")
        ):
            return 0
        inline = in_order([array], lambda x: x.operation in STRUCTURAL - {"gather"} or x.size == 1)
        cost = sum(x.cost // x.size for x in inline)
        if array.size <= _STRAIGHT_ELEMENTS and cost * array.size <= 4 * _STRAIGHT_COST:
            return 0
        return min(_unrolled(array.size, cost), array.size // 2)

    # Buffers

    def _kept(self, array: Array, at: Position) -> Steps[Number]:
        """An element that many turns need is computed once, in the order of its source."""
        if array.operation == "gather" and len(array.inputs) == 1:
            places, order = np.unique(array.detail.places, return_inverse=True)
            (source,), detail = array.inputs, array.detail._replace(places=places)
            if source.operation in ("contract", "map", "matrices", "constants"):
                return (yield array, at)
            array = self._graph.add("gather", [source], detail, places.size, array.kind)
            at = looked_up(order, at)
        return (
            (yield array, at)
            if array.operation == "constants"
            else (yield from self._buffered(array, at))
        )

    def settled(self, array: Array) -> Steps[Array]:
        """The same values, which a loop over them takes from a buffer and so loads nothing."""
        if not self.width(array) or array.operation == "map":
            return array
        copy = self._graph.add("map", [array], Counter(1), array.size, array.kind)
        yield from self.filled(copy)
        return copy

    def _buffered(self, array: Array, at: Position) -> Steps[Number]:
        return self._leaves("buffered", array, at, (yield from self.filled(array)))

    def filled(self, array: Array) -> Steps[Node]:
        """The node that stands for its buffer once that is full."""
        if array in self._filled:
            return self._filled[array]
        buffer = Buffer(array.number, array.kind[0][0], array.size * array.parts)

        def write(elements: Elements) -> list[Node]:
            return [
                self._node("write", x, *inputs, detail=(buffer, first + p))
                for at, number in elements
                for inputs, first in [self.position(at * array.parts)]
                for p, x in enumerate(self._as_kind(array, number))
            ]

        if array.operation == "matrices":
            source = yield from self.filled(array.inputs[0])
            work = Buffer(-array.number, buffer.type, 3 * array.detail[1] ** 2 * array.parts)
            statements = [
                self._node("matrices", source, detail=(buffer, work, *array.detail, array.parts))
            ]
        elif array.operation == "map":
            statements = yield from self.turn_by_turn(array, write)
        elif self._needs_loop(array):
            statements = yield from self._contraction_loops(array, write)
        elif array.operation in STRUCTURAL - {"gather", "load", "by_parity"} or any(
            map(_is_small_and_mixed, array.inputs)
        ):
            statements = []
            for k in range(array.size):
                statements += write([(k, (yield array, k))])
        else:
            statements = yield from self.each(array, write)
        self._filled[array] = self._node("filled", *statements, detail=buffer)
        return self._filled[array]


class _Table:
    """Constants that are looked up in a loop."""

    def __init__(self, values: Any) -> None:
        self.values, self._key = values, (values.dtype.str, values.tobytes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Table) and self._key == other._key


def moved(sink: Sink, places: Any, base: Position = 0) -> Sink:
    """The sink for an array whose elements have these places in the given sink's."""
    return lambda elements: sink([(looked_up(places, at) + base, x) for at, x in elements])


def _is_small_and_mixed(array: Array) -> bool:
    return array.is_mixed and array.size <= _MAX_MIXED


def _unrolled(count: int, cost: int) -> int:
    """How many go in one turn of a loop. A divisor leaves none over."""
    most = max(1, min(_MAX_UNROLLED, _UNROLLED_COST // max(cost, 1)))
    return next((n for n in range(most, most // 2, -1) if count % n == 0), most)
