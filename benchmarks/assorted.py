"""Bodies of many kinds beside their floors, and ways of writing beside their twins, on a GPU.

A floor is the larger of a call's bytes at a copy's rate, and its flops at the GPU's.

python -m benchmarks.assorted cuda
"""

from functools import partial

import numpy as np

import latred
from benchmarks.site_sizes import Case, back_to_back, laplacian, options
from latred import coordinate, shift
from latred.bench import timing
from latred.storage import devices
from tests.support.stencils import PLANES, dagger, flow_force

VELOCITIES = np.array([v for v in np.ndindex(3, 3, 3) if np.abs(np.subtract(v, 1)).sum() < 3]) - 1
WEIGHTS = np.array([1 / 3, 1 / 18, 1 / 36])[np.abs(VELOCITIES).sum(1)]
LAYERS = np.random.default_rng(1).normal(size=(2, 64, 64)) / 8
LINKS = 4, 3, 3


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


def assorted():
    real = {"real": True, "precision": "single"}
    yield Case("XY energy", xy_energy, [()], (256,) * 3, real=True)
    yield Case("Gray–Scott step", gray_scott, [()] * 4, (4096,) * 2, **real)
    yield Case("Precession of spins", precession, [3, 3], (200,) * 3, real=True)
    yield Case("Compact QED action", compact_qed, [4], (48,) * 4, **real)
    yield Case("Lattice Boltzmann step", lattice_boltzmann, [19, 19], (160,) * 3, **real)
    yield Case("SU(2) staples", su2_staples, [(4, 2, 2)] * 2, (32,) * 4)
    yield Case("Network of two layers", network, [64, 64], (1024,) * 2, **real)
    yield Case("SU(6) drift", su6_drift, [(4, 6, 6)] * 2, (16,) * 4)
    yield Case("Clover solve", clover_solve, [(2, 6), (2, 6, 6), (2, 6)], (24,) * 4)
    yield Case("Pion density", pion_density, [(), (12, 12)], (24,) * 4)
    yield Case("Smearing 64 vectors", smear_many, [(64, 3), LINKS, (64, 3)], (24,) * 4, "single")
    yield Case("Rank-one update", rank_one_update, [(64, 64), 64, 64], (10,) * 4, "single")
    yield Case("Dense block", dense_block, [100, (100, 100), 100], (8,) * 4)


# Twins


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


def twins():
    case = partial(Case, dims=(24,) * 4)
    inside, hop = (
        case("inside", sign_inside, [LINKS] * 2),
        case("without", three_link_hop, [3, LINKS, 3]),
    )
    yield case("A force with its sign outside", sign_outside, [LINKS] * 2), inside
    stacked = case("stacked", stacked_stores, [(4, 2, 3, 3), LINKS])
    yield case("Two stores that share a force", two_stores, [LINKS] * 3), stacked
    yield inside._replace(name="A force with fma=True", fma=True), inside._replace(name="without")
    yield hop._replace(name="A three-link hop with fma=True", fma=True), hop


def peak_flops(device, precision):
    """With fused multiply-adds, on a GPU that has half as many units for double as for single."""
    facts = devices.library(device).cuda.Device().attributes
    return (
        facts["MultiProcessorCount"]
        * facts["ClockRate"]
        * 1e3
        * (256 if precision == "single" else 128)
    )


def main():
    device, is_chosen, seconds = options(__doc__)

    def prepared(case):
        return latred.fused(case.body, fma=case.fma), case.fields(device)

    def times(*calls):
        forms = {k: [partial(fusion, *fields)] for k, (fusion, fields) in enumerate(calls)}
        return back_to_back(forms, device, seconds).values()

    print("| Body | Reals a site | µs | Its floor's times |\n|---|---|---|---|")
    for case in (case for case in assorted() if is_chosen(case.label)):
        fusion, fields = call = prepared(case)
        (time,), moved = times(call), fusion.bytes(*fields)
        copy = moved / timing._copy_rate(device, moved, seconds)
        floor = max(copy, fusion.flops(*fields) / peak_flops(device, case.precision))
        reals = max(np.prod(site, dtype=int) for site in case.sites) * (2 - case.real)
        print(f"| {case.label} | {reals} | {1e6 * time:.0f} | {time / floor:.1f} |", flush=True)
    print("\n| Body | Twin | µs | Its twin's times |\n|---|---|---|---|")
    for case, twin in (pair for pair in twins() if is_chosen(pair[0].label)):
        ours, theirs = times(prepared(case), prepared(twin))
        print(
            f"| {case.label} | {twin.name} | {1e6 * ours:.0f} | {ours / theirs:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
