"""Conjugate gradients."""

from __future__ import annotations

import math
from typing import Any

from latred import Field, blas, default_arithmetic
from latred.docstrings import with_parameters
from latred.solvers import arguments, lookahead
from latred.solvers.docstrings import PARAMETERS
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result
from latred.solvers.steps import cg_descent


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    check_every=("int", "The iterations between two looks by the host. It changes no bit."),
)
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    M: Any = None,
    callback: Callback | None = None,
    heavy_quark_tol: float | None = None,
    check_every: int | None = None,
    atol: float = 0.0,
) -> Result:
    """Solve A·x = b, for a Hermitian positive-definite A.

    Returns
    -------
    Result
        A solve that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> result = solvers.cg(A, b)
    >>> result.converged, result.x
    (True, array([1.  , 0.5 , 0.25]))

    A function writes its product to its first argument:

    >>> lattice = Lattice((4, 4, 4, 4))
    >>> D = qcd.Wilson(qcd.weak_field(lattice), mass=0.5)
    >>> b = SpinorField.random(lattice, seed=1)
    >>> solvers.cg(D.normal, b).residual < 1e-10
    True
    """
    if check_every is not None:
        check_every = arguments.count("cg: check_every", check_every, 1)
    problem = Problem("cg", A, b, x0, rtol, maxiter, callback, M, heavy_quark_tol, atol=atol)
    needs_host = M is not None or heavy_quark_tol is not None
    if needs_host or not lookahead.is_possible(problem.x):
        check_every = 1
    elif check_every is None:
        check_every = lookahead.default_depth(problem.x) if callback is None else 1

    p, ap = problem.space.zeros(), problem.space.zeros()
    if check_every > 1:
        lookahead.iterate(problem, p, ap, check_every)
    else:
        iterate(problem, p, ap)
    return problem.result()


def iterate(problem: Problem, p: Field, ap: Field) -> None:
    """An iteration reads or writes a field ten times, beside what A and M do."""
    A, x, r = problem.A, problem.x, problem.r
    z = r if problem.M is None else problem.space.zeros()

    def precondition(rr: float) -> float:
        if problem.M is None:
            return rr
        problem.M(z, r)
        return blas.re_dot_product(r, z)

    for rr in problem.cycles():
        rz = precondition(rr)
        blas.copy(p, z)
        while problem.goes_on(rr):
            A(ap, p)
            pap, rr = cg_descent(rz, p, ap, r)
            if not (0 < pap < math.inf and 0 < rz < math.inf):
                problem.fail(pap, rz)
                break
            if not rr < math.inf:
                problem.fail(rr)
                break
            previous, rz = rz, precondition(rr)
            blas.axpy_zpbx(previous / pap, p, x, z, rz / previous)
            problem.count(rr)
