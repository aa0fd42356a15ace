"""Real and complex arithmetic, spelled out in the IR's scalar operations."""

from __future__ import annotations

from typing import Any, TypeAlias

from latred.fusion.ir import Level, Node

# One node for a real number, two for a complex one.
Number: TypeAlias = tuple[Node, ...]

FLOATS = ("float", "double")
_RANK = ("bool", "i64", "u64", "float", "double")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


class Arithmetic:
    """Builds nodes, each only once. Its public methods are named as the steps of a trace."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: dict[tuple[object, ...], Node] = {}

    def _node(
        self,
        operation: str,
        *inputs: Node,
        type: str,
        level: Level | None = None,
        detail: Any = None,
    ) -> Node:
        if level is None:
            level = max(node.level for node in inputs)
        key = (operation, inputs, type, level, repr(detail))
        return self._nodes.setdefault(
            key, Node(len(self._nodes), operation, inputs, type, level, detail)
        )

    def _constant(self, value: float, type: str = "double") -> Node:
        return self._node("constant", type=type, level=Level.CONSTANT, detail=value)

    def _cast(self, node: Node, type: str) -> Node:
        return node if node.type == type else self._node("cast", node, type=type)

    def _common_type(self, nodes: tuple[Node, ...]) -> str:
        """A coefficient is rounded to the type of the floating-point field that it meets."""
        varying = [node for node in nodes if node.level > Level.UNIFORM and node.type in FLOATS]
        widest = max((node.type for node in varying or nodes), key=_RANK.index)
        return "i64" if widest == "bool" else widest

    def _scalar(self, operation: str, *inputs: Node) -> Node:
        type = self._common_type(inputs)
        if type not in FLOATS and operation in ("divide", "sqrt"):
            type = "double"
        result = "bool" if operation in COMPARISONS else type
        return self._node(operation, *(self._cast(node, type) for node in inputs), type=result)

    def _select(self, condition: Node, a: Node, b: Node) -> Node:
        type = self._common_type((a, b))
        inputs = self._cast(condition, "bool"), self._cast(a, type), self._cast(b, type)
        return self._node("select", *inputs, type=type)

    def _real(self, what: str, *numbers: Number) -> list[Node]:
        if any(len(number) == 2 for number in numbers):
            raise TypeError(
                f"{self._name}: {what} needs real values, but got a complex one. "
                "Take its .real, .imag or abs()."
            )
        return [number[0] for number in numbers]

    def constant(self, detail: complex) -> Number:
        if isinstance(detail, int) and -(2**63) <= detail < 2**63:
            return (self._constant(int(detail), "i64"),)
        parts = (detail.real, detail.imag) if isinstance(detail, complex) else (detail,)
        return tuple(self._constant(float(part)) for part in parts)

    def real_only(self, x: Number) -> Number:
        return tuple(self._real("a real coefficient or an ordering", x))

    def real(self, x: Number) -> Number:
        return x[:1]

    def imag(self, x: Number) -> Number:
        return x[1:] or (self._cast(self._constant(0.0), x[0].type),)

    def negative(self, x: Number) -> Number:
        return tuple(self._scalar("negate", part) for part in x)

    def conjugate(self, x: Number) -> Number:
        return x[:1] + self.negative(x[1:])

    def add(self, x: Number, y: Number) -> Number:
        sums = tuple(self._scalar("add", a, b) for a, b in zip(x, y, strict=False))
        return self._alike(sums + x[len(sums) :] + y[len(sums) :])

    def subtract(self, x: Number, y: Number) -> Number:
        both = tuple(self._scalar("subtract", a, b) for a, b in zip(x, y, strict=False))
        return self._alike(both + x[len(both) :] + self.negative(y[len(both) :]))

    def _alike(self, parts: Number) -> Number:
        return tuple(self._cast(part, self._common_type(parts)) for part in parts)

    def multiply(self, x: Number, y: Number) -> Number:
        products = tuple(self._scalar("multiply", a, b) for a in x for b in y)
        if len(products) < 4:
            return products
        rr, ri, ir, ii = products
        return self._scalar("subtract", rr, ii), self._scalar("add", ri, ir)

    def square(self, x: Number) -> Number:
        return self.multiply(x, x)

    def divide(self, x: Number, y: Number) -> Number:
        if len(y) == 1:
            return tuple(self._scalar("divide", part, y[0]) for part in x)
        # Smith's method, which does not square the divisor and so does not overflow early.
        re, im = y[:1], y[1:]
        wide = self.compare("greater_equal", self.absolute(re), self.absolute(im))
        major, minor = self.where(wide, re, im), self.where(wide, im, re)
        ratio = self.divide(minor, major)
        one = self.constant(1.0)
        factor = self.where(wide, one + self.negative(ratio), ratio + self.negative(one))
        return self.divide(self.multiply(x, factor), self.add(major, self.multiply(minor, ratio)))

    def absolute(self, x: Number) -> Number:
        return (self._scalar("modulus" if len(x) == 2 else "absolute", *x),)

    def sqrt(self, x: Number) -> Number:
        return (self._scalar("sqrt", *self._real("sqrt", x)),)

    def maximum(self, x: Number, y: Number) -> Number:
        return (self._scalar("maximum", *self._real("maximum", x, y)),)

    def minimum(self, x: Number, y: Number) -> Number:
        return (self._scalar("minimum", *self._real("minimum", x, y)),)

    def compare(self, comparison: str, x: Number, y: Number) -> Number:
        if comparison in ("equal", "not_equal") and len(x + y) > 2:
            join = self.logical_and if comparison == "equal" else self.logical_or
            imaginary = self.compare(comparison, self.imag(x), self.imag(y))
            return join(self.compare(comparison, x[:1], y[:1]), imaginary)
        return (self._scalar(comparison, *self._real("a comparison", x, y)),)

    def isnan(self, x: Number) -> Number:
        return self.compare("not_equal", x, x)

    def _logical(self, operation: str, *numbers: Number) -> Number:
        if any(part.type != "bool" for number in numbers for part in number):
            raise TypeError(f"{self._name}: &, | and ~ combine comparisons. Compare first.")
        return (self._node(operation, *(number[0] for number in numbers), type="bool"),)

    def logical_and(self, x: Number, y: Number) -> Number:
        return self._logical("and", x, y)

    def logical_or(self, x: Number, y: Number) -> Number:
        return self._logical("or", x, y)

    def logical_not(self, x: Number) -> Number:
        return self._logical("not", x)

    def where(self, condition: Number, x: Number, y: Number) -> Number:
        (chooser,) = self._real("a condition", condition)
        if len(x) != len(y):
            x, y = x[:1] + self.imag(x), y[:1] + self.imag(y)
        return tuple(self._select(chooser, a, b) for a, b in zip(x, y, strict=True))
