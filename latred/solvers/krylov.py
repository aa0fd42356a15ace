"""A Lanczos basis: locked eigenvectors, then a Krylov sequence orthogonal to them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import Array, Field, LatticeField, Real, blas, block, fused
from latred.backends.cpu.host import symmetric_eigenpairs
from latred.solvers.exactness import RESOLUTION
from latred.solvers.operators import Operator
from latred.solvers.space import Space

Reals = NDArray[np.float64]


@fused
def _remove_previous(beta: Real, previous: Array, v: Array, w: Array) -> float:
    w -= beta * previous
    return blas.re_dot_product(v, w)


@fused
def _remove_current(alpha: Real, v: Array, w: Array) -> float:
    w -= alpha * v
    return blas.norm(w)


@fused
def _divide(length: Real, w: Array) -> None:
    w /= length


class KrylovBasis:
    """`vectors` starts with the eigenvectors of `values`. `norm` is the largest Ritz value."""

    def __init__(self, A: Operator, space: Space, size: int, rtol: float, seed: int) -> None:
        model, elements = space.model, math.prod(space.model.shape)
        parts = [elements] if model.comm is None else model.comm.allgather(elements)
        self._first_element = sum(parts[: model.comm.Get_rank()]) if model.comm else 0
        self.A, self.dimension, self.steps, self.norm = A, sum(parts), 0, 0.0
        self.epsilon = RESOLUTION[model.precision] or 2.0**-52
        self.vectors = [space.zeros() for _ in range(min(size, self.dimension) + 1)]
        self.values: list[float] = []
        self._size = 0.0  # the most that A has been seen to stretch a vector
        self._locked_error = 0.0  # a bound on the norm of the locked vectors' residuals
        self._seeds, self._allowed_loss = itertools.count(seed << 32), min(rtol, 1e-6) / 30

    def begin(self) -> None:
        """Start a sequence from a fresh vector."""
        room = len(self.vectors) - 1 - len(self.values)
        self._matrix, self._length = np.zeros((room + 1, room + 1)), 0  # A, on the sequence
        self._drift = 0.0  # the most that a projection has removed, which the matrix leaves out
        self._randomize(len(self.values))

    def extend(self, limit: int, least: int) -> tuple[Reals, Reals]:
        """Fill the basis. Return its Ritz values, and estimates of their residuals."""
        T, first, losses = self._matrix, self._length, (math.inf, 0.0)
        while (j := self._length) < len(T) - 1 and (self.steps < limit or j < max(least, 1)):
            at = len(self.values) + j
            v, w, before = self.vectors[at], self.vectors[at + 1], T[j, j - 1] if j > first else 0.0
            self.A(w, v)
            alpha = _remove_previous(before, self.vectors[max(at - 1, 0)], v, w)
            beta = _remove_current(alpha, v, w)
            self.steps, self._length = self.steps + 1, j + 1
            if not abs(alpha) + beta < math.inf:
                self._length = max(self._length, least)
                self._ritz = np.full(self._length, math.nan), np.eye(self._length)
                return self._ritz[0], self._ritz[0]

            # Rounding errors grow by a bounded factor a step, so most steps need no projection.
            size = self._size = max(self._size, self.norm, abs(alpha) + before + beta)
            growth = (size + abs(alpha)) * losses[0] + before * losses[1] + self._leak()
            losses = growth / beta if beta and size else math.inf, losses[0]
            if not losses[0] < self._allowed_loss or j == len(T) - 2:
                if losses[1] > self.epsilon and j > first:
                    self._project(at)
                beta, removed = self._orthogonalize(at + 1, beta, size)
                losses, self._drift = (self.epsilon,) * 2, max(self._drift, removed * (j > first))
            if beta:
                _divide(beta, w)
            elif at + 1 < self.dimension:  # the sequence has closed
                self._randomize(at + 1)
            T[j, j], T[j, j + 1], T[j + 1, j] = alpha, beta, beta

        n = self._length
        self._ritz = values, _ = symmetric_eigenpairs(T[:n, :n])
        self.norm = max(self.norm, -values[0], values[-1])
        return values, abs(self._couplings())

    def _leak(self) -> float:
        """What each step adds of the earlier vectors. Up to √ε of the locked ones does no harm."""
        locked = self._locked_error * self._allowed_loss / math.sqrt(self.epsilon)
        return self.epsilon * self._size + self._drift + locked

    def _couplings(self) -> Reals:
        """Of each Ritz vector to the last vector, by A."""
        couplings: Reals = self._matrix[self._length, self._length - 1] * self._ritz[1][-1]
        return couplings

    def restart(self, kept: int) -> None:
        """Keep the lowest Ritz vectors, and go on from the last vector."""
        T, n, start, (values, rotation) = self._matrix, self._length, len(self.values), self._ritz
        couplings, v = self._couplings()[:kept], self.vectors
        block.rotate(v[start : start + n], rotation[:, :kept])
        v[start + kept], v[start + n] = v[start + n], v[start + kept]
        T[...], self._length = 0, kept
        T[range(kept), range(kept)] = values[:kept]
        T[kept, :kept] = T[:kept, kept] = couplings

    def lock(self, count: int, k: int) -> None:
        """Add the sequence's lowest Ritz pairs to the eigenpairs, and keep the k lowest of all."""
        start, (values, rotation), v = len(self.values), self._ritz, self.vectors
        if count:
            block.rotate(v[start : start + self._length], rotation[:, :count])
            self._locked_error += math.fsum(abs(self._couplings()[:count]))
        for at in range(start, start + count):
            self._project(at)
            _divide(blas.norm(v[at]) or 1.0, v[at])
        everything = [*self.values, *values[:count].tolist()]
        order = np.argsort(everything, kind="stable").tolist()
        v[: len(order)] = [v[j] for j in order]
        self.values = [everything[j] for j in order[:k]]

    def _project(self, at: int) -> float:
        """Return the largest coefficient of the sequence's vectors."""
        earlier, w = self.vectors[:at], self.vectors[at]
        product = block.c_dot_product if w.dtype.kind == "c" else block.re_dot_product
        block.caxpy(parts := -product(earlier, w), earlier, w)
        return float(abs(parts[len(self.values) :].view(float)).max(initial=0.0))

    def _orthogonalize(self, at: int, length: float, size: float) -> tuple[float, float]:
        """Return the length that is left, or 0 if that is only rounding; and the most removed."""
        removed = 0.0
        for _ in range(3 if at < self.dimension else 0):
            removed = max(removed, self._project(at))
            before, length = length, blas.norm(self.vectors[at])
            if length > before / 2:
                return length if length > self.epsilon * size / 16 else 0.0, removed
        return 0.0, removed

    def _randomize(self, at: int) -> None:
        """Noise that depends only on the seed and the place, on any device and ranks."""
        v, seed = self.vectors[at], next(self._seeds) % 2**64
        if isinstance(v, LatticeField):
            lattice, site = v.lattice if v.comm else v.lattice.local, v.site_shape or ()
            kind: dict[str, Any] = {"device": v.device, "subset": v.subset, "ls": v.ls}
            noise: Field = LatticeField.random(
                lattice, seed, site, v.dtype.kind != "c", noise="uniform", **kind
            )
        else:
            parts = 1 + (v.dtype.kind == "c")
            generator = np.random.PCG64(seed).advance(self._first_element * parts)
            reals = (generator.random_raw(math.prod(v.shape) * parts) >> 11) * 2.0**-52 - 1
            noise = Field(reals.view((float, complex)[parts - 1]).reshape(v.shape)).to(
                device=v.device
            )
        blas.copy(v, noise)
        _divide(self._orthogonalize(at, blas.norm(v), 0.0)[0] or 1.0, v)
