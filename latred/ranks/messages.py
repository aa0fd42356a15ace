"""MPI messages of integers, and what the header of an opening message tells the ranks."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi

# The header's last word counts ranks in three fields.
MAX_RANKS = 2**21 - 1
_UNITS = {"duplicate": 1, "wants NCCL": 1 << 21, "connect": 1 << 42}


class Message(NamedTuple):
    """An Allreduce with an operation, and else an Allgather."""

    sent: Any
    received: Any
    op: Any = None

    def send(self, comm: Any) -> None:
        comm.Allreduce(*self) if self.op else comm.Allgather(*self[:2])

    def post(self, comm: Any) -> Any:
        return comm.Iallreduce(*self) if self.op else comm.Iallgather(*self[:2])


def reduction(sent: NDArray[np.int64], received: NDArray[np.int64], op: str) -> Message:
    from mpi4py import MPI

    buffers = ([MPI.buffer(words), MPI.INT64_T] for words in (sent, received))
    return Message(next(buffers), next(buffers), getattr(MPI, op))


class Meeting:
    """The opening message of a rank that has no sums: it refuses a call, or sets up a transport.

    It has the size of any other opening, so it also meets a rank that is making a reduction.
    """

    def __init__(
        self, wants_nccl: bool, purpose: Literal["duplicate", "connect"] | None = None
    ) -> None:
        sent, self._received = np.zeros((2, abi.OPENING_WORDS), np.int64)
        sent[0] = 1 << abi.REFUSAL_BIT
        sent[2] = wants_nccl * _UNITS["wants NCCL"] + _UNITS.get(purpose or "", 0)
        self._purpose, self.message = purpose, reduction(sent, self._received, "SUM")

    def check(self, name: str, ranks: int) -> None:
        if 0 < _count(self._received, "wants NCCL") < ranks:
            raise _other_transports(name)
        if self._purpose and _count(self._received, self._purpose) < ranks:
            raise refused(name)


def check_opening(name: str, received: NDArray[np.int64], is_agreed: bool) -> None:
    """Raise unless all ranks are making this reduction."""
    if _count(received, "connect"):
        raise _other_transports(name)
    if received[0] >> abi.REFUSAL_BIT:
        raise refused(name)
    if not is_agreed:
        raise disagreed(name)


def _count(received: NDArray[np.int64], field: str) -> int:
    return int(received[2]) // _UNITS[field] & MAX_RANKS


def refused(name: str) -> ValueError:
    return ValueError(f"{name}: another rank refused this call. See its error.")


def disagreed(name: str) -> ValueError:
    return ValueError(
        f"{name}: the ranks disagree about this reduction. Give all their parts one type and the "
        "same axes after the first, and make the same calls on all, with the same slices and "
        "momenta. A fusion needs the same body and constants on all: pass a number that differs "
        "between ranks as a Real or Complex parameter."
    )


class OtherHalos(ValueError):
    """A neighbour has sent other halos than this rank's call reads."""


def _other_transports(name: str) -> ValueError:
    return ValueError(
        f"{name}: only some ranks would use NCCL. Set LATRED_NCCL=1 on all of them or on none, "
        "and with it keep this call's fields on a GPU on every rank."
    )
