"""Seeded stencils of every shape, and what NumPy makes of the same lines."""

import numpy as np

import latred
from latred import shift


def random_body(seed, axes=4, depth=3):
    """A function of (shift, coordinate, x, y, m): on sites of (2, 3), (3,) and (3, 3), or with a
    lattice's axes before them. On small integers it is exact."""

    def build(rng, depth):
        kind, mu, steps = rng.integers(8), int(rng.integers(axes)), int(rng.integers(-5, 6))
        if not depth:
            return [
                lambda s, c, x, y, m: x,
                lambda s, c, x, y, m: s(x, mu, steps)[..., ::-1, :],
                lambda s, c, x, y, m: m[..., 1:, :] + y[..., None, :],
                lambda s, c, x, y, m: x[..., :1, :] - c(mu)[..., None, None] * np.ones((2, 1)),
            ][kind % 4]
        f, g = build(rng, depth - 1), build(rng, depth - 1 if kind > 4 else 0)
        return [
            lambda s, *a: s(f(s, *a), mu, steps),
            lambda s, *a: s(f(s, *a) @ a[-1], mu, steps % 3 - 1),
            lambda s, *a: s(s(f(s, *a), mu).conj(), (mu + 1) % axes, steps),
            lambda s, *a: s(f(s, *a).real * g(s, *a), mu, -1),
            lambda s, *a: f(s, *a) @ s(a[-1], mu, steps),
            lambda s, *a: s(f(s, *a) + g(s, *a), mu, steps),
            lambda s, *a: f(s, *a) - s(g(s, *a), mu, steps),
            lambda s, *a: np.where(g(s, *a).imag > 0, s(f(s, *a), mu, 2), 1j),
        ][kind]

    return build(np.random.default_rng(seed), depth)


def random_stencil(seed, axes=4):
    """That body as a fusion which stores it and sums it."""
    body = random_body(seed, axes)

    @latred.fused
    def stencil(out, x, y, m):
        out[...] = body(shift, latred.coordinate, x, y, m)
        return latred.sum(out), latred.blas.c_dot_product(x, out)

    return stencil


def random_reference(seed, x, y, m):
    """What it stores, from arrays that start with the lattice's axes."""
    axes = x.ndim - 2
    coordinates = np.indices(x.shape[:axes])[::-1]

    def roll(array, axis, steps=1):
        return np.roll(array, -steps, axes - 1 - axis)

    return random_body(seed, axes)(roll, coordinates.__getitem__, x, y, m)
