"""What all solvers share: the system, its true residual, and the decision to stop."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from latred import Array, Field, LatticeField, Real, blas, fused
from latred.solvers import arguments
from latred.solvers.exactness import RESOLUTION, InDouble
from latred.solvers.operators import Operator, operator_of
from latred.solvers.result import Result, Status
from latred.solvers.space import Space, converted, holds_complex, type_name

Callback: TypeAlias = Callable[[int, float], object]

# Cycles in which the iterated residual may reach a new low while the true one does not.
_MAX_STALLS = 5

# b is scaled if its largest element is more powers of two from 1 than this. Within them, float32
# vectors have room for any residual that float64 can reach.
_MAX_EXPONENT = 30


@fused
def true_residual(scale: Real, b: Array, ax: Array) -> float:
    ax[...] = scale * b - ax
    return blas.norm2(ax)


@fused
def rescale(scale: Real, x: Array) -> None:
    x *= scale


class Problem:
    """A·x = b in the course of being solved, with x and the residual r as fields.

    Both are those of b times a power of two. Throughout the solvers, `rr` is ‖r‖².
    """

    def __init__(
        self,
        name: str,
        A: Any,
        b: Any,
        x0: Any,
        rtol: float,
        maxiter: int | None,
        callback: Callback | None,
        M: Any = None,
        heavy_quark_tol: float | None = None,
        atol: float = 0.0,
    ) -> None:
        rtol = arguments.tolerance(f"{name}: rtol", rtol)
        atol = arguments.tolerance(f"{name}: atol", atol)
        if not (callback is None or callable(callback)):
            raise TypeError(f"{name}: callback is a {type(callback).__name__}. Pass a function.")
        given = arguments.field(f"{name}: b", b)
        guess = None if x0 is None else _checked_guess(name, x0, given)
        self._b = converted(given, element_type(b, given, A, M, guess))
        if heavy_quark_tol is not None:
            heavy_quark_tol = arguments.tolerance(f"{name}: heavy_quark_tol", heavy_quark_tol)
            arguments.require_sites(f"{name}: heavy_quark_tol", given)
        self._callback, self._heavy_quark_tol = callback, heavy_quark_tol

        self.space = Space(b, self._b)
        self.A: Operator = operator_of(f"{name}: A", A, self.space)
        self.M = None if M is None else operator_of(f"{name}: M", M, self.space)
        self._in_double, self._shift = InDouble.of(f"{name}: A", A, self._b), 0.0
        self.maxiter = checked_maxiter(name, maxiter, given)
        self.epsilon = float(np.finfo(self._b.dtype).eps)

        self.x, self.r = self.space.zeros(), self.space.zeros()
        self._scale = _scale_for(self._b)
        self._bb = self._rr = self._iterated = true_residual(self._scale, self._b, self.r)
        least = atol * self._scale
        self.target = max(rtol * rtol * self._bb, least * least) if self._bb else 0.0
        self.iterations = 0
        self._failure: Status | None = None
        self._is_fresh = True  # whether r is the true residual of x
        self._has_product = False
        if guess is not None and self._bb:
            self._start_from(guess)

    def _start_from(self, guess: Field) -> None:
        guess = converted(guess, self.x.dtype)
        useless = 1 / (self.epsilon * self.epsilon) / self._scale
        if self._scale > 1 and useless < blas.max_abs(guess) < math.inf:
            return  # it dwarfs a tiny b, and scaled up with it, could overflow
        blas.copy(self.x, guess)
        if self._scale != 1:
            rescale(self._scale, self.x)
        self._is_fresh = False

    def shifted(self, shift: float, x: Field) -> Problem:
        """The same b and iteration count, with A + shift and the x found so far."""

        def apply(out: Field, x: Field) -> None:
            self.A(out, x)
            blas.axpy(shift, x, out)

        other = copy.copy(self)
        other.A, other.x, other._shift, other._is_fresh = apply, x, shift, False
        return other

    def cycles(self) -> Iterator[float]:
        """Set r to the true residual and yield rr, for as long as the solver is to go on."""
        lowest, stalls, last_start = math.inf, 0, -1
        while True:
            rr = self._refresh()
            if rr < lowest / 4:
                stalls = 0
            elif self._iterated <= lowest <= rr:
                stalls += 1
            if not self.goes_on(rr):
                return
            if stalls == _MAX_STALLS or self.iterations == last_start:
                self.fail(rr)
                return
            lowest, last_start = min(lowest, rr), self.iterations
            yield rr

    def claim_product(self) -> None:
        """The caller will set r to A·x before the next cycle, which then need not."""
        if self._scale != 1:  # so that the residual shows what x will lose to its range
            rescale(1 / self._scale, self.x)
            rescale(self._scale, self.x)
        self._has_product = True

    def _refresh(self) -> float:
        if not self._is_fresh:
            if not self._has_product:
                self.claim_product()
                self.A(self.r, self.x)
            self._has_product = False
            self._rr = true_residual(self._scale, self._b, self.r)
            if self._rr <= self.target:
                self._check_in_double()
        self._is_fresh = False
        return self._rr

    def _check_in_double(self) -> None:
        if self._in_double and self._rr < math.inf:
            self._rr = true_residual(
                self._scale, self._b, r := self._in_double(self.x, self._shift)
            )
            if self._rr > self.target:
                blas.copy(self.r, r)

    def goes_on(self, rr: float) -> bool:
        """Whether to make another iteration from a residual with this squared norm."""
        can = self._failure is None and rr < math.inf and self.iterations < self.maxiter
        return can and not self._is_met(rr)

    def _is_met(self, rr: float) -> bool:
        if rr > self.target or not rr < math.inf:
            return False
        return self._heavy_quark_tol is None or self._heavy_quark() <= self._heavy_quark_tol

    def _heavy_quark(self) -> float:
        return math.sqrt(blas.heavy_quark_residual_norm(self.x, self.r)[2]) if self._bb else 0.0

    def count(self, rr: float) -> None:
        """Record an iteration, and its iterated residual."""
        self.iterations += 1
        self._iterated = rr
        if self._callback is not None:
            self._callback(self.iterations, math.sqrt(rr / self._bb))

    def fail(self, *culprits: complex) -> None:
        """End the solve, because of numbers that the method cannot use."""
        self._failure = "breakdown" if np.isfinite(culprits).all() else "nan"

    def result(self) -> Result:
        """Once the cycles have ended."""
        status: Status = self._failure or "maxiter"
        if self._rr > self.target:
            self._check_in_double()
        is_met, floor = self._is_met(self._rr), 0.0
        if not self._in_double:
            floor = RESOLUTION[self.x.precision] ** 2 * self._bb
        if is_met:
            status = "converged" if floor <= self.target or not self._bb else "breakdown"
        elif not math.isfinite(self._rr):
            status = "nan"
        heavy_quark = None if self._heavy_quark_tol is None else self._heavy_quark()
        residual = math.sqrt(max(self._rr, floor) / (self._bb or 1.0))
        if self._scale != 1:
            rescale(1 / self._scale, self.x)
        return Result(self.space.show(self.x), status, self.iterations, (residual,), heavy_quark)


def _checked_guess(name: str, x0: Any, b: Field) -> Field:
    guess = arguments.field(f"{name}: x0", x0)
    axes = [[n for n in field.shape if n != 1] for field in (guess, b)]
    if guess.shape != b.shape and axes[0] == axes[1] and guess.site_shape is None:
        guess = Field(guess.data.reshape(b.shape))  # as in SciPy, a column goes with a flat vector
    if (guess.shape, guess.device) != (b.shape, b.device):
        raise ValueError(
            f"{name}: x0 has shape {guess.shape} on {guess.device}, but b has shape {b.shape} on "
            f"{b.device}. Pass an x0 like b."
        )
    return guess


def checked_maxiter(name: str, maxiter: int | None, b: Field) -> int:
    if maxiter is not None:
        return arguments.count(f"{name}: maxiter", maxiter, 0)
    size = math.prod(b.shape)
    return max(1000, 10 * (size if b.comm is None else int(b.comm.allreduce(size))))


def element_type(original: Any, b: Field, A: Any, M: Any, guess: Field | None) -> np.dtype[Any]:
    """A field keeps its precision, but an array takes that of a double matrix, as in SciPy."""
    is_array = not isinstance(original, Field) and not isinstance(b, LatticeField)
    widens = is_array and type_name(A) in ("float64", "complex128")
    dtype = np.dtype(float) if b.dtype.kind not in "fc" else b.dtype
    dtype = np.promote_types(dtype, float) if widens else dtype
    return np.promote_types(dtype, "F") if any(map(holds_complex, (A, M, guess))) else dtype


def _scale_for(b: Field) -> float:
    """1, or a power of two that brings b near 1, and that b's type holds with its inverse."""
    exponent, limit = math.frexp(blas.max_abs(b))[1], np.finfo(b.dtype).maxexp - 2
    if abs(exponent) <= _MAX_EXPONENT:
        return 1.0
    return math.ldexp(1.0, -max(-limit, min(exponent, limit)))
