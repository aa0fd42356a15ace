"""Block updates. A is never conjugated, and may be a NumPy array or lie on the fields' GPU.

The suffix _u sums over i ≤ j and _l over i ≥ j; the entries outside that triangle are ignored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from latred import blas
from latred.arguments.roles import FIELD, SET
from latred.block.combination import LOWER, UPPER, TwoUpdates, Update
from latred.block.sets import Fields
from latred.compiler.annotations import Array, Complex, Real
from latred.engine.call import caller
from latred.fusions.decorators import variant

_UPDATES: dict[str, Callable[..., Any]] = {
    stem + suffix: caller(Update(stem + suffix, sets, stem[0] != "c", triangle))
    for stem, sets in (("axpy", "x y"), ("caxpy", "x y"), ("axpyz", "x y z"), ("caxpyz", "x y z"))
    for suffix, triangle in (("", 0), ("_u", UPPER), ("_l", LOWER))
}
_ROTATE = caller(Update("rotate", "fields"))
_AXPY_BZPCX = variant(blas.axpy_bzpcx, "block.axpy_bzpcx", x=SET, y=SET, z=FIELD)
_CAXPY_BXPZ = caller(TwoUpdates("caxpy_bxpz"))


def axpy(A: Real, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ, with A real. The x and the y may differ in precision."""
    _UPDATES["axpy"](A, x, y)


def axpy_u(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the upper triangle of A."""
    _UPDATES["axpy_u"](A, x, y)


def axpy_l(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the lower triangle of A."""
    _UPDATES["axpy_l"](A, x, y)


def caxpy(A: Complex, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ. The x and the y may differ in precision."""
    _UPDATES["caxpy"](A, x, y)


def caxpy_u(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the upper triangle of A."""
    _UPDATES["caxpy_u"](A, x, y)


def caxpy_l(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the lower triangle of A."""
    _UPDATES["caxpy_l"](A, x, y)


def axpyz(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ, with A real."""
    _UPDATES["axpyz"](A, x, y, z)


def axpyz_u(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the upper triangle of A."""
    _UPDATES["axpyz_u"](A, x, y, z)


def axpyz_l(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the lower triangle of A."""
    _UPDATES["axpyz_l"](A, x, y, z)


def caxpyz(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ"""
    _UPDATES["caxpyz"](A, x, y, z)


def caxpyz_u(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the upper triangle of A."""
    _UPDATES["caxpyz_u"](A, x, y, z)


def caxpyz_l(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the lower triangle of A."""
    _UPDATES["caxpyz_l"](A, x, y, z)


def rotate(fields: Fields, Q: Complex) -> None:
    """Change basis in place: fieldsⱼ = Σᵢ Qᵢⱼ fieldsᵢ.

    Q has shape (N, M) with M ≤ N. The fields from M on are left as they are.
    Ctrl-C takes effect once they are finished, since a half-rotated basis would be lost.
    """
    _ROTATE(Q, fields)


def axpy_bzpcx(a: Real, x: Fields, y: Fields, b: Real, z: Array, c: Real) -> None:
    """yᵢ += aᵢxᵢ; xᵢ = bᵢz + cᵢxᵢ, with one z: the update of multi-shift CG."""
    _AXPY_BZPCX(a, x, y, b, z, c)


def caxpy_bxpz(alpha: Complex, x: Fields, y: Array, beta: Complex, z: Array) -> None:
    """y += Σᵢ αᵢxᵢ; z += Σᵢ βᵢxᵢ. y may have a higher precision, which costs a second pass."""
    _CAXPY_BXPZ(alpha, x, y, beta, z)
