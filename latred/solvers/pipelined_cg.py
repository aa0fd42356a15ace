"""Ghysels and Vanroose's pipelined conjugate gradients.

Beside r and p, recurrences carry u = Mr, w = Au, s = Ap, q = Ms and z = Aq. An iteration's sums
then need nothing of its m = Mw and n = Am, and travel while those are applied.
"""

from __future__ import annotations

import math
from typing import Any

from latred import Array, Field, Pending, Real, blas, default_arithmetic, fused
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result

# The recurrences are replaced when ‖r‖² has fallen so far from its peak, or after so many steps.
_FALL = {"double": 1e-4, "single": 1e-2, "half": 0.1, "quarter": 0.5}
_MAX_STEPS = {"double": 50, "single": 20, "half": 8, "quarter": 2}


@default_arithmetic()
def pipelined_cg(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    M: Any = None,
    callback: Callback | None = None,
    atol: float = 0.0,
) -> Result:
    """Solve A·x = b as `cg` does, with one reduction an iteration, under way while A is applied."""
    problem = Problem("pipelined_cg", A, b, x0, rtol, maxiter, callback, M, atol=atol)
    v = _Vectors(problem)
    for rr in problem.cycles():
        blas.copy(v.base, v.r)
        blas.zero(v.p)
        previous = math.inf
        while problem.goes_on(rr):
            rr, previous = _run(problem, v, previous)
            v.replace_residual()
    return problem.result()


def _run(problem: Problem, v: _Vectors, previous: float) -> tuple[float, float]:
    """Iterate on fresh recurrences. Return ‖r‖², and the ⟨r,u⟩ of the step before."""
    rr, ru, wu, wp, ps = v.replace_the_rest()
    beta, peak, precision = ru / previous, rr, v.r.precision
    pap = wu + beta * (2 * wp + beta * ps)
    if not (0 < pap < math.inf and 0 < ru < math.inf):
        problem.fail(pap, ru)
        return rr, previous
    for _ in range(_MAX_STEPS[precision]):
        alpha, previous = ru / pap, ru
        pending = v.step(alpha, beta)
        v.apply()
        rr, ru, wu = pending.wait()
        if not rr < math.inf:
            problem.fail(rr)
            break
        problem.count(rr)
        beta, peak = ru / previous, max(peak, rr)
        pap = wu - beta * ru / alpha
        if not (problem.goes_on(rr) and rr > _FALL[precision] * peak and pap > 0 and ru > 0):
            break
    return rr, previous


@fused
def _fresh_sums(r: Array, u: Array, w: Array, p: Array, s: Array) -> tuple[float, ...]:
    pairs = (r, r), (r, u), (w, u), (w, p), (p, s)
    return tuple(blas.re_dot_product(*pair) for pair in pairs)


@fused
def _step(
    alpha: Real, beta: Real, n: Array, z: Array, s: Array, p: Array, dx: Array, r: Array, w: Array
) -> tuple[float, float, float]:
    z[...] = n + beta * z
    s[...] = w + beta * s
    p[...] = r + beta * p
    dx += alpha * p
    r -= alpha * s
    w -= alpha * z
    return (rr := blas.norm2(r)), rr, blas.re_dot_product(w, r)


@fused
def _preconditioned_step(
    alpha: Real,
    beta: Real,
    n: Array,
    z: Array,
    s: Array,
    p: Array,
    dx: Array,
    r: Array,
    w: Array,
    m: Array,
    q: Array,
    u: Array,
) -> tuple[float, float, float]:
    z[...] = n + beta * z
    q[...] = m + beta * q
    s[...] = w + beta * s
    p[...] = u + beta * p
    dx += alpha * p
    r -= alpha * s
    u -= alpha * q
    w -= alpha * z
    return blas.norm2(r), blas.re_dot_product(r, u), blas.re_dot_product(w, u)


class _Vectors:
    """Since the last replacement, x has grown by `dx`, and r has come from `base`."""

    def __init__(self, problem: Problem) -> None:
        self._A, self._M, zeros = problem.A, problem.M, problem.space.zeros
        self.x, self.r = problem.x, problem.r
        self.base, self.dx, self.p, self.s, self.z, self.w, self.n = (zeros() for _ in range(7))
        self.u, self.m, self.q = (zeros() if self._M else v for v in (self.r, self.w, self.s))

    def step(self, alpha: float, beta: float) -> Pending:
        shared = alpha, beta, self.n, self.z, self.s, self.p, self.dx, self.r, self.w
        if self._M:
            return _preconditioned_step.start(*shared, self.m, self.q, self.u)
        return _step.start(*shared)

    def apply(self) -> None:
        self._through(self.n, self.m, self.w)

    def _through(self, out: Field, between: Field, x: Field) -> None:
        if self._M:
            self._M(between, x)
        self._A(out, between)

    def replace_residual(self) -> None:
        """From dx alone, so that r changes by the rounding of this run, and not of all of x."""
        self._A(self.n, self.dx)
        blas.mxpy(self.n, self.base)
        blas.copy(self.r, self.base)
        blas.xpy(self.dx, self.x)
        blas.zero(self.dx)

    def replace_the_rest(self) -> Any:
        self._through(self.w, self.u, self.r)
        self._A(self.s, self.p)
        pending = _fresh_sums.start(self.r, self.u, self.w, self.p, self.s)
        self._through(self.z, self.q, self.s)
        self.apply()
        return pending.wait()
