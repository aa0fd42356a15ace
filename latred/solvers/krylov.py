"""A Lanczos basis: locked eigenvectors, then a Krylov sequence orthogonal to them.

Over slices, each has a sequence of its own in the same fields, and all take the same steps. Arrays
have a row for each slice, or one row for a whole field. A sum is then an array, or else a float.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import Array, Field, LatticeField, Real, Slices, blas, block, fused, settings
from latred.backends.cpu.host import symmetric_eigenpairs
from latred.float_mode import default_arithmetic
from latred.solvers.exactness import RESOLUTION
from latred.solvers.operators import Operator
from latred.solvers.space import Space

Reals = NDArray[np.float64]
Counts = NDArray[np.int64]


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


@fused
def _replace(is_wanted: Real, noise: Array, v: Array) -> None:
    v[...] = np.where(is_wanted > 0, noise, v)


class KrylovBasis:
    """`vectors` starts with the eigenvectors of `values`. `norm` is the largest Ritz value."""

    def __init__(
        self, A: Operator, space: Space, size: int, rtol: float, seed: int, slices: Slices | None
    ) -> None:
        model, elements, self._slices = space.model, math.prod(space.model.shape), slices
        rows = len(self.over(blas.norm2)(model)) if slices else 1
        parts = [elements] if model.comm is None else model.comm.allgather(elements)
        self._first_element = sum(parts[: model.comm.Get_rank()]) if model.comm else 0
        self.A, self.dimension, self.steps, self.norm = A, sum(parts) // rows, 0, np.zeros(rows)
        self.epsilon = RESOLUTION[model.precision] or 2.0**-52
        self.vectors = [space.zeros() for _ in range(min(size, self.dimension) + 1)]
        self._size = 0.0  # the most that A has been seen to stretch a vector
        self._sizes = np.zeros(rows)  # and that on each slice
        self._seeds = itertools.count(seed << 32)
        self._most: Callable[[Any], float] = np.max if slices else float
        self.reset(rtol)

    def reset(self, rtol: float) -> None:
        """Forget the eigenpairs, to look for them with this tolerance."""
        self.values = np.zeros((len(self.norm), 0))
        self._locked_error = 0.0  # a bound on the norm of the locked vectors' residuals
        self._allowed_loss, self._slack = min(rtol, 1e-6) / 30, max(1.0, rtol / self.epsilon)

    @property
    def locked(self) -> int:
        return int(self.values.shape[1])

    def over(self, operation: Any) -> Any:
        return operation.over(self._slices) if self._slices else operation

    def as_coefficient(self, rows: NDArray[Any]) -> Any:
        return rows if self._slices else rows[0]

    def begin(self) -> None:
        """Start a sequence from a fresh vector."""
        room = len(self.vectors) - 1 - self.locked
        self._matrix = np.zeros((len(self.norm), room + 1, room + 1))  # A, on the sequence
        self._length = 0
        self._drift = 0.0  # the most that a projection has removed, which the matrix leaves out
        self._randomize(self.locked)

    def extend(self, limit: int, least: int) -> tuple[Reals, Reals]:
        """Fill the basis. Return its Ritz values, and estimates of their residuals."""
        T, first, losses, most = self._matrix, self._length, (math.inf, 0.0), self._most
        room, norm = T.shape[1] - 1, float(self.norm.max())
        beta = self.as_coefficient(0 * T[:, 0, 0])
        remove_previous, remove_current = map(self.over, (_remove_previous, _remove_current))
        while (j := self._length) < room and (self.steps < limit or j < max(least, 1)):
            at, before = self.locked + j, beta
            v, w = self.vectors[at], self.vectors[at + 1]
            self.A(w, v)
            alpha = remove_previous(before, self.vectors[max(at - 1, 0)], v, w)
            beta = remove_current(alpha, v, w)
            self.steps, self._length = self.steps + 1, j + 1
            if not most(abs(alpha) + beta) < math.inf:
                n = self._length = max(self._length, least)
                self._ritz = np.full((len(T), n), math.nan), np.tile(np.eye(n), (len(T), 1, 1))
                return self._ritz[0], self._ritz[0]

            # Rounding errors grow by a bounded factor a step, so most steps need no projection.
            stretch = abs(alpha) + before + beta
            size = self._size = max(self._size, norm, most(stretch))
            if self._slices:
                self._sizes = np.maximum(self._sizes, np.maximum(stretch, self.norm))
            growth = (size + abs(alpha)) * losses[0] + before * losses[1] + self._leak()
            losses = most(growth / beta) if size and not most(beta == 0) else math.inf, losses[0]
            if not losses[0] < self._allowed_loss or j == room - 1:
                if losses[1] > self.epsilon and j > first:
                    self._project(at)
                # What is rounding to the largest slice may be all of a small one's sequence.
                own = np.minimum(size, self._slack * self._sizes) if self._slices else size
                beta, removed = self._orthogonalize(at + 1, beta, own)
                losses, self._drift = (self.epsilon,) * 2, max(self._drift, removed * (j > first))
            self._normalize(at + 1, beta)
            if most(beta == 0) and at + 1 < self.dimension:  # the sequence has closed
                self._randomize(at + 1, beta == 0)
            T[:, j, j], T[:, j, j + 1], T[:, j + 1, j] = alpha, beta, beta

        self._ritz = values, _ = _eigenpairs(T[:, : self._length, : self._length])
        self.norm = np.fmax(self.norm, np.fmax(-values[:, 0], values[:, -1]))
        return values, abs(self.couplings())

    def _leak(self) -> float:
        """What each step adds of the earlier vectors. Up to √ε of the locked ones does no harm."""
        locked = self._locked_error * self._allowed_loss / math.sqrt(self.epsilon)
        return self.epsilon * self._size + self._drift + locked

    def couplings(self) -> Reals:
        """Of each Ritz vector to the last vector, by A."""
        n = self._length
        couplings: Reals = self._matrix[:, n, n - 1, None] * self._ritz[1][:, -1]
        return couplings

    def _rotate(self, start: int, rotation: Reals) -> None:
        vectors = self.vectors[start : start + rotation.shape[1]]
        self.over(block.rotate)(vectors, self.as_coefficient(rotation))

    def restart(self, kept: int) -> None:
        """Keep the lowest Ritz vectors, and go on from the last vector."""
        T, n, start, (values, rotation) = self._matrix, self._length, self.locked, self._ritz
        couplings, v = self.couplings()[:, :kept], self.vectors
        self._rotate(start, rotation[..., :kept])
        v[start + kept], v[start + n] = v[start + n], v[start + kept]
        T[...], self._length = 0, kept
        T[:, range(kept), range(kept)] = values[:, :kept]
        T[:, kept, :kept] = T[:, :kept, kept] = couplings

    def lock(self, counts: Counts, k: int) -> None:
        """Add the sequence's lowest Ritz pairs to the eigenpairs, and keep the k lowest of all."""
        start, (values, rotation), v, count = self.locked, self._ritz, self.vectors, counts.max()
        is_found = np.arange(count) < counts[:, None]
        if count:
            self._rotate(start, rotation[..., :count])
            errors = np.where(is_found, abs(self.couplings()[:, :count]), 0)
            self._locked_error += max(map(math.fsum, errors))
        for at in range(start, start + count):
            self._project(at)
            self._normalize(at, self.over(blas.norm)(v[at]))
        everything = np.hstack([self.values, np.where(is_found, values[:, :count], math.inf)])
        order = np.argsort(everything, kind="stable")
        if (order == order[0]).all():
            v[: start + count] = [v[j] for j in order[0]]
        else:
            self._rotate(0, np.eye(start + count)[order[:, :k]].mT)
        self.values = np.take_along_axis(everything, order[:, :k], 1)

    def ritz_parts(self, w: Field) -> NDArray[Any]:
        """Those of w along each locked vector, and then along each Ritz vector of the sequence."""
        vectors, rotation = self._ritz_basis()
        parts = self._products(vectors, w).reshape(len(rotation), -1, 1)
        found: NDArray[Any] = (rotation * parts).sum(1)
        return found

    def add_ritz_parts(self, parts: NDArray[Any], w: Field) -> None:
        vectors, rotation = self._ritz_basis()
        coefficients = (rotation * parts[:, None]).sum(2, keepdims=True)
        self.over(block.caxpy)(self.as_coefficient(coefficients), vectors, w)

    def _ritz_basis(self) -> tuple[list[Field], Reals]:
        """Only after a sequence from which nothing was locked, or once all pairs are."""
        start = self.locked
        end = min(start + self._length, self.dimension)
        rotation = np.tile(np.eye(end), (len(self.norm), 1, 1))
        rotation[:, start:, start:] = self._ritz[1][:, : end - start, : end - start]
        return self.vectors[:end], rotation

    def _products(self, vectors: list[Field], w: Field) -> Any:
        product = block.c_dot_product if w.dtype.kind == "c" else block.re_dot_product
        return self.over(product)(vectors, w)

    def _normalize(self, at: int, length: Any) -> None:
        self.over(_divide)(length + (length == 0), self.vectors[at])

    def _project(self, at: int) -> float:
        """Return the largest coefficient of the sequence's vectors."""
        earlier, w = self.vectors[:at], self.vectors[at]
        self.over(block.caxpy)(parts := -self._products(earlier, w), earlier, w)
        return float(abs(parts[..., self.locked :, :].view(float)).max(initial=0.0))

    def _orthogonalize(self, at: int, length: Any, size: Any) -> tuple[Any, float]:
        """Return the length that is left, or 0 if that is only rounding; and the most removed."""
        removed, is_left = 0.0, np.False_
        for _ in range(3 if at < self.dimension else 0):
            removed = max(removed, self._project(at))
            before, length = length, self.over(blas.norm)(self.vectors[at])
            if np.all(is_left := length > before / 2):
                break
        return np.where(is_left & (length > self.epsilon * size / 16), length, 0.0)[()], removed

    def _randomize(self, at: int, is_wanted: Any = True) -> None:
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
        if np.all(is_wanted):
            blas.copy(v, noise)
        else:
            self.over(_replace)(1.0 * is_wanted, noise, v)
        self._normalize(at, self._orthogonalize(at, self.over(blas.norm)(v), 0.0)[0])


def _eigenpairs(matrices: Reals) -> tuple[Reals, Reals]:
    solve, threads = default_arithmetic()(symmetric_eigenpairs), settings.threads()
    with ThreadPoolExecutor(threads) as pool:
        pairs = list((pool.map if len(matrices) > 1 else map)(solve, matrices))
    return np.array([values for values, _ in pairs]), np.array([vectors for _, vectors in pairs])
