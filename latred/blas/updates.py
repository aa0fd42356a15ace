"""The operations that only update fields. Steps split by ; run in order."""

from __future__ import annotations

import numpy as np

from latred.compiler.trace.annotations import Array, Complex, Real
from latred.fusions.decorators import built_in


@built_in("zero")
def zero(x: Array) -> None:
    """x = 0"""
    x[...] = 0


@built_in("copy", higher=None)
def copy(dst: Array, src: Array) -> None:
    """dst = src, between any two precisions."""
    dst[...] = src


@built_in("ax")
def ax(alpha: Complex, x: Array) -> None:
    """x = αx"""
    x *= alpha


@built_in("axy")
def axy(alpha: Complex, x: Array, y: Array) -> None:
    """y = αx"""
    y[...] = alpha * x


@built_in("xpy", higher="y")
def xpy(x: Array, y: Array) -> None:
    """y = x + y"""
    y += x


@built_in("mxpy", higher="y")
def mxpy(x: Array, y: Array) -> None:
    """y = y − x"""
    y -= x


@built_in("axpy", higher="y")
def axpy(a: Real, x: Array, y: Array) -> None:
    """y = ax + y"""
    y += a * x


@built_in("xpay", higher="y")
def xpay(x: Array, a: Real, y: Array) -> None:
    """y = x + ay"""
    y[...] = x + a * y


@built_in("axpby", higher="y")
def axpby(a: Real, x: Array, b: Real, y: Array) -> None:
    """y = ax + by"""
    y[...] = a * x + b * y


@built_in("xpayz", higher="y z")
def xpayz(x: Array, a: Real, y: Array, z: Array) -> None:
    """z = x + ay"""
    z[...] = x + a * y


@built_in("axpbyz", higher="y z")
def axpbyz(a: Real, x: Array, b: Real, y: Array, z: Array) -> None:
    """z = ax + by"""
    z[...] = a * x + b * y


@built_in("axpbypczw")
def axpbypczw(a: Real, x: Array, b: Real, y: Array, c: Real, z: Array, w: Array) -> None:
    """w = ax + by + cz"""
    w[...] = a * x + b * y + c * z


@built_in("caxpy", higher="y")
def caxpy(alpha: Complex, x: Array, y: Array) -> None:
    """y = αx + y"""
    y += alpha * x


@built_in("caxpby")
def caxpby(alpha: Complex, x: Array, beta: Complex, y: Array) -> None:
    """y = αx + βy"""
    y[...] = alpha * x + beta * y


@built_in("cxpaypbz")
def cxpaypbz(x: Array, alpha: Complex, y: Array, beta: Complex, z: Array) -> None:
    """z = x + αy + βz"""
    z[...] = x + alpha * y + beta * z


@built_in("caxpbypz")
def caxpbypz(alpha: Complex, x: Array, beta: Complex, y: Array, z: Array) -> None:
    """z = αx + βy + z"""
    z += alpha * x + beta * y


@built_in("caxpbypczpw")
def caxpbypczpw(
    alpha: Complex, x: Array, beta: Complex, y: Array, gamma: Complex, z: Array, w: Array
) -> None:
    """w = αx + βy + γz + w"""
    w += alpha * x + beta * y + gamma * z


@built_in("axpyZpbx", higher="y")
def axpy_zpbx(a: Real, x: Array, y: Array, z: Array, b: Real) -> None:
    """y += ax; x = z + bx"""
    axpy(a, x, y)
    xpay(z, b, x)


@built_in("axpyBzpcx", higher="y")
def axpy_bzpcx(a: Real, x: Array, y: Array, b: Real, z: Array, c: Real) -> None:
    """y += ax; x = bz + cx"""
    axpy(a, x, y)
    axpby(b, z, c, x)


@built_in("caxpyBzpx", higher="y")
def caxpy_bzpx(alpha: Complex, x: Array, y: Array, beta: Complex, z: Array) -> None:
    """y += αx; x += βz"""
    caxpy(alpha, x, y)
    caxpy(beta, z, x)


@built_in("caxpyBxpz", higher="y")
def caxpy_bxpz(alpha: Complex, x: Array, y: Array, beta: Complex, z: Array) -> None:
    """y += αx; z += βx"""
    caxpy(alpha, x, y)
    caxpy(beta, x, z)


@built_in("caxpbypzYmbw")
def caxpbypz_ymbw(alpha: Complex, x: Array, beta: Complex, y: Array, z: Array, w: Array) -> None:
    """z += αx + βy; y −= βw"""
    caxpbypz(alpha, x, beta, y, z)
    y -= beta * w


@built_in("cabxpyAx")
def cabxpy_ax(a: Real, beta: Complex, x: Array, y: Array) -> None:
    """x = ax; y += βx"""
    x *= a
    caxpy(beta, x, y)


@built_in("caxpyXmaz")
def caxpy_xmaz(alpha: Complex, x: Array, y: Array, z: Array) -> None:
    """y += αx; x −= αz"""
    caxpy(alpha, x, y)
    x -= alpha * z


@built_in("caxpyXmazMR")
def caxpy_xmaz_mr(a: Real, x: Array, y: Array, z: Array, z_dot_x: Complex, z_norm2: Real) -> None:
    """caxpy_xmaz with α = a·⟨z,x⟩/‖z‖², or 0 if z is zero: a minimal-residual step.

    The last two arguments are the results of c_dot_product_norm_a(z, x). Given with out=, they
    stay on the device and nothing waits.
    """
    caxpy_xmaz(np.where(z_norm2 == 0, 0.0, a * z_dot_x / z_norm2), x, y, z)


@built_in("tripleCGUpdate", higher="y")
def triple_cg_update(a: Real, b: Real, x: Array, y: Array, z: Array, w: Array) -> None:
    """y += aw; z −= ax; w = z + bw. In CG, x is Ap, y the solution, z the residual and w is p."""
    axpy(a, w, y)
    z -= a * x
    xpay(z, b, w)
