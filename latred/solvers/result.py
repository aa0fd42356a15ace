"""What a solver returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["converged", "maxiter", "breakdown", "nan"]


@dataclass(frozen=True, eq=False)
class Result:
    """The last iterate `x`, and the true relative residual ‖b − Ax‖/‖b‖ of each system solved.

    `status` is "breakdown" if the method cannot go on, or if rounding keeps the true residual from
    falling. It is "nan" if a NaN or an infinity appeared.
    """

    x: Any = field(repr=False)
    status: Status
    iterations: int
    residuals: tuple[float, ...]
    heavy_quark_residual: float | None = None

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def residual(self) -> float:
        """The true relative residual; with several shifts, the worst."""
        return max(self.residuals, key=lambda residual: (residual != residual, residual))
