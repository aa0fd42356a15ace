"""Block updates. A is never conjugated, and may be a NumPy array or lie on the fields' GPU.

The suffix _u sums over i ≤ j and _l over i ≥ j; the entries outside that triangle are ignored.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from latred import blas
from latred.backends import backend
from latred.block import sets
from latred.block.combination import Form, combine
from latred.block.sets import Fields
from latred.dispatch import checks, coefficients
from latred.dispatch.call import call
from latred.dispatch.checks import Use
from latred.dispatch.fused import renamed
from latred.fusion.parameters import Array, Complex, Real
from latred.storage import devices
from latred.storage.foreign import in_step, storage_of
from latred.storage.storage import Storage

_UPPER, _LOWER = 1, -1
_AXPY_BZPCX = renamed(blas.axpy_bzpcx, "block.axpy_bzpcx")


def axpy(A: Real, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ, with A real. The y may have a higher precision than the x."""
    combine(Form("block.axpy", real=True), A, x, y)


def axpy_u(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the upper triangle of A."""
    combine(Form("block.axpy_u", real=True, triangle=_UPPER), A, x, y)


def axpy_l(A: Real, x: Fields, y: Fields) -> None:
    """axpy with the lower triangle of A."""
    combine(Form("block.axpy_l", real=True, triangle=_LOWER), A, x, y)


def caxpy(A: Complex, x: Fields, y: Fields) -> None:
    """yⱼ += Σᵢ Aᵢⱼ xᵢ. The y may have a higher precision than the x."""
    combine(Form("block.caxpy"), A, x, y)


def caxpy_u(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the upper triangle of A."""
    combine(Form("block.caxpy_u", triangle=_UPPER), A, x, y)


def caxpy_l(A: Complex, x: Fields, y: Fields) -> None:
    """caxpy with the lower triangle of A."""
    combine(Form("block.caxpy_l", triangle=_LOWER), A, x, y)


def axpyz(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ, with A real."""
    combine(Form("block.axpyz", real=True), A, x, y, z)


def axpyz_u(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the upper triangle of A."""
    combine(Form("block.axpyz_u", real=True, triangle=_UPPER), A, x, y, z)


def axpyz_l(A: Real, x: Fields, y: Fields, z: Fields) -> None:
    """axpyz with the lower triangle of A."""
    combine(Form("block.axpyz_l", real=True, triangle=_LOWER), A, x, y, z)


def caxpyz(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """zⱼ = yⱼ + Σᵢ Aᵢⱼ xᵢ"""
    combine(Form("block.caxpyz"), A, x, y, z)


def caxpyz_u(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the upper triangle of A."""
    combine(Form("block.caxpyz_u", triangle=_UPPER), A, x, y, z)


def caxpyz_l(A: Complex, x: Fields, y: Fields, z: Fields) -> None:
    """caxpyz with the lower triangle of A."""
    combine(Form("block.caxpyz_l", triangle=_LOWER), A, x, y, z)


def rotate(fields: Fields, Q: Complex) -> None:
    """Change basis in place: fieldsⱼ = Σᵢ Qᵢⱼ fieldsᵢ.

    Q has shape (N, M) with M ≤ N. The fields from M on are left as they are.
    """
    combine(Form("block.rotate", in_place=True), Q, fields, [])


def axpy_bzpcx(a: Real, x: Fields, y: Fields, b: Real, z: Array, c: Real) -> None:
    """yᵢ += aᵢxᵢ; xᵢ = bᵢz + cᵢxᵢ, with one z: the update of multi-shift CG."""
    name = _AXPY_BZPCX.name
    shared = storage_of(z, f"{name}: z")
    call(_AXPY_BZPCX, (a, sets.wrap(name, "x", x), sets.wrap(name, "y", y), b, shared, c))


def caxpy_bxpz(alpha: Complex, x: Fields, y: Array, beta: Complex, z: Array) -> None:
    """y += Σᵢ αᵢxᵢ; z += Σᵢ βᵢxᵢ. y may have a higher precision, which costs a second pass."""
    form = Form("block.caxpy_bxpz")
    xs = sets.wrap(form.name, "x", x)
    high, low = (storage_of(field, f"{form.name}: {k}") for k, field in (("y", y), ("z", z)))
    uses = [use._replace(group=None) for use in sets.uses_of("x", xs)]
    uses += [Use("y", high, written=True), Use("z", low, written=True)]
    checks.same_sites(form.name, uses)
    checks.precisions(form.name, uses, ("y",))
    checks.outputs(form.name, uses)

    matrix = _side_by_side(form.name, len(xs), high, alpha=alpha, beta=beta)
    if high.precision == low.precision:
        combine(form, matrix, xs, [high, low])
    else:
        if matrix.dtype.kind == "c" and not high.is_complex and matrix.imag.any():
            raise TypeError(f"{form.name}: a coefficient is complex but the fields are real.")
        combine(form, matrix[:, :1], xs, [high])
        combine(form, matrix[:, 1:], xs, [low])


def _side_by_side(name: str, rows: int, field: Storage, **named: Any) -> Any:
    """A matrix with a column for each coefficient, on the field's device if any of them is."""
    wrapped = {label: coefficients.wrap(f"{name}: {label}", v) for label, v in named.items()}
    resident = [Use(label, v) for label, v in wrapped.items() if isinstance(v, Storage)]
    checks.same_device(name, [Use("y", field), *resident])
    place = field.device if resident else "cpu"
    xp, columns = devices.library(place), []
    with devices.current(place), in_step(use.storage for use in resident):
        for label, value in wrapped.items():
            if not isinstance(value, Storage):
                value = coefficients.upload(np.asarray(value), place)
            if value.size != 1 and value.shape != (rows,):
                raise ValueError(
                    f"{name}: {label} has shape {value.shape}. Pass 1 value, or {rows}."
                )
            columns.append(xp.broadcast_to(value.array.reshape(-1), rows))
        matrix = xp.stack(columns, axis=1)
    backend(place).keep_for_graph(matrix)
    return matrix
