"""Operators and observables as users write them: as fusions, and with NumPy on whole lattices."""

import itertools

import numpy as np

import latred
from latred import shift

SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
BLOCKS = np.array([1j * SIGMA[0], -1j * SIGMA[1], 1j * SIGMA[2], np.eye(2)])
GAMMA = np.array([np.block([[0 * b, b], [b.conj().T, 0 * b]]) for b in BLOCKS])
PLANES = list(itertools.combinations(range(4), 2))


def dagger(m):
    return m.conj().mT


def rolled(array, axis, steps=1):
    """What `shift` does, to a (t, z, y, x, ...) array."""
    return np.roll(array, -steps, 3 - axis)


def add_hops(total, hops, x, sign):
    for k in range(8):
        mu, step = k // 2, (1, -1)[k % 2]
        there, b = shift(x, mu, step), sign * step * BLOCKS[mu]
        moved = (hops[k] @ (there[:2] + b @ there[2:]).T).T
        total = total + np.concatenate([moved, dagger(b) @ moved])
    return total


@latred.fused(fma=True)
def wilson(out, x, hops, diagonal: latred.Real, sign: int):
    """`hops` has the eight prepared matrices of a site."""
    out[...] = add_hops(diagonal * x, hops, x, sign)


@latred.fused(fma=True)
def hop(out, x, hops, sign: int):
    out[...] = add_hops(0j, hops, x, sign)


@latred.fused(fma=True)
def hop_and_add(out, x, hops, y, diagonal: latred.Real, sign: int):
    out[...] = add_hops(diagonal * y, hops, x, sign)


@latred.fused
def laplace(out, U, x):
    out[...] = 6 * x - sum(
        shift(x, mu) @ U[mu].T + shift(x @ U[mu].conj(), mu, -1) for mu in range(3)
    )


@latred.fused
def staggered_hop(out, U, x):
    """The links hold the signs."""
    out[...] = sum(U[mu] @ shift(x, mu) - shift(dagger(U[mu]) @ x, mu, -1) for mu in range(4))


@latred.fused
def plaquette(U):
    def path(mu, nu):
        return U[mu] @ shift(U[nu], mu)

    return latred.sum(sum(np.vdot(path(nu, mu), path(mu, nu)).real for mu, nu in PLANES))


def traceless_antihermitian(m):
    a = (m - dagger(m)) / 2
    return a - np.trace(a, 0, -2, -1)[..., None, None] / 3 * np.eye(3)


def field_strength(U, mu, nu, shift=shift):
    a, b = U[..., mu, :, :], U[..., nu, :, :]
    a_up, b_on = shift(a, nu), shift(b, mu)
    leaves = a @ b_on @ dagger(a_up) @ dagger(b)
    leaves = leaves + shift(b_on @ dagger(a_up) @ dagger(b) @ a, mu, -1)
    leaves = leaves + shift(shift(dagger(a_up) @ dagger(b) @ a @ b_on, mu, -1), nu, -1)
    return traceless_antihermitian(leaves + shift(dagger(b) @ a @ b_on @ dagger(a_up), nu, -1)) / 4


def charge_density(U, shift=shift):
    def term(first, second):
        ours, theirs = (field_strength(U, *plane, shift) for plane in (first, second))
        return np.einsum("...ij,...ji", ours, theirs).real

    return -(term((0, 1), (2, 3)) - term((0, 2), (1, 3)) + term((0, 3), (1, 2))) / (4 * np.pi**2)


@latred.fused
def charge(U):
    return latred.sum(charge_density(U))


@latred.fused
def energies(U):
    """The temporal and the spatial one, summed over sites."""
    F = {plane: field_strength(U, *plane) for plane in PLANES}
    squares = {plane: -np.trace(f @ f).real for plane, f in F.items()}
    return tuple(latred.sum(sum(squares[p] for p in PLANES if (3 in p) == t)) for t in (1, 0))


def staples(U, mu, shift=shift):
    """The sum of the six paths of three links that lead where link mu does."""

    def both(nu):
        upper = U[nu] @ shift(U[mu], nu) @ dagger(shift(U[nu], mu))
        return upper + shift(dagger(U[nu]) @ U[mu] @ shift(U[nu], mu), nu, -1)

    return sum(both(nu) for nu in range(4) if nu != mu)


@latred.fused(fma=True)
def smear(out, U, steps: int):
    for _ in range(steps):
        U = np.stack([staples(U, mu) for mu in range(4)])
    out[...] = U


def flow_force(U, mu, shift=shift):
    def staples(nu):
        a, b = U[..., mu, :, :], U[..., nu, :, :]
        below = dagger(shift(b, mu)) @ dagger(a) @ b
        return shift(b, mu) @ dagger(shift(a, nu)) @ dagger(b) + shift(below, nu, -1)

    around = sum(staples(nu) for nu in range(4) if nu != mu)
    return -traceless_antihermitian(U[..., mu, :, :] @ around)


@latred.fused
def flow_stage(out, X, U, a: latred.Real, b: latred.Real, c: latred.Real):
    """X ← aZ + bX, and out = exp(cX) U."""
    for mu in range(4):
        X[mu] = a * flow_force(U, mu) + b * X[mu]
        out[mu] = latred.expm(c * X[mu]) @ U[mu]


def flow_step(U, spare, X, epsilon, stage=flow_stage):
    """Lüscher's third-order step. The result is in `spare`."""
    stage(spare, X, U, epsilon, 0, 1 / 4)
    stage(U, X, spare, 8 / 9 * epsilon, -17 / 36, 1)
    stage(spare, X, U, 3 / 4 * epsilon, -1, 1)


EPSILON = np.zeros((3, 3, 3))
for _order in itertools.permutations(range(3)):
    EPSILON[_order] = np.linalg.det(np.eye(3)[list(_order)]).round()
C_G5 = GAMMA[1] @ GAMMA[3] @ np.diag([1, 1, -1, -1])
PROJECTOR = (np.eye(4) + GAMMA[3]) / 2


def nucleon_density(S, einsum=np.einsum):
    """A site of S is (spin, spin, colour, colour)."""
    constants = EPSILON, EPSILON, C_G5, C_G5, PROJECTOR
    direct = einsum("abc,def,AB,DE,FC,...ADad,...BEbe,...CFcf->...", *constants, S, S, S)
    return direct - einsum("abc,def,AB,DE,FC,...AFaf,...BEbe,...CDcd->...", *constants, S, S, S)


@latred.fused
def nucleon(S):
    return latred.sum(nucleon_density(S))


def coarse_hops(A, x, shift=shift):
    total = A[..., 0, :, :] @ x[..., None]
    for k in range(8):
        total = total + A[..., 1 + k, :, :] @ shift(x, k // 2, (1, -1)[k % 2])[..., None]
    return total[..., 0]


@latred.fused
def coarse_operator(out, A, x):
    out[...] = coarse_hops(A, x)


@latred.fused
def matrix_product(out, a, b):
    out[...] = a @ b
