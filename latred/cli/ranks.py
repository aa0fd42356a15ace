"""Running as one rank of an MPI job."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import latred
from latred import launchers
from latred.cli import errors

_WAIT_SECONDS = 3  # for the other ranks to meet the same error
_FORWARD_SECONDS = 0.2  # for the launcher to pass on a message before the job is killed


@contextmanager
def job() -> Iterator[Any]:
    """Give the communicator of all ranks, or None for a lone process. An error ends every rank."""
    if (world := _world()) is None:
        yield None
        return
    failed = world.Dup()  # apart from the collectives that other ranks may be waiting in
    try:
        yield world
    except (Exception, KeyboardInterrupt) as error:
        if not _all_arrive(failed):
            errors.report(error, f"rank {world.rank}: ")
            time.sleep(_FORWARD_SECONDS)
            world.Abort(1)
        if world.rank == 0:
            errors.report(error)
        failed.Barrier()  # some launchers kill the rest as soon as one rank has left
        raise SystemExit(errors.status(error)) from None


def _world() -> Any:
    """None for a lone process."""
    size, may_be_alone = launchers.job()
    if size == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if may_be_alone:
            return None
        raise ImportError(
            f"this job has {size or 'several'} ranks, which needs mpi4py and an MPI library "
            f"({error}). "
            "Install latred's mpi extra, latred[mpi], or run one process."
        ) from None
    found = MPI.COMM_WORLD.size
    if size not in (None, found) and not (may_be_alone and found == 1):
        raise RuntimeError(
            f"the launcher started {size} ranks, but mpi4py finds {found}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    return MPI.COMM_WORLD if found > 1 else None


def _all_arrive(comm: Any) -> bool:
    barrier, deadline = comm.Ibarrier(), time.monotonic() + _WAIT_SECONDS
    while not barrier.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def device_of_rank(device: str | None, comm: Any) -> str | None:
    """Deal a node's GPUs out to its ranks, unless the CPU or one GPU is asked for."""
    if comm is None:
        return device
    from mpi4py import MPI

    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    place = node.rank
    node.Free()
    if (device or os.environ.get("LATRED_DEVICE") or "cuda") != "cuda":
        return device
    gpus = latred.available_devices()[1:]
    return gpus[place % len(gpus)] if gpus else device
