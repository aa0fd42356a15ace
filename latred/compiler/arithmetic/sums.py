"""Adding one more term to a sum within a site. The sum so far is empty before its first term."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Number
from latred.compiler.arithmetic.rules import Arithmetic


def with_term(
    on: Arithmetic, total: Number, factor: complex, operands: Sequence[Number], fuses: bool
) -> Number:
    """A zero part of the factor drops its products, and ±1 and ±i cost nothing."""
    *others, last = map(on.number, operands)
    size: Any = factor if factor.real and factor.imag else factor.imag or factor.real
    is_imaginary = not factor.real
    if fuses and others and size in (1, -1):
        first = reduce(on.multiply, others)
        first = _times_i(on, first) if is_imaginary else first
        return _fused(on, first if size == 1 else on.negative(first), last, total)
    product = reduce(on.multiply, [*others, last])
    product = _times_i(on, product) if is_imaginary else product
    if size not in (1, -1):
        return _with_product(on, total, on.constant(size), product, fuses)
    term = product if size == 1 else on.negative(product)
    return on.add(total, term) if total else term


def with_varying_term(
    on: Arithmetic,
    total: Number,
    factor: Number,
    forms: Sequence[complex],
    operands: Sequence[Number],
    fuses: bool,
) -> Number:
    """The same in a loop, whose factors are real (1), imaginary (1j) or both (1 + 1j)."""
    *others, last = map(on.number, operands)
    re, im, zero = factor[:1], on.imag(factor), on.constant(0)
    product, results = reduce(on.multiply, [*others, last]), []
    for form in forms:
        size = factor if form == 1 + 1j else im if form == 1j else re
        term = _times_i(on, product) if form == 1j else product
        result = _with_product(on, total, size, term, fuses)
        if fuses and others and len(size) == 1:
            first = reduce(on.multiply, others)
            first = on.multiply(size, _times_i(on, first) if form == 1j else first)
            is_unit = on.compare(on.absolute(size), on.constant(1), op.EQUAL)
            result = on.where(is_unit, _fused(on, first, last, total), result)
        results.append((on.compare(re if form == 1j else im, zero, op.EQUAL), result))
    chosen = results.pop()[1]
    for has_form, result in reversed(results):
        chosen = on.where(has_form, result, chosen)
    return chosen


def _times_i(on: Arithmetic, x: Number) -> Number:
    return (*on.negative(x[1:]), x[0]) if len(x) == 2 else (*on.imag(x), *x)


def _with_product(on: Arithmetic, total: Number, x: Number, y: Number, fuses: bool) -> Number:
    if total and fuses:
        return on.fma(x, y, total)
    return on.add(total, on.multiply(x, y)) if total else on.multiply(x, y)


def _fused(on: Arithmetic, x: Number, y: Number, total: Number) -> Number:
    """A chain of fmas starts from zero."""
    return on.fma(x, y, total or on.constant(0) * max(len(x), len(y)))
