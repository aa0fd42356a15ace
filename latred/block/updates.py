"""Block updates. A is never conjugated, and may be a NumPy array or lie on the fields' GPU.

The suffix _u sums over i ≤ j and _l over i ≥ j; the entries outside that triangle are ignored.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, cast

from latred import blas
from latred.arguments.roles import FIELD, SET
from latred.block.combination import LOWER, UPPER, TwoUpdates, Update
from latred.block.sets import Fields
from latred.compiler.trace.annotations import Array, Complex, Real
from latred.engine.call import caller
from latred.engine.operation import Operation
from latred.fusions.decorators import variant
from latred.regions import WHOLE, Region, over_regions

Parameters = ParamSpec("Parameters")

_OPERATIONS: dict[str, Callable[..., Operation]] = {
    stem + suffix: functools.partial(Update, stem + suffix, sets, stem[0] != "c", triangle)
    for stem, sets in (("axpy", "x y"), ("caxpy", "x y"), ("axpyz", "x y z"), ("caxpyz", "x y z"))
    for suffix, triangle in (("", 0), ("_u", UPPER), ("_l", LOWER))
}
_OPERATIONS["rotate"] = functools.partial(Update, "rotate", "fields")
_OPERATIONS["caxpy_bxpz"] = functools.partial(TwoUpdates, "caxpy_bxpz")
_UPDATES = {name: caller(make()) for name, make in _OPERATIONS.items()}
_AXPY_BZPCX = variant(blas.axpy_bzpcx, "block.axpy_bzpcx", x=SET, y=SET, z=FIELD)


class SliceableUpdate(Protocol[Parameters]):
    def __call__(self, *args: Parameters.args, **named: Parameters.kwargs) -> None: ...

    def over(self, region: Region) -> Callable[Parameters, None]:
        """The same update, with a matrix for each slice of a Slices: an array (T, N, M)."""


def _sliceable(function: Callable[Parameters, None]) -> SliceableUpdate[Parameters]:
    name, signature = function.__name__, inspect.signature(function)

    def over(region: Region) -> Callable[..., None]:
        call = caller(_OPERATIONS[name](region=region))

        @functools.wraps(function, updated=())
        def sliced(*args: Any, **named: Any) -> None:
            args = signature.bind(*args, **named).args
            call(*args[:: -1 if name == "rotate" else 1])  # an operation's matrix comes first

        return sliced

    vars(function)["over"] = over_regions(f"block.{name}", over, WHOLE)
    return cast("SliceableUpdate[Parameters]", function)


@_sliceable
def axpy(A: Real, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ, with A real. The x and the y may differ in precision."""
    _UPDATES["axpy"](A, x, y)


@_sliceable
def axpy_u(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the upper triangle of A."""
    _UPDATES["axpy_u"](A, x, y)


@_sliceable
def axpy_l(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the lower triangle of A."""
    _UPDATES["axpy_l"](A, x, y)


@_sliceable
def caxpy(A: Complex, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ. The x and the y may differ in precision."""
    _UPDATES["caxpy"](A, x, y)


@_sliceable
def caxpy_u(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the upper triangle of A."""
    _UPDATES["caxpy_u"](A, x, y)


@_sliceable
def caxpy_l(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the lower triangle of A."""
    _UPDATES["caxpy_l"](A, x, y)


@_sliceable
def axpyz(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ, with A real."""
    _UPDATES["axpyz"](A, x, y, z)


@_sliceable
def axpyz_u(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the upper triangle of A."""
    _UPDATES["axpyz_u"](A, x, y, z)


@_sliceable
def axpyz_l(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the lower triangle of A."""
    _UPDATES["axpyz_l"](A, x, y, z)


@_sliceable
def caxpyz(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ"""
    _UPDATES["caxpyz"](A, x, y, z)


@_sliceable
def caxpyz_u(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the upper triangle of A."""
    _UPDATES["caxpyz_u"](A, x, y, z)


@_sliceable
def caxpyz_l(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the lower triangle of A."""
    _UPDATES["caxpyz_l"](A, x, y, z)


@_sliceable
def rotate(fields: Fields, Q: Complex) -> None:
    """Change basis in place: fieldsⱼ = Σᵢ Qᵢⱼ fieldsᵢ.

    Q has shape (N, M) with M ≤ N. The fields from M on are left as they are.
    Ctrl-C takes effect once they are finished, since a half-rotated basis would be lost.
    """
    _UPDATES["rotate"](Q, fields)


def axpy_bzpcx(a: Real, x: Fields, y: Fields, b: Real, z: Array, c: Real) -> None:
    """yᵢ += aᵢxᵢ; xᵢ = bᵢz + cᵢxᵢ, with one z: the update of multi-shift CG."""
    _AXPY_BZPCX(a, x, y, b, z, c)


@_sliceable
def caxpy_bxpz(alpha: Complex, x: Fields, y: Array, beta: Complex, z: Array) -> None:
    """y += Σᵢ αᵢxᵢ; z += Σᵢ βᵢxᵢ. y may have a higher precision, which costs a second pass."""
    _UPDATES["caxpy_bxpz"](alpha, x, y, beta, z)
