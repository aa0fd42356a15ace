"""How far the locked pairs of a Lanczos basis are from eigenpairs."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from latred import Array, Field, Real, blas, fused
from latred.solvers.exactness import RESOLUTION, InDouble
from latred.solvers.krylov import KrylovBasis, Reals
from latred.solvers.space import Space


@fused
def _deviation(value: Real, v: Array, av: Array) -> float:
    return blas.norm(av - value * v)


class EigenErrors:
    """Arrays have a row for each slice, and a column for each pair."""

    def __init__(self, A: Any, basis: KrylovBasis, space: Space) -> None:
        self._basis, self._space = basis, space
        self._in_double = InDouble.of("lanczos: A", A, space.model)

    def residuals(self) -> tuple[Reals, Reals]:
        """The true ones, and the least that they can show."""
        basis = self._basis
        pairs, deviation = zip(basis.values.T, basis.vectors, strict=False), basis.over(_deviation)
        found = [deviation(basis.as_coefficient(value), v, self._product(v)) for value, v in pairs]
        resolution = 0.0 if self._in_double else RESOLUTION[self._space.model.precision]
        return np.reshape(found, basis.values.T.shape).T.copy(), resolution * basis.norm

    def needed(self, residuals: Reals, beyond: Reals, rtol: float, atol: float) -> Reals:
        """For each slice, the residual that its eigenvalues need, or ∞ if they are exact enough.

        An eigenvalue's error is about the square of its residual, over the distance to the Ritz
        values `beyond`. So it is exact to rtol if the residual is √rtol of that distance, or of
        the value itself. One of many zero modes has neither, and takes the least value above them.
        """
        basis, values = self._basis, self._basis.values
        share = math.sqrt(max(rtol, basis.epsilon))
        nearest = beyond[:, :1] if beyond.size else basis.norm[:, None]
        needed: Reals = share * np.maximum(abs(values), nearest - values)
        is_exact = residuals <= np.maximum(atol, share * abs(values))

        sizes = abs(np.hstack([values, beyond]))
        typical = np.quantile(sizes, 0.5, axis=1, method="lower")
        is_resolved = sizes > 8 * (residuals.max(1) + basis.epsilon * basis.norm)[:, None]
        gap = np.where(is_resolved, sizes, math.inf).min(1)
        # Beside a few outliers, all the rest would look like zero modes.
        can_show_zeros = is_resolved[:, basis.locked :].sum(1) > beyond.shape[1] // 4
        for j in np.flatnonzero(~is_exact.all(0)).tolist():
            # A Ritz value has the rounding of the largest, which ⟨v,Av⟩ may be free of.
            value, residual, (quotient, noise) = values[:, j], residuals[:, j], self._quotient(j)
            is_own = abs(value - quotient) <= share * np.maximum(abs(value), typical) + 16 * noise
            is_zero = can_show_zeros & (abs(quotient) <= 2 * residual * (residual / gap) + noise)
            needed[:, j] = np.maximum(needed[:, j], np.where(is_zero, share * gap, 0))
            is_exact[:, j] |= (is_own | is_zero) & (residual <= 2 * needed[:, j])
        least: Reals = needed.min(1, where=~is_exact, initial=math.inf)
        return least

    def _product(self, v: Field) -> Field:
        if self._in_double:
            return self._in_double(v)
        self._basis.A(product := self._basis.vectors[-1], v)
        return product

    def _quotient(self, j: int) -> tuple[Any, Any]:
        """⟨v,Av⟩, and the size of its rounding: how far A·3v is from 3·Av."""
        basis = self._basis
        v, product, (tripled, again) = basis.vectors[j], basis.vectors[-1], self._spares
        blas.axy(3.0, v, tripled)
        basis.A(product, v)
        basis.A(again, tripled)
        noise = basis.over(_deviation)(3.0, product, again)
        return basis.over(blas.re_dot_product)(v, product), noise

    @cached_property
    def _spares(self) -> tuple[Field, Field]:
        return self._space.zeros(), self._space.zeros()
