"""Saving and loading 1 GB, beside NumPy: [mpiexec -n N] python -m benchmarks.files FOLDER"""

import argparse
import resource
import tempfile
import timeit
from pathlib import Path

import numpy as np

import latred
from latred.cli import ranks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with ranks.job() as comm, tempfile.TemporaryDirectory(dir=folder) as name:
        ours, theirs = Path(name, "x.h5"), Path(name, "x.npy")
        lattice = latred.Lattice((48, 48, 48, 48), comm)
        x = latred.SpinorField.random(lattice, 1, device="cpu", noise="uniform")

        def seconds(call, setup="pass"):
            return min(timeit.repeat(call, setup, number=1, repeat=3))

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

        before = peak()
        saving = seconds(lambda: latred.save(ours, x), lambda: ours.unlink(missing_ok=True))
        replacing = seconds(lambda: latred.save(ours, x))
        loading = seconds(lambda: latred.load(ours, comm, device="cpu"))
        extra = peak() - before - x.nbytes
        if comm is None or comm.rank == 0:
            whole = np.ones((lattice.volume, 12), complex)
            peers = (
                seconds(lambda: np.save(theirs, whole), lambda: theirs.unlink(missing_ok=True)),
                seconds(lambda: np.load(theirs)),
            )
            print(f"save: {saving:.2f} s, {saving / peers[0]:.1f} times NumPy's")
            print(f"save over an earlier file, which waits for the disk: {replacing:.2f} s")
            print(f"load: {loading:.2f} s, {loading / peers[1]:.1f} times NumPy's")
            print(f"memory beyond the fields: {extra / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
