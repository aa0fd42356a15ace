"""What a solver returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["converged", "maxiter", "breakdown", "nan"]


@dataclass(frozen=True, eq=False)
class Result:
    """What a solver returns.

    Attributes
    ----------
    x
        The last iterate, as the same kind of object as b.
    status : {"converged", "maxiter", "breakdown", "nan"}
        It is "breakdown" if the method cannot go on, or if rounding keeps the true residual from
        falling. It is "nan" if a NaN or an infinity appeared.
    iterations : int
        The number of iterations.
    residuals : tuple of float
        The true relative residual ‖b − Ax‖/‖b‖ of each system that was solved.
    heavy_quark_residual : float or None
        That of x, if a tolerance was given for it.

    Examples
    --------
    >>> result = solvers.cg(np.diag([1.0, 2.0, 4.0]), np.ones(3), maxiter=1)
    >>> result.status, result.converged
    ('maxiter', False)
    """

    x: Any = field(repr=False)
    status: Status
    iterations: int
    residuals: tuple[float, ...]
    heavy_quark_residual: float | None = None

    @property
    def converged(self) -> bool:
        """Whether the true residual meets the tolerance."""
        return self.status == "converged"

    @property
    def residual(self) -> float:
        """The true relative residual; with several shifts, the worst."""
        return max(self.residuals, key=lambda residual: (residual != residual, residual))
