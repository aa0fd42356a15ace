"""Stencils on whole arrays of NumPy or PyTorch, in the two forms that can be fastest."""

import itertools
import math

import numpy as np
import scipy.sparse

from tests.support.stencils import C_G5, EPSILON, PLANES, PROJECTOR


class Links:
    """With the sites last and the products written out, or with the sites first and `@`."""

    def __init__(self, xp, links, sites_last):
        self.xp, self._sites_last = xp, sites_last
        self._matrix = (0, 1) if sites_last else (4, 5)
        links = xp.moveaxis(links, 4, 0)
        links = xp.moveaxis(links, (5, 6), (1, 2)) if sites_last else links
        self.links = list(links.copy() if xp is np else links.contiguous())
        eye = xp.eye(3, dtype=links.dtype, device=links.device)
        self._eye = eye.reshape(3, 3, 1, 1, 1, 1) if sites_last else eye

    def shift(self, m, mu, steps=1):
        return self.xp.roll(m, -steps, 3 - mu + 2 * self._sites_last)

    def dagger(self, m):
        return m.conj().swapaxes(*self._matrix)

    def times(self, a, b):
        if not self._sites_last:
            return a @ b
        product = a[:, :1] * b[:1]
        for k in (1, 2):
            product += a[:, k : k + 1] * b[k : k + 1]
        return product

    def trace(self, m):
        total = m.diagonal(0, *self._matrix).sum(-1)
        return total if self._sites_last else total[..., None, None]

    def dot(self, a, b):
        return self.xp.vdot(a.ravel(), b.ravel()).real

    def algebra(self, m):
        a = (m - self.dagger(m)) / 2
        return a - self.trace(a) / 3 * self._eye

    def path(self, U, mu, nu):
        return self.times(U[mu], self.shift(U[nu], mu))

    def plaquette(self):
        U = self.links
        return float(sum(self.dot(self.path(U, nu, mu), self.path(U, mu, nu)) for mu, nu in PLANES))

    def staples(self, U, mu, nu):
        """The upper and the lower one, from the link's end back to its start."""
        times, dagger, b_on = self.times, self.dagger, self.shift(U[nu], mu)
        upper = times(b_on, dagger(self.path(U, nu, mu)))
        return upper, self.shift(times(dagger(times(U[mu], b_on)), U[nu]), nu, -1)

    def strength(self, mu, nu):
        upper, lower = self.staples(self.links, mu, nu)
        link, both = self.links[mu], upper - lower
        return self.algebra(self.times(link, both) + self.shift(self.times(both, link), mu, -1)) / 4

    def charge(self):
        pairs = [(1, (0, 1), (2, 3)), (-1, (0, 2), (1, 3)), (1, (0, 3), (1, 2))]
        total = sum(s * self.dot(self.strength(*a), self.strength(*b)) for s, a, b in pairs)
        return float(total) / (4 * math.pi**2)

    def exponential(self, a):
        """Of a traceless matrix, whose powers Cayley and Hamilton bring back to 1, A and A²."""
        square = self.times(a, a)
        half_square, determinant = self.trace(square) / 2, self.trace(self.times(square, a)) / 3
        c0 = c1 = c2 = 0
        for k in range(18, -1, -1):
            c0, c1, c2 = c2 * determinant + 1 / math.factorial(k), c0 + c2 * half_square, c1
        return c0 * self._eye + c1 * a + c2 * square

    def flow_stage(self, U=None, X=(0,) * 4, a=0.1, b=0, c=1 / 4):
        U, forces = U or self.links, []
        for mu in range(4):
            around = sum(sum(self.staples(U, mu, nu)) for nu in range(4) if nu != mu)
            forces.append(b * X[mu] - a * self.algebra(self.times(U[mu], around)))
        return [
            self.times(self.exponential(c * x), u) for x, u in zip(forces, U, strict=True)
        ], forces

    def flow_step(self):
        state = self.flow_stage(*self.flow_stage(), 0.8 / 9, -17 / 36, 1)
        return self.flow_stage(*state, 0.3 / 4, -1, 1)[0]


def link_forms(xp, links, name):
    return [getattr(Links(xp, links, sites_last), name) for sites_last in (True, False)]


def nucleon(xp, S):
    """With the sites last, through the diquark, and with only the constants' nonzero terms."""
    S = xp.moveaxis(S.reshape(-1, 4, 4, 3, 3), 0, -1)
    S, orders = S.copy() if xp is np else S.contiguous(), list(itertools.permutations(range(3)))
    partner = abs(C_G5).argmax(1).tolist()
    signs, projector = (
        xp.asarray(m, dtype=S.dtype, device=S.device)
        for m in (np.outer(*[C_G5.sum(1)] * 2)[..., None, None, None], PROJECTOR)
    )

    def run():
        turned, total = signs * S[partner][:, partner], 0
        for (a, b, c), (d, e, f) in itertools.product(orders, orders):
            first, second, third = S[:, :, a], turned[:, :, b, e], S[:, :, c]
            closed = xp.tensordot(projector.T, third[:, :, f], 2)
            open_ = xp.tensordot(projector, third[:, :, d], 1)
            crossed = (first[:, :, None, f] * open_).sum(1)
            terms = ((first[:, :, d] * closed - crossed) * second).sum()
            total = total + EPSILON[a, b, c] * EPSILON[d, e, f] * terms
        return complex(total)

    return [run]


def coarse_operator(xp, A, x):
    def neighbours():
        return [x, *(xp.roll(x, (-1, 1)[k % 2], 3 - k // 2) for k in range(8))]

    return [
        lambda: (A @ xp.stack(neighbours(), -2)[..., None]).sum(-3),
        lambda: sum(A[..., k, :, :] @ y[..., None] for k, y in enumerate(neighbours())),
    ]


def csr_hops(links, axes, backward_sign, diagonal):
    """SciPy's matrix for hops along the first axes, from (t, z, y, x, μ, row, column) links."""
    sites = np.arange(math.prod(links.shape[:4])).reshape(links.shape[:4])
    total = diagonal * scipy.sparse.eye_array(3 * sites.size, dtype=links.dtype)
    for mu in range(axes):
        blocks, ahead = links[..., mu, :, :].reshape(-1, 3, 3), np.roll(sites, -1, 3 - mu).ravel()
        forward = scipy.sparse.bsr_array((blocks, ahead, np.arange(sites.size + 1)))
        total = total + forward + backward_sign * forward.conj().T
    return total.tocsr()
