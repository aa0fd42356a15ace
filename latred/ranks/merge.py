"""The messages of one reduction over ranks. MPI's own operations merge them, in any order.

1. Every reduction opens with a SUM of one size, so that ranks which disagree still meet, and find
   that out. Up to four sums fit in it, each on a window of the bins. That is usually all.
2. Otherwise it tells which bins are in use, and a second SUM has the sums on just those.
3. Minima and maxima take a MAX. Pairs and users' Reducers are gathered.
"""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi
from latred.backends.cpu.host import host_job
from latred.compiler.arithmetic.nodes import Accumulator
from latred.compiler.scalars.program import RUNNING_SUM, Running
from latred.ranks.messages import Message, check_opening, reduction
from latred.storage import devices
from latred.storage.storage import address_of

_Step = IntEnum(
    "_Step", "OPEN CLOSE SPREAD COLLECT SEND_KEYS TAKE_KEYS MERGE_OTHERS FINISH", start=0
)
_BIN_OF_ONE = 26


class Totals(NamedTuple):
    """A functor's record, and its accumulators."""

    functor: str
    record_bytes: int
    terms: Sequence[Running]

    def census(self, records: int) -> tuple[int, int, int, int]:
        """How many sums, integers, extremes and other accumulators so many records have."""
        count = [term.accumulator for term in self.terms].count
        sums, integers, keys = map(
            count, (Accumulator.SUM, Accumulator.INTEGER, Accumulator.LARGEST)
        )
        others = len(self.terms) - sums - integers - keys
        return records * sums, records * integers, records * keys, records * others

    def signature(self, meaning: object, ranks: int) -> int:
        """Ranks whose signatures differ are making different calls. Their squares' sum must fit."""
        digest = hashlib.sha256(repr((self.terms, meaning)).encode()).digest()
        return int.from_bytes(digest) % (1 << (62 - ranks.bit_length()) // 2)


ONE_SUM = Totals("using Op = OneSum;", abi.TOTAL_SUM_BYTES, (RUNNING_SUM,))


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
        meaning: object,
    ) -> None:
        self._name, self._source = name, totals.functor + "using Kernel = TotalsKernel<Op>;"
        self._unrounded, self._targets = unrounded, (abi.Strided * len(complete))(*complete)
        count = unrounded.size // totals.record_bytes
        self._sums, self._integers, self._keys, self._others = totals.census(count)
        self._members = {
            "totals": address_of(unrounded),
            "complete": ctypes.addressof(self._targets),
            "count": count,
            "ranks": ranks,
            "has_only_sums": not (self._keys or self._others),
            "signature": totals.signature(meaning, ranks),
        }

        room, window = abi.OPENING_WORDS - abi.HEADER_WORDS - self._integers, {}
        if self._sums + self._integers <= abi.FEW_SUMS:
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
        check_opening(self._name, self.closed.memory, self.closed.is_agreed)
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
        return _Round(steps[0][0], reduction(sent, received, op), *steps[1])

    def _step(
        self, step: int, words: NDArray[Any], **window: int
    ) -> tuple[Callable[[], object], Any]:
        """A function that takes the step, and its argument."""
        arg = abi.TotalsArg(step=step, words=address_of(words), **self._members, **window)
        arg.memory = words
        return host_job("totals", self._source, arg), arg
