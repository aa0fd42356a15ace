"""Multi-shift conjugate gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latred import Array, Field, Real, blas, block, default_arithmetic, fused
from latred.docstrings import with_parameters
from latred.solvers.cg import iterate
from latred.solvers.docstrings import PARAMETERS
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result
from latred.solvers.steps import for_vectors, step_length
from latred.storage.foreign import host_values


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    shifts=("array_like of float", "Each A + σ must be Hermitian positive definite."),
)
def multishift_cg(
    A: Any,
    b: Any,
    shifts: ArrayLike,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    callback: Callback | None = None,
    atol: float = 0.0,
) -> Result:
    """Solve (A + σ)·x = b for each real shift σ, with the applications of A that one needs.

    A system whose true residual falls short is finished by plain CG.

    Returns
    -------
    Result
        Its `x` and `residuals` are in the order of the shifts.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> solvers.multishift_cg(A, b, shifts=[0, 4]).x[1].round(3)
    array([0.2  , 0.167, 0.125])
    """
    sigma = _checked(shifts)
    problem = Problem("multishift_cg", A, b, None, rtol, maxiter, callback, atol=atol)
    xs = [problem.x, *(problem.space.zeros() for _ in sigma[1:])]
    ps, ap = [problem.space.zeros() for _ in sigma], problem.space.zeros()
    order = np.argsort(sigma, kind="stable")
    if (rr := next(problem.cycles(), None)) is not None:
        _iterate_together(problem, rr, sigma[order], [xs[k] for k in order], ps, ap)

    results = []
    for shift, x in zip(sigma.tolist(), xs, strict=True):
        alone = problem.shifted(shift, x)
        iterate(alone, ps[0], ap)
        results.append(alone.result())
        problem.iterations = alone.iterations
    return Result(
        [result.x for result in results],
        next((result.status for result in results if not result.converged), "converged"),
        problem.iterations,
        tuple(result.residual for result in results),
    )


def _iterate_together(
    problem: Problem, rr: float, sigma: NDArray[Any], xs: list[Field], ps: list[Field], ap: Field
) -> None:
    """CG on the first and smallest shift. The residual of each other system is ζ times its r."""
    A, r, smallest = problem.A, problem.r, float(sigma[0])
    for p in ps:
        blas.copy(p, r)
    offset, zeta, ratio = sigma - smallest, np.ones(len(xs)), np.ones(len(xs))
    memory, descend = 0.0, for_vectors(r, _descent)  # the first is β/α of the last iteration

    while problem.goes_on(rr):
        # The larger a shift, the sooner it is done.
        n = int(np.flatnonzero(zeta * zeta * rr > problem.target)[-1]) + 1
        offset, zeta, ratio = offset[:n], zeta[:n], ratio[:n]

        A(ap, ps[0])
        previous, (pap, rr) = rr, descend(smallest, rr, ps[0], ap, r)
        if not 0 < pap < math.inf:
            return problem.fail(pap)
        if not rr < math.inf:
            return problem.fail(rr)
        alpha, beta = previous / pap, rr / previous

        with np.errstate(over="ignore", under="ignore"):  # a huge shift is done in one step
            ratio = 1 / (1 + alpha * (offset + memory * (1 - ratio)))
            zeta, memory = zeta * ratio, beta * pap / previous
            block.axpy_bzpcx(alpha * ratio, ps[:n], xs[:n], zeta, r, beta * ratio * ratio)
        problem.count(rr)
    return None


@fused
def _descent(shift: Real, rr: Real, p: Array, ap: Array, r: Array) -> tuple[float, float]:
    pap = blas.axpy_re_dot(shift, p, ap)
    return pap, blas.axpy_norm(-step_length(rr, pap), ap, r)


def _checked(shifts: Any) -> NDArray[np.float64]:
    values = host_values(shifts, "multishift_cg: shifts")
    if values.dtype.kind not in "iuf":
        raise TypeError(f"multishift_cg: shifts has type {values.dtype}. Pass real numbers.")
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"multishift_cg: shifts is {values}. Pass a list of finite numbers.")
    return values.astype(np.float64)
