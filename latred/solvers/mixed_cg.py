"""Mixed-precision conjugate gradients, with reliable updates."""

from __future__ import annotations

import math
from typing import Any, get_args

from latred import blas, default_arithmetic
from latred.hints import Precision
from latred.solvers import arguments
from latred.solvers.operators import operator_of
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result

_PRECISIONS = get_args(Precision)


@default_arithmetic()
def mixed_cg(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    precision: Precision = "single",
    delta: float = 0.1,
    inner: Any = None,
    callback: Callback | None = None,
) -> Result:
    """Solve A·x = b, for a Hermitian positive-definite A, on inner vectors of a low `precision`.

    x keeps the precision of b. Whenever the iterated residual has fallen to `delta` times its peak,
    the true one takes its place, and the search direction is kept. A is called on vectors of both
    precisions, unless `inner` is given for the low one.
    """
    if not 0 < (delta := arguments.tolerance("mixed_cg: delta", delta)) < 1:
        raise ValueError(f"mixed_cg: delta is {delta}. Pass a number between 0 and 1.")
    problem = Problem("mixed_cg", A, b, x0, rtol, maxiter, callback)
    x, space = problem.x, problem.space
    allowed = _PRECISIONS[: _PRECISIONS.index(x.precision) + 1]
    if precision not in allowed:
        raise ValueError(
            f"mixed_cg: precision is {precision!r}, and b is {x.precision}. "
            f"Use one of {', '.join(allowed)}."
        )
    if precision in ("half", "quarter"):
        arguments.require_sites(f"mixed_cg: {precision} precision", x)
    label, low = ("A", A) if inner is None else ("inner", inner)
    low_A = operator_of(f"mixed_cg: {label}", low, space, precision)
    r, p, ap = (space.zeros(precision) for _ in range(3))

    previous = math.inf
    for rr in problem.cycles():
        # The reliable update. The step length needs the old direction orthogonal to the new r.
        blas.copy(r, problem.r)
        blas.axpby(1 - blas.re_dot_product(r, p) / previous, r, rr / previous, p)
        peak = rr
        while True:
            low_A(ap, p)
            pap = blas.re_dot_product(p, ap)
            if not 0 < pap < math.inf:
                problem.fail(pap)
                break
            alpha, previous = rr / pap, rr
            rr, sigma = blas.axpy_cg_norm(-alpha, ap, r)
            if not rr < math.inf:
                problem.fail(rr)
                break
            problem.count(rr)
            peak = max(peak, rr)
            if rr < delta * delta * peak or not problem.goes_on(rr):
                blas.axpy(alpha, p, x)
                break
            # Polak and Ribière's β bears the rounding of r better than rr/previous does.
            blas.axpy_zpbx(alpha, p, x, r, (sigma if sigma > 0 else rr) / previous)
    return problem.result()
