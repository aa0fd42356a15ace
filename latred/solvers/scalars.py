"""Complex arithmetic in separate real steps.

Whether Python's and NumPy's own use fused multiply-adds depends on how and where they were built.
A fusion's takes these very steps.
"""

from __future__ import annotations

import math
from typing import Any

from latred.compiler.trace.tape import current


def times(a: complex, b: complex) -> complex:
    if current.get():
        return a * b
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def over(a: Any, b: Any) -> Any:
    """a/b by Smith's method, which does not square b."""
    if current.get():
        return a / b
    if not b:
        return complex(math.nan, math.nan)
    if abs(b.real) < abs(b.imag):
        a, b = complex(a.imag, -a.real), complex(b.imag, -b.real)
    ratio = b.imag / b.real
    divisor = b.real + b.imag * ratio
    return complex((a.real + a.imag * ratio) / divisor, (a.imag - a.real * ratio) / divisor)


def abs2(a: complex) -> float:
    return a.real * a.real + a.imag * a.imag
