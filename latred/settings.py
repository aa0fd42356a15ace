"""Settings from the environment."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from latred import launchers

MAX_THREADS = 1024


def threads() -> int:
    """LATRED_THREADS, or else this process's share of the cores."""
    if text := os.environ.get("LATRED_THREADS"):
        if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"LATRED_THREADS is {text!r}. Use a number from 1 to {MAX_THREADS}.")
        return int(text)
    allowed = _cores(0)
    if not (sharing := launchers.ranks_on_node()):
        return allowed
    # A rank's own cores do not show whether it was bound to them, or shares them with the others.
    return max(1, min(allowed, _cores(os.getppid()) // sharing))


def _cores(process: int) -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    """LATRED_CACHE_DIR, or else the user's cache folder."""
    return Path(os.environ.get("LATRED_CACHE_DIR") or platformdirs.user_cache_dir("latred"))


def tuning_wanted() -> bool:
    return os.environ.get("LATRED_TUNE") == "1"


def nccl_wanted() -> bool:
    if (text := os.environ.get("LATRED_NCCL", "")) not in ("", "0", "1"):
        raise ValueError(f"LATRED_NCCL is {text!r}. Use 1 for NCCL, or 0 for MPI alone.")
    return text == "1"
