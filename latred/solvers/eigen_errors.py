"""How far the locked pairs of a Lanczos basis are from eigenpairs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from latred import Array, Field, Real, blas, fused
from latred.lazy import lazy
from latred.solvers.exactness import RESOLUTION, InDouble
from latred.solvers.krylov import KrylovBasis, Reals
from latred.solvers.space import Space


@fused
def _deviation(value: Real, v: Array, av: Array) -> float:
    return blas.norm(av - value * v)


class _Quotient(NamedTuple):
    """⟨v,Av⟩, its residual, and the size of its rounding: how far A·3v is from 3·Av."""

    value: Any
    residual: Any
    noise: Any

    def error(self, gap: Reals) -> Any:
        """What rounding adds to it, and the eigenvalues that lie `gap` or more away."""
        return 2 * self.residual * (self.residual / gap) + self.noise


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
        the value itself. One of several that are equal or zero takes the distance to the others.
        """
        basis, values = self._basis, self._basis.values
        share = math.sqrt(max(rtol, basis.epsilon))
        spectrum = np.hstack([values, beyond])
        low, typical = np.quantile(abs(spectrum), [0.25, 0.5], axis=1, method="lower")
        apart = np.fmax((beyond[:, :1] if beyond.size else basis.norm[:, None]) - values, 0)
        needed: Reals = share * np.maximum(abs(values), apart)
        is_exact = residuals <= np.maximum(atol, share * abs(values))
        # A few values near zero need no more than the rounding of the many others.
        rounded = np.sqrt(apart) * np.sqrt(basis.epsilon * low)[:, None]
        needed = np.maximum(needed, np.minimum(apart / 16, rounded))

        blur = 8 * (residuals.max(1) + basis.epsilon * basis.norm)[:, None]
        resolved = np.where(abs(spectrum) > blur, spectrum, math.inf)
        # Beside a few outliers, all the rest would look like zero modes.
        few = basis.dimension // 2 if spectrum.shape[1] == basis.dimension else beyond.shape[1] // 4
        has_bulk = np.isfinite(resolved).sum(1) > few
        unsettled = np.hstack([0 * values, abs(basis.couplings())[:, : beyond.shape[1]]])
        for j in np.flatnonzero(~is_exact.all(0)).tolist():
            value, residual, v = values[:, j], residuals[:, j], basis.vectors[j]
            distances = abs(spectrum - value[:, None])
            gap = distances.min(1, where=distances > blur, initial=math.inf)
            # A Ritz value that is nearer than its residual may be on its way to this one.
            sure = distances.min(1, where=distances > blur + unsettled, initial=math.inf)
            sure = np.where(sure < math.inf, sure, gap)

            # A Ritz value has the rounding of the largest, which ⟨v,Av⟩ may be free of.
            own = self._quotient(v)
            allowed = share * np.maximum(abs(value), typical) + 16 * own.noise
            is_own = abs(value - own.value) + self._mixing(j) <= allowed
            is_exact[:, j] |= is_own & (residual <= 2 * needed[:, j])
            is_many = has_bulk & (abs(own.value) <= own.error(gap))
            if beyond.size and not (is_exact[:, j] | is_many).all():
                # Two sequences would not find one value in a cluster that they cannot resolve.
                other = self._quotient(self._ritz_vector(basis.locked, spectrum.shape))
                difference, slack = abs(own.value - other.value), own.error(gap) + other.error(gap)
                is_sharp = has_bulk | (slack <= share * abs(own.value))
                is_many |= is_own & is_sharp & (difference <= share * abs(own.value) + slack)
            if not (is_exact[:, j] | is_many | has_bulk).all():
                is_many |= ~has_bulk & self._is_zero_mode(v, resolved)
            needed[:, j] = np.maximum(needed[:, j], np.where(is_many, share * sure, 0))
            is_exact[:, j] |= is_many & (residual <= 2 * needed[:, j])
        least: Reals = needed.min(1, where=~is_exact, initial=math.inf)
        return least

    def _mixing(self, j: int) -> Any:
        """How far an eigenvalue is moved by its vector's coupling to the other locked ones."""
        basis = self._basis
        basis.A(product := basis.vectors[-1], basis.vectors[j])
        couplings = np.delete(abs(basis.ritz_parts(product)[:, : basis.locked]), j, 1)
        halves = np.delete(abs(basis.values - basis.values[:, j, None]), j, 1) / 2
        return (np.hypot(halves, couplings) - halves).sum(1)

    def _is_zero_mode(self, v: Field, outliers: Reals) -> Any:
        """Take the outliers' parts out of v for as long as Av shrinks, and see what they hid.

        `outliers` has their Ritz values, and ∞ in the place of the others.
        """
        basis, (cleaned, *_), least = self._basis, self._spares, math.inf
        blas.copy(cleaned, v)
        while True:
            basis.A(product := basis.vectors[-1], cleaned)
            if not np.any((length := basis.over(blas.norm)(product)) < least / 4):
                break
            least = np.minimum(least, length)
            basis.add_ritz_parts(-basis.ritz_parts(product) / outliers, cleaned)
        left = self._quotient(cleaned)
        # An A that rounds at the outliers' scale was made with such rounding, too.
        rounding = np.minimum(1024 * left.noise, 2 * basis.epsilon * basis.norm)
        return abs(left.value) <= left.error(abs(outliers).min(1)) + rounding

    def _ritz_vector(self, index: int, shape: tuple[int, ...]) -> Field:
        parts, vector = np.zeros(shape), self._spares[0]
        parts[:, index] = 1
        blas.zero(vector)
        self._basis.add_ritz_parts(parts, vector)
        return vector

    def _product(self, v: Field) -> Field:
        if self._in_double:
            return self._in_double(v)
        self._basis.A(product := self._basis.vectors[-1], v)
        return product

    def _quotient(self, v: Field) -> _Quotient:
        basis = self._basis
        product, (_, tripled, again) = basis.vectors[-1], self._spares
        blas.axy(3.0, v, tripled)
        basis.A(product, v)
        basis.A(again, tripled)
        value, deviation = basis.over(blas.re_dot_product)(v, product), basis.over(_deviation)
        return _Quotient(value, deviation(value, v, product), deviation(3.0, product, again))

    @lazy
    def _spares(self) -> list[Field]:
        return [self._space.zeros() for _ in range(3)]
