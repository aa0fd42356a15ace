"""A model of a reduction's cost on many ranks: mpiexec -n 2 python benchmarks/rank_model.py

Message sizes, merge times and the link between the two ranks are measured. The model is recursive
doubling, in which each of ⌈log₂ P⌉ steps sends a message once and merges it once.
"""

import argparse
import math
import statistics
import timeit
from functools import partial

import numpy as np
from tabulate import tabulate

from latred import Lattice, SpinorField, blas, block, timeslice

RANK_COUNTS = (1000, 10000)

REDUCTIONS = {
    "norm2": lambda x: partial(blas.norm2, x[0]),
    "c_dot_product": lambda x: partial(blas.c_dot_product, x[0], x[1]),
    "max_abs": lambda x: partial(blas.max_abs, x[0]),
    "timeslice.norm2, 64 slices": lambda x: partial(timeslice.norm2, x[0]),
    "block.c_dot_product, 8×8": lambda x: partial(block.c_dot_product, x, x),
}


def microseconds(calls, *functions):
    """They take turns. Every rank makes the same calls, so they may communicate."""
    rounds = [[timeit.timeit(f, number=calls) for f in functions] for _ in range(41)]
    return [1e6 * statistics.median(times) / calls for times in zip(*rounds, strict=True)]


def row(comm, messages, over_ranks, alone, options):
    size = merge = exchange = 0
    for sent, received, op in messages:
        ours, theirs = ([bytearray(buffer[0]), buffer[1]] for buffer in (sent, received))
        send = partial(comm.Sendrecv, ours, 1 - comm.rank, 0, theirs, 1 - comm.rank)
        times = microseconds(options.calls, partial(op.Reduce_local, theirs, ours), send)
        size, merge, exchange = size + len(ours[0]), merge + times[0], exchange + times[1]
    together, apart = microseconds(options.calls, over_ranks, alone)
    rest = max(0.0, together - apart - exchange - merge)  # paid once: packing and rounding
    step = len(messages) * options.latency + size / (1e3 * options.bandwidth) + merge
    modelled = [rest + math.ceil(math.log2(ranks)) * step for ranks in RANK_COUNTS]
    return [size, len(messages), merge, exchange, together - apart, *modelled]


def main():
    from mpi4py import MPI

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=2.0, help="of the network, in µs")
    parser.add_argument("--bandwidth", type=float, default=10.0, help="of the network, in GB/s")
    parser.add_argument("--calls", type=int, default=100, help="in each timing")
    options, comm, messages = parser.parse_args(), MPI.COMM_WORLD, []
    if comm.size != 2:
        parser.error("run this on two ranks")

    class Watched(MPI.Intracomm):
        def Allreduce(self, *message):
            messages.append(message)
            super().Allreduce(*message)

    def fields(comm):
        lattice = Lattice((2, 1, 1, 64), comm)
        return [SpinorField.random(lattice, seed, device="cpu") for seed in range(8)]

    spread, watched = fields(comm), fields(Watched(comm))
    local = [field.local for field in spread]
    ours, total = np.zeros((2, 1))

    def plain_sum():
        ours[0] = blas.norm2(local[0])
        comm.Allreduce(ours, total)
        return total.item()

    plain = [([bytes(8), MPI.DOUBLE], [bytes(8), MPI.DOUBLE], MPI.SUM)]
    alone = REDUCTIONS["norm2"](local)
    rows = [["A plain sum of one double", *row(comm, plain, plain_sum, alone, options)]]
    for name, call in REDUCTIONS.items():
        messages.clear()
        call(watched)()
        rows.append([name, *row(comm, messages, call(spread), call(local), options)])
    if comm.rank == 0:
        measured = ["Reduction", "Bytes", "Messages", "Merge", "Exchange", "2 ranks"]
        headers = measured + [f"Model: {ranks} ranks" for ranks in RANK_COUNTS]
        print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))
        print(f"Times in µs. The model assumes {options.latency} µs and {options.bandwidth} GB/s.")


if __name__ == "__main__":
    main()
