"""The operations that update fields and reduce them in the same pass.

The sums see the updated values in working precision, before they are rounded to storage.
"""

from __future__ import annotations

from latred.blas.reductions import c_dot_product, norm2, re_dot_product
from latred.blas.updates import (
    axpbyz,
    axpy,
    cabxpy_ax,
    caxpby,
    caxpbypz_ymbw,
    caxpy,
    caxpy_xmaz,
    copy,
    xpay,
)
from latred.compiler.trace.annotations import Array, Complex, Real
from latred.fusions.decorators import built_in


@built_in("axpyNorm")
def axpy_norm(a: Real, x: Array, y: Array) -> float:
    """y += ax. Return ‖y‖²."""
    axpy(a, x, y)
    return norm2(y)


@built_in("axpbyzNorm")
def axpbyz_norm(a: Real, x: Array, b: Real, y: Array, z: Array) -> float:
    """z = ax + by. Return ‖z‖²."""
    axpbyz(a, x, b, y, z)
    return norm2(z)


@built_in("xmyNorm", higher="y")
def xmy_norm(x: Array, y: Array) -> float:
    """y = x − y. Return ‖y‖²."""
    y[...] = x - y
    return norm2(y)


@built_in("caxpyNorm", higher="y")
def caxpy_norm(alpha: Complex, x: Array, y: Array) -> float:
    """y += αx. Return ‖y‖²."""
    caxpy(alpha, x, y)
    return norm2(y)


@built_in("caxpbyNorm", higher="y")
def caxpby_norm(alpha: Complex, x: Array, beta: Complex, y: Array) -> float:
    """y = αx + βy. Return ‖y‖²."""
    caxpby(alpha, x, beta, y)
    return norm2(y)


@built_in("axpyReDot")
def axpy_re_dot(a: Real, x: Array, y: Array) -> float:
    """y += ax. Return Re⟨x,y⟩."""
    axpy(a, x, y)
    return re_dot_product(x, y)


@built_in("axpyCGNorm", higher="y")
def axpy_cg_norm(a: Real, x: Array, y: Array) -> tuple[float, float]:
    """y += ax. Return ‖y‖² and σ = Re⟨y, y − y₀⟩, where y₀ is y on entry. σ can be negative."""
    y0 = y.copy()
    axpy(a, x, y)
    return norm2(y), re_dot_product(y, y - y0)


@built_in("caxpyDotzy")
def caxpy_dot_zy(alpha: Complex, x: Array, y: Array, z: Array) -> complex:
    """y += αx. Return ⟨z,y⟩."""
    caxpy(alpha, x, y)
    return c_dot_product(z, y)


@built_in("xpaycDotzy")
def xpay_c_dot_zy(x: Array, a: Real, y: Array, z: Array) -> complex:
    """y = x + ay. Return ⟨z,y⟩."""
    xpay(x, a, y)
    return c_dot_product(z, y)


@built_in("cabxpyAxNorm")
def cabxpy_ax_norm(a: Real, beta: Complex, x: Array, y: Array) -> float:
    """x = ax; y += βx. Return ‖y‖²."""
    cabxpy_ax(a, beta, x, y)
    return norm2(y)


@built_in("cabxpyzAxNorm")
def cabxpyz_ax_norm(a: Real, beta: Complex, x: Array, y: Array, z: Array) -> float:
    """x = ax; z = y + βx. Return ‖z‖²."""
    x *= a
    z[...] = y + beta * x
    return norm2(z)


@built_in("caxpyXmazNormX")
def caxpy_xmaz_norm_x(alpha: Complex, x: Array, y: Array, z: Array) -> float:
    """y += αx; x −= αz. Return ‖x‖²."""
    caxpy_xmaz(alpha, x, y, z)
    return norm2(x)


@built_in("caxpbypzYmbwcDotProductUYNormY", higher="z")
def caxpbypz_ymbw_c_dot_product_uy_norm_y(
    alpha: Complex, x: Array, beta: Complex, y: Array, z: Array, w: Array, u: Array
) -> tuple[complex, float]:
    """z += αx + βy; y −= βw. Return ⟨u,y⟩ and ‖y‖²."""
    caxpbypz_ymbw(alpha, x, beta, y, z, w)
    return c_dot_product(u, y), norm2(y)


@built_in("quadrupleCG3InitNorm")
def quadruple_cg3_init_norm(a: Real, x: Array, y: Array, z: Array, w: Array, v: Array) -> float:
    """z = x; w = y; x += ay; y −= av. Return ‖y‖²."""
    copy(z, x)
    copy(w, y)
    axpy(a, y, x)
    y -= a * v
    return norm2(y)


@built_in("quadrupleCG3UpdateNorm")
def quadruple_cg3_update_norm(
    a: Real, b: Real, x: Array, y: Array, z: Array, w: Array, v: Array
) -> float:
    """x = b(x + ay) + (1−b)z; y = b(y − av) + (1−b)w; z = x₀; w = y₀. Return ‖y‖²."""
    x0, y0 = x.copy(), y.copy()
    x[...] = b * (x + a * y) + (1 - b) * z
    y[...] = b * (y - a * v) + (1 - b) * w
    copy(z, x0)
    copy(w, y0)
    return norm2(y)
