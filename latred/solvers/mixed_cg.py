"""Mixed-precision conjugate gradients, with reliable updates."""

from __future__ import annotations

import math
from typing import Any, get_args

from latred import Array, Field, Real, blas, default_arithmetic, fused
from latred.docstrings import with_parameters
from latred.hints import Precision
from latred.solvers import arguments
from latred.solvers.docstrings import OPERATOR, PARAMETERS
from latred.solvers.operators import Operator, operator_of
from latred.solvers.problem import Callback, Problem
from latred.solvers.result import Result

_PRECISIONS = get_args(Precision)
_LARGE, _EXTREME = 2.0**50, 2.0**60  # sizes of A, and their inverses


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    precision=("str", 'That of the inner vectors: "single" or "half".'),
    delta=("float", "The residual is replaced when it has fallen to this times its peak."),
    inner=(OPERATOR, "The operator for the inner vectors. By default, A gets both kinds."),
)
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
    atol: float = 0.0,
) -> Result:
    """Solve A·x = b, for a Hermitian positive-definite A, on inner vectors of a low precision.

    x keeps the precision of b. At times the true residual takes the place of the iterated one, and
    the search direction is kept.

    Returns
    -------
    Result
        A solve that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> lattice = Lattice((4, 4, 4, 4))
    >>> D = qcd.Wilson(qcd.weak_field(lattice), mass=0.5)
    >>> b = SpinorField.random(lattice, seed=1)
    >>> solvers.mixed_cg(D.normal, b, precision="half").residual < 1e-10
    True
    """
    if not 0 < (delta := arguments.tolerance("mixed_cg: delta", delta)) < 1:
        raise ValueError(f"mixed_cg: delta is {delta}. Pass a number between 0 and 1.")
    problem = Problem("mixed_cg", A, b, x0, rtol, maxiter, callback, atol=atol)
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

    # r and p are `scale` times the true ones, and low_A is `gain` times A: powers of two that keep
    # them within float32's range. `size` estimates that of low_A.
    previous, scale, gain, size = math.inf, 1.0, 1.0, 1.0
    for true_rr in problem.cycles():
        # The reliable update. The step length needs the old direction orthogonal to the new r.
        growth = _scale_for(true_rr, size) / scale
        scale *= growth
        _scaled_copy(scale, problem.r, r)
        peak = rr = true_rr * scale * scale
        blas.axpby(1 - blas.re_dot_product(r, p) / growth / previous, r, rr / growth / previous, p)
        while True:
            low_A(ap, p)
            if problem.iterations == 0 and (found := _in_range(problem, rr, p, ap)):
                low_A, gain = found
                low_A(ap, p)
            pap, next_rr, sigma = _descent(rr, p, ap, r)
            if not 0 < pap < math.inf:
                problem.fail(pap)
                break
            alpha, previous, size, rr = rr / pap, rr, pap / rr, next_rr
            if not rr < math.inf:
                problem.fail(rr)
                break
            problem.count(rr / scale / scale)
            peak, step = max(peak, rr), alpha * gain / scale
            if rr < delta * delta * peak or not problem.goes_on(rr / scale / scale):
                blas.axpy(step, p, x)
                break
            # Polak and Ribière's β bears the rounding of r better than rr/previous does.
            blas.axpy_zpbx(step, p, x, r, (sigma if sigma > 0 else rr) / previous)
    return problem.result()


@fused
def _descent(rr: Real, p: Array, ap: Array, r: Array) -> Any:
    pap = blas.re_dot_product(p, ap)
    return pap, *blas.axpy_cg_norm(-(rr / pap), ap, r)


@fused
def _scaled_copy(scale: Real, source: Array, target: Array) -> None:
    target[...] = scale * source


def _power_of_two_over(value: float) -> float:
    return math.ldexp(1.0, -math.frexp(value)[1])


def _scale_for(rr: float, size: float) -> float:
    """1, unless r or Ar nears an end of float32's range."""
    norm = math.sqrt(rr)
    if all(2.0**-75 < value < 2.0**100 for value in (norm, norm * size)):
        return 1.0
    return _power_of_two_over(norm * math.sqrt(size))


def _in_range(problem: Problem, rr: float, p: Field, ap: Field) -> tuple[Operator, float] | None:
    """For an A that is too large or small for float32: a multiple of it, applied as to x."""
    if 1 / _EXTREME < blas.re_dot_product(p, ap) / rr < _EXTREME:
        return None
    argument, product = problem.space.zeros(), problem.space.zeros()
    gain = 1.0

    def apply(out: Field, x: Field) -> None:
        blas.copy(argument, x)
        problem.A(product, argument)
        _scaled_copy(gain, product, out)

    blas.copy(argument, p)
    problem.A(product, argument)
    size = blas.norm(product) / (blas.norm(argument) or 1.0)
    if not 0 < size < math.inf or 1 / _LARGE < size < _LARGE:
        return None
    gain = _power_of_two_over(size)
    return apply, gain
