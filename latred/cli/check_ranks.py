"""`latred check-ranks`: whether a job's ranks give one rank's bits, and what they cost."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from tabulate import tabulate

from latred import Lattice, SpinorField, blas, block, qcd, timeslice
from latred.backends import backend
from latred.cli import options, ranks
from latred.ranks.transport import transport_of
from latred.storage import devices


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check-ranks",
        help="check an MPI job against one rank, and time a sum and a halo",
        description="Run this under mpiexec. It compares sums and stencils over all ranks with "
        "those of one rank, bit for bit, and times a sum and the Wilson operator with and without "
        "their messages. The exit status is 1 if any bit differs.",
    )
    parser.add_argument(
        "--extent",
        type=int,
        choices=range(2, 65, 2),
        default=16,
        metavar="N",
        help="time a lattice of N^4 sites a rank, with N even (default: %(default)s)",
    )
    parser.add_argument(
        "--calls", type=options.number(int, 1), default=20, help="to time (default: %(default)s)"
    )
    options.add_device(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    with ranks.job() as comm:
        if comm is None:
            raise options.UsageError("check-ranks needs several ranks. Start it with mpiexec -n 2.")
        from mpi4py import MPI

        device = devices.select(ranks.device_of_rank(args.device, comm))
        grid = (1, 1, *MPI.Compute_dims(comm.size, 2)[::-1])
        small, large = (
            Lattice([extent * n for n in grid], comm, grid) for extent in (4, args.extent)
        )
        ours = _results(small, device, (slice(None),))
        alone = _results(Lattice(small.dims), device, small.local_slices)
        matches = {
            name: all(comm.allgather(ours[name].tobytes() == alone[name].tobytes()))
            for name in ours
        }
        rows = [
            ("ranks", " ".join(map(str, grid))),
            ("transport", transport_of("check-ranks", comm, device).name),
            *((name, "same bits" if same else "DIFFERENT") for name, same in matches.items()),
            ("timed on", f"{args.extent}^4 sites a rank"),
            *_times(large, device, args.calls),
        ]
        if comm.rank == 0:
            print(tabulate(rows, tablefmt="plain", disable_numparse=True))
    return int(not all(matches.values()))


def _results(lattice: Lattice, device: str, share: Any) -> dict[str, Any]:
    gauge = qcd.weak_field(lattice, 1, device)
    x, y = (SpinorField.random(lattice, seed, device=device) for seed in (1, 2))
    qcd.Wilson(gauge, 0.1)(y, x)
    found = {
        "Wilson operator": y.to_numpy()[share],
        "plaquette": qcd.plaquette(gauge),
        "inner product": blas.c_dot_product(x, y),
        "maximum": blas.max_abs(y),
        "time slices": timeslice.norm2(y),
        "block product": block.c_dot_product([x, y], [x, y]),
    }
    return {name: np.asarray(value) for name, value in found.items()}


def _times(lattice: Lattice, device: str, calls: int) -> list[tuple[str, str]]:
    def microseconds(call: Callable[[], object]) -> float:
        times = []
        for _ in range(1 + calls):
            lattice.comm.Barrier()
            start = time.perf_counter()
            call()
            backend(device).synchronize()
            times.append(time.perf_counter() - start)
        return 1e6 * float(max(lattice.comm.allgather(statistics.median(times[1:]))))

    def both(on: Lattice) -> list[float]:
        x, y = (SpinorField.random(on, seed, device=device) for seed in (1, 2))
        wilson = qcd.Wilson(qcd.weak_field(on, 1, device), 0.1)
        return [microseconds(partial(blas.norm2, x)), microseconds(partial(wilson, y, x))]

    names = "time of a sum", "time of the Wilson operator"
    return [
        (name, f"{together:.0f} us, and {apart:.0f} us with no messages")
        for name, together, apart in zip(
            names, both(lattice), both(Lattice(lattice.local_dims)), strict=True
        )
    ]
