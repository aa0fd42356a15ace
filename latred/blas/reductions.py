"""The reductions that write no field. ⟨x,y⟩ conjugates x, and only `norm` takes a square root."""

from __future__ import annotations

from typing import Any

import numpy as np

from latred.compiler.trace.annotations import Array
from latred.compiler.trace.primitives import (
    by_precision,
    dot,
    dot_of_its_kind,
    finish,
    largest,
    magnitudes,
    mean,
    re_dot,
    root,
    site_sum,
    tagged_largest,
    total,
)
from latred.fusions.decorators import built_in

_LEAST_PLAIN = 2.0**-900  # of a sum of squares, that owes nothing to any which have underflowed


@built_in("reDotProduct")
def re_dot_product(x: Array, y: Array) -> float:
    """Return Re⟨x,y⟩."""
    return total(re_dot(x, y))


@built_in("cDotProduct")
def c_dot_product(x: Array, y: Array) -> complex:
    """Return ⟨x,y⟩ = Σ conj(x)·y."""
    return total(dot(x, y))


@built_in("", higher=None)
def vdot(x: Array, y: Array) -> complex:
    """Return ⟨x,y⟩ as NumPy's vdot does: a float for real fields. The precisions may differ."""
    return total(dot_of_its_kind(x, y))


@built_in("norm2")
def norm2(x: Array) -> float:
    """Return ‖x‖²."""
    return re_dot_product(x, x)


def _norm_if_in_range(x: Array) -> float:
    def size_of(plain: Any) -> Any:
        in_range = np.where((plain >= _LEAST_PLAIN) & (plain < np.inf), root(plain), np.nan)
        return by_precision(x, double=in_range, single=root(plain))

    return finish(size_of, norm2(x))


@built_in("", first_try=_norm_if_in_range)
def norm(x: Array) -> float:
    """Return ‖x‖, which overflows or underflows only if the answer does."""
    size = np.maximum(abs(x.real), abs(x.imag))
    # Blue's method: a sum for each third of the exponent range. Float32 squares always fit float64.
    large = norm2(np.where(size > 2.0**400, x, 0.0) * 2.0**-600)
    small = norm2(np.where(size < 2.0**-400, x, 0.0) * 2.0**600)

    def size_of(large: Any, plain: Any, small: Any) -> Any:
        in_range = np.where(plain < _LEAST_PLAIN, root(small) * 2.0**-600, root(plain))
        scaled = np.where(plain == np.inf, root(large) * 2.0**600, in_range)
        return by_precision(x, double=scaled, single=root(plain))

    return finish(size_of, large, norm2(x), small)


@built_in("norm1")
def norm1(x: Array) -> float:
    """Return Σ|x|, the sum of the complex moduli, each taken in working precision."""
    return total(abs(x))


@built_in("max")
def max_abs(x: Array) -> float:
    """Return the largest |re| or |im|, not the largest modulus. An empty field gives 0."""
    return finish(lambda peak: np.maximum(peak, 0.0), largest(magnitudes(x)))


@built_in("max_deviation", higher="y")
def max_deviation(x: Array, y: Array) -> tuple[float, float]:
    """Return d = max |xₖ − yₖ| over real components, and ρ = d/|yₖ| at the k that attains it.

    ρ is not the largest relative error. Among ties the smallest |yₖ| counts, and d = 0 gives ρ = 0.
    """
    d, size = tagged_largest(magnitudes(x - y), magnitudes(y))
    return (
        finish(lambda d: np.maximum(d, 0.0), d),
        finish(lambda d, size: np.where(d <= 0, 0.0, d / size), d, size),
    )


@built_in("reDotProductNormA")
def re_dot_product_norm_a(x: Array, y: Array) -> tuple[float, float]:
    """Return Re⟨x,y⟩ and ‖x‖²."""
    return re_dot_product(x, y), norm2(x)


@built_in("cDotProductNormA")
def c_dot_product_norm_a(x: Array, y: Array) -> tuple[complex, float]:
    """Return ⟨x,y⟩ and ‖x‖²."""
    return c_dot_product(x, y), norm2(x)


@built_in("cDotProductNormB")
def c_dot_product_norm_b(x: Array, y: Array) -> tuple[complex, float]:
    """Return ⟨x,y⟩ and ‖y‖²."""
    return c_dot_product(x, y), norm2(y)


@built_in("cDotProductNormAB")
def c_dot_product_norm_ab(x: Array, y: Array) -> tuple[complex, float, float]:
    """Return ⟨x,y⟩, ‖x‖² and ‖y‖²."""
    return c_dot_product(x, y), norm2(x), norm2(y)


@built_in("HeavyQuarkResidualNorm")
def heavy_quark_residual_norm(x: Array, r: Array) -> tuple[float, float, float]:
    """Return ‖x‖², ‖r‖² and H, the mean over sites of |r|²/|x|², with 1 wherever x is zero.

    Solvers compare √H with their tolerance. The fields must have sites.
    """
    x_site, r_site = site_sum(re_dot(x, x)), site_sum(re_dot(r, r))
    ratio = np.where((x_site == 0) & (r_site == r_site), 1.0, r_site / x_site)
    h = mean(ratio)
    return norm2(x), norm2(r), h


@built_in("xpyHeavyQuarkResidualNorm", higher="y")
def xpy_heavy_quark_residual_norm(x: Array, y: Array, r: Array) -> tuple[float, float, float]:
    """Return heavy_quark_residual_norm(x + y, r), without storing x + y."""
    return heavy_quark_residual_norm(x + y, r)


@built_in("tripleCGReduction")
def triple_cg_reduction(x: Array, y: Array, z: Array) -> tuple[float, float, float]:
    """Return ‖x‖², ‖y‖² and Re⟨y,z⟩."""
    return norm2(x), norm2(y), re_dot_product(y, z)


@built_in("quadrupleCGReduction")
def quadruple_cg_reduction(x: Array, y: Array, z: Array) -> tuple[float, float, float, float]:
    """Return ‖x‖², ‖y‖², Re⟨y,z⟩ and ‖z‖²."""
    return (*triple_cg_reduction(x, y, z), norm2(z))
