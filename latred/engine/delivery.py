"""Where a reduction's results go: to Python numbers and NumPy arrays, or to the caller's `out`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.arguments.roles import OUTS
from latred.backends import backend
from latred.backends.plan import Area, Handover, Purpose
from latred.backends.protocol import cannot_wait
from latred.float_mode import in_default_mode
from latred.ranks.totals import Totals
from latred.storage import devices
from latred.storage.storage import Storage, address_of

Run = Callable[[Sequence[Any], Any], Any]

# More results than this are gathered on the device, and then copied in one piece.
_MAX_MAILED = 4096


class Target(NamedTuple):
    """Where a kernel writes one real number, or one structure, of each segment."""

    memory: Storage | Area
    offset: int
    stride: int


class Ranks(NamedTuple):
    """With `reals_apart`, each real number has a record of its own, and else each segment."""

    comm: Any
    totals: Totals
    reals_apart: bool = False


class Delivery:
    """The way from the kernel to the caller.

    The kernel writes to `targets` or, over ranks, unrounded to `totals`. With `as_field`, the
    results stay on the device, in new arrays which that function wraps.
    """

    def __init__(
        self,
        device: str = devices.HOST,
        dtypes: Sequence[np.dtype[Any]] = (),
        shape: tuple[int, ...] = (),
        as_tuple: bool = False,
        outs: Sequence[Storage | Handover] | None = None,
        ranks: Ranks | None = None,
        as_field: Callable[[Any], Any] | None = None,
    ) -> None:
        self._as_field = as_field
        self._fresh: list[tuple[Area, np.dtype[Any]]] = []
        self._device, self._shape, self._as_tuple, self._ranks = device, shape, as_tuple, ranks
        self._record = np.dtype([(f"f{k}", dtype) for k, dtype in enumerate(dtypes)], align=True)
        self._count = count = math.prod(shape)
        self._area: Area | None = None
        self.records: Any = None
        self.totals: Area | None = None
        self.targets: list[Target] = []
        size = count * self._record.itemsize
        if ranks:
            totals = size // 8 if ranks.reals_apart else count
            self.totals = Area(Purpose.MAILBOX, totals * ranks.totals.record_bytes)
        elif outs is not None:
            self.targets = [
                Target(out, offset, dtype.itemsize if dtype.shape else out.step)
                for out, dtype in zip(outs, dtypes, strict=False)
                for offset in _parts(dtype)
            ]
        elif as_field:
            self._fresh = [(Area(Purpose.BORROWED), dtype) for dtype in dtypes]
            self.targets = [
                Target(area, offset, dtype.itemsize)
                for area, dtype in self._fresh
                for offset in _parts(dtype)
            ]
        elif dtypes:
            is_mailed = count <= _MAX_MAILED
            in_words = all(dtype.base.char in "dDlLqQ" for dtype in dtypes)
            self._area = (
                Area(Purpose.MAILBOX, size, in_words) if is_mailed else Area(Purpose.BORROWED)
            )
            self.targets = [Target(self._area, *place) for place in self._places()]

    def _places(self) -> list[tuple[int, int]]:
        """The offset and the stride of each real number in the records."""
        members = (self._record.fields or {}).values()
        stride = self._record.itemsize
        return [(at + part, stride) for dtype, at, *_ in members for part in _parts(dtype)]

    def around(self, load: Any, launch: Callable[[], object]) -> Run:
        """The whole call, once its plan has its memory."""
        area, read = self._area, None
        if area and (area.purpose is Purpose.MAILBOX or not self._count):
            mail = area.host if self._count else np.empty(0, np.uint8)
            self.records = mail.view(self._record)
            read = self._reader(self.records)

        def run(args: Sequence[Any], out: Any) -> Any:
            _held = load and load(args)
            launch()
            return read() if read else out

        if self._ranks and self.totals:
            return self._over_ranks(run, self._ranks, self.totals.host)
        if self._fresh and self._as_field:
            return self._into_fields(run, self._as_field)
        return self._gathering(run, area) if area and not read else run

    def _reader(self, records: NDArray[Any]) -> Callable[[], Any]:
        shape, columns = self._shape, _columns(records)
        if shape or any(column.ndim > 1 for column in columns):
            shaped = [column.reshape(shape + column.shape[1:]) for column in columns]
            reads = [array.copy if array.ndim else array.item for array in shaped]
            return (lambda: tuple([read() for read in reads])) if self._as_tuple else reads[0]
        if columns[0].dtype.names:
            return lambda: columns[0].copy()[0]
        item = records.item if self._as_tuple else columns[0].item
        return in_default_mode(item) if any(c.dtype.char in "fF" for c in columns) else item

    def _into_fields(self, run: Run, as_field: Callable[[Any], Any]) -> Run:
        device, fresh, shape, as_tuple = self._device, self._fresh, self._shape, self._as_tuple

        def into_fields(args: Sequence[Any], out: Any) -> Any:
            arrays = [devices.empty(shape + dtype.shape, dtype.base, device) for _, dtype in fresh]
            for (area, _), array in zip(fresh, arrays, strict=True):
                area.lend(address_of(array))
            backend(device).keep_for_graph(arrays)
            run(args, out)
            return tuple(map(as_field, arrays)) if as_tuple else as_field(arrays[0])

        return into_fields

    def _gathering(self, run: Run, area: Area) -> Run:
        device, record, shape, as_tuple = self._device, self._record, self._shape, self._as_tuple
        size = self._count * record.itemsize

        def gather(args: Sequence[Any], out: Any) -> Any:
            if backend(device).is_capturing():
                raise cannot_wait()
            memory = devices.empty((size,), np.uint8, device)
            area.lend(address_of(memory))
            run(args, out)
            columns = _columns(devices.to_host(memory).view(record))
            results = tuple(c.copy().reshape(shape + c.shape[1:]) for c in columns)
            return results if as_tuple else results[0]

        return gather

    def _over_ranks(self, run: Run, ranks: Ranks, unrounded: NDArray[np.uint8]) -> Run:
        self.records = records = np.zeros(self._count, self._record)
        places = [(0, 8)] if ranks.reals_apart else self._places()
        complete = ranks.totals.completer(unrounded, address_of(records), places)
        read, device, columns = self._reader(records), self._device, _columns(records)
        (comm, totals, _), has_gaps = ranks, bool(self._shape)

        def merge(args: Sequence[Any], out: Any) -> Any:
            if has_gaps:  # the slices of other ranks count as empty here, which is all zeros
                unrounded.fill(0)
            run(args, out)
            totals.allreduce(comm, unrounded)
            complete()
            if out is None:
                return read()
            for target, column in zip(OUTS.wrap(out, ""), columns, strict=True):
                devices.assign(target.array, column.reshape(target.shape), device)
            return out

        return merge


def _parts(dtype: np.dtype[Any]) -> range:
    """The offsets of a result's reals. Those of an array follow its first."""
    return range(0, 16 if dtype.char == "D" else 8, 8)


def _columns(records: NDArray[Any]) -> list[NDArray[Any]]:
    return [records[name] for name in records.dtype.names or ()]
