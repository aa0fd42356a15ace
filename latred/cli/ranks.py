"""Running as one rank of an MPI job."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import latred
from latred.cli import errors

# Where Open MPI, MPICH and Intel MPI, and MVAPICH say how many ranks they started.
_JOB_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
# Other launchers only say where to ask: MPICH's with -pmi-port, those on PMIx, and Cray's.
_JOB_CONTACT = ("PMI_PORT", "PMI_FD", "PMIX_RANK", "PALS_RANKID")

_WAIT_SECONDS = 3  # for the other ranks to meet the same error
_FORWARD_SECONDS = 0.2  # for the launcher to pass on a message before the job is killed


@contextmanager
def job() -> Iterator[Any]:
    """Give the communicator of all ranks, or None for a lone process. An error ends every rank."""
    size = _stated_size()
    if size == 1 or (world := _world(size)).size == 1:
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


def _stated_size() -> int | None:
    """None if only MPI can tell. A shell in a Slurm step hands that step's size to all it runs."""
    if stated := next(filter(None, map(os.environ.get, _JOB_SIZE)), None):
        return int(stated)
    if os.environ.get("SLURM_PROCID", "0") != "0":
        return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    return None if any(map(os.environ.get, _JOB_CONTACT)) else 1


def _world(size: int | None) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"this job has {size or 'several'} ranks, which needs mpi4py and an MPI library "
            f"({error}). "
            "Install latred's mpi extra, latred[mpi], or run one process."
        ) from None
    if size not in (None, MPI.COMM_WORLD.size):
        raise RuntimeError(
            f"the launcher started {size} ranks, but mpi4py finds {MPI.COMM_WORLD.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    return MPI.COMM_WORLD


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
