"""What the launchers of MPI jobs tell a process through its environment."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple


class Launcher(NamedTuple):
    """The variables with the number of ranks in the job and on this node, and where to ask."""

    size: str = ""
    on_node: str = ""
    contact: str = ""


# Slurm comes last, since the others start their ranks within its steps.
LAUNCHERS = {
    "Open MPI": Launcher("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "MPICH and Intel MPI": Launcher("PMI_SIZE", "MPI_LOCALNRANKS", "PMI_PORT"),
    "MVAPICH": Launcher("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    "Cray PALS": Launcher(on_node="PALS_LOCAL_SIZE", contact="PALS_RANKID"),
    "PMI": Launcher(on_node="PMI_LOCAL_SIZE", contact="PMI_FD"),
    "PMIx": Launcher(contact="PMIX_RANK"),
    "Slurm": Launcher(on_node="SLURM_STEP_TASKS_PER_NODE"),
}


class Job(NamedTuple):
    """`size` is None if only MPI can tell. A process that `may_be_alone` may have inherited it."""

    size: int | None
    may_be_alone: bool = False


def job() -> Job:
    if size := _first(launcher.size for launcher in LAUNCHERS.values()):
        return Job(int(size))
    has_contact = bool(_first(launcher.contact for launcher in LAUNCHERS.values()))
    tasks, is_first = _slurm_tasks(), os.environ.get("SLURM_PROCID", "0") == "0"
    if has_contact and (is_first or tasks == 1):
        return Job(None)
    return Job(tasks, is_first)  # a script that is task 0 hands its variables to all that it runs


def _slurm_tasks() -> int:
    """Slurm's own PMI needs only a task's number and their count.

    A batch script and a terminal have those too, but no other task would answer them.
    """
    is_in_step = _first(("SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS"))
    is_shell = _first(["SLURM_PTY_PORT"]) or (_first(["SLURM_JOB_ID"]) and not is_in_step)
    if (task := os.environ.get("SLURM_PROCID")) is None or (task == "0" and is_shell):
        return 1
    return int(_first(("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS")) or 1)


def ranks_on_node() -> int | None:
    """None if no launcher says. Slurm lists all nodes, as in "4(x2),3"; this takes the first."""
    text = _first(launcher.on_node for launcher in LAUNCHERS.values())
    return int(text.replace(",", "(").partition("(")[0]) if text else None


def _first(variables: Iterable[str]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)
