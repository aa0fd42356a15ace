"""An Ising sweep that draws its numbers, or loads them: python -m benchmarks.chains DEVICE

With --against TREE, the second form is timed in that checkout.
"""

import argparse

from benchmarks.passes import in_a_process

_SWEEP = """
import sys, timeit
import numpy as np
import latred
from latred import Lattice, LatticeField, shift
device, extent, form = sys.argv[1:]
lattice, how = Lattice((int(extent),) * 2), {"real": True, "device": device}
spins = LatticeField.random(lattice, 1, noise="z2", **how)
even, odd = spins.even, spins.odd

def flip(half, spins, number):
    around = sum(shift(spins, axis, step) for axis in (0, 1) for step in (1, -1))
    half[...] = np.where(number < np.exp(-half * around), -half, half)

if form == "body":
    @latred.fused
    def both(rng: latred.Random, even, odd, spins):
        flip(even, spins, rng.uniform()), flip(odd, spins, rng.uniform())

    def sweep(seed):
        both(seed, even, odd, spins)
else:
    one = latred.fused(lambda half, spins, noise: flip(half, spins, (noise + 1) / 2))

    def sweep(seed):
        noise = LatticeField.random(lattice, seed, noise="uniform", **how)
        one(even, spins, noise.even), one(odd, spins, noise.odd)

def sweeps():
    for seed in range(100):
        sweep(seed)
    latred.blas.norm2(spins)

print(min(timeit.repeat(sweeps, number=1, repeat=6)) / 100)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--against", help="another checkout")
    options = parser.parse_args()
    case = _SWEEP, options.device, 256 if options.device == "cpu" else 4096
    ours, theirs = in_a_process(*case, "body"), in_a_process(*case, "field", tree=options.against)
    print(f"{1e6 * ours:.0f} µs, and {1e6 * theirs:.0f} with a field of noise: {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
