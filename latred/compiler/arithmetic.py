"""Real and complex arithmetic, spelled out in the IR's scalar operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

from latred.compiler.ir import Level, Node

# One node for a real number, two for a complex one.
Number: TypeAlias = tuple[Node, ...]

FLOATS = ("float", "double")
RANKED_TYPES = ("bool", "i64", "u64", "float", "double")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_INEXACT = ("divide", "sqrt", "exp_times", "logarithm_of", "sine", "cosine", "angle_of")

# What NumPy makes of these, on masks alone.
_ON_MASKS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and", "absolute": "and"}


class Arithmetic:
    """Builds nodes, each only once. Its public methods are named as the steps of a trace."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: dict[tuple[object, ...], Node] = {}
        self.made: list[Node] = []

    def node(
        self,
        operation: str,
        *inputs: Node,
        type: str,
        level: Level | None = None,
        detail: Any = None,
    ) -> Node:
        if level is None:
            level = max(node.level for node in inputs)
        # As numbers, 0 and −0 are equal, and NaN is not even itself.
        key = operation, inputs, type, level, repr(detail) if operation == "constant" else detail
        if (found := self._nodes.get(key)) is None:
            found = self._nodes[key] = Node(len(self.made), operation, inputs, type, level, detail)
            self.made.append(found)
        return found

    @property
    def count(self) -> int:
        return len(self.made)

    def _constant(self, value: float, type: str = "double") -> Node:
        return self.node("constant", type=type, level=Level.CONSTANT, detail=value)

    def _cast(self, node: Node, type: str) -> Node:
        return node if node.type == type else self.node("cast", node, type=type)

    def _common_type(self, nodes: tuple[Node, ...]) -> str:
        """Coefficients and coordinates are rounded to the type of the field that they meet."""
        varying = [node for node in nodes if node.level >= Level.ELEMENT and node.type in FLOATS]
        widest = max((node.type for node in varying or nodes), key=RANKED_TYPES.index)
        return "i64" if widest == "bool" else widest

    def _scalar(self, operation: str, *inputs: Node) -> Node:
        type = self._common_type(inputs)
        if type not in FLOATS and operation in _INEXACT:
            type = "double"
        if operation in _ON_MASKS and all(node.type == "bool" for node in inputs):
            return self.node(_ON_MASKS[operation], *(inputs * 2)[:2], type="bool")
        result = "bool" if operation in COMPARISONS else type
        return self.node(operation, *(self._cast(node, type) for node in inputs), type=result)

    def _select(self, condition: Node, a: Node, b: Node) -> Node:
        type = "bool" if a.type == b.type == "bool" else self._common_type((a, b))
        inputs = self._cast(condition, "bool"), self._cast(a, type), self._cast(b, type)
        return self.node("select", *inputs, type=type)

    def _real(self, what: str, *numbers: Number) -> list[Node]:
        if any(len(number) == 2 for number in numbers):
            raise TypeError(
                f"{self._name}: {what} needs real values, but got a complex one. "
                "Take its .real, .imag or abs()."
            )
        return [number[0] for number in numbers]

    def constant(self, detail: complex) -> Number:
        if isinstance(detail, int) and -(2**63) <= detail < 2**64:
            type = "bool" if isinstance(detail, bool) else "i64" if detail < 2**63 else "u64"
            return (self._constant(int(detail), type),)
        parts = (detail.real, detail.imag) if isinstance(detail, complex) else (detail,)
        return tuple(self._constant(float(part)) for part in parts)

    def number(self, x: Number) -> Number:
        """A mask as the integers 0 and 1."""
        return tuple(self._cast(part, "i64") if part.type == "bool" else part for part in x)

    def real_only(self, x: Number) -> Number:
        return tuple(self._real("a real coefficient or an ordering", x))

    def real(self, x: Number) -> Number:
        return x[:1]

    def imag(self, x: Number) -> Number:
        return x[1:] or (self._cast(self._constant(0.0), x[0].type),)

    def negative(self, x: Number) -> Number:
        return tuple(self._scalar("negate", part) for part in x)

    def conjugate(self, x: Number) -> Number:
        return self.number(x[:1]) + self.negative(x[1:])

    def if_complex(self, x: Number, otherwise: Number) -> Number:
        return x if len(x) == 2 else otherwise

    def add(self, x: Number, y: Number) -> Number:
        sums = tuple(self._scalar("add", a, b) for a, b in zip(x, y, strict=False))
        return sums if len(x + y) == 2 else self._alike(sums + x[len(sums) :] + y[len(sums) :])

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

    def complexified(self, x: Number) -> Number:
        return x[:1] + self.imag(x)

    def fma(self, x: Number, y: Number, z: Number) -> Number:
        """The chain of kernels/common/complex.h, less the steps of parts that are not there."""

        def fused(a: Node, b: Node, c: Node | None) -> Node:
            if c is None or self._common_type((a, b, c)) not in FLOATS:
                product = self._scalar("multiply", *self.number((a, b)))
                return product if c is None else self._scalar("add", product, c)
            return self._scalar("fma", a, b, c)

        re, im = fused(x[0], y[0], z[0]), next(iter(z[1:]), None)
        if len(x + y) == 4:
            re = fused(self.negative(x[1:])[0], y[1], re)
        for a, b in [(x[0], part) for part in y[1:]] + [(part, y[0]) for part in x[1:]]:
            im = fused(a, b, im)
        return (re,) if im is None else self._alike((re, im))

    def accumulated(
        self, total: Number, factor: complex, operands: Sequence[Number], fuses: bool
    ) -> Number:
        """A contraction's total so far, if any, with one more term.

        A zero part of the factor drops its products, and ±1 and ±i cost nothing.
        """
        *others, last = map(self.number, operands)
        size: Any = factor if factor.real and factor.imag else factor.imag or factor.real
        is_turned = not factor.real
        if fuses and others and size in (1, -1):
            first = reduce(self.multiply, others)
            first = self._times_i(first) if is_turned else first
            return self._fused(first if size == 1 else self.negative(first), last, total)
        product = reduce(self.multiply, [*others, last])
        product = self._times_i(product) if is_turned else product
        if size not in (1, -1):
            return self._with_product(total, self.constant(size), product, fuses)
        term = product if size == 1 else self.negative(product)
        return self.add(total, term) if total else term

    def accumulated_varying(
        self,
        total: Number,
        factor: Number,
        forms: Sequence[complex],
        operands: Sequence[Number],
        fuses: bool,
    ) -> Number:
        """The same in a loop, whose factors are real (1), imaginary (1j) or both (1 + 1j)."""
        *others, last = map(self.number, operands)
        re, im, zero = factor[:1], self.imag(factor), self.constant(0)
        product, results = reduce(self.multiply, [*others, last]), []
        for form in forms:
            size = factor if form == 1 + 1j else im if form == 1j else re
            result = self._with_product(
                total, size, self._times_i(product) if form == 1j else product, fuses
            )
            if fuses and others and len(size) == 1:
                first = reduce(self.multiply, others)
                first = self.multiply(size, self._times_i(first) if form == 1j else first)
                is_unit = self.compare("equal", self.absolute(size), self.constant(1))
                result = self.where(is_unit, self._fused(first, last, total), result)
            results.append((self.compare("equal", re if form == 1j else im, zero), result))
        return reduce(
            lambda other, p: self.where(p[0], p[1], other), results[-2::-1], results[-1][1]
        )

    def _times_i(self, x: Number) -> Number:
        return (*self.negative(x[1:]), x[0]) if len(x) == 2 else (*self.imag(x), *x)

    def _with_product(self, total: Number, x: Number, y: Number, fuses: bool) -> Number:
        if total and fuses:
            return self.fma(x, y, total)
        return self.add(total, self.multiply(x, y)) if total else self.multiply(x, y)

    def _fused(self, x: Number, y: Number, total: Number) -> Number:
        """A chain of fmas starts from zero."""
        return self.fma(x, y, total or self.constant(0) * max(len(x), len(y)))

    def square(self, x: Number) -> Number:
        return self.multiply(self.number(x), x)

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

    def exp(self, x: Number) -> Number:
        if len(x) == 1:
            return (self._scalar("exp_times", *x, self._constant(1.0)),)
        # In float64 until the end, so that each part is rounded once.
        type, (re, im) = self._common_type(x), (self._cast(part, "double") for part in x)
        parts = (self._scalar("exp_times", re, self._scalar(f, im)) for f in ("cosine", "sine"))
        return tuple(self._cast(part, type) for part in parts)

    def log(self, x: Number) -> Number:
        return (self._scalar("logarithm_of", *self._real("log", x)),)

    def sin(self, x: Number) -> Number:
        return (self._scalar("sine", *self._real("sin", x)),)

    def cos(self, x: Number) -> Number:
        return (self._scalar("cosine", *self._real("cos", x)),)

    def arctan2(self, y: Number, x: Number) -> Number:
        return (self._scalar("angle_of", *self._real("arctan2", y, x)),)

    def arccos(self, x: Number) -> Number:
        (wide,) = (self._cast(part, "double") for part in self._real("arccos", x))
        sine = self.sqrt(self.fma(self.negative((wide,)), (wide,), self.constant(1.0)))
        angle = self._scalar("angle_of", *sine, wide)
        return (self._cast(angle, "float") if x[0].type == "float" else angle,)

    def _signed(self, operation: str, x: Number, y: Number) -> Number:
        if any(part.type == "u64" for part in self._real("% and //", x, y)):
            raise TypeError(f"{self._name}: %, // and (-1) ** do not take unsigned integers.")
        return (self._scalar(operation, *x, *y),)

    def remainder(self, x: Number, y: Number) -> Number:
        return self._signed("floor_remainder", x, y)

    def floor_divide(self, x: Number, y: Number) -> Number:
        return self._signed("floor_quotient", x, y)

    def minus_one_to(self, x: Number) -> Number:
        """NaN if the power is not whole."""
        rest, one = self.remainder(x, self.constant(2)), self.constant(1)
        sign = self.subtract(one, self.multiply(self.constant(2), rest))
        if rest[0].type not in FLOATS:
            return sign
        return self.where(
            self.compare("equal", self.absolute(sign), one), sign, self.constant(math.nan)
        )

    def maximum(self, x: Number, y: Number) -> Number:
        return (self._scalar("maximum", *self._real("maximum", x, y)),)

    def minimum(self, x: Number, y: Number) -> Number:
        return (self._scalar("minimum", *self._real("minimum", x, y)),)

    def compare(self, comparison: str, x: Number, y: Number) -> Number:
        if comparison in ("equal", "not_equal") and len(x + y) > 2:
            join = self.logical_and if comparison == "equal" else self.logical_or
            imaginary = self.compare(comparison, self.imag(x), self.imag(y))
            return join(self.compare(comparison, x[:1], y[:1]), imaginary)
        a, b = self._real("a comparison", x, y)
        result = (self._scalar(comparison, a, b),)
        signed = a if a.type == "i64" else b
        if {a.type, b.type} != {"i64", "u64"} or (
            signed.operation == "constant" and signed.detail >= 0
        ):
            return result
        # A negative number is below every unsigned one, and compares with it as it does with 0.
        zero = self._constant(0, "i64")
        with_zero = self._scalar(comparison, *((a, zero) if signed is a else (zero, b)))
        return self.where((self._scalar("less", signed, zero),), (with_zero,), result)

    def isnan(self, x: Number) -> Number:
        return self.compare("not_equal", x, x)

    def _logical(self, operation: str, *numbers: Number) -> Number:
        if any(part.type != "bool" for number in numbers for part in number):
            raise TypeError(f"{self._name}: &, | and ~ combine comparisons. Compare first.")
        return (self.node(operation, *(number[0] for number in numbers), type="bool"),)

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
