"""The stabilised biconjugate-gradient method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from latred import Array, Complex, Real, blas, default_arithmetic, fused
from latred.docstrings import with_parameters
from latred.solvers.docstrings import PARAMETERS
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result
from latred.solvers.scalars import abs2, over, times
from latred.solvers.steps import for_vectors


@default_arithmetic()
@with_parameters(PARAMETERS)
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    callback: Callback | None = None,
    atol: float = 0.0,
) -> Result:
    """Solve A·x = b, for a general A. An iteration applies A twice.

    Where the recurrence breaks down, as it does at once on the Wilson operator with a point source,
    it starts again from the true residual.

    Returns
    -------
    Result
        A solve that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> result = solvers.bicgstab(A, b)
    >>> result.converged, result.x
    (True, array([1.  , 0.5 , 0.25]))
    """
    problem = Problem("bicgstab", A, b, x0, rtol, maxiter, callback, atol=atol)
    A, x, r = problem.A, problem.x, problem.r
    shadow, p, v, t = (problem.space.zeros() for _ in range(4))
    descend, stabilize = for_vectors(r, _descent), for_vectors(r, _stabilization)
    least, is_complex = problem.epsilon * problem.epsilon, int(r.dtype.kind == "c")

    for rr in problem.cycles():
        blas.copy(shadow, r)
        blas.copy(p, r)
        rho = complex(rr) if is_complex else rr
        # A product with the shadow is only rounding if its square is below this times ‖·‖².
        noise, first = least * rr, problem.iterations
        while problem.goes_on(rr):
            A(v, p)
            shadow_v, vv, next_rr = descend(is_complex, rho, noise, shadow, v, r)
            if not vv < math.inf:
                problem.fail(vv)
            if not abs2(shadow_v) > noise * vv:
                if problem.iterations > first or not 0 < vv < math.inf:
                    break
                # Ar is orthogonal to r, so no restart would help. This shadow meets both.
                blas.axpy(math.sqrt(rr) / math.sqrt(vv), v, shadow)
                rho, shadow_v = blas.c_dot_product(shadow, r), blas.c_dot_product(shadow, v)
                if not abs2(shadow_v) > 0:
                    break
                next_rr = blas.caxpy_norm(-over(rho, shadow_v), v, r)
            alpha, rr = over(rho, shadow_v), next_rr
            if rr <= problem.target:
                blas.caxpy(alpha, p, x)
                problem.count(rr)
                break
            if not rr < math.inf:
                problem.fail(rr)
                break

            A(t, r)
            numbers = is_complex, least, alpha, rho, rr
            both, omega, rho, rr, beta = stabilize(*numbers, shadow, v, t, p, r, x)
            if not both < math.inf:
                problem.fail(both)
                break
            problem.count(rr)
            if omega == 0 or not (abs2(rho) > noise * rr and abs2(beta) < math.inf):
                break
    return problem.result()


@fused
def _descent(is_complex: int, rho: Complex, noise: Real, shadow: Array, v: Array, r: Array) -> Any:
    """Return ⟨shadow,v⟩, ‖v‖² and the new ‖r‖². If the first is only rounding, r stays."""
    shadow_v, vv = blas.c_dot_product_norm_b(shadow, v)
    if (is_sound := abs2(shadow_v) > noise * vv) is False:
        return shadow_v, vv, math.nan
    alpha = over(rho, shadow_v if is_complex else shadow_v.real)
    return shadow_v, vv, blas.caxpy_norm(np.where(is_sound, -alpha, 0.0), v, r)


@fused
def _stabilization(
    is_complex: int,
    least: Real,
    alpha: Complex,
    previous: Complex,
    rr: Real,
    shadow: Array,
    v: Array,
    t: Array,
    p: Array,
    r: Array,
    x: Array,
) -> Any:
    """Return ‖t‖² + ‖r‖², ω, ρ, the new ‖r‖² and β. Unless the first is finite, x stays."""
    tr, tt = blas.c_dot_product_norm_a(t, r)
    if (is_finite := (both := tt + rr) < math.inf) is False:
        return (both,) * 5
    omega: Any = over(tr if is_complex else tr.real, tt)
    is_stalled = abs2(omega) * tt <= least * rr
    omega = np.where(is_stalled, 0.7 * np.sqrt(rr) / np.sqrt(tt), omega)  # Sleijpen, van der Vorst
    alpha, omega = np.where(is_finite, alpha, 0.0), np.where(is_finite & (tt != 0), omega, 0.0)
    rho, rr = blas.caxpbypz_ymbw_c_dot_product_uy_norm_y(alpha, p, omega, r, x, t, shadow)
    rho = rho if is_complex else rho.real
    beta = times(over(rho, previous), over(alpha, omega))
    blas.cxpaypbz(r, -times(beta, omega), v, beta, p)
    return both, omega, rho, rr, beta
