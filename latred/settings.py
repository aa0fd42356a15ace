"""Settings from the environment."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

MAX_THREADS = 1024

# Where Open MPI, MPICH and Intel MPI, MVAPICH, and Slurm say how many ranks share this node.
_RANKS_ON_NODE = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)


def threads() -> int:
    """LATRED_THREADS, or else this process's share of the cores."""
    if text := os.environ.get("LATRED_THREADS"):
        if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"LATRED_THREADS is {text!r}. Use a number from 1 to {MAX_THREADS}.")
        return int(text)
    on_node = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_node
    ranks = next((os.environ[name] for name in _RANKS_ON_NODE if os.environ.get(name)), "1")
    sharing = int(ranks.replace(",", "(").partition("(")[0])
    # A rank that is bound to its share has been given it already.
    return max(1, allowed if allowed * sharing <= on_node else allowed // sharing)


def cache_folder() -> Path:
    """LATRED_CACHE_DIR, or else the user's cache folder."""
    return Path(os.environ.get("LATRED_CACHE_DIR") or platformdirs.user_cache_dir("latred"))


def tuning_wanted() -> bool:
    return os.environ.get("LATRED_TUNE") == "1"
