"""The lowest eigenpairs of a Hermitian operator, by Wu and Simon's thick-restart Lanczos method."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import Array, Field, LatticeField, Real, Slices, blas, default_arithmetic, fused
from latred.solvers import arguments
from latred.solvers.exactness import RESOLUTION, InDouble
from latred.solvers.krylov import Counts, KrylovBasis, Reals
from latred.solvers.operators import operator_of
from latred.solvers.problem import checked_maxiter, element_type
from latred.solvers.space import Space, converted

_MAX_BASIS = 4096

# A Ritz pair above the k found shows that none is missing at a residual of this share of the gap.
_SHARE_OF_GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Ascending `values`, orthonormal `vectors`, and their true `residuals` ‖Av − λv‖.

    `iterations` counts the Lanczos steps, each of which applies A once. Over slices, `values` and
    `residuals` have a row for each, and vector j holds each slice's j-th, of norm 1 there.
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
    over: Slices | None = None,
) -> Eigenpairs:
    """Find the k lowest eigenpairs of a Hermitian A, repeated eigenvalues included.

    `like` gives only the vectors' shape and kind. It has converged if each residual is at most
    atol, or rtol times the largest Ritz value in size. It keeps `basis_size` + 1 vectors, or else
    2k + 33. `callback(iteration, residual)` gets the worst estimate at each restart.

    If A does not couple the slices of `over`, each slice's own pairs are found, all together.
    """
    if over is not None and (not isinstance(over, Slices) or over.momenta):
        raise TypeError(f"lanczos: over is {over!r}. Pass Slices with no momenta, or None.")
    given, k = arguments.field("lanczos: like", like), arguments.count("lanczos: k", k, 1)
    rtol = arguments.tolerance("lanczos: rtol", rtol)
    atol = arguments.tolerance("lanczos: atol", atol)
    size = 2 * k + 32 if basis_size is None else basis_size
    if arguments.count("lanczos: basis_size", size, k + 4) > _MAX_BASIS:
        raise ValueError(f"lanczos: a basis of {size} vectors is past the limit of {_MAX_BASIS}.")
    if over and not isinstance(given, LatticeField):
        raise TypeError("lanczos: like has no lattice to slice. Pass a LatticeField.")
    limit = checked_maxiter("lanczos", maxiter, given)
    seed = arguments.count("lanczos: seed", seed, 0)
    space = Space(like, converted(given, element_type(like, given, A, None, None)))
    basis = KrylovBasis(operator_of("lanczos: A", A, space), space, size, rtol, seed, over)
    if k > basis.dimension:
        where = " on a slice" if over else ""
        raise ValueError(f"lanczos: k is {k}, but A has only {basis.dimension} eigenvalues{where}.")

    def tolerance() -> Reals:
        return np.maximum(rtol * basis.norm, atol)

    # A Krylov sequence has one vector an eigenvalue, so fresh ones follow until one adds nothing.
    while True:
        lower, is_settled, scale = _sequence(basis, k, tolerance, limit, callback)
        basis.lock(lower, k)
        is_complete = is_settled and (not lower.any() or k == basis.dimension)
        if is_complete or not is_settled:
            break

    residuals, floor = _residuals(A, basis, space)
    worst, scale = residuals.max(1), np.maximum(scale, abs(basis.values).max(1))
    converged = is_complete and bool((np.maximum(worst, floor) <= tolerance()).all())
    expected = np.maximum(atol, math.sqrt(max(rtol, basis.epsilon)) * scale)
    if converged and ((worst > expected) & (expected > 0)).any():
        warnings.warn(
            f"lanczos: rtol counts from A's largest eigenvalue in size, {basis.norm.max():.3g}, "
            f"which dwarfs the lowest. Their residuals reach {worst.max():.3g}, so they may be "
            "inexact. Pass rtol=0 and the atol that you need.",
            stacklevel=3,
        )
    vectors = [space.show(vector) for vector in basis.vectors[:k]]
    values, residuals = map(basis.as_coefficient, (basis.values, residuals))
    return Eigenpairs(values, vectors, residuals, converged, basis.steps)


def _sequence(
    basis: KrylovBasis, k: int, tolerance: Callable[[], Reals], limit: int, callback: Any
) -> tuple[Counts, bool, Reals]:
    """Run one. Return how many of its Ritz pairs are among the k lowest, if those converged, and
    the size of its lowest Ritz values, of which the first may be a zero mode's."""
    locked = basis.values
    basis.begin()
    while True:
        values, estimates = basis.extend(limit, least=k - basis.locked)
        aim = np.maximum(tolerance() / 8, basis.epsilon * basis.norm / 8)
        lower, length = np.full(len(values), k), values.shape[1]
        if rivals := min(length // 2 + 1, basis.locked):
            lower = (values[:, :rivals] < locked[:, ::-1][:, :rivals] - 4 * aim[:, None]).sum(1)
            beyond = np.fmax(aim, _SHARE_OF_GAP * (values[:, 0] - locked[:, -1]))
            aim = np.where(lower, aim, beyond)
        worst = np.where(np.arange(length) < np.maximum(lower, 1)[:, None], estimates, 0).max(1)
        if callback:
            callback(basis.steps, float(worst.max()))
        is_settled, most = bool((worst <= aim).all()), int(lower.max())
        if is_settled or basis.steps >= limit or not worst.max() < math.inf:
            return lower, is_settled, abs(values[:, :2]).max(1)
        basis.restart(min(length - 1, max(most, 1) + (length - most) // 2))


@fused
def _deviation(value: Real, v: Array, av: Array) -> float:
    return blas.norm(av - value * v)


def _residuals(A: Any, basis: KrylovBasis, space: Space) -> tuple[Reals, Reals]:
    """The true ones, and the least that they can show."""
    in_double = InDouble.of("lanczos: A", A, space.model)

    def product(v: Field) -> Field:
        if in_double:
            return in_double(v)
        basis.A(basis.vectors[-1], v)
        return basis.vectors[-1]

    pairs, deviation = zip(basis.values.T, basis.vectors, strict=False), basis.over(_deviation)
    residuals = [deviation(basis.as_coefficient(value), v, product(v)) for value, v in pairs]
    resolution = 0.0 if in_double else RESOLUTION[space.model.precision]
    return np.reshape(residuals, basis.values.T.shape).T.copy(), resolution * basis.norm
