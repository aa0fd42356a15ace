"""The builder of nodes, and the types that their operands meet in."""

from __future__ import annotations

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import (
    FLOATS,
    RANKED_TYPES,
    Coefficient,
    Level,
    Literal,
    Node,
    NodeOp,
    Number,
)
from latred.compiler.operations import Operation


class Builder:
    """Builds each node only once. `work` is the type that the fields are worked in."""

    def __init__(self, name: str, work: str) -> None:
        self.name, self.work = name, work
        self._nodes: dict[tuple[object, ...], Node] = {}
        self.made: list[Node] = []

    def node(
        self, op: Operation | NodeOp, *inputs: Node, type: str, level: Level | None = None
    ) -> Node:
        if level is None:
            level = max(node.level for node in inputs)
        if (found := self._nodes.get(key := (op, inputs, type, level))) is None:
            found = self._nodes[key] = Node(len(self.made), op, inputs, type, level)
            self.made.append(found)
        return found

    @property
    def count(self) -> int:
        return len(self.made)

    def literal(self, value: float, type: str = "double") -> Node:
        return self.node(Literal(value), type=type, level=Level.CONSTANT)

    def constant(self, value: complex) -> Number:
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            type = "bool" if isinstance(value, bool) else "i64" if value < 2**63 else "u64"
            return (self.literal(int(value), type),)
        parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
        return tuple(self.literal(float(part)) for part in parts)

    def coefficient(self, first: int, parts: int) -> Number:
        reals = range(first, first + parts)
        return tuple(self.node(Coefficient(k), type="double", level=Level.UNIFORM) for k in reals)

    def cast(self, node: Node, type: str) -> Node:
        return node if node.type == type else self.node(op.CAST, node, type=type)

    def as_kind(self, number: Number, type: str, level: Level) -> Number:
        return tuple(
            x
            if (x.type, x.level) == (type, level)
            else self.node(op.CAST, x, type=type, level=level)
            for x in number
        )

    def common_type(self, nodes: tuple[Node, ...]) -> str:
        """Coefficients and coordinates are rounded to the type of the field that they meet."""
        varying = [node for node in nodes if node.level >= Level.ELEMENT and node.type in FLOATS]
        widest = max((node.type for node in varying or nodes), key=RANKED_TYPES.index)
        return "i64" if widest == "bool" else widest

    def alike(self, parts: Number) -> Number:
        return tuple(self.cast(part, self.common_type(parts)) for part in parts)

    def scalar(self, operation: Operation, *inputs: Node) -> Node:
        """An operation on real numbers, in their common type."""
        type = self.common_type(inputs)
        if type not in FLOATS and operation.is_inexact:
            type = "double"
        if operation.on_masks and all(node.type == "bool" for node in inputs):
            return self.node(operation.on_masks, *(inputs * 2)[:2], type="bool")
        result = "bool" if operation.compares else type
        return self.node(operation, *(self.cast(node, type) for node in inputs), type=result)

    def reals(self, what: str, *numbers: Number) -> list[Node]:
        if any(len(number) == 2 for number in numbers):
            raise TypeError(
                f"{self.name}: {what} needs real values, but got a complex one. "
                "Take its .real, .imag or abs()."
            )
        return [number[0] for number in numbers]
