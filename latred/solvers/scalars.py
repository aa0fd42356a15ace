"""Complex arithmetic in separate real steps.

Whether Python's and NumPy's own use fused multiply-adds depends on how and where they were built.
"""

from __future__ import annotations


def times(a: complex, b: complex) -> complex:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def over(a: complex, b: complex) -> complex:
    """a/b by Smith's method, which does not square b. b must not be zero."""
    if abs(b.real) < abs(b.imag):
        a, b = complex(a.imag, -a.real), complex(b.imag, -b.real)
    ratio = b.imag / b.real
    divisor = b.real + b.imag * ratio
    return complex((a.real + a.imag * ratio) / divisor, (a.imag - a.real * ratio) / divisor)


def abs2(a: complex) -> float:
    return a.real * a.real + a.imag * a.imag
