"""Running kernels on the CPU. ctypes releases the GIL for each call."""

from __future__ import annotations

import ctypes
import operator
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import settings
from latred.backends import abi
from latred.backends.cpu import cxx
from latred.backends.plan import Launch, Plan, Purpose
from latred.backends.protocol import Around
from latred.backends.sources import translation_unit
from latred.storage import devices
from latred.storage.storage import address_of

# Below this, waking a second thread costs about what it saves.
_BYTES_FOR_A_THREAD = 1 << 19


def runner(plan: Plan, scratch: dict[str, Any], around: Around | None) -> Callable[[], object]:
    for area in plan.areas:
        if area.purpose in (Purpose.MAILBOX, Purpose.HANDOVER):
            area.host = devices.zeros((area.size,), np.uint8, devices.HOST)
        if area.purpose is not Purpose.BORROWED:
            area.lend(address_of(area.host))
    shared = scratch.setdefault(plan.device, {})
    steps = [_step(plan, launch, shared) for launch in plan.launches]
    run = _in_turn(steps, plan.writes_fields)
    return around(run) if around else run


def in_room(scratch: dict[str, Any], size: int, work: Callable[[Any], Any]) -> Any:
    shared = scratch[devices.HOST]
    if "room" not in shared or shared["room"].size < size:
        shared.pop("room", None)  # first, so that the two need not fit together
        shared["room"] = devices.empty((size,), np.uint8, devices.HOST)
    return work(shared["room"])


def _in_turn(steps: list[Callable[[], object]], writes_fields: bool) -> Callable[[], object]:
    if len(steps) == 1:
        return steps[0]
    if writes_fields:
        # No bytecode runs between these steps, so Ctrl-C cannot leave a field half updated.
        return lambda: deque(map(operator.call, steps), 0)

    def run() -> None:
        for step in steps:
            step()

    return run


def _step(plan: Plan, launch: Launch, shared: dict[str, Any]) -> Callable[[], object]:
    threads = max(1, min(settings.threads(), launch.blocks, launch.work // _BYTES_FOR_A_THREAD))
    buffer_bytes = -(-launch.buffer_bytes // 64) * 64
    buffers = _reserve(shared, "buffers", threads * buffer_bytes)
    job = abi.Job(
        arg=ctypes.addressof(launch.arg),
        pool=_pool() if threads > 1 else None,
        buffers=address_of(buffers),
        blocks=launch.blocks,
        threads=threads,
        buffer_bytes=buffer_bytes,
    )
    job.memory = [launch.arg, buffers, plan.areas]
    if launch.completion is not None:
        plan.partial = _reserve(shared, "partial", launch.partial_bytes)
        counters = _reserve(shared, "counters", 4 * launch.counters)
        launch.completion.partial = address_of(plan.partial)
        launch.completion.arrivals = address_of(counters)
        job.memory += [plan.partial, counters]
    return partial(launch.kernel, ctypes.byref(job))


def _reserve(shared: dict[str, NDArray[np.uint8]], name: str, size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, zero when new. A job keeps alive the ones that it was given."""
    if name not in shared or shared[name].size < size:
        shared[name] = devices.zeros((1 << size.bit_length(),), np.uint8, devices.HOST)
    return shared[name]


@cache
def _pool() -> int | None:
    library = cxx.load(translation_unit("cpu", "pool", None))
    return ctypes.cast(library.latred_pool, ctypes.c_void_p).value
