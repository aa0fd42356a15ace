"""The walk over a graph that makes its scalar nodes, and the nodes of places and loops.

Bodies may be far deeper than Python's stack, so a step yields the elements that it needs.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from latred.compiler.arithmetic.nodes import Level, Node, NodeOp, Number
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import (
    Array,
)
from latred.compiler.limits import MAX_OPERATIONS
from latred.compiler.positions import (
    Counter,
    Position,
    split,
    values_of,
)
from latred.compiler.scalars import nodes
from latred.compiler.scalars.nodes import INDEX, VOID, Loop
from latred.compiler.tables import Table

Result = TypeVar("Result")
Steps: TypeAlias = Generator[tuple[Array, Position], Number, Result]
Elements: TypeAlias = list[tuple[Position, Number]]
Sink: TypeAlias = Callable[[Elements], list[Node]]  # gives the statements that take them


class TooLong(Exception):
    pass


class Walk(ABC):
    """`makers` has the array that each node was made for."""

    def __init__(self, graph: Graph, loops: bool) -> None:
        self._graph, self._scalar, self._loops = graph, graph.scalar, loops
        self._elements: dict[tuple[Array, Position], Number] = {}
        self._first_node, self.makers = self._scalar.count, dict[Node, Array]()

    @abstractmethod
    def _element(self, array: Array, at: Position) -> Steps[Number]: ...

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

    # Loops

    def _loop_node(self, loop: Loop) -> Node:
        inputs = *loop.variables, *loop.starts, *loop.nexts, *loop.statements
        return self.node(loop, *self._counts([loop.counter]), *inputs)

    def _loop(self, counter: Counter, statements: list[Node], shares: bool = False) -> list[Node]:
        if counter.length == 1:
            return statements
        return [self._loop_node(Loop(counter, tuple(statements), is_shared=shares))]

    def _elements_counter(self, length: int) -> Counter:
        return Counter(length)

    def _elements_loop(self, counter: Counter, statements: list[Node]) -> list[Node]:
        """One over an array's elements, none of which needs another."""
        return self._loop(counter, statements)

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


def joined(numbers: Iterable[Number]) -> Number:
    return tuple(itertools.chain(*numbers))


def by_element(reals: Number, count: int) -> list[Number]:
    parts = len(reals) // count
    return [reals[k : k + parts] for k in range(0, len(reals), parts)]
