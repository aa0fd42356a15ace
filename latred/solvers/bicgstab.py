"""The stabilised biconjugate-gradient method."""

from __future__ import annotations

import math
from typing import Any

from latred import blas, default_arithmetic
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result
from latred.solvers.scalars import abs2, over, times


@default_arithmetic()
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
    """
    problem = Problem("bicgstab", A, b, x0, rtol, maxiter, callback, atol=atol)
    A, x, r = problem.A, problem.x, problem.r
    shadow, p, v, t = (problem.space.zeros() for _ in range(4))

    for rr in problem.cycles():
        blas.copy(shadow, r)
        blas.copy(p, r)
        rho = complex(rr)
        # A product with the shadow is only rounding if its square is below this times ‖·‖².
        noise, first = problem.epsilon * problem.epsilon * rr, problem.iterations
        while problem.goes_on(rr):
            A(v, p)
            shadow_v, vv = blas.c_dot_product_norm_b(shadow, v)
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
            alpha = over(rho, shadow_v)
            rr = blas.caxpy_norm(-alpha, v, r)
            if rr <= problem.target:
                blas.caxpy(alpha, p, x)
                problem.count(rr)
                break

            A(t, r)
            tr, tt = blas.c_dot_product_norm_a(t, r)
            if not tt + rr < math.inf:
                problem.fail(tt + rr)
                break
            omega, previous = over(tr, tt) if tt else 0j, rho
            if tt and abs2(omega) * tt <= problem.epsilon * problem.epsilon * rr:
                omega = complex(0.7 * math.sqrt(rr) / math.sqrt(tt))  # Sleijpen and van der Vorst's
            rho, rr = blas.caxpbypz_ymbw_c_dot_product_uy_norm_y(alpha, p, omega, r, x, t, shadow)
            problem.count(rr)
            if omega == 0 or not abs2(rho) > noise * rr:
                break
            beta = times(over(rho, previous), over(alpha, omega))
            if not abs2(beta) < math.inf:
                break
            blas.cxpaypbz(r, -times(beta, omega), v, beta, p)
    return problem.result()
