"""Bodies of several passes: nested stencils, and sweeps that draw their own numbers."""

import itertools
from functools import partial

import numpy as np

import latred
from benchmarks.bodies.stencils import smear
from benchmarks.harness import DEVICE, ON_GPU, dims_of, family, timed
from latred import Lattice, LatticeField, qcd, shift

_STEPS = {"1 step": 1, "2 steps": 2, "4 steps": 4, "8 steps": 8}
_LINKS, _SPINS = ("24⁴", "4096²") if ON_GPU else ("8⁴", "256²")


@family([f"Nested staples in one body, {_LINKS} double"], _STEPS)
def track_smearing(_, steps):
    U = qcd.weak_field(Lattice(dims_of(_LINKS)), device=DEVICE)
    return timed({"latred": [partial(smear, U.zeros_like(), U, _STEPS[steps])]}, queued=True)


def flip(half, spins, number):
    around = sum(shift(spins, axis, step) for axis in (0, 1) for step in (1, -1))
    half[...] = np.where(number < np.exp(-half * around), -half, half)


@family([f"An Ising sweep, {_SPINS}"], runners=["With a field of noise"])
def track_draws(*_):
    lattice, kind = Lattice(dims_of(_SPINS)), {"real": True, "device": DEVICE}
    spins, seeds = LatticeField.random(lattice, 1, noise="z2", **kind), itertools.count()
    even, odd = spins.even, spins.odd
    from_noise = latred.fused(lambda half, spins, noise: flip(half, spins, (noise + 1) / 2))

    @latred.fused
    def drawing(rng: latred.Random, even, odd, spins):
        flip(even, spins, rng.uniform()), flip(odd, spins, rng.uniform())

    def loading():
        noise = LatticeField.random(lattice, next(seeds), noise="uniform", **kind)
        from_noise(even, spins, noise.even), from_noise(odd, spins, noise.odd)

    forms = {"latred": [lambda: drawing(next(seeds), even, odd, spins)]}
    return timed(forms | {"With a field of noise": [loading]}, queued=True)
