"""The rules that spell operations out on real and complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from latred.compiler import operations as op
from latred.compiler.arithmetic.builder import Builder
from latred.compiler.arithmetic.nodes import FLOATS, Level, Literal, Node, Number, Tabulated
from latred.compiler.operations import Lookup, Operation
from latred.compiler.tables import Table

Rule = TypeVar("Rule", bound=Callable[..., Number])

RULES: dict[Operation, Callable[..., Number]] = {}

# These differ only in their derivatives.
_OTHER_NAMES = {op.ROOT_OF_SQUARES: op.SQRT, op.AT_LEAST: op.MAXIMUM, op.AT_MOST: op.MINIMUM}


def _rule(operation: Operation) -> Callable[[Rule], Rule]:
    def attach(rule: Rule) -> Rule:
        RULES[operation] = rule
        return rule

    return attach


def _rule_of_each(*operations: Operation) -> Callable[[Rule], Rule]:
    """Such a rule is told which operation is meant."""

    def attach(rule: Rule) -> Rule:
        RULES.update({x: partial(rule, operation=x) for x in operations})
        return rule

    return attach


class Arithmetic(Builder):
    def apply(self, operation: Operation | Lookup, *numbers: Number) -> Number:
        """An operation with no rule is a function of real numbers."""
        if isinstance(operation, Lookup):
            return self._looked_up(operation.table.values, *numbers)
        if rule := RULES.get(operation):
            return rule(self, *numbers)
        return (self.scalar(operation, *self.reals(operation.name, *numbers)),)

    def _looked_up(self, table: NDArray[Any], index: Number, column: Number) -> Number:
        """The row counts modulo the table's length. One that is not whole gives NaN."""
        (given,), zero = self.reals("the index of latred.take", index), self.constant(0)
        row, is_whole = self.signed(index, self.constant(len(table)), op.REMAINDER), None
        if given.type in FLOATS:
            is_whole = self.compare(
                self.subtract(index, self.apply(op.FLOOR, index)), zero, op.EQUAL
            )
            row = (self.cast(self.where(is_whole, row, zero)[0], "i64"),)
        (place,) = self.add(self.multiply(row, self.constant(table.shape[1])), column)

        type = self.constant(table.max().item())[0].type
        parts = (table.real, table.imag) if table.dtype.kind == "c" else (table,)
        stored = "i64" if type == "bool" else type
        found = [self.node(Tabulated(Table(part.ravel())), place, type=stored) for part in parts]
        if type == "double" and given.level >= Level.ELEMENT:  # constants raise no precision
            type = self.work
        entry = tuple(self.cast(part, type) for part in found)
        if not is_whole or type == "bool":
            return entry
        return self.where(is_whole, entry, self.constant(math.nan) * len(entry))

    # Parts and types

    @_rule(op.REAL)
    def real(self, x: Number) -> Number:
        return x[:1]

    @_rule(op.IMAG)
    def imag(self, x: Number) -> Number:
        return x[1:] or (self.cast(self.literal(0.0), x[0].type),)

    @_rule(op.CONJUGATE)
    def conjugate(self, x: Number) -> Number:
        return self.number(x[:1]) + self.negative(x[1:])

    @_rule(op.COMPLEXIFIED)
    def complexified(self, x: Number) -> Number:
        return x[:1] + self.imag(x)

    @_rule(op.IF_COMPLEX)
    def if_complex(self, x: Number, otherwise: Number) -> Number:
        return x if len(x) == 2 else otherwise

    @_rule(op.REAL_ONLY)
    def real_only(self, x: Number) -> Number:
        return tuple(self.reals("a real coefficient or an ordering", x))

    @_rule(op.NUMBER)
    def number(self, x: Number) -> Number:
        """A mask as the integers 0 and 1."""
        return tuple(self.cast(part, "i64") if part.type == "bool" else part for part in x)

    @_rule(op.AS_ELEMENT)
    def as_element(self, x: Number) -> Number:
        """Give a value the type and level of a field's element."""
        return self.as_kind(x, self.work, Level.ELEMENT)

    @_rule(op.WIDENED)
    def widened(self, x: Number) -> Number:
        return tuple(self.cast(part, "double") for part in x)

    @_rule(op.BY_PRECISION)
    def by_precision(self, x: Number, double: Number, single: Number) -> Number:
        return single if x[0].type == "float" else double

    # Arithmetic

    @_rule(op.NEGATIVE)
    def negative(self, x: Number) -> Number:
        return tuple(self.scalar(op.NEGATIVE, part) for part in x)

    @_rule(op.ADD)
    def add(self, x: Number, y: Number) -> Number:
        sums = tuple(self.scalar(op.ADD, a, b) for a, b in zip(x, y, strict=False))
        return sums if len(x + y) == 2 else self.alike(sums + x[len(sums) :] + y[len(sums) :])

    @_rule(op.SUBTRACT)
    def subtract(self, x: Number, y: Number) -> Number:
        both = tuple(self.scalar(op.SUBTRACT, a, b) for a, b in zip(x, y, strict=False))
        return self.alike(both + x[len(both) :] + self.negative(y[len(both) :]))

    @_rule(op.MULTIPLY)
    def multiply(self, x: Number, y: Number) -> Number:
        products = tuple(self.scalar(op.MULTIPLY, a, b) for a in x for b in y)
        if len(products) < 4:
            return products
        rr, ri, ir, ii = products
        return self.scalar(op.SUBTRACT, rr, ii), self.scalar(op.ADD, ri, ir)

    @_rule(op.FMA)
    def fma(self, x: Number, y: Number, z: Number) -> Number:
        """The chain of kernels/common/complex.h, less the steps of parts that are not there."""

        def fused(a: Node, b: Node, c: Node | None) -> Node:
            if c is None or self.common_type((a, b, c)) not in FLOATS:
                product = self.scalar(op.MULTIPLY, *self.number((a, b)))
                return product if c is None else self.scalar(op.ADD, product, c)
            return self.scalar(op.FMA, a, b, c)

        re, im = fused(x[0], y[0], z[0]), next(iter(z[1:]), None)
        if len(x + y) == 4:
            re = fused(self.negative(x[1:])[0], y[1], re)
        for a, b in [(x[0], part) for part in y[1:]] + [(part, y[0]) for part in x[1:]]:
            im = fused(a, b, im)
        return (re,) if im is None else self.alike((re, im))

    @_rule(op.SQUARE)
    def square(self, x: Number) -> Number:
        return self.multiply(self.number(x), x)

    @_rule(op.DIVIDE)
    def divide(self, x: Number, y: Number) -> Number:
        if len(y) == 1:
            return tuple(self.scalar(op.DIVIDE, part, y[0]) for part in x)
        # Smith's method, which does not square the divisor and so does not overflow early.
        re, im = y[:1], y[1:]
        wide = self.compare(self.absolute(re), self.absolute(im), op.GREATER_EQUAL)
        major, minor = self.where(wide, re, im), self.where(wide, im, re)
        ratio = self.divide(minor, major)
        one = self.constant(1.0)
        factor = self.where(wide, one + self.negative(ratio), ratio + self.negative(one))
        return self.divide(self.multiply(x, factor), self.add(major, self.multiply(minor, ratio)))

    @_rule_of_each(*_OTHER_NAMES)
    def other_name(self, *numbers: Number, operation: Operation) -> Number:
        return self.apply(_OTHER_NAMES[operation], *numbers)

    @_rule(op.ABSOLUTE)
    def absolute(self, x: Number) -> Number:
        return (self.scalar(op.MODULUS if len(x) == 2 else op.ABSOLUTE, *x),)

    @_rule_of_each(op.REMAINDER, op.FLOOR_DIVIDE)
    def signed(self, x: Number, y: Number, operation: Operation) -> Number:
        if any(part.type == "u64" for part in self.reals("% and //", x, y)):
            raise TypeError(f"{self.name}: %, // and (-1) ** do not take unsigned integers.")
        return (self.scalar(operation, *x, *y),)

    @_rule(op.MINUS_ONE_TO)
    def minus_one_to(self, x: Number) -> Number:
        """NaN if the power is not whole."""
        rest, one = self.signed(x, self.constant(2), op.REMAINDER), self.constant(1)
        sign = self.subtract(one, self.multiply(self.constant(2), rest))
        if rest[0].type not in FLOATS:
            return sign
        is_whole = self.compare(self.absolute(sign), one, op.EQUAL)
        return self.where(is_whole, sign, self.constant(math.nan))

    # Elementary functions

    @_rule(op.EXP)
    def exp(self, x: Number) -> Number:
        if len(x) == 1:
            return (self.scalar(op.EXP_TIMES, *x, self.literal(1.0)),)
        # In float64 until the end, so that each part is rounded once.
        type, (re, im) = self.common_type(x), self.widened(x)
        parts = (self.scalar(op.EXP_TIMES, re, self.scalar(f, im)) for f in (op.COS, op.SIN))
        return tuple(self.cast(part, type) for part in parts)

    @_rule(op.POWER)
    def power(self, base: Number, exponent: Number) -> Number:
        if len(base + exponent) > 2:
            raise TypeError(
                f"{self.name}: with complex values, a power must be a constant integer from -64 to "
                "64. For others, use numpy.exp and numpy.log, with abs and numpy.angle."
            )
        return (self.scalar(op.POWER, *base, *exponent),)

    @_rule(op.ARCCOS)
    def arccos(self, x: Number) -> Number:
        wide = self.widened(tuple(self.reals("arccos", x)))
        sine = self.apply(op.SQRT, self.fma(self.negative(wide), wide, self.constant(1.0)))
        angle = self.scalar(op.ARCTAN2, *sine, *wide)
        return (self.cast(angle, "float") if x[0].type == "float" else angle,)

    @_rule_of_each(*op.DRAWS)
    def draw(self, key: Number, site: Number, number: Number, operation: Operation) -> Number:
        found = self.as_element((self.node(operation, *key, *site, *number, type="double"),))
        may_reach_one = operation is op.UNIFORM and self.work == "float"
        return self.apply(op.MINIMUM, found, self.constant(1 - 2**-24)) if may_reach_one else found

    # Masks

    @_rule_of_each(*(row for row in op.TABLE if row.compares))
    def compare(self, x: Number, y: Number, operation: Operation) -> Number:
        if operation in (op.EQUAL, op.NOT_EQUAL) and len(x + y) > 2:
            imaginary = self.compare(self.imag(x), self.imag(y), operation)
            real = self.compare(x[:1], y[:1], operation)
            return self.apply(op.AND if operation is op.EQUAL else op.OR, real, imaginary)
        a, b = self.reals("a comparison", x, y)
        result = (self.scalar(operation, a, b),)
        signed = a if a.type == "i64" else b
        is_natural = isinstance(signed.op, Literal) and signed.op.value >= 0
        if {a.type, b.type} != {"i64", "u64"} or is_natural:
            return result
        # A negative number is below every unsigned one, and compares with it as it does with 0.
        zero = self.literal(0, "i64")
        with_zero = self.scalar(operation, *((a, zero) if signed is a else (zero, b)))
        return self.where((self.scalar(op.LESS, signed, zero),), (with_zero,), result)

    @_rule(op.IS_NAN)
    def is_nan(self, x: Number) -> Number:
        return self.compare(x, x, op.NOT_EQUAL)

    @_rule_of_each(op.AND, op.OR, op.NOT)
    def logical(self, *numbers: Number, operation: Operation) -> Number:
        if any(part.type != "bool" for number in numbers for part in number):
            raise TypeError(f"{self.name}: &, | and ~ combine comparisons. Compare first.")
        return (self.node(operation, *(number[0] for number in numbers), type="bool"),)

    @_rule(op.WHERE)
    def where(self, condition: Number, x: Number, y: Number) -> Number:
        (chooser,) = self.reals("a condition", condition)
        if len(x) != len(y):
            x, y = self.complexified(x), self.complexified(y)
        return tuple(self._select(chooser, a, b) for a, b in zip(x, y, strict=True))

    def _select(self, condition: Node, a: Node, b: Node) -> Node:
        type = "bool" if a.type == b.type == "bool" else self.common_type((a, b))
        inputs = self.cast(condition, "bool"), self.cast(a, type), self.cast(b, type)
        return self.node(op.WHERE, *inputs, type=type)

    # The terms of reductions

    @_rule(op.RE_DOT)
    def re_dot(self, x: Number, y: Number) -> Number:
        x, y = self.widened(x), self.widened(y)
        if len(x + y) < 4:
            return self.multiply(x[:1], y[:1])
        return (self.scalar(op.FMA, x[0], y[0], *self.multiply(x[1:], y[1:])),)

    @_rule(op.DOT)
    def dot(self, x: Number, y: Number) -> Number:
        # Two products and no fma, so that ⟨x,x⟩ is real and ⟨y,x⟩ is the conjugate of ⟨x,y⟩.
        product = self.multiply(self.conjugate(self.widened(x)), self.widened(y))
        return self.re_dot(x, y) + self.imag(product)

    @_rule(op.VDOT)
    def vdot(self, x: Number, y: Number) -> Number:
        return self.dot(x, y)[: max(len(x), len(y))]

    @_rule(op.ONE)
    def one(self, like: Number) -> Number:
        return (self.node(op.CAST, self.literal(1.0), type="double", level=like[0].level),)

    @_rule(op.INDEX)
    def index(self, like: Number) -> Number:
        return (self.node(op.INDEX, type="i64", level=Level.ELEMENT),)

    @_rule(op.MAGNITUDES)
    def magnitudes(self, x: Number) -> Number:
        return tuple(self.scalar(op.ABSOLUTE, part) for part in x)

    @_rule(op.REVERSED)
    def reversed(self, x: Number) -> Number:
        (node,) = self.alike(x)
        return (self.node(op.REVERSED, node, type=node.type),)

    @_rule(op.TERM)
    def term(self, x: Number, *tag: Number) -> Number:
        """That of a maximum for one element: the merge of the terms of its parts."""
        type = f"Tagged<{x[0].type}, {tag[0][0].type}>" if tag else f"Largest<{x[0].type}>"
        terms = tuple(self.node(op.TERM, *part, type=type) for part in zip(x, *tag, strict=True))
        return self.merged(terms[:1], terms[1:]) if len(terms) == 2 else terms

    @_rule(op.MERGED)
    def merged(self, x: Number, y: Number) -> Number:
        return (self.node(op.MERGED, *x, *y, type=x[0].type),)
