"""The fusions behind a field's operators."""

from __future__ import annotations

import math
from typing import Any, TypeVar

from latred.compiler.trace.annotations import Array, Complex, Real
from latred.fusions.decorators import built_in

Target = TypeVar("Target")


@built_in("", higher=None)
def add(x: Array, y: Array, result: Array) -> None:
    result[...] = x + y


@built_in("", higher=None)
def subtract(x: Array, y: Array, result: Array) -> None:
    result[...] = x - y


@built_in("", higher=None)
def fill(x: Array, value: Complex) -> None:
    x[...] = value


@built_in("", higher=None)
def multiply(factor: Real, x: Array, result: Array) -> None:
    result[...] = factor * x


@built_in("", higher=None)
def divide(divisor: Real, x: Array, result: Array) -> None:
    result[...] = x / divisor


@built_in("", higher=None)
def complex_multiply(factor: Complex, x: Array, result: Array) -> None:
    result[...] = factor * x


@built_in("", higher=None)
def complex_divide(divisor: Complex, x: Array, result: Array) -> None:
    result[...] = x / divisor


def scaled(factor: Any, x: Array, result: Target) -> Target:
    _check_scalar("*", factor)
    (complex_multiply if _is_complex(factor) else multiply)(factor, x, result)
    return result


def divided(divisor: Any, x: Array, result: Target) -> Target:
    _check_scalar("/", divisor)
    (complex_divide if _is_complex(divisor) else divide)(divisor, x, result)
    return result


def _check_scalar(symbol: str, value: Any) -> None:
    if math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(
            f"{symbol} takes a field and one number, but got shape {value.shape}. To work element "
            "by element, use latred.fused; for an inner product, blas.c_dot_product."
        )


def _is_complex(value: Any) -> bool:
    """A real factor stays real, so that an infinity does not meet a zero imaginary part."""
    return isinstance(value, complex) or "complex" in str(getattr(value, "dtype", ""))
