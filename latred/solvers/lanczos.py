"""The lowest eigenpairs of a Hermitian operator, by Wu and Simon's thick-restart Lanczos method."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import LatticeField, Slices, default_arithmetic
from latred.docstrings import with_parameters
from latred.solvers import arguments
from latred.solvers.docstrings import PARAMETERS
from latred.solvers.eigen_errors import EigenErrors
from latred.solvers.krylov import Counts, KrylovBasis, Reals
from latred.solvers.operators import operator_of
from latred.solvers.problem import checked_maxiter, element_type
from latred.solvers.result import Status
from latred.solvers.space import Space, converted

_MAX_BASIS = 4096

# A Ritz pair above the k found shows that none is missing at a residual of this share of the gap.
_SHARE_OF_GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """What `lanczos` returns.

    Over slices, `values` and `residuals` have a row for each slice, and vector j holds each slice's
    j-th, of norm 1 there.

    Attributes
    ----------
    values : numpy.ndarray
        The eigenvalues, ascending.
    vectors : list
        Their orthonormal vectors.
    residuals : numpy.ndarray
        The true ‖Av − λv‖ of each.
    converged : bool
        Whether all meet the tolerance, and a search from a fresh vector found none lower.
    iterations : int
        The number of Lanczos steps, each of which applies A once.
    status : {"converged", "maxiter", "breakdown", "nan"}
        It is "breakdown" if rounding, or an A that is not Hermitian, keeps the pairs from the
        tolerance.

    Examples
    --------
    >>> modes = solvers.lanczos(np.diag(np.arange(1.0, 51.0)), like=np.zeros(50), k=2)
    >>> modes.status, len(modes.vectors)
    ('converged', 2)
    """

    values: NDArray[np.float64]
    vectors: list[Any] = field(repr=False)
    residuals: NDArray[np.float64]
    converged: bool
    iterations: int
    status: Status = "converged"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from version 0.1 have no status."""
        failure = "breakdown" if np.isfinite(state["residuals"]).all() else "nan"
        vars(self).update({"status": "converged" if state["converged"] else failure} | state)


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    like=("Field or array", "It gives only the shape and kind of the vectors."),
    k=("int", "The number of eigenpairs."),
    rtol=("float", "The relative tolerance. In single precision, pass 1e-5."),
    basis_size=("int", "It keeps one vector more than this. The default is 2k + 32."),
    seed=("int", "The seed of the starting vectors."),
    callback=("callable", "It gets the iteration and the worst residual at each restart."),
    over=("Slices", "If A does not couple these slices, each one's own pairs are found together."),
)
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

    It has converged if each residual is at most atol. Or else each must be at most rtol times the
    largest Ritz value in size, and √rtol times the scale of its own eigenvalue.

    Returns
    -------
    Eigenpairs
        A search that fails raises nothing, so check its `converged`.

    Examples
    --------
    >>> solvers.lanczos(np.diag(np.arange(1.0, 51.0)), like=np.zeros(50), k=3).values.round(9)
    array([1., 2., 3.])
    """
    if over is not None and (not isinstance(over, Slices) or over.momenta):
        raise TypeError(f"lanczos: over is {over!r}. Pass Slices with no momenta, or None.")
    given, k = arguments.field("lanczos: like", like), arguments.count("lanczos: k", k, 1)
    rtol = arguments.tolerance("lanczos: rtol", rtol)
    atol = arguments.tolerance("lanczos: atol", atol)
    size = 2 * k + 32 if basis_size is None else basis_size
    if (size := arguments.count("lanczos: basis_size", size, k + 4)) > _MAX_BASIS:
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

    status, residuals = _find(basis, EigenErrors(A, basis, space), k, rtol, atol, limit, callback)
    vectors = [space.show(vector) for vector in basis.vectors[:k]]
    values, residuals = map(basis.as_coefficient, (basis.values, residuals))
    return Eigenpairs(values, vectors, residuals, status == "converged", basis.steps, status)


def _find(
    basis: KrylovBasis,
    errors: EigenErrors,
    k: int,
    rtol: float,
    atol: float,
    limit: int,
    callback: Any,
) -> tuple[Status, Reals]:
    """Search, and again with a tighter aim if an outlier has made rtol loose for the pairs."""
    aim = np.full(len(basis.norm), rtol)
    while True:
        is_complete, beyond = _search(basis, k, aim, atol, limit, callback)
        residuals, floor = errors.residuals()
        if not np.isfinite(residuals).all():
            return "nan", residuals
        if not is_complete:
            return "maxiter" if basis.steps >= limit else "nan", residuals
        if (np.maximum(residuals.max(1), floor) > np.maximum(rtol * basis.norm, atol)).any():
            return "breakdown", residuals
        needed = errors.needed(residuals, beyond, rtol, atol)
        if not (is_loose := needed < math.inf).any():
            return "converged", residuals
        tighter = needed[is_loose] / basis.norm[is_loose]
        if min(aim[is_loose].min(), 16 * tighter.min()) <= basis.epsilon:
            return "breakdown", residuals
        if basis.steps + k > limit:
            return "maxiter", residuals
        aim[is_loose] = np.minimum(aim[is_loose] / 64, tighter)
        basis.reset(max(float(aim.min()), basis.epsilon))


def _search(
    basis: KrylovBasis, k: int, rtol: Reals, atol: float, limit: int, callback: Any
) -> tuple[bool, Reals]:
    """Lock k pairs. Return whether they are the lowest, and the Ritz values above them."""

    def tolerance() -> Reals:
        return np.maximum(rtol * basis.norm, atol)

    # A Krylov sequence has one vector an eigenvalue, so fresh ones follow until one adds nothing.
    while True:
        lower, is_settled, values = _sequence(basis, k, tolerance, limit, callback)
        basis.lock(lower, k)
        if not is_settled or not lower.any():
            return is_settled, values
        if k == basis.dimension:
            return True, values[:, :0]


def _sequence(
    basis: KrylovBasis, k: int, tolerance: Callable[[], Reals], limit: int, callback: Any
) -> tuple[Counts, bool, Reals]:
    """Run one. Return how many of its Ritz pairs are among the k lowest, if those converged, and
    all its Ritz values."""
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
            return lower, is_settled, values
        basis.restart(min(length - 1, max(most, 1) + (length - most) // 2))
