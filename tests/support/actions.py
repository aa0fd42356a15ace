"""Actions as users write them. Each takes its library, so that PyTorch can run the same lines."""

import itertools
from types import SimpleNamespace

import numpy as np

import latred
from benchmarks.bodies.actions import algebra, staples
from benchmarks.bodies.stencils import GAMMA, PLANES, dagger

IN_BODIES = SimpleNamespace(
    shift=latred.shift,
    expm=latred.expm,
    sum=latred.sum,
    trace=np.trace,
    stack=np.stack,
    constant=np.asarray,
)


def in_torch(torch):
    """For tensors of the shape (t, z, y, x, *site). Links are a list of four."""
    return SimpleNamespace(
        shift=lambda x, axis, steps=1: torch.roll(x, -steps, 3 - axis),
        expm=torch.linalg.matrix_exp,
        sum=torch.sum,
        trace=lambda m: m.diagonal(0, -2, -1).sum(-1)[..., None, None],
        stack=list,
        constant=lambda x: torch.tensor(x + 0j),
    )


def plaquette(on, U):
    def loop(mu, nu):
        return U[mu] @ on.shift(U[nu], mu) @ dagger(on.shift(U[mu], nu)) @ dagger(U[nu])

    return on.sum(sum(on.trace(loop(mu, nu)).real for mu, nu in PLANES))


def rectangle(on, U):
    two = [U[mu] @ on.shift(U[mu], mu) for mu in range(4)]

    def loop(mu, nu):
        return two[mu] @ on.shift(U[nu], mu, 2) @ dagger(U[nu] @ on.shift(two[mu], nu))

    return on.sum(sum(on.trace(loop(*x)).real for x in itertools.permutations(range(4), 2)))


def stout(on, U):
    sums = [staples(on, U, mu) for mu in range(4)]
    return on.stack([on.expm(-0.1 * algebra(on, U[mu] @ sums[mu])) @ U[mu] for mu in range(4)])


def hops(on, U, x):
    def projector(mu, sign):
        return on.constant(np.eye(4) + sign * GAMMA[mu])

    return sum(
        projector(mu, -1) @ on.shift(x, mu) @ U[mu].mT
        + projector(mu, 1) @ on.shift(x @ U[mu].conj(), mu, -1)
        for mu in range(4)
    )
