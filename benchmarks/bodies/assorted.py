"""Bodies from other fields of work, and awkward ones, on which the compiler was not tuned."""

import numpy as np

import latred
from benchmarks.bodies.sites import laplacian
from benchmarks.bodies.stencils import PLANES, dagger, flow_force
from latred import coordinate, shift

VELOCITIES = np.array([v for v in np.ndindex(3, 3, 3) if np.abs(np.subtract(v, 1)).sum() < 3]) - 1
WEIGHTS = np.array([1 / 3, 1 / 18, 1 / 36])[np.abs(VELOCITIES).sum(1)]
LAYERS = np.random.default_rng(1).normal(size=(2, 64, 64)) / 8


def xy_energy(angle):
    return latred.sum(sum(np.cos(angle - shift(angle, axis)) for axis in range(3)))


def gray_scott(new_u, new_v, u, v):
    reaction = u * v * v
    new_u[...] = u + 0.16 * laplacian(u, 2) - reaction + 0.035 * (1 - u)
    new_v[...] = v + 0.08 * laplacian(v, 2) + reaction - 0.1 * v


def precession(out, spin):
    around = sum(shift(spin, axis, step) for axis in range(3) for step in (1, -1))
    turned = spin + 0.01 * np.cross(spin, around)
    out[...] = turned / np.linalg.norm(turned)


def compact_qed(A):
    fluxes = (A[m] + shift(A[n], m) - shift(A[m], n) - A[n] for m, n in PLANES)
    return latred.sum(sum(1 - np.cos(flux) for flux in fluxes))


def lattice_boltzmann(out, f):
    moved = np.stack(
        [
            shift(shift(shift(f[k], 0, -x), 1, -y), 2, -z)
            for k, (x, y, z) in enumerate(VELOCITIES.tolist())
        ]
    )
    density = moved.sum()
    flow = moved @ VELOCITIES / density
    along = 3 * (VELOCITIES @ flow)
    settled = WEIGHTS * density * (1 + along + along**2 / 2 - 1.5 * (flow @ flow))
    out[...] = moved + 1.2 * (settled - moved)


def su2_staples(out, U):
    for m in range(4):
        out[m] = sum(U[n] @ shift(U[m], n) @ dagger(shift(U[n], m)) for n in range(4) if n != m)


def su6_drift(U, P):
    U[...] = latred.expm(0.05 * (P - dagger(P))) @ U


def clover_solve(out, clover, x):
    out[...] = np.linalg.solve(clover + 4 * np.eye(6), x[..., None])[..., 0]


def network(out, x):
    hidden = np.tanh(LAYERS[0] @ (x + shift(x, 0) + shift(x, 1)))
    out[...] = LAYERS[1] @ hidden


def pion_density(out, S):
    out[...] = np.trace(S @ dagger(S))


def smear_many(out, U, x):
    out[...] = x + 0.1 * sum(shift(x, m) @ U[m].T + shift(x @ U[m].conj(), m, -1) for m in range(3))


def rank_one_update(M, x, y):
    M += np.outer(x, y.conj())


def dense_block(out, A, x):
    out[...] = x - A @ shift(x, 3)


# Two ways to write the same


def sign_inside(out, U):
    out[...] = np.stack([-flow_force(U, mu) for mu in range(4)])


def sign_outside(out, U):
    out[...] = -np.stack([flow_force(U, mu) for mu in range(4)])


def stacked_stores(out, U):
    forces = [flow_force(U, mu) for mu in range(4)]
    out[...] = np.stack([np.stack([f, f @ U[mu]]) for mu, f in enumerate(forces)])


def two_stores(force, out, U):
    force[...] = np.stack([flow_force(U, mu) for mu in range(4)])
    out[...] = force @ U


def three_link_hop(out, U, x):
    def hops(links, mu, steps):
        return links @ shift(x, mu, steps) - shift(dagger(links) @ x, mu, -steps)

    out[...] = sum(
        (-1) ** sum(map(coordinate, range(mu)))
        * (hops(u, mu, 1) - hops(u @ shift(u, mu) @ shift(u, mu, 2), mu, 3) / 24)
        for mu, u in enumerate(U)
    )
