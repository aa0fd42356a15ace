"""Ghysels and Vanroose's pipelined conjugate gradients.

Beside r and p, recurrences carry u = Mr, w = Au, s = Ap, q = Ms and z = Aq. An iteration's sums
then need nothing of its m = Mw and n = Am, and travel while those are applied.
"""

from __future__ import annotations

import math
from typing import Any

from latred import Array, Field, Pending, Real, blas, default_arithmetic, fused
from latred.docstrings import with_parameters
from latred.solvers.docstrings import PARAMETERS
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result

# The recurrences are replaced when ‖r‖² has fallen so far from its peak, or when ⟨u,s⟩ and ⟨w,p⟩,
# which differ by rounding alone, have drifted so far apart.
_FALL = {"double": 1e-4, "single": 1e-2, "half": 0.1, "quarter": 0.5}
_DRIFT = {"double": 1e-13, "single": 1e-5, "half": 1e-3, "quarter": 0.05}


@default_arithmetic()
@with_parameters(PARAMETERS)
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
    """Solve A·x = b as `cg` does, with one reduction an iteration, under way while A is applied.

    Returns
    -------
    Result
        A solve that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> result = solvers.pipelined_cg(A, b)
    >>> result.converged, result.x
    (True, array([1.  , 0.5 , 0.25]))
    """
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
    rr, ru, wu, us, wp, ps = v.replace_the_rest()
    peak, precision, is_fresh = rr, v.r.precision, True
    while True:
        # The usual short form of ⟨p,Ap⟩ assumes an orthogonality that replacement spoils.
        beta = ru / previous
        pap = wu + beta * (us + wp + beta * ps)
        if not (0 < pap < math.inf and 0 < ru < math.inf):
            if is_fresh:
                problem.fail(pap, ru)
            return rr, previous
        pending, previous, is_fresh = v.step(ru / pap, beta), ru, False
        v.apply()
        rr, ru, wu, us, wp, ps = pending.wait()
        if not rr < math.inf:
            problem.fail(rr)
            return rr, previous
        problem.count(rr)
        peak = max(peak, rr)
        has_drifted = abs(us - wp) > _DRIFT[precision] * math.sqrt(abs(wu)) * math.sqrt(abs(ps))
        if has_drifted or rr <= _FALL[precision] * peak or not problem.goes_on(rr):
            return rr, previous


@fused
def _sums(r: Array, u: Array, w: Array, p: Array, s: Array) -> tuple[float, ...]:
    pairs = (r, r), (r, u), (w, u), (u, s), (w, p), (p, s)
    return tuple(blas.re_dot_product(*pair) for pair in pairs)


@fused
def _step(
    alpha: Real, beta: Real, n: Array, z: Array, s: Array, p: Array, dx: Array, r: Array, w: Array
) -> tuple[float, ...]:
    z[...] = n + beta * z
    s[...] = w + beta * s
    p[...] = r + beta * p
    dx += alpha * p
    r -= alpha * s
    w -= alpha * z
    return _sums(r, r, w, p, s)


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
) -> tuple[float, ...]:
    z[...] = n + beta * z
    q[...] = m + beta * q
    s[...] = w + beta * s
    p[...] = u + beta * p
    dx += alpha * p
    r -= alpha * s
    u -= alpha * q
    w -= alpha * z
    return _sums(r, u, w, p, s)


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
        pending = _sums.start(self.r, self.u, self.w, self.p, self.s)
        self._through(self.z, self.q, self.s)
        self.apply()
        return pending.wait()
