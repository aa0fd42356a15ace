"""The generalised conjugate-residual method, restarted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from latred import Field, blas, block, default_arithmetic
from latred.docstrings import with_parameters
from latred.solvers import arguments
from latred.solvers.docstrings import OPERATOR, PARAMETERS
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result
from latred.solvers.scalars import abs2, over, times


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    restart=("int", "The most pairs of vectors to keep."),
    M=(OPERATOR, "A preconditioner: any estimate of A⁻¹, such as an inner solve."),
)
def gcr(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    restart: int = 20,
    M: Any = None,
    callback: Callback | None = None,
    atol: float = 0.0,
) -> Result:
    """Solve A·x = b, for a general A, with a preconditioner that may change from call to call.

    Returns
    -------
    Result
        A solve that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> result = solvers.gcr(A, b)
    >>> result.converged, result.x
    (True, array([1.  , 0.5 , 0.25]))
    """
    restart = arguments.count("gcr: restart", restart, 1)
    problem = Problem("gcr", A, b, x0, rtol, maxiter, callback, M, atol=atol)
    A, M, r = problem.A, problem.M or blas.copy, problem.r
    z: list[Field] = []  # the directions
    q: list[Field] = []  # their images under A, made orthogonal

    def image(k: int, norms: list[float]) -> tuple[list[complex], complex, float]:
        """Set q[k]. Return its overlaps, ⟨q,r⟩ and ‖q‖², which is 0 if too little of it is new."""
        A(q[k], z[k])
        beta = _orthogonalize(q[k], q[:k], norms)
        qr, qq = blas.c_dot_product_norm_a(q[k], r)
        if not qq < math.inf:
            problem.fail(qq)
        removed = max((abs2(c) * norm for c, norm in zip(beta, norms, strict=True)), default=0)
        return beta, qr, qq if problem.epsilon * removed < qq < math.inf else 0.0

    for rr in problem.cycles():
        norms: list[float] = []
        steps: list[complex] = []
        overlaps: list[list[complex]] = []
        while (k := len(steps)) < restart and problem.goes_on(rr):
            if k == len(z):
                z.append(problem.space.zeros())
                q.append(problem.space.zeros())
            M(z[k], r)
            beta, qr, qq = image(k, norms)
            if not qq and k and abs2(steps[-1]) * norms[-1] <= problem.epsilon * rr:
                # The last step left r as it was, so the Krylov space grows from that image instead.
                blas.axy(math.sqrt(rr) / math.sqrt(norms[-1]), q[k - 1], q[k])
                M(z[k], q[k])
                beta, qr, qq = image(k, norms)
            if not qq:
                break
            norms.append(qq)
            steps.append(over(qr, qq))
            overlaps.append(beta)
            rr = blas.caxpy_norm(-steps[k], q[k], r)
            problem.count(rr)
        if steps:
            block.caxpy(_back_substitute(overlaps, steps), z[: len(steps)], problem.x)
    return problem.result()


def _orthogonalize(new: Field, basis: list[Field], norms: list[float]) -> list[complex]:
    """Remove from `new` its parts along an orthogonal basis, and return their coefficients."""
    if not basis:
        return []
    products = block.c_dot_product(basis, new)[:, 0].tolist()
    beta = [over(product, norm) for product, norm in zip(products, norms, strict=True)]
    if np.isfinite(beta).all():
        block.caxpy(-np.array(beta), basis, new)
    return beta


def _back_substitute(overlaps: list[list[complex]], steps: list[complex]) -> Any:
    """Turn steps along the q into steps along the z, where Azₖ = qₖ + Σⱼ overlaps[k][j]·qⱼ."""
    weights = list(steps)
    for k in reversed(range(len(steps))):
        for j, overlap in enumerate(overlaps[k]):
            weights[j] -= times(overlap, weights[k])
    return np.array(weights)
