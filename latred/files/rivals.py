"""Ranks that save to one path, each on its own, would replace each other's files.

They share no communicator, and one of them may well be the only one that saves. So no message can
be sent, and they learn of each other from the file.
"""

from __future__ import annotations

import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from latred.files.hdf5 import Writer, attributes_of

_PATIENCE_SECONDS = 10
_STARTED = time.time_ns()  # a file from before this is an earlier job's
_saves = Counter[Path]()


def commit(writer: Writer, path: str, comm: Any) -> None:
    """Refuse to replace other things that another rank has put there in the same call.

    The same call is the one with the same number, among each rank's saves to this path.
    """
    if (rank := _rank_among_others(comm)) is None:
        writer.finish()
        writer.commit()
        return
    _saves[target := Path(path).resolve()] += 1
    crc32 = writer.finish(writer=(rank, _saves[target], time.time_ns()))
    with _turn_to_replace(target):
        with suppress(OSError, KeyError):  # no file, or none that a rank has saved on its own
            (rival, number, when), theirs = attributes_of(target, "writer", "crc32")
            if rival != rank and when > _STARTED and number == _saves[target] and theirs != crc32:
                raise ValueError(
                    f"save: rank {rival} has saved other things to {path}, which those of rank "
                    f"{rank} would replace. Give each rank a path of its own, or save on one rank."
                )
        writer.commit()


def _rank_among_others(comm: Any) -> int | None:
    """This process's rank in its job, if that has ranks which take no part in the save."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or not mpi.Is_initialized() or mpi.Is_finalized():
        return None
    has_others = mpi.COMM_WORLD.Get_size() > (comm.Get_size() if comm else 1)
    return mpi.COMM_WORLD.Get_rank() if has_others else None


@contextmanager
def _turn_to_replace(target: Path) -> Iterator[None]:
    """The lock is a file's existence, which holds across nodes. A killed job's is passed over."""
    import filelock  # slow to import

    path = target.with_name(f".latred-{zlib.crc32(bytes(Path(target.name))):08x}.lock")
    lock = filelock.SoftFileLock(path)
    try:
        lock.acquire(_PATIENCE_SECONDS, poll_interval=0.01)
    except filelock.Timeout:
        path.unlink(missing_ok=True)
    try:
        yield
    finally:
        lock.release()
