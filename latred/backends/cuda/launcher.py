"""Launching kernels on CuPy's current stream, and waiting for their results."""

from __future__ import annotations

import ctypes
import platform
import time
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from itertools import starmap
from typing import Any

import cupy
from cupy.cuda import driver, get_current_stream, runtime

from latred.backends.cpu.host import acquiring_reader
from latred.backends.cuda import scratch as memory
from latred.backends.cuda.gpu import Gpu
from latred.backends.cuda.scratch import Scratch
from latred.backends.plan import Area, Launch, Plan, Purpose
from latred.backends.protocol import Around, cannot_wait
from latred.storage import waiting
from latred.storage.devices import kept
from latred.storage.storage import address_of

_POLLS = range(800)  # about 50 µs
_ROUNDS_BEFORE_SLEEP = 100

# A flag needs a fence across the bus, so the host watches a few results themselves, until none is
# this mark. One that happens to equal it only makes the host wait for the stream instead.
_UNWRITTEN = bytes.fromhex("9b1d5ce3a7f2f47f")
_MAX_WATCHED_BYTES = 1024

# Then results could be read before the flag that announces them.
_HOST_REORDERS_LOADS = platform.machine() != "x86_64"

Step = Callable[[Any], None]  # of a stream


def runner(
    gpu: Gpu, plan: Plan, scratches: dict[str, Any], around: Around | None
) -> Callable[[], object]:
    index, current_device = gpu.index, runtime.getDevice
    with cupy.cuda.Device(index):
        runtime.free(0)
        if plan.device not in scratches:
            scratches[plan.device] = Scratch()
        scratch = scratches[plan.device]
        enqueue = _enqueuer(plan)
        enqueue = _alternating(
            gpu, plan, _with_temporaries(plan, around(enqueue) if around else enqueue)
        )
        reducing = [launch for launch in plan.launches if launch.completion is not None]
        for mailbox in plan.areas_for(Purpose.MAILBOX):
            mailbox.host = scratch.mailbox(mailbox.size)
            mailbox.lend(address_of(mailbox.host))
            if any(launch.blocks for launch in plan.launches):
                return _waiting(index, plan, enqueue, reducing, mailbox, scratch)
        if reducing:
            enqueue = _not_waiting(plan, enqueue, reducing, scratch)

    def run() -> None:
        if current_device() == index:
            enqueue(get_current_stream(index))
        else:
            with cupy.cuda.Device(index):
                enqueue(get_current_stream(index))

    return run


def in_room(gpu: Gpu, scratches: dict[str, Any], size: int, work: Callable[[Any], Any]) -> Any:
    """A graph has memory of its own, which all its calls can share, and which goes with it."""
    if runtime.getDevice() != gpu.index:
        with cupy.cuda.Device(gpu.index):
            return in_room(gpu, scratches, size, work)
    if not memory.is_capturing(stream := get_current_stream(gpu.index)):
        return work(scratches[f"cuda:{gpu.index}"].room(stream, size))
    address = runtime.mallocAsync(size, stream.ptr)
    try:
        start = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, None, gpu.index), 0)
        return work(cupy.ndarray(size, "u1", start))
    finally:
        runtime.freeAsync(address, stream.ptr)


def _enqueuer(plan: Plan) -> Step:
    """The driver copies each argument as it launches, so the structures can be reused at once."""
    launches = [launch for launch in plan.launches if launch.blocks]
    pointers = [ctypes.c_void_p(ctypes.addressof(launch.arg)) for launch in launches]
    steps = [
        (x.kernel.function.ptr, x.blocks, x.kernel.threads, x.buffer_bytes, ctypes.addressof(arg))
        for x, arg in zip(launches, pointers, strict=True)
    ]
    launch_kernel = driver.launchKernel
    function, blocks, threads, shared, arg = next(iter(steps), (0,) * 5)

    def enqueue(stream: Any, _alive: object = (launches, pointers)) -> None:
        try:
            launch_kernel(function, blocks, 1, 1, threads, 1, 1, shared, stream.ptr, arg, 0)
        except driver.CUDADriverError:
            if driver.ctxGetCurrent():
                raise
            enqueue_together(stream)

    @lru_cache(1)
    def calls_on(stream: int) -> list[tuple[int, ...]]:
        return [(f, n, 1, 1, t, 1, 1, size, stream, arg, 0) for f, n, t, size, arg in steps]

    def enqueue_together(stream: Any, _alive: object = (launches, pointers)) -> None:
        """No bytecode runs between these launches, so Ctrl-C cannot leave a field half updated."""
        if not driver.ctxGetCurrent():  # a new thread, with a ReduceArg that another prepared
            runtime.free(0)
        deque(starmap(launch_kernel, calls_on(stream.ptr)), 0)

    return enqueue if len(steps) == 1 else enqueue_together


def _alternating(gpu: Gpu, plan: Plan, enqueue: Step) -> Step:
    """Every other launch runs backwards, and so starts on what the last left in the cache."""
    reversals = [launch.reversal for launch in plan.launches if launch.reversal]

    def run(stream: Any) -> None:
        for structure, member, value in reversals:
            gpu.backwards = backwards = not gpu.backwards
            setattr(structure, member, backwards and value)
        enqueue(stream)

    return run if reversals else enqueue


def _with_temporaries(plan: Plan, enqueue: Step) -> Step:
    inboxes, handovers = plan.areas_for(Purpose.INBOX), plan.areas_for(Purpose.HANDOVER)
    areas = inboxes + handovers

    def run(stream: Any) -> None:
        held = [memory.upload(area.host, stream) for area in inboxes]
        held += [memory.temporary(area.size, stream) for area in handovers]
        for area, pointer in zip(areas, held, strict=True):
            area.lend(pointer.ptr)
        enqueue(stream)

    return run if areas else enqueue


def _waiting(
    index: int, plan: Plan, enqueue: Step, launches: list[Launch], mailbox: Area, scratch: Scratch
) -> Callable[[], object]:
    if memory.is_capturing(get_current_stream()):
        raise cannot_wait()
    _lend(plan, areas := scratch.waiting(*_needs(launches)), launches)
    is_flagged = not mailbox.in_words or mailbox.size > _MAX_WATCHED_BYTES
    watched = scratch.flag() if is_flagged else mailbox.host
    if is_flagged and plan.launches[-1].completion is not None:  # or else the stream tells
        launches[-1].completion.flag = address_of(watched)
    view, current_device = watched.data, runtime.getDevice
    blank, in_use = _UNWRITTEN * (watched.size // 8), (areas, watched, mailbox)
    look = acquiring_reader(watched) if is_flagged and _HOST_REORDERS_LOADS else view.tobytes

    def run() -> None:
        if current_device() != index:
            with cupy.cuda.Device(index):
                return run()
        stream = get_current_stream(index)
        if stream.ptr and stream.is_capturing():
            raise cannot_wait()
        if scratch.is_owed:  # the last wait was interrupted, and its kernel may still be running
            runtime.deviceSynchronize()
        view[:] = blank
        try:
            scratch.is_owed = True
            enqueue(stream)
            for _ in _POLLS:
                if _UNWRITTEN not in look():
                    break
            else:
                _wait_long(look, stream)
            scratch.is_owed = False
        except BaseException:
            kept.append(in_use)
            raise
        return None

    return run


def _not_waiting(plan: Plan, enqueue: Step, launches: list[Launch], scratch: Scratch) -> Step:
    needs, lent = _needs(launches), None

    def run(stream: Any) -> None:
        nonlocal lent
        if (areas := scratch.on(stream, *needs)) is not lent:
            lent = None
            _lend(plan, areas, launches)
            lent = areas
        enqueue(stream)

    return run


def _needs(launches: list[Launch]) -> tuple[int, int]:
    needs = (0, 0), *((x.partial_bytes, x.counters) for x in launches)
    return max(size for size, _ in needs), max(counters for _, counters in needs)


def _lend(plan: Plan, areas: tuple[Any, Any], launches: list[Launch]) -> None:
    plan.partial = areas[0]
    for launch in launches:
        launch.completion.partial, launch.completion.arrivals = (a.data.ptr for a in areas)


def _wait_long(look: Callable[[], bytes], stream: Any) -> None:
    """Keep polling, and ask after the stream. CuPy's `stream.done` would hide a failed kernel."""
    rounds = 0
    while (status := runtime.streamQuery(stream.ptr)) == waiting.NOT_READY:
        rounds += 1
        if rounds > _ROUNDS_BEFORE_SLEEP:
            waiting.check()
            time.sleep(1e-5)
        for _ in _POLLS if rounds <= _ROUNDS_BEFORE_SLEEP else range(1):
            if _UNWRITTEN not in look():
                return
    runtime.check_status(status)
