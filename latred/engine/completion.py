"""Calls that do not end with their kernels: those over ranks, and those that are started."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import backend
from latred.backends.plan import Area
from latred.backends.protocol import Marker, cannot_wait
from latred.engine.pending import Pending
from latred.engine.records import Records
from latred.ranks.channel import Started, channel_of, freed
from latred.ranks.device_merge import DeviceMerge
from latred.ranks.merge import Merge, Totals
from latred.ranks.messages import Message, OtherHalos
from latred.storage.storage import Storage, address_of

Run = Callable[[Sequence[Any], Any], Any]  # of the arguments and `out`

_MAX_SPARE_SLOTS, _MAX_SPARE_BYTES = 4, 1 << 18


class Ranks(NamedTuple):
    """The `formula` and the `region` are whatever tells theirs from others, by its repr.

    With `reals_apart`, each real number has a record of its own, and else each segment.
    """

    name: str
    comm: Any
    totals: Totals
    formula: object
    region: object
    fields: object  # from `kinds_of`
    reals_apart: bool = False

    def meaning(self, layout: Records) -> object:
        """What all ranks must agree on, beside the accumulators."""
        return layout.shape, layout.dtype, self.formula, self.region, self.fields


def kinds_of(reference: Storage, fields: Sequence[Storage]) -> object:
    """The sites and precisions of lattice fields. A plain array's parts may differ in width."""
    if not (domain := reference.domain):
        return None
    return domain.subset, int(domain.ls or 0), [(f.precision, f.parts) for f in fields]


class _Slot(NamedTuple):
    """The memory of one call under way."""

    memory: NDArray[np.uint8]
    records: NDArray[Any]
    read: Callable[[], Any]
    merge: Merge | None


def _merge(
    layout: Records, ranks: Ranks, unrounded: NDArray[np.uint8], records: NDArray[Any]
) -> Merge:
    places = [(0, 8)] if ranks.reals_apart else layout.places()
    complete = [(address_of(records) + offset, stride) for offset, stride in places]
    size = ranks.comm.Get_size()
    return Merge(ranks.name, ranks.totals, size, unrounded, complete, ranks.meaning(layout))


def over_ranks(
    layout: Records,
    write: Any,
    launch: Callable[[], object],
    ranks: Ranks,
    unrounded: NDArray[np.uint8],
    records: NDArray[Any],
) -> Run:
    channel, comm, has_gaps = channel_of(ranks.name, ranks.comm), ranks.comm, bool(layout.shape)
    merge, read = _merge(layout, ranks, unrounded, records), layout.reader(records)
    allreduce, (sent, received, op) = comm.Allreduce, merge.opening
    open, close, closed = merge.open, merge.close, merge.closed

    def run(args: Sequence[Any], out: Any) -> Any:
        if channel.is_freed or not comm:
            raise freed(ranks.name)
        if has_gaps:  # the slices of other ranks count as empty here, which is all zeros
            unrounded.fill(0)
        try:
            _held = write and write(args)
        except Exception:
            channel.refuse(waits=True)
            raise
        try:
            launch()
        except OtherHalos:  # which only the neighbours of a stray rank find
            channel.refuse(waits=True)
            raise
        if channel.queue:
            channel.finish()
        open()
        allreduce(sent, received, op)
        close()
        if not closed.is_done:
            for message in merge.rest():
                message.send(comm)
        return read() if out is None else layout.assign(records, out)

    return run


def checked_on_device(start: Run, merge: DeviceMerge) -> Run:
    """A started call whose ranks meet on the device. Its wait tells if they disagreed."""

    def wait(pending: Pending) -> Any:
        result = pending.wait()
        merge.check()
        return result

    return lambda args, out: Pending(partial(wait, start(args, out)))


def marking(run: Run, device: str) -> Run:
    """A started call whose results stay on the device. Its wait is for the device."""
    runner = backend(device)

    def after(marker: Marker, result: Any) -> Any:
        marker.synchronize()
        return result

    def start(args: Sequence[Any], out: Any) -> Pending:
        result = run(args, out)
        marker = None if runner.is_capturing() else runner.mark(None)
        return Pending(partial(after, marker, result) if marker else None, result)

    return start


def starting(layout: Records, run: Run, ranks: Ranks | None, area: Area) -> Run:
    device, spare = backend(layout.device), list[_Slot]()
    channel = ranks and channel_of(ranks.name, ranks.comm)

    def new_slot() -> _Slot:
        memory = device.host_memory(area.size)
        records = np.zeros(layout.count, layout.dtype) if ranks else memory.view(layout.dtype)
        merge = ranks and _merge(layout, ranks, memory, records)
        return _Slot(memory, records, layout.reader(records), merge)

    def results(slot: _Slot, out: Any) -> Any:
        if out is None:
            found = slot.read()
        else:
            with device.aside():  # any thread may get here, with any stream current
                found = layout.assign(slot.records, out)
        if len(spare) < _MAX_SPARE_SLOTS and area.size <= _MAX_SPARE_BYTES:
            spare.append(slot)
        return found

    def after(marker: Marker | None, slot: _Slot) -> Any:
        if marker:
            marker.synchronize()
        return results(slot, None)

    def messages(slot: _Slot, merge: Merge, out: Any) -> Generator[Message, None, Any]:
        merge.open()
        yield merge.opening
        merge.close()
        yield from () if merge.closed.is_done else merge.rest()
        return results(slot, out)

    def start(args: Sequence[Any], out: Any) -> Pending:
        if device.is_capturing():
            raise cannot_wait()
        if channel and ranks:
            channel.check(ranks.name)
        slot = spare.pop() if spare else new_slot()
        if ranks:
            slot.memory.fill(0)
        area.lend(address_of(slot.memory))
        try:
            run(args, out)
        except Exception:
            if channel:
                channel.refuse(waits=False)
            raise
        finally:
            marker = device.mark(slot.memory)
        if not (channel and slot.merge):
            return Pending(partial(after, marker, slot))
        channel.start(started := Started(messages(slot, slot.merge, out), marker, layout.device))
        return Pending(partial(channel.wait, started))

    return start
