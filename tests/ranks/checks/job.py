"""What every check is given, and the loop that runs them on each rank of one launch.

Rank 0 prints a line of JSON for each: its name, and its first traceback or null.
"""

import json
import traceback
from pathlib import Path

import numpy as np
import pytest
from common import bits
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import (
    Lattice,
    SpinorField,
    blas,
)

# On four ranks, the local extents in t and z are odd, and that in y is 1.
DIMS = (8, 4, 12, 12)


GRIDS = {
    2: [(1, 1, 1, 2), (2, 1, 1, 1)],
    3: [(1, 1, 1, 3), (1, 1, 3, 1)],
    4: [(1, 1, 1, 4), (4, 1, 1, 1), (1, 4, 1, 1), (1, 1, 4, 1), (2, 1, 1, 2), (1, 2, 2, 1)],
}


CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


class Job:
    def __init__(self, comm, device, folder):
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.device, self.folder = device, Path(folder)
        self.xp = np if device == "cpu" else pytest.importorskip("cupy")
        self.whole = Lattice(DIMS)
        self.lattices = [Lattice(DIMS, comm, grid) for grid in GRIDS[comm.size]]
        self.failures = []

    def random(self, lattice, seed, **options):
        return SpinorField.random(lattice, seed, device=self.device, **options)

    def share(self, array, **options):
        """Unequal parts of an array, of which rank 0's is empty, and the last rank's small."""
        cuts = [0, *np.linspace(0, len(array) - 3, self.size - 1, dtype=int), len(array)]
        return self.wrap(array[cuts[self.rank] : cuts[self.rank + 1]], **options)

    def wrap(self, part, **options):
        return latred.as_field(self.xp.array(part), comm=self.comm, **options)

    def expect(self, comparison, *args, **options):
        """Note a failure and go on, so that the ranks stay in step."""
        try:
            comparison(*args, **options)
        except AssertionError:
            self.failures.append("".join(traceback.format_stack(limit=3)) + traceback.format_exc())

    def equal(self, found, expected):
        self.expect(assert_array_equal, found, expected)

    def close(self, found, expected, tolerance=1e-12):
        self.expect(assert_allclose, found, expected, rtol=tolerance, atol=tolerance)

    def same_bits(self, found, expected):
        self.equal(found, expected)
        self.equal(bits(found) == bits(expected), True)

    def is_part_of(self, part, whole):
        index = (slice(None),) * (part.ls is not None) + part.lattice.local_slices
        self.same_bits(part.to_numpy(), whole.to_numpy()[index])


def main(checks, device, folder, *names):
    from mpi4py import MPI

    job = Job(MPI.COMM_WORLD, device, folder)
    for name in names or checks:
        job.failures = []
        # An exception leaves the ranks out of step, so it ends the launch (python -m mpi4py).
        checks[name](job)
        everyone = [text for texts in job.comm.allgather(job.failures[:1]) for text in texts]
        if job.rank == 0:
            print(json.dumps([name, next(iter(everyone), None)]), flush=True)
    blas.max_abs.start(job.random(job.lattices[0], 1))  # which must not hang the exit
