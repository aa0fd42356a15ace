"""The lowest eigenpairs of a Hermitian operator, by Wu and Simon's thick-restart Lanczos method."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import Array, Field, Real, blas, default_arithmetic, fused
from latred.solvers import arguments
from latred.solvers.exactness import RESOLUTION, InDouble
from latred.solvers.krylov import KrylovBasis
from latred.solvers.operators import operator_of
from latred.solvers.problem import checked_maxiter, element_type
from latred.solvers.space import Space, converted

_MAX_BASIS = 4096

# A Ritz pair above the k found shows that none is missing at a residual of this share of the gap.
_SHARE_OF_GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Ascending `values`, orthonormal `vectors`, and their true `residuals` ‖Av − λv‖.

    `iterations` counts the Lanczos steps, each of which applies A once.
    """

    values: NDArray[np.float64]
    vectors: list[Any] = field(repr=False)
    residuals: NDArray[np.float64]
    converged: bool
    iterations: int


@default_arithmetic()
def lanczos(
    A: Any,
    like: Any,
    k: int,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    atol: float = 0.0,
    basis_size: int | None = None,
    seed: int = 0,
    callback: Callable[[int, float], object] | None = None,
) -> Eigenpairs:
    """Find the k lowest eigenpairs of a Hermitian A, repeated eigenvalues included.

    `like` gives only the vectors' shape and kind. It has converged if each residual is at most
    atol, or rtol times the largest Ritz value in size. It keeps `basis_size` + 1 vectors, or else
    2k + 33. `callback(iteration, residual)` gets the worst estimate at each restart.
    """
    given, k = arguments.field("lanczos: like", like), arguments.count("lanczos: k", k, 1)
    rtol = arguments.tolerance("lanczos: rtol", rtol)
    atol = arguments.tolerance("lanczos: atol", atol)
    size = 2 * k + 32 if basis_size is None else basis_size
    if arguments.count("lanczos: basis_size", size, k + 4) > _MAX_BASIS:
        raise ValueError(f"lanczos: a basis of {size} vectors is past the limit of {_MAX_BASIS}.")
    limit = checked_maxiter("lanczos", maxiter, given)
    seed = arguments.count("lanczos: seed", seed, 0)
    space = Space(like, converted(given, element_type(like, given, A, None, None)))
    basis = KrylovBasis(operator_of("lanczos: A", A, space), space, size, rtol, seed)
    if k > basis.dimension:
        raise ValueError(f"lanczos: k is {k}, but A has only {basis.dimension} eigenvalues.")

    def tolerance() -> float:
        return max(rtol * basis.norm, atol)

    # A Krylov sequence has one vector an eigenvalue, so fresh ones follow until one adds nothing.
    while True:
        lower, is_settled, scale = _sequence(basis, k, tolerance, limit, callback)
        basis.lock(lower, k)
        is_complete = is_settled and (lower == 0 or k == basis.dimension)
        if is_complete or not is_settled:
            break

    residuals, floor = _residuals(A, basis, space)
    converged = is_complete and bool((np.maximum(residuals, floor) <= tolerance()).all())
    scale = max(scale, *map(abs, basis.values))
    if converged and residuals.max() > max(atol, math.sqrt(max(rtol, basis.epsilon)) * scale) > 0:
        warnings.warn(
            f"lanczos: rtol counts from A's largest eigenvalue in size, {basis.norm:.3g}, which "
            f"dwarfs the lowest. Their residuals reach {residuals.max():.3g}, so they may be "
            "inexact. Pass rtol=0 and the atol that you need.",
            stacklevel=3,
        )
    vectors = [space.show(vector) for vector in basis.vectors[:k]]
    return Eigenpairs(np.array(basis.values), vectors, residuals, converged, basis.steps)


def _sequence(
    basis: KrylovBasis, k: int, tolerance: Callable[[], float], limit: int, callback: Any
) -> tuple[int, bool, float]:
    """Run one. Return how many of its Ritz pairs are among the k lowest, if those converged, and
    the size of its lowest Ritz values, of which the first may be a zero mode's."""
    locked = basis.values
    basis.begin()
    while True:
        values, estimates = basis.extend(limit, least=k - len(locked))
        aim = max(tolerance() / 8, basis.epsilon * basis.norm / 8)
        lower = k
        if locked:
            rivals = zip(values[: len(values) // 2 + 1], locked[::-1], strict=False)
            lower = sum(ours < theirs - 4 * aim for ours, theirs in rivals)
        if not lower:
            aim = max(aim, _SHARE_OF_GAP * (values[0] - locked[-1]))
        worst = float(estimates[: max(lower, 1)].max())
        if callback:
            callback(basis.steps, worst)
        if worst <= aim or basis.steps >= limit or not worst < math.inf:
            return int(lower), bool(worst <= aim), float(abs(values[:2]).max())
        basis.restart(min(len(values) - 1, max(lower, 1) + (len(values) - lower) // 2))


@fused
def _deviation(value: Real, v: Array, av: Array) -> float:
    return blas.norm(av - value * v)


def _residuals(A: Any, basis: KrylovBasis, space: Space) -> tuple[NDArray[np.float64], float]:
    """The true ones, and the least that they can show."""
    in_double = InDouble.of("lanczos: A", A, space.model)

    def product(v: Field) -> Field:
        if in_double:
            return in_double(v)
        basis.A(basis.vectors[-1], v)
        return basis.vectors[-1]

    pairs = zip(basis.values, basis.vectors, strict=False)
    residuals = np.array([_deviation(value, v, product(v)) for value, v in pairs])
    return residuals, 0.0 if in_double else RESOLUTION[space.model.precision] * basis.norm
