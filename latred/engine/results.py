"""Where a reduction's results go: to Python numbers and NumPy arrays, or to the caller's `out`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from latred.backends import backend
from latred.backends.plan import Area, Handover, Placeholder, Plan, Purpose, Target
from latred.backends.protocol import Around, cannot_wait
from latred.engine.completion import Ranks, Run, checked_on_device, marking, over_ranks, starting
from latred.engine.records import Records, offsets_of
from latred.ranks.device_merge import DeviceMerge
from latred.ranks.nccl import NcclTransport
from latred.ranks.transport import Transport, transport_of
from latred.storage import devices
from latred.storage.storage import Storage, address_of

# More results than this are gathered on the device, and then copied in one piece.
_MAX_MAILED = 4096


class ResultRoute:
    """The way from the kernel to the caller.

    The kernel writes unrounded to `totals` if there are any, and else to `targets`. With
    `as_field`, the results stay on the device, in new arrays which that function wraps.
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
        self._layout = layout = Records(device, dtypes, shape, as_tuple)
        self._ranks, self._as_field, self._deferred_on = ranks, as_field, ""
        self._fresh: list[tuple[Area, np.dtype[Any]]] = []
        self._area: Area | None = None
        self.records: Any = None
        self.totals: Area | None = None
        self.targets: list[Target] = []
        count, size = layout.count, layout.nbytes
        self._merge: DeviceMerge | None = None
        self._host_waits = outs is None
        self._handed = [
            (out.address - out.base, out.shape, out.dtype)
            for out in outs or ()
            if isinstance(out, Placeholder)
        ]
        self._transport: Transport | None = None
        if ranks and count:
            totals = size // 8 if ranks.reals_apart else count
            self.totals = Area(Purpose.MAILBOX, totals * ranks.totals.record_bytes)
            self._transport = transport = transport_of(ranks.name, ranks.comm, device)
            if not isinstance(transport, NcclTransport):
                return
            # The merge then writes to the targets, and the rest is as on one rank.
            self._ranks, meaning = None, ranks.meaning(layout)
            self._merge = DeviceMerge(ranks.name, ranks.totals, meaning, self.totals, transport)
        if outs is not None:
            self.targets = [
                Target(out, offset, dtype.itemsize if dtype.shape else out.step)
                for out, dtype in zip(outs, dtypes, strict=False)
                for offset in offsets_of(dtype)
            ]
        elif as_field:
            self._fresh = [(Area(Purpose.BORROWED), dtype) for dtype in dtypes]
            self.targets = [
                Target(area, offset, dtype.itemsize)
                for area, dtype in self._fresh
                for offset in offsets_of(dtype)
            ]
        elif dtypes:
            is_mailed = count <= _MAX_MAILED
            in_words = all(dtype.base.char in "dDlLqQ" for dtype in dtypes)
            self._area = Area(Purpose.MAILBOX if is_mailed else Purpose.BORROWED, size, in_words)
            self.targets = [Target(self._area, *place) for place in layout.places()]

    def defer(self, device: str) -> None:
        """Have the call return a Pending. Each call under way then needs memory of its own."""
        self._deferred_on = device
        if area := self._for_host:
            area.purpose = Purpose.BORROWED

    @property
    def _for_host(self) -> Area | None:
        return self.totals if self._ranks else self._area

    @property
    def waits(self) -> bool:
        """Whether the host waits for the results, or takes part in their merge."""
        return bool(self._for_host) and not self._deferred_on

    @property
    def meets_ranks(self) -> bool:
        return self._transport is not None

    def refuse(self) -> None:
        """Tell the other ranks that this one will not take part."""
        if self._transport:
            self._transport.refuse(not self._deferred_on)

    def outs_in(self, room: Any) -> list[Any]:
        """The arrays in which the host leaves the merged sums for a later pass."""
        return [
            room[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
            for start, shape, dtype in (self._handed if self._ranks else ())
        ]

    def after(self, earlier: Sequence[ResultRoute], run: Run) -> Run:
        """Results that the host waits for also tell if ranks disagreed in an earlier merge."""
        if not (merge := next((route._merge for route in earlier if route._merge), None)):
            return run
        if self._deferred_on:
            return checked_on_device(run, merge)

        def run_and_check(args: Sequence[Any], out: Any) -> Any:
            found = run(args, out)
            merge.check()
            return found

        return run_and_check if self.waits else run

    def with_merge(
        self, plan: Plan, scratch: dict[str, Any], exchange: Around | None
    ) -> Around | None:
        """What goes round the plan's launches: any exchange of halos, and any merge on a device."""
        if not self._merge:
            return exchange
        waits = not self._deferred_on
        return self._merge.prepared(
            plan, scratch, self.targets, self._layout.count, exchange, waits, self._host_waits
        )

    def around(self, write: Any, launch: Callable[[], object]) -> Run:
        """The whole call, once its plan has its memory."""
        if not self._merge:
            return self._delivering(write, launch)
        run = self._delivering(write and self._merge.refusing(write), launch)
        return checked_on_device(run, self._merge) if self._deferred_on else run

    def _delivering(self, write: Any, launch: Callable[[], object]) -> Run:
        layout, area, read = self._layout, self._area, None
        is_deferred = bool(self._deferred_on and layout.count)
        if area and (area.purpose is Purpose.MAILBOX or not layout.count):
            mail = area.host if layout.count else np.empty(0, np.uint8)
            self.records = mail.view(layout.dtype)
            read = layout.reader(self.records)

        def run(args: Sequence[Any], out: Any) -> Any:
            _held = write and write(args)
            launch()
            return read() if read else out

        if is_deferred and (memory := self._for_host):
            return starting(layout, run, self._ranks, memory)
        whole: Run = run
        if self._ranks and self.totals:
            self.records = np.zeros(layout.count, layout.dtype)
            whole = over_ranks(layout, write, launch, self._ranks, self.totals.host, self.records)
        elif self._fresh and self._as_field:
            whole = self._into_fields(run, self._as_field)
        elif area and not read:
            whole = self._gathering(run, area)
        return marking(whole, self._deferred_on) if self._deferred_on else whole

    def _into_fields(self, run: Run, as_field: Callable[[Any], Any]) -> Run:
        fresh, layout = self._fresh, self._layout
        device, shape, as_tuple = layout.device, layout.shape, layout.as_tuple

        def into_fields(args: Sequence[Any], out: Any) -> Any:
            arrays = [devices.empty(shape + dtype.shape, dtype.base, device) for _, dtype in fresh]
            for (area, _), array in zip(fresh, arrays, strict=True):
                area.lend(address_of(array))
            run(args, out)
            return tuple(map(as_field, arrays)) if as_tuple else as_field(arrays[0])

        return into_fields

    def _gathering(self, run: Run, area: Area) -> Run:
        layout, device = self._layout, self._layout.device

        def gather(args: Sequence[Any], out: Any) -> Any:
            if backend(device).is_capturing():
                raise cannot_wait()
            memory = devices.empty((layout.nbytes,), np.uint8, device)
            area.lend(address_of(memory))
            run(args, out)
            return layout.reader(devices.to_host(memory).view(layout.dtype))()

        return gather
