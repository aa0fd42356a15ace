"""The messages of one reduction over ranks. MPI's own operations merge them, in any order.

1. Every reduction opens with a SUM of one size, so that ranks which disagree still meet, and find
   that out. Up to four sums fit in it, each on a window of the bins. That is usually all.
2. Otherwise it tells which bins are in use, and a second SUM has the sums on just those.
3. Minima and maxima take a MAX. Pairs and users' Reducers are gathered.
"""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi
from latred.backends.cpu.host import host_job
from latred.storage import devices
from latred.storage.storage import address_of

_Step = IntEnum(
    "_Step", "OPEN CLOSE SPREAD COLLECT SEND_KEYS TAKE_KEYS MERGE_OTHERS FINISH", start=0
)
_MAX_FEW_SUMS, _BIN_OF_ONE = 4, 26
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


class _Round(NamedTuple):
    before: Callable[[], object]
    message: Message
    after: Callable[[], object]
    outcome: Any  # the argument of the step after

    def taken(self) -> Iterator[Message]:
        self.before()
        yield self.message
        self.after()


class Merge:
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
        self._name, self._source = name, totals.functor + "using Kernel = TotalsKernel<Op>;"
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
        words = abi.OPENING_WORDS
        self.open, self.opening, self.close, self.closed = self._round(
            _Step.OPEN, "SUM", _Step.CLOSE, words, **window
        )
        self._tops_round = self._round(_Step.OPEN, "SUM", _Step.CLOSE, words)
        self._window: tuple[int, int] | None = None  # that of the last call
        self._finish, self._other_rounds = self._step(_Step.FINISH, unrounded)[0], []
        if self._keys:
            self._other_rounds.append(
                self._round(_Step.SEND_KEYS, "MAX", _Step.TAKE_KEYS, self._keys)
            )
        if self._others:
            gathered = devices.zeros((ranks * unrounded.size,), np.uint8, devices.HOST)
            merge = self._step(_Step.MERGE_OTHERS, gathered)
            self._other_rounds.append(_Round(lambda: None, Message(unrounded, gathered), *merge))

    def rest(self) -> Iterator[Message]:
        """Each message must have arrived before the next is asked for."""
        if self.closed.is_refused:
            raise ValueError(f"{self._name}: another rank refused this call. See its error.")
        if not self.closed.is_agreed:
            raise ValueError(
                f"{self._name}: the ranks disagree about this reduction. Give all their parts one "
                "type and the same axes after the first, and make the same calls on all, with the "
                "same slices and momenta."
            )
        if self._sums + self._integers and not self.closed.is_summed:
            closed = self.closed
            if closed.bins:  # a sum lay outside the window
                yield from self._tops_round.taken()
                closed = self._tops_round.outcome
            if self._window != (window := (closed.lowest_top, closed.highest_top)):
                self._window, self._sum_round = window, self._on_bins(*window)
            yield from self._sum_round.taken()
        for other in self._other_rounds:
            yield from other.taken()
        self._finish()

    def _on_bins(self, lowest_top: int, highest_top: int) -> _Round:
        window = {"low": lowest_top - 2, "bins": highest_top - lowest_top + 3}
        words = self._sums * (1 + 2 * window["bins"]) + self._integers
        return self._round(_Step.SPREAD, "SUM", _Step.COLLECT, words, **window)

    def _round(self, first: int, op: str, last: int, words: int, **window: int) -> _Round:
        sent, received = np.zeros((2, words), np.int64)
        steps = self._step(first, sent, **window), self._step(last, received, **window)
        return _Round(steps[0][0], _reduction(sent, received, op), *steps[1])

    def _step(
        self, step: int, words: NDArray[Any], **window: int
    ) -> tuple[Callable[[], object], Any]:
        """A function that takes the step, and its argument."""
        arg = abi.TotalsArg(step=step, words=address_of(words), **self._members, **window)
        arg.memory = words
        return host_job("totals", self._source, arg), arg
