"""What NCCL adds on one GPU, whose rank sends its sums and all eight faces to itself.

python -m benchmarks.self_exchange
"""

import os
from functools import partial
from unittest.mock import patch

import cupy
from mpi4py import MPI

from latred import Lattice, SpinorField, blas, qcd
from latred.bench import timing
from latred.geometry import halo

DEVICE = "cuda:0"


def calls(dims, comm):
    lattice = Lattice(dims, comm)
    x, y = (SpinorField.random(lattice, seed, device=DEVICE) for seed in (1, 2))
    wilson = qcd.Wilson(qcd.weak_field(lattice, 1, DEVICE), 0.1)
    wilson(y, x)
    return partial(blas.norm2, x, out=cupy.zeros(1)), partial(wilson, y, x), y


def row(label, together, alone):
    times = timing.side_by_side({"NCCL": [together], "alone": [alone]}, DEVICE, 0.1)
    print(f"| {label} | {1e6 * times['NCCL']:.1f} | {1e6 * times['alone']:.1f} |", flush=True)


def main():
    os.environ["LATRED_NCCL"] = "1"
    print("| Case | Through NCCL, µs | With no messages, µs |\n|---|---|---|")
    for extent in (8, 24):
        sums = (calls((extent,) * 4, comm)[0] for comm in (MPI.COMM_SELF, None))
        row(f"`norm2` with `out=`, {extent}⁴", *sums)
    _, alone, expected = calls((24,) * 4, None)
    for axes in ("t", "zt", "xyzt"):
        split = tuple(axis in axes for axis in "xyzt")
        with patch.object(halo, "split_axes", lambda domain, split=split: split):
            _, together, found = calls((24,) * 4, MPI.COMM_SELF.Dup())
        assert cupy.array_equal(found.data, expected.data)
        row(f"The Wilson operator, 24⁴ double, with halos along {axes}", together, alone)


if __name__ == "__main__":
    main()
