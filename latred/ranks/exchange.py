"""The messages of one reduction over ranks. MPI's own operations merge them, in any order.

1. Every reduction opens with a SUM of one size, so that ranks which disagree still meet, and find
   that out. Up to four sums fit in it, each on a window of the bins. That is usually all.
2. Otherwise it tells which bins are in use, and a second SUM has the sums on just those.
3. Minima and maxima take a MAX. Pairs and users' Reducers are gathered.
"""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi, backend
from latred.storage import devices
from latred.storage.storage import address_of

_Step = IntEnum(
    "_Step", "OPEN CLOSE SPREAD COLLECT SEND_KEYS TAKE_KEYS MERGE_OTHERS FINISH", start=0
)
_MAX_FEW_SUMS, _BIN_OF_ONE, _BINS = 4, 26, 53
_SIGNATURES, _REFUSAL = 1 << 20, 1 << 41


class Message(NamedTuple):
    """An Allreduce with an operation, and else an Allgather."""

    sent: Any
    received: Any
    op: Any = None

    def send(self, comm: Any) -> None:
        comm.Allreduce(*self) if self.op else comm.Allgather(*self[:2])

    def post(self, comm: Any) -> Any:
        return comm.Iallreduce(*self) if self.op else comm.Iallgather(*self[:2])


class Totals(NamedTuple):
    """A functor's record, with the C++ type of each accumulator's terms."""

    functor: str
    record_bytes: int
    terms: Sequence[str]


ONE_SUM = Totals("using Op = OneSum;", abi.TOTAL_SUM_BYTES, ("double",))


def refusal() -> Message:
    """The opening message of a rank that cannot make the call."""
    words = np.zeros(abi.OPENING_WORDS, np.int64)
    words[0] = _REFUSAL
    return _reduction(words, np.empty_like(words), "SUM")


def _reduction(sent: NDArray[np.int64], received: NDArray[np.int64], op: str) -> Message:
    from mpi4py import MPI

    buffers = ([MPI.buffer(words), MPI.INT64_T] for words in (sent, received))
    return Message(next(buffers), next(buffers), getattr(MPI, op))


class Exchange:
    """From this rank's `unrounded` records to the results, each at its place in `complete`.

    Call `open`, send `opening`, and call `close`. Unless `closed.is_done`, send the `rest`.
    """

    def __init__(
        self,
        name: str,
        totals: Totals,
        ranks: int,
        unrounded: NDArray[np.uint8],
        complete: Sequence[tuple[int, int]],
        results: object,
    ) -> None:
        source = totals.functor + "using Kernel = TotalsKernel<Op>;"
        self._name, self._kernel = name, backend(devices.HOST).load("totals", source)
        self._unrounded, self._targets = unrounded, (abi.Strided * len(complete))(*complete)
        count, terms = unrounded.size // totals.record_bytes, totals.terms
        self._sums, self._integers = count * terms.count("double"), count * terms.count("u64")
        self._keys = count * sum(term.startswith("Largest") for term in terms)
        self._others = count * len(terms) - self._sums - self._integers - self._keys
        self._members = {
            "totals": address_of(unrounded),
            "complete": ctypes.addressof(self._targets),
            "count": count,
            "ranks": ranks,
            "has_only_sums": not (self._keys or self._others),
            "signature": zlib.crc32(repr((terms, results)).encode()) % _SIGNATURES,
        }

        room, window = abi.OPENING_WORDS - abi.HEADER_WORDS - self._integers, {}
        if self._sums + self._integers <= _MAX_FEW_SUMS:
            bins = (room // max(self._sums, 1) - 1) // 2
            window = {"low": _BIN_OF_ONE + 1 + (bins - 3) // 3 - bins + 1, "bins": bins}
        self._sent, self._received = np.zeros((2, abi.OPENING_WORDS), np.int64)
        self.opening = _reduction(self._sent, self._received, "SUM")
        self.open = self._step(_Step.OPEN, self._sent, **window)
        self.close = self._step(_Step.CLOSE, self._received, **window)
        self.closed = self.close.args[0]._obj.memory

    def rest(self) -> Iterator[Message]:
        """Each message must have arrived before the next is asked for."""
        if self._received[0] >= _REFUSAL:
            raise ValueError(f"{self._name}: another rank refused this call. See its error.")
        if not self.closed.is_agreed:
            raise ValueError(
                f"{self._name}: the ranks disagree about this reduction. Give all their parts one "
                "type and the same axes after the first, and make the same calls on all."
            )
        if not self.closed.is_summed:
            yield from self._on_bins_in_use()
        if self._keys:
            words = np.empty((2, self._keys), np.int64)
            self._step(_Step.SEND_KEYS, words[0])()
            yield _reduction(words[0], words[1], "MAX")
            self._step(_Step.TAKE_KEYS, words[1])()
        if self._others:
            size = self._members["ranks"] * self._unrounded.size
            gathered = devices.zeros((size,), np.uint8, devices.HOST)
            yield Message(self._unrounded, gathered)
            self._step(_Step.MERGE_OTHERS, gathered)()
        self._step(_Step.FINISH, self._sent)()

    def _on_bins_in_use(self) -> Iterator[Message]:
        if self.closed.bins:  # a sum lay outside the window
            self._step(_Step.OPEN, self._sent)()
            yield self.opening
        if self._sums + self._integers:
            tops = self._received[abi.HEADER_WORDS :][:_BINS].nonzero()[0].tolist() or [2]
            window = {"low": tops[0] - 2, "bins": tops[-1] - tops[0] + 3}
            words = np.zeros((2, self._sums * (1 + 2 * window["bins"]) + self._integers), np.int64)
            self._step(_Step.SPREAD, words[0], **window)()
            yield _reduction(words[0], words[1], "SUM")
            self._step(_Step.COLLECT, words[1], **window)()

    def _step(self, step: int, words: NDArray[Any], **window: int) -> partial[Any]:
        arg = abi.TotalsArg(step=step, words=address_of(words), **self._members, **window)
        job = abi.Job(ctypes.addressof(arg), blocks=1, threads=1)
        job.memory = arg
        return partial(self._kernel, ctypes.byref(job))
