"""A model of a reduction's cost on many ranks: mpiexec -n 2 python benchmarks/rank_model.py

Message sizes, merge times and the link between the two ranks are measured. The model is recursive
doubling, in which each of ⌈log₂ P⌉ steps sends the message once and merges it once.
"""

import argparse
import math
import timeit
from functools import partial

from tabulate import tabulate

from latred import Lattice, SpinorField, blas, block, timeslice

RANK_COUNTS = (1000, 10000)

REDUCTIONS = {
    "norm2": lambda x: blas.norm2(x[0]),
    "c_dot_product": lambda x: blas.c_dot_product(x[0], x[1]),
    "max_abs": lambda x: blas.max_abs(x[0]),
    "timeslice.norm2, 64 slices": lambda x: timeslice.norm2(x[0]),
    "block.c_dot_product, 8×8": lambda x: block.c_dot_product(x, x),
}


def microseconds(function, calls):
    """Every rank makes the same number of calls, so the function may communicate."""
    return 1e6 * min(timeit.repeat(function, number=calls, repeat=50)) / calls


def measure(reduction, fields, options):
    comm, local = fields[0].comm, [field.local for field in fields]
    reduction(fields)
    (records, datatype), operation = comm.last
    ours, theirs = [records.copy(), datatype], [records.copy(), datatype]
    other, timed = 1 - comm.rank, partial(microseconds, calls=options.calls)

    merge = timed(lambda: operation.Reduce_local(theirs, ours))
    exchange = timed(lambda: comm.Sendrecv(ours, other, 0, theirs, other))
    added = timed(lambda: reduction(fields)) - timed(lambda: reduction(local))
    rest = max(0.0, added - exchange - merge)  # paid once: rounding, and the call into MPI
    step = options.latency + records.nbytes / (1e3 * options.bandwidth) + merge
    modelled = [rest + math.ceil(math.log2(ranks)) * step for ranks in RANK_COUNTS]
    return [records.nbytes, merge, exchange, added, *modelled]


def main():
    from mpi4py import MPI

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=2.0, help="of the network, in µs")
    parser.add_argument("--bandwidth", type=float, default=10.0, help="of the network, in GB/s")
    parser.add_argument("--calls", type=int, default=100, help="in each timing")
    options = parser.parse_args()
    if MPI.COMM_WORLD.size != 2:
        parser.error("run this on two ranks")

    class Watched(MPI.Intracomm):
        """Keeps the message and the operation that latred last gave to MPI."""

        def Allreduce(self, sendbuf, recvbuf, op):
            self.last = recvbuf, op
            super().Allreduce(sendbuf, recvbuf, op)

    lattice = Lattice((2, 1, 1, 64), Watched(MPI.COMM_WORLD))
    fields = [SpinorField.random(lattice, seed, device="cpu") for seed in range(8)]
    rows = [[name, *measure(call, fields, options)] for name, call in REDUCTIONS.items()]
    if lattice.comm.rank == 0:
        measured = ["Reduction", "Bytes", "Merge", "Exchange", "2 ranks"]
        headers = measured + [f"Model: {ranks} ranks" for ranks in RANK_COUNTS]
        print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))
        print(f"Times in µs. The model assumes {options.latency} µs and {options.bandwidth} GB/s.")


if __name__ == "__main__":
    main()
