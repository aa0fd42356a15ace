"""The end of a rank's program. One that is failing must not wait for the other ranks."""

from __future__ import annotations

import atexit
import sys
from collections import deque
from collections.abc import Callable
from functools import partial

steps = deque[Callable[[bool], object]]()  # each is told whether the program is failing
_abort_status = 0


def watch() -> None:
    """Have the steps taken before MPI is finalised, by the program or after it."""
    from mpi4py import MPI

    # MPI deletes this communicator's attributes first.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_take_steps), True)
    atexit.register(_take_steps)
    # Python tells exit handlers nothing of a SystemExit. `python -m mpi4py` catches it, and leaves
    # its status here, to abort the job after those handlers. Nothing can read that status back.
    MPI._set_abort_status = partial(_note_abort, MPI._set_abort_status)


def _note_abort(pass_on: Callable[[int], None], status: int) -> None:
    global _abort_status
    _abort_status = status
    pass_on(status)


def _take_steps(*_: object) -> None:
    while steps:
        steps.popleft()(bool(_abort_status) or hasattr(sys, "last_value"))
