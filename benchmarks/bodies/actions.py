"""Actions and their forces. An action takes its library as `on`, so peers run its lines too."""

import itertools
from functools import reduce
from operator import matmul
from types import SimpleNamespace

import numpy as np

import latred
from benchmarks.bodies.stencils import BLOCKS, PLANES, dagger
from latred import fused, shift

IN_BODIES = SimpleNamespace(
    shift=shift,
    expm=latred.expm,
    constant=np.asarray,
    trace=lambda m: np.trace(m, 0, -2, -1)[..., None, None],
    dot=lambda a, b: np.vdot(a, b).real,
)
HALVES = [[np.hstack([np.eye(2), sign * b]) for sign in (-1, 1)] for b in BLOCKS]


def algebra(on, m):
    a = (m - dagger(m)) / 2
    return a - on.trace(a) / 3 * on.constant(np.eye(3))


def plaquette(on, U, *_):
    return sum(on.dot(U[n] @ on.shift(U[m], n), U[m] @ on.shift(U[n], m)) for m, n in PLANES)


def rectangle(on, U, *_):
    two = [U[m] @ on.shift(U[m], m) for m in range(4)]
    pairs = itertools.permutations(range(4), 2)
    return sum(on.dot(U[n] @ on.shift(two[m], n), two[m] @ on.shift(U[n], m, 2)) for m, n in pairs)


def wilson(on, U, G, x, y):
    def hops(mu, a, b):
        forward = dagger(a) @ (a @ on.shift(x, mu) @ U[mu].mT)
        return forward + dagger(b) @ on.shift(b @ x @ U[mu].conj(), mu, -1)

    return on.dot(y, 4.1 * x - 0.5 * sum(hops(m, *map(on.constant, HALVES[m])) for m in range(4)))


def staples(on, U, mu):
    def both(nu):
        up = on.shift(U[nu], mu) @ dagger(on.shift(U[mu], nu)) @ dagger(U[nu])
        return up + on.shift(dagger(on.shift(U[nu], mu)) @ dagger(U[mu]) @ U[nu], nu, -1)

    return sum(both(nu) for nu in range(4) if nu != mu)


def stout(on, U):
    return [on.expm(-0.1 * algebra(on, U[mu] @ staples(on, U, mu))) @ U[mu] for mu in range(4)]


def probed_stout(on, U, G, *_):
    return sum(on.dot(G[mu], link) for mu, link in enumerate(stout(on, U)))


def smeared(steps, on, U, *_):
    for _ in range(steps):
        U = stout(on, U)
    return plaquette(on, U)


# Their forces, from links U and G and spinors x and y


def derived(action):
    total = fused(lambda U, G, x, y: latred.sum(action(IN_BODIES, U, G, x, y)), fma=True)

    @fused(fma=True)
    def force(out, U, G, x, y):
        out[...] = algebra(IN_BODIES, latred.grad(total)(U, G, x, y) @ dagger(U))

    return force


def stout_vjp():
    pullback = latred.vjp(fused(lambda U: np.stack(stout(IN_BODIES, U)), fma=True))
    return lambda out, U, G, x, y: pullback(U, G, out=out)


@fused(fma=True)
def plaquette_by_hand(out, U, G, x, y):
    for mu in range(4):
        out[mu] = algebra(IN_BODIES, dagger(U[mu] @ staples(IN_BODIES, U, mu)))


@fused(fma=True)
def rectangle_by_hand(out, U, G, x, y):
    def closed(*path):
        """The product of the links along steps that are (axis, sign)."""
        place, links = np.zeros(4, int), []
        for axis, sign in path:
            place[axis] += min(sign, 0)
            link = reduce(lambda u, k: shift(u, k, int(place[k])), place.nonzero()[0], U[axis])
            links.append(link if sign > 0 else dagger(link))
            place[axis] += max(sign, 0)
        return reduce(matmul, links[1:])

    def six(mu, nu):
        on, back = (mu, 1), (mu, -1)
        for up, down in itertools.permutations([(nu, 1), (nu, -1)]):
            yield closed(on, on, up, back, back, down)
            yield closed(on, up, back, back, down, on)
            yield closed(on, up, up, back, down, down)

    for mu in range(4):
        around = sum(sum(six(mu, nu)) for nu in range(4) if nu != mu)
        out[mu] = algebra(IN_BODIES, dagger(U[mu] @ around))


@fused(fma=True)
def wilson_by_hand(out, U, G, x, y):
    for mu, (a, b) in enumerate(HALVES):
        outer = (a @ y).T @ (a @ shift(x, mu)).conj() + (b @ x).T @ (b @ shift(y, mu)).conj()
        out[mu] = -0.5 * algebra(IN_BODIES, outer @ dagger(U[mu]))
