"""Reductions over ranks: one collective merges the unrounded accumulators, and then they round.

The merge and the rounding are the kernels' own C++, compiled for the host.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi, backend
from latred.storage.devices import HOST
from latred.storage.storage import address_of


class Totals:
    """The host's side of one functor's reductions. A record holds one segment's accumulators."""

    def __init__(self, functor: str, record_bytes: int) -> None:
        from mpi4py import MPI

        self._kernel = backend(HOST).load("totals", functor + "using Kernel = TotalsKernel<Op>;")
        self.record_bytes = record_bytes
        self._record = MPI.BYTE.Create_contiguous(record_bytes).Commit()
        self._in_place = MPI.IN_PLACE
        self.operation = _merge_operation()
        _by_record_type[self._record.handle] = self

    def allreduce(self, comm: Any, records: NDArray[np.uint8]) -> None:
        """Leave every rank with the merge of all ranks' records."""
        comm.Allreduce(self._in_place, [records, self._record], op=self.operation)

    def merge(self, others: Any, records: Any) -> None:
        """Fold one of mpi4py's buffers into another."""
        self._step(records.address, records.nbytes, others=others.address)()

    def completer(
        self, records: NDArray[np.uint8], address: int, places: Sequence[tuple[int, int]]
    ) -> Callable[[], object]:
        """A function that rounds, and writes each output at its (offset, stride) from `address`."""
        targets = (abi.Strided * len(places))(*((address + at, stride) for at, stride in places))
        pointer = ctypes.cast(targets, ctypes.c_void_p)  # which keeps them alive
        return self._step(address_of(records), records.nbytes, complete=pointer)

    def _step(self, address: int, size: int, **members: Any) -> Callable[[], object]:
        arg = abi.TotalsArg(address, count=size // self.record_bytes, **members)
        job = abi.Job(ctypes.addressof(arg), blocks=1, threads=1)
        job.memory = arg, members
        return partial(self._kernel, ctypes.byref(job))


totals_of = cache(Totals)

# mpi4py allows a process only 32 operations, so there is one, and the datatype picks the merge.
_by_record_type: dict[int, Totals] = {}


@cache
def _merge_operation() -> Any:
    from mpi4py import MPI

    def merge(others: Any, records: Any, record_type: Any) -> None:
        _by_record_type[record_type.handle].merge(others, records)

    return MPI.Op.Create(merge, commute=True)
