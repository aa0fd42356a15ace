"""Stencils on whole lattices: for NumPy and JAX on `Planes`, and as SciPy's sparse matrices."""

import math

import numpy as np
import scipy.sparse

from benchmarks.bodies.actions import algebra, staples
from benchmarks.bodies.stencils import BLOCKS, dagger
from benchmarks.peers.planes import Planes


def hop(on, hops, x, y=None):
    """From the even sites onto the odd ones, which are each packed along x. It adds 4.1 y."""
    xp, total = on.xp, [0] * 4 if y is None else list(4.1 * y.array)
    t, z, row = np.ogrid[tuple(map(slice, x.array.shape[2:5]))]
    starts_odd = ((t + z + row) % 2 == 1)[..., None]
    for k, link in enumerate(hops):
        mu, step = k // 2, (1, -1)[k % 2]
        there, block = on.shift(x, mu, step).array, -step * BLOCKS[mu]
        if mu == 0:
            there = xp.where(starts_odd == (step == 1), x.array, there)
        for upper, lower in np.argwhere(block).tolist():
            factor = complex(block[upper, lower])
            moved = (link @ Planes((there[upper] + factor * there[2 + lower])[:, None])).array[:, 0]
            total[upper] = total[upper] + moved
            total[2 + lower] = total[2 + lower] + factor.conjugate() * moved
    return Planes(xp.stack(total))


def hops_along(on, U, x, axes, backward_sign):
    for mu in range(axes):
        forward, backward = on.shift(x, mu) @ U[mu].mT, on.shift(x @ U[mu].conj(), mu, -1)
        yield forward + backward if backward_sign > 0 else forward - backward


def laplace(on, U, x):
    return 6 * x - sum(hops_along(on, U, x, 3, 1))


def staggered_hop(on, U, x):
    return sum(hops_along(on, U, x, 4, -1))


def charge(on, U):
    """A clover leaf is a link times a staple, which saves half the products."""

    def strength(mu, nu):
        beyond = on.shift(U[nu], mu)
        upper = beyond @ dagger(U[nu] @ on.shift(U[mu], nu))
        both = upper - on.shift(dagger(U[mu] @ beyond) @ U[nu], nu, -1)
        return algebra(on, U[mu] @ both + on.shift(both @ U[mu], mu, -1))

    pairs = [(1, (0, 1), (2, 3)), (-1, (0, 2), (1, 3)), (1, (0, 3), (1, 2))]
    return sum(s * on.dot(strength(*a), strength(*b)) for s, a, b in pairs) / (64 * math.pi**2)


def flow_stage(on, U, X, a, b, c):
    X = [X[mu] * b - algebra(on, U[mu] @ staples(on, U, mu)) * a for mu in range(4)]
    return [on.expm(x * c) @ u for x, u in zip(X, U, strict=True)], X


def flow_step(stage, U, epsilon):
    state = stage(*stage(U, U, epsilon, 0.0, 1 / 4), 8 / 9 * epsilon, -17 / 36, 1.0)
    return stage(*state, 3 / 4 * epsilon, -1.0, 1.0)[0]


def csr_hops(links, axes, backward_sign, diagonal):
    """SciPy's matrix for hops along the first axes, from (t, z, y, x, μ, row, column) links."""
    sites = np.arange(math.prod(links.shape[:4])).reshape(links.shape[:4])
    total = diagonal * scipy.sparse.eye_array(3 * sites.size, dtype=links.dtype)
    for mu in range(axes):
        blocks, ahead = links[..., mu, :, :].reshape(-1, 3, 3), np.roll(sites, -1, 3 - mu).ravel()
        forward = scipy.sparse.bsr_array((blocks, ahead, np.arange(sites.size + 1)))
        total = total + forward + backward_sign * forward.conj().T
    return total.tocsr()
