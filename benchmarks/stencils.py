"""Stencils of lattice QCD, in both layouts, beside JAX, and on a CPU beside NumPy and SciPy too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import latred
from benchmarks.bodies import actions, stencils
from benchmarks.harness import (
    ON_GPU,
    family,
    installed,
    random_fields,
    settings_of,
    timed,
    wilson_setting,
)
from benchmarks.peers import planes
from benchmarks.peers import stencils as peers
from latred import blas, qcd

SETTINGS = settings_of(["24⁴", "32³×64"] if ON_GPU else ["16⁴"])
PEERS = ["JAX"] * bool(installed("jax")) + ["NumPy"] * (not ON_GPU)
STEP = 0.01  # of the flow

laplace, staggered_hop, plaquette, charge, flow_stage = (
    latred.fused(getattr(stencils, name).__wrapped__, fma=True)
    for name in ("laplace", "staggered_hop", "plaquette", "charge", "flow_stage")
)


def weak_links(setting):
    dims, precision, device = wilson_setting(setting)
    return qcd.weak_field(latred.Lattice(dims), 1, device).to(precision)


def packed(field, parity):
    """The sites of one parity, with half the extent along x."""
    array = field.to_numpy()
    chosen = np.indices(array.shape[:4], np.int8).sum(0) % 2 == parity
    return array[chosen].reshape(*array.shape[:3], -1, *array.shape[4:])


class Stencil(NamedTuple):
    fields: Sequence
    ours: Callable  # makes latred's call from such fields
    theirs: Callable  # makes a peer's call from its `on`
    result: Callable  # fetches latred's
    sparse: Callable | None = None  # makes SciPy's call


def wilson_hop(setting, adds):
    def ours(out, x, hops):
        if adds:
            return partial(stencils.hop_and_add, out.odd, x.even, hops, x.odd, 4.1, -1)
        return partial(stencils.hop, out.odd, x.even, hops, -1)

    def theirs(on):
        arrays = [packed(hops, 1), packed(x, 0), *[packed(x, 1)] * adds]
        return partial(on.compiled(peers.hop), *map(on.load, arrays))

    out, x, hops = fields = random_fields(setting, (4, 3), (4, 3), (8, 3, 3))
    return Stencil(fields, ours, theirs, lambda: packed(out, 1))


def hopping(setting, spins, is_staggered=False):
    def ours(out, U, x):
        if is_staggered:
            return partial(staggered_hop, out.site[0], U, x.site[0])
        return partial(laplace, out, U, x)

    def sparse():
        matrix = peers.csr_hops(U.to_numpy(), *((4, -1, 0) if is_staggered else (3, 1, -6)))
        columns = x.to_numpy().reshape(-1, spins, 3).mT.reshape(-1, spins)
        return partial(matrix.dot, columns.squeeze().copy())

    def theirs(on):
        function = on.compiled(peers.staggered_hop if is_staggered else peers.laplace)
        return partial(function, on.load(U.to_numpy()), on.load(x.to_numpy()))

    (out, x), U = random_fields(setting, (spins, 3), (spins, 3)), weak_links(setting)
    return Stencil((out, U, x), ours, theirs, out.to_numpy, sparse)


def observable(setting, fusion, peer):
    def theirs(on):
        return partial(on.compiled(peer), on.load(U.to_numpy()))

    U = weak_links(setting)
    return Stencil([U], partial(partial, fusion), theirs, partial(fusion, U))


def flow(setting):
    def ours(U, spare, X):
        return partial(stencils.flow_step, U, spare, X, STEP, flow_stage)

    def theirs(on):
        return partial(peers.flow_step, on.compiled(peers.flow_stage), on.load(U.to_numpy()), STEP)

    U, spare, _ = fields = [weak_links(setting) for _ in range(3)]
    return Stencil(fields, ours, theirs, spare.to_numpy)


CASES = {
    "The Wilson hop onto one parity": partial(wilson_hop, adds=False),
    "The hop with an added field": partial(wilson_hop, adds=True),
    "The 3-D Laplacian on 4×3 sites": partial(hopping, spins=4),
    "The 3-D Laplacian on 1×3 sites": partial(hopping, spins=1),
    "A staggered hop": partial(hopping, spins=1, is_staggered=True),
    "The plaquette": partial(observable, fusion=plaquette, peer=actions.plaquette),
    "The clover charge": partial(observable, fusion=charge, peer=peers.charge),
    "A step of the Wilson flow": flow,
}


@family(CASES, SETTINGS, ["latred in planes", *PEERS, *["SciPy"] * (not ON_GPU)])
def track_stencils(case, setting):
    fields, ours, theirs, result, sparse = CASES[case](setting)
    forms = {"latred": [ours(*fields)]}
    forms["latred in planes"] = [ours(*(field.to(layout="planes") for field in fields))]
    # The peers' fields pass through the host, which takes long on the larger lattice.
    names = PEERS if setting in SETTINGS[:2] else []
    forms |= {name: [theirs(planes.library(name, fields[0].dtype))] for name in names}
    forms["latred"][0]()  # only now, since the flow overwrites the links that they start from
    for name in names:
        planes.check(forms[name][0](), result())
    if sparse and not ON_GPU:
        forms["SciPy"] = [sparse()]
    return timed(forms)


@latred.fused
def wilson_and_dot(out, x, hops):
    stencils.wilson(out, x, hops, 4.1, -1)
    return blas.c_dot_product(x, out)


@latred.fused
def laplace_and_dot(out, U, x):
    """As in the README, without fused multiply-adds."""
    stencils.laplace(out, U, x)
    return blas.re_dot_product(x, out)


_WITH_SUMS = {
    "The Wilson operator": lambda out, x, hops, U: (stencils.wilson, out, x, hops, 4.1, -1),
    "The same with ⟨x, Dx⟩": lambda out, x, hops, U: (wilson_and_dot, out, x, hops),
    "The README's Laplacian": lambda out, x, hops, U: (laplace_and_dot, out, U, x),
}


@family(_WITH_SUMS, SETTINGS, ["copy"])
def track_stencils_with_sums(case, setting):
    fusion, *args = _WITH_SUMS[case](*random_fields(setting, (4, 3), (4, 3), (8, 3, 3), (4, 3, 3)))
    return timed({"latred": [partial(fusion, *args)]}, fusion.bytes(*args))
