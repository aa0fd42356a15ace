"""Settings from the environment."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

MAX_THREADS = 1024

# Where Open MPI, MPICH, MVAPICH, Cray and Slurm say how many ranks share this node.
_RANKS_ON_NODE = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)


def threads() -> int:
    """LATRED_THREADS, or else this process's share of the cores."""
    if text := os.environ.get("LATRED_THREADS"):
        if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"LATRED_THREADS is {text!r}. Use a number from 1 to {MAX_THREADS}.")
        return int(text)
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not (variable := next(filter(os.environ.get, _RANKS_ON_NODE), None)):
        return allowed
    sharing = int(os.environ[variable].replace(",", "(").partition("(")[0])
    return max(1, min(allowed, (_cores_of_job(variable) if has_affinity else allowed) // sharing))


def _cores_of_job(variable: str) -> int:
    """Those of the launcher: the first ancestor that lacks a rank's variable.

    A rank's own do not show whether it was bound to them, or shares them with the others.
    """
    process = os.getppid()
    with suppress(OSError):  # a launcher that runs as root hides its environment
        while f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return len(os.sched_getaffinity(process))


def cache_folder() -> Path:
    """LATRED_CACHE_DIR, or else the user's cache folder."""
    return Path(os.environ.get("LATRED_CACHE_DIR") or platformdirs.user_cache_dir("latred"))


def tuning_wanted() -> bool:
    return os.environ.get("LATRED_TUNE") == "1"


def nccl_wanted() -> bool:
    if (text := os.environ.get("LATRED_NCCL", "")) not in ("", "0", "1"):
        raise ValueError(f"LATRED_NCCL is {text!r}. Use 1 for NCCL, or 0 for MPI alone.")
    return text == "1"
