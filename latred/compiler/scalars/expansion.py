"""From arrays to scalar nodes. Short ones are spelled out, and long ones become loops.

An element is asked for at a position, which in a loop varies. That is passed down to the loads.
What cannot be computed at a varying position, or would be computed many times over, is first
written to a buffer.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from latred.compiler.arithmetic.nodes import Level, Node, Number
from latred.compiler.arrays import nodes as arrays
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import (
    Across,
    Array,
    Contract,
    Elementwise,
    Gather,
    Map,
    located,
)
from latred.compiler.positions import (
    Counter,
    Places,
    Position,
    counters_of,
    looked_up,
    values_of,
)
from latred.compiler.scalars import nodes
from latred.compiler.scalars.nodes import Buffer, Loop
from latred.compiler.scalars.summing import Summing, has_mixed_input
from latred.compiler.scalars.walk import Elements, Sink, Steps, by_element


class Expansion(Summing):
    """Without `loops`, all is spelled out."""

    def __init__(self, graph: Graph, loops: bool) -> None:
        super().__init__(graph, loops)
        self._filled: dict[Array, Node] = {}
        self._carried: dict[Counter, list[Number]] = {}

    # Single elements

    def _element(self, array: Array, at: Position) -> Steps[Number]:
        op = array.op
        if isinstance(op, Elementwise):
            if isinstance(at, int) or not has_mixed_input(array):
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

    # Loops

    def _fold(self, array: Array, counter: Counter) -> Steps[None]:
        start, after = Number(), Number()
        for k in range(array.size):
            start += self._as_kind(array, (yield array.inputs[0], k))
        self._carried[counter] = by_element(
            variables := self._variables(counter, start), array.size
        )
        for k in range(array.size):
            after += yield array.inputs[1], k
        finals = by_element(self._finals(Loop(counter, (), variables, start, after)), array.size)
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
            statements, elements = self._elements_loop(counter, sink(elements)), []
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

    def width(self, array: Array) -> int:
        """The elements in each iteration of a loop over them, or 0 if they are spelled out."""
        return self._unrolling(array, array.size)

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
        return (yield from self._reused(array, at))

    def _reused(self, array: Array, at: Position) -> Steps[Number]:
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
            buffer = buffer_of(array)
            statements = yield from self._filling(array, partial(self._write, array, buffer))
            self._filled[array] = self.node(nodes.Filled(buffer), *statements)
        return self._filled[array]

    def _write(self, array: Array, buffer: Buffer, elements: Elements) -> list[Node]:
        return [
            self.node(nodes.Write(buffer, base, real), x, *inputs)
            for at, number in elements
            for base, inputs, first in [self.position(at * array.parts)]
            for real, x in enumerate(self._as_kind(array, number), first)
        ]

    def _spare_matrices(self, op: arrays.Matrices, count: int) -> int:
        """Those that a function works in, as it takes so many others."""
        return 3

    def _matrices(self, array: Array, op: arrays.Matrices) -> nodes.Matrices:
        (source,) = array.inputs
        count = source.size // (op.order * (op.order + op.more_rows))
        spare = self._spare_matrices(op, count) * op.order**2 * array.parts
        return nodes.Matrices(
            function=op.function,
            count=count,
            order=op.order,
            more_rows=op.more_rows,
            parts=array.parts,
            source=buffer_of(source),
            result=buffer_of(array),
            work=Buffer(f"work{array.number}", array.type, spare),
        )

    def _filling(self, array: Array, write: Sink) -> Steps[list[Node]]:
        match op := array.op:
            case arrays.Matrices():
                source = yield from self.filled(array.inputs[0])
                return [self.node(self._matrices(array, op), source)]
            case Map():
                return (yield from self.by_iteration(array, op, write))
            case Contract() if self._needs_loop(array):
                return (yield from self._contraction_loops(array, op, write))
            case Across() if self._needs_loop(array):
                at = (row := self._elements_counter(array.size)).position
                total = yield from self._across(array, op, at)
                return self._elements_loop(row, write([(at, total)]))
        takes_positions = isinstance(op, Elementwise | Gather | arrays.Load | arrays.ByParity)
        if takes_positions and not has_mixed_input(array):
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


def _one_source(array: Array, op: Gather, at: Position) -> tuple[Array, Position] | None:
    """Where a gather takes this element from, if that is the same input in all iterations."""
    where = looked_up(op.places, at) + op.base
    if len(array.inputs) == 1:
        return array.inputs[0], where
    if np.ptp(owners := located(array.inputs, values_of(where))[0]):
        return None
    source = int(np.max(owners))
    return array.inputs[source], where + -sum(x.size for x in array.inputs[:source])
