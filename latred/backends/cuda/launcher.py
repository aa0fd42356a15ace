"""Launching kernels on CuPy's current stream, and waiting for their results."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Callable
from itertools import starmap
from typing import Any

import cupy
from cupy.cuda import driver, get_current_stream, runtime

from latred.backends.cuda import scratch as memory
from latred.backends.cuda.gpu import Gpu
from latred.backends.cuda.scratch import Scratch
from latred.backends.plan import Launch, Plan, Purpose
from latred.backends.protocol import cannot_wait
from latred.storage.storage import address_of

_NOT_READY = 600  # cudaErrorNotReady
_POLLS = range(2000)  # about 50 µs
_ROUNDS_BEFORE_SLEEP = 100

Step = Callable[[Any], None]  # of a stream


def runner(gpu: Gpu, plan: Plan, scratch: dict[str, Any]) -> Callable[[], object]:
    index, current_device = gpu.index, runtime.getDevice
    with cupy.cuda.Device(index):
        runtime.free(0)
        if plan.device not in scratch:
            scratch[plan.device] = Scratch()
        run = _with_temporaries(plan, _enqueuer(plan))
        reducing = [launch for launch in plan.launches if launch.completion is not None]
        for area in (mailboxes := plan.areas_for(Purpose.MAILBOX)):
            area.host = scratch[plan.device].mailbox(area.size)
            area.lend(address_of(area.host))
        if mailboxes and any(launch.blocks for launch in reducing):
            run = _waiting(plan, run, reducing, scratch[plan.device])
        elif reducing:
            run = _not_waiting(plan, run, reducing, scratch[plan.device])

    def run_on_device() -> None:
        if current_device() == index:
            run(get_current_stream(index))
        else:
            with cupy.cuda.Device(index):
                run(get_current_stream(index))

    return run_on_device


def _enqueuer(plan: Plan) -> Step:
    """The driver copies each argument as it launches, so the structures can be reused at once."""
    launches = [launch for launch in plan.launches if launch.blocks]
    pointers = [ctypes.c_void_p(ctypes.addressof(launch.arg)) for launch in launches]
    steps = [
        (x.kernel.function.ptr, x.blocks, x.kernel.threads, x.buffer_bytes, ctypes.addressof(arg))
        for x, arg in zip(launches, pointers, strict=True)
    ]
    launch_kernel = driver.launchKernel

    def enqueue(stream: Any, _alive: object = (launches, pointers)) -> None:
        for function, blocks, threads, shared, arg in steps:
            launch_kernel(function, blocks, 1, 1, threads, 1, 1, shared, stream.ptr, arg, 0)

    def enqueue_together(stream: Any, _alive: object = (launches, pointers)) -> None:
        """No bytecode runs between these launches, so Ctrl-C cannot leave a field half updated."""
        calls = [(f, n, 1, 1, t, 1, 1, size, stream.ptr, arg, 0) for f, n, t, size, arg in steps]
        deque(starmap(launch_kernel, calls), 0)

    return enqueue if len(steps) == 1 else enqueue_together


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


def _waiting(plan: Plan, enqueue: Step, launches: list[Launch], scratch: Scratch) -> Step:
    if memory.is_capturing(get_current_stream()):
        raise cannot_wait()
    areas, words = scratch.waiting(*_needs(launches)), scratch.flag()
    _lend(plan, areas, launches)
    launches[-1].completion.flag = address_of(words)
    flag, in_use = words.data, (areas, words, *(a.host for a in plan.areas_for(Purpose.MAILBOX)))

    def run(stream: Any) -> None:
        if stream.ptr and stream.is_capturing():
            raise cannot_wait()
        if not flag[0]:  # the last wait was interrupted, and its kernel may still be running
            runtime.deviceSynchronize()
        flag[0] = 0
        try:
            enqueue(stream)
            for _ in _POLLS:
                if flag[0]:
                    return
            _wait_long(flag, stream)
        except BaseException:
            memory.kept.append(in_use)
            raise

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
    return max(x.partial_bytes for x in launches), max(x.counters for x in launches)


def _lend(plan: Plan, areas: tuple[Any, Any], launches: list[Launch]) -> None:
    plan.partial = areas[0]
    for launch in launches:
        launch.completion.partial, launch.completion.arrivals = (a.data.ptr for a in areas)


def _wait_long(flag: memoryview, stream: Any) -> None:
    """Keep polling, and ask after the stream. CuPy's `stream.done` would hide a failed kernel."""
    rounds = 0
    while (status := runtime.streamQuery(stream.ptr)) == _NOT_READY:
        rounds += 1
        if rounds > _ROUNDS_BEFORE_SLEEP:
            time.sleep(1e-5)
        for _ in _POLLS if rounds <= _ROUNDS_BEFORE_SLEEP else range(1):
            if flag[0]:
                return
    runtime.check_status(status)
    if not flag[0]:
        raise RuntimeError("latred: a kernel ended without delivering its result.")
