"""Launching kernels on CuPy's current stream, and waiting for their results."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import driver, get_current_stream, runtime
from numpy.typing import NDArray

from latred.backends.cuda import compiler
from latred.backends.cuda.scratch import Scratch, kept_for_graphs, pinned
from latred.backends.protocol import Division, Launch
from latred.backends.sources import translation_unit
from latred.storage.storage import address_of

_MAX_THREADS, _STATIC_SHARED, _MAX_DYNAMIC_SHARED = 0, 1, 8  # CUfunction_attribute
_NOT_READY = 600  # cudaErrorNotReady
_POLLS = range(2000)  # about 50 µs
_ROUNDS_BEFORE_SLEEP = 100
_INLINE_COPY_BYTES = 1 << 16  # the driver takes so much from the host without waiting


class Kernel(NamedTuple):
    function: Any
    threads: int
    resident_blocks: int


class CudaBackend:
    kind = "cuda"

    def __init__(self, index: int) -> None:
        self._index = index
        self._scratch = Scratch()
        self.load = cache(self._load)
        properties = runtime.getDeviceProperties(index)
        self.processor = properties["name"].decode()
        self.buffer_limit = properties["sharedMemPerBlockOptin"]
        self._multiprocessors = properties["multiProcessorCount"]
        self._architecture = f"{properties['major']}{properties['minor']}"
        self.has_matrix_unit = self._architecture == "90"

    def _load(self, family: str, definitions: str) -> Kernel:
        with cupy.cuda.Device(self._index):
            runtime.free(0)  # gives a new thread its context
            function = compiler.load(
                translation_unit("cuda", family, definitions), self._architecture
            )
            threads = driver.funcGetAttribute(_MAX_THREADS, function.ptr)
            spare = self.buffer_limit - driver.funcGetAttribute(_STATIC_SHARED, function.ptr)
            driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED, spare)
            blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, threads, 0)
        return Kernel(function, threads, blocks * self._multiprocessors)

    def divide(
        self, kernel: Kernel, length: int, segments: int, tile: int, longest: int, wanted: int
    ) -> Division:
        tiles = max(1, -(-length // tile))
        # Whole waves of blocks: a part-filled last one would leave the memory idle.
        needed, resident = -(-tiles // (longest // tile)), kernel.resident_blocks
        waves = max(1, wanted // resident, -(-needed * segments // resident))
        units = min(tiles, max(needed, waves * resident // max(segments, 1)))
        return Division(units, tile, length, units * tile)

    def runner(self, launches: Sequence[Launch], wait: bool) -> Callable[[], object]:
        with cupy.cuda.Device(self._index):
            runtime.free(0)
            enqueue = _enqueuer(launches)
            reducing = [launch for launch in launches if launch.completion is not None]
            if wait:
                run = self._waiting(enqueue, reducing)
            elif reducing:
                run = self._not_waiting(enqueue, reducing)
            else:
                run = enqueue
        index, current_device = self._index, runtime.getDevice

        def run_on_device() -> None:
            if current_device() == index:
                run(get_current_stream(index))
            else:
                with cupy.cuda.Device(index):
                    run(get_current_stream(index))

        return run_on_device

    def _waiting(
        self, enqueue: Callable[[Any], None], launches: list[Launch]
    ) -> Callable[[Any], None]:
        if self.is_capturing():
            raise _cannot_wait()
        areas = self._scratch.waiting(*_needs(launches))
        _lend(areas, launches)
        words = self._scratch.flag()
        launches[-1].completion.flag = address_of(words)
        flag = words.data

        def run(stream: Any, _alive: object = areas) -> None:
            if stream.ptr and stream.is_capturing():
                raise _cannot_wait()
            if not flag[0]:  # the last wait was interrupted, and its kernel may still be running
                runtime.deviceSynchronize()
            flag[0] = 0
            enqueue(stream)
            for _ in _POLLS:
                if flag[0]:
                    return
            _wait_long(flag, stream)

        return run

    def _not_waiting(
        self, enqueue: Callable[[Any], None], launches: list[Launch]
    ) -> Callable[[Any], None]:
        scratch, needs = self._scratch, _needs(launches)
        lent = [0, 0]

        def run(stream: Any) -> None:
            areas = scratch.on(stream, *needs)
            if lent != (addresses := [areas[0].data.ptr, areas[1].data.ptr]):
                lent[:] = addresses
                _lend(areas, launches)
            enqueue(stream)

        return run

    def mailbox(self, size: int) -> NDArray[np.uint8]:
        return self._scratch.mailbox(size)

    def upload(self, array: NDArray[Any]) -> Any:
        if runtime.getDevice() != self._index:
            with cupy.cuda.Device(self._index):
                return self.upload(array)
        if self.is_capturing():  # the graph copies from the host at each replay
            source = pinned(array.nbytes).view(array.dtype)
            source[:] = array.ravel()
        elif array.nbytes <= _INLINE_COPY_BYTES:
            source = np.ascontiguousarray(array)
        else:
            return cupy.asarray(array, blocking=False)
        target = cupy.ndarray(array.shape, array.dtype)
        # CuPy's own copy refuses to be captured, since it cannot keep the source alive.
        copy = target.data.ptr, address_of(source), array.nbytes, runtime.memcpyHostToDevice
        runtime.memcpyAsync(*copy, get_current_stream().ptr)
        self.keep_for_graph((source, target))
        return target

    def keep_for_graph(self, memory: object) -> None:
        if self.is_capturing():
            kept_for_graphs.append(memory)

    def is_capturing(self) -> bool:
        stream = get_current_stream(self._index)
        return bool(stream.ptr and stream.is_capturing())

    def synchronize(self) -> None:
        with cupy.cuda.Device(self._index):
            get_current_stream().synchronize()


def _enqueuer(launches: Sequence[Launch]) -> Callable[[Any], None]:
    """The driver copies each argument as it launches, so the structures can be reused at once."""
    pointers = [ctypes.c_void_p(ctypes.addressof(launch.arg)) for launch in launches]
    steps = [
        (
            x.kernel.function.ptr,
            x.blocks,
            x.kernel.threads,
            x.buffer_bytes,
            ctypes.addressof(pointer),
        )
        for x, pointer in zip(launches, pointers, strict=True)
        if x.blocks
    ]
    launch_kernel = driver.launchKernel

    def enqueue(stream: Any, _alive: object = (launches, pointers)) -> None:
        for function, blocks, threads, shared, parameters in steps:
            launch_kernel(function, blocks, 1, 1, threads, 1, 1, shared, stream.ptr, parameters, 0)

    return enqueue


def _needs(launches: list[Launch]) -> tuple[int, int]:
    return max(x.partial_bytes for x in launches), max(x.counters for x in launches)


def _lend(areas: tuple[Any, Any], launches: list[Launch]) -> None:
    for launch in launches:
        launch.partial = areas[0]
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


def _cannot_wait() -> ValueError:
    return ValueError(
        "a reduction cannot return its result while a CUDA graph is being captured. "
        "Pass out=, an array on the GPU."
    )
