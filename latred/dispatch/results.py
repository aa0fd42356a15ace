"""Where a reduction's results go: to Python numbers and NumPy arrays, or to the caller's `out`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.backends import backend
from latred.storage import devices
from latred.storage.foreign import is_cupy, storage_of
from latred.storage.storage import Storage, address_of
from latred.sums import Totals

DType = np.dtype[Any]


def wrap(name: str, out: Any) -> tuple[Storage, ...] | None:
    if out is None:
        return None
    return tuple(_wrap_one(name, x) for x in (out if isinstance(out, tuple | list) else (out,)))


def _wrap_one(name: str, out: Any) -> Storage:
    if (isinstance(out, np.ndarray) or is_cupy(out)) and out.dtype.names:  # for a Reducer
        on_cpu = isinstance(out, np.ndarray)
        device, writable = (
            ("cpu", out.flags.writeable) if on_cpu else (f"cuda:{out.device.id}", True)
        )
        return Storage(out, device, out.shape, out.dtype, writable=writable)
    return storage_of(out, f"{name}: out")


def check(
    name: str, outs: Sequence[Storage] | None, dtypes: Sequence[DType], shape: tuple[int, ...]
) -> None:
    if outs is None:
        return
    if len(outs) != len(dtypes) or not dtypes:
        raise ValueError(
            f"{name}: there are {len(dtypes)} results, but out has {len(outs)} arrays. "
            "Pass a tuple with one for each."
        )
    for out, dtype in zip(outs, dtypes, strict=True):
        if out.array.dtype != dtype or out.address % dtype.alignment:
            raise TypeError(
                f"{name}: out has type {out.array.dtype}. Pass an aligned {dtype} array."
            )
        if out.shape != shape and (out.size != 1 or max(shape, default=1) != 1 or 0 in shape):
            raise ValueError(f"{name}: out has shape {out.shape}. Pass an array of shape {shape}.")
        if len(out.shape) > 1 and not out.is_dense:
            raise ValueError(f"{name}: out is strided. Pass a C-contiguous array.")
    if len({out.address for out in outs}) < len(outs) and 0 not in shape:
        raise ValueError(f"{name}: out names one array twice. Pass one for each result.")


def _targets(arrays: Sequence[Any]) -> list[tuple[int, int]]:
    """The (address, stride) of each real number that a kernel writes for one segment."""
    return [
        (address_of(array) + 8 * part, array.strides[-1] if array.size > 1 else 0)
        for array in arrays
        for part in range(1 + (array.dtype == complex and not array.dtype.names))
    ]


class Delivery:
    """The way from the kernel to the caller for one prepared call.

    The kernel writes to `targets` or, over ranks, unrounded to `totals`. Then, if `waits`,
    `collect(out)` returns what the caller gets.
    """

    collect: Callable[[Any], Any]

    def __init__(
        self,
        device: str,
        dtypes: Sequence[DType],
        shape: tuple[int, ...],
        as_tuple: bool,
        outs: Sequence[Storage] | None,
    ) -> None:
        self._device, self._shape, self._as_tuple = device, shape, as_tuple
        self._record = np.dtype([(f"f{k}", dtype) for k, dtype in enumerate(dtypes)], align=True)
        self.totals: NDArray[np.uint8] | None = None
        self.waits = bool(dtypes) and outs is None
        self.complete: Any = None
        if self.waits:
            size = math.prod(shape) * self._record.itemsize
            self.complete = backend(device).mailbox(size).view(self._record)
            self.targets = _targets(self._columns(self.complete))
            self.collect = self._reader(self.complete)
        else:
            self.targets = _targets(
                [out.array.reshape(-1) if len(out.shape) > 1 else out.array for out in outs or ()]
            )
            self.collect = lambda out: out

    def over_ranks(self, comm: Any, totals: Totals, record_bytes: int, reals_apart: bool) -> None:
        """Merge over ranks. With `reals_apart`, each real number has a record of its own."""
        self.complete = records = np.zeros(math.prod(self._shape), self._record)
        targets = [(address_of(records), 8)] if reals_apart else _targets(self._columns(records))
        count = records.nbytes // 8 if reals_apart else records.size
        self.totals = unrounded = backend(self._device).mailbox(count * record_bytes)
        self.waits = True
        read, device, columns = self._reader(records), self._device, self._columns(records)

        def collect(out: Any) -> Any:
            totals.allreduce(comm, unrounded)
            totals.complete(unrounded, targets)
            if out is None:
                return read(None)
            for target, column in zip(wrap("", out) or (), columns, strict=True):
                devices.assign(target.array, column.reshape(target.shape), device)
            return out

        self.collect = collect

    def _columns(self, records: NDArray[Any]) -> list[NDArray[Any]]:
        return [records[name] for name in self._record.names or ()]

    def _reader(self, records: NDArray[Any]) -> Callable[[Any], Any]:
        columns, shape = self._columns(records), self._shape
        if shape or any(column.dtype.names for column in columns):
            if self._as_tuple:
                return lambda _: tuple([column.reshape(shape).copy()[()] for column in columns])
            return lambda _: columns[0].reshape(shape).copy()[()]
        item = records.item if self._as_tuple else columns[0].item
        return lambda _: item()
