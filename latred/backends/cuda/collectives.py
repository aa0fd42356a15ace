"""NCCL's operations, on the current stream of the current GPU.

NCCL may deadlock unless all its operations on a GPU run in one order, across communicators too. So
each call comes after the last, on whichever stream that was.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
from cupy.cuda import driver, get_current_stream, nccl, runtime

from latred.backends.cuda.scratch import is_capturing
from latred.storage import devices, waiting

Parcels = Sequence[tuple[Any, int]]  # arrays of words, each with its rank


def version() -> str | None:
    """None if NCCL is not installed."""
    if not nccl.available:
        return None
    number = nccl.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def gpu_identity(device: str) -> str:
    """Its UUID. Among CuPy's device properties, that is cut off at its first zero byte."""
    uuid, index = ctypes.create_string_buffer(16), int(device.removeprefix("cuda:"))
    driver.check_status(ctypes.CDLL("libcuda.so.1").cuDeviceGetUuid_v2(uuid, index))
    return uuid.raw.hex()


def ticket() -> Any:
    """What one rank gives all the others, for them to form a group."""
    return nccl.get_unique_id()


class _Streams:
    """What all groups on one GPU share."""

    def __init__(self) -> None:
        self.last: Any = None
        self.beside = cupy.cuda.Stream(non_blocking=True, priority=-1)  # ahead of the interior
        self.packed, self.arrived, self.ended = (
            cupy.cuda.Event(disable_timing=True) for _ in range(3)
        )


@cache
def _streams_of(device: str) -> _Streams:
    return _Streams()


class Group:
    """One of NCCL's communicators."""

    def __init__(self, device: str, ticket: Any, rank: int, ranks: int) -> None:
        with devices.current(device):
            self._comm = nccl.NcclCommunicator(ranks, ticket, rank)
            self._device, self._streams = device, _streams_of(device)
        # CuPy would destroy it as Python exits, when the other ranks may have gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._comm))
        self._failure, self._is_captured = "", False
        waiting.checks.append(self._check)

    def _check(self) -> None:
        """After a failure, any field may have been computed from messages that never came."""
        if not self._failure:
            try:
                return self._comm.check_async_error()  # type: ignore[no-any-return]
            except RuntimeError as error:
                self._failure = (
                    f"NCCL has failed ({error}), so a rank or a link is down. Start the job again, "
                    "with NCCL_DEBUG=WARN to learn which."
                )
                self._abort()
        raise RuntimeError(self._failure)

    def _abort(self) -> None:
        """This ends its kernels. But it would wait for every graph that captured one to go."""
        if not self._is_captured:
            self._comm.abort()

    def take_turn(self) -> None:
        if self._failure:
            raise RuntimeError(self._failure)
        streams, stream = self._streams, get_current_stream()
        is_same = stream is streams.last and stream.ptr != runtime.streamPerThread
        if not (is_same or is_capturing(stream)):
            stream.wait_event(streams.ended)

    def end_turn(self) -> None:
        """It is marked now, since the stream may be gone or capturing by the next call."""
        streams, stream = self._streams, get_current_stream()
        if is_capturing(stream):
            self._is_captured = True
        else:
            streams.ended.record(stream)
            streams.last = stream

    def clear(self, address: int, size: int) -> None:
        runtime.memsetAsync(address, 0, size, get_current_stream().ptr)

    def all_reduce(self, address: int, words: int, op: str) -> None:
        code, stream = nccl.NCCL_SUM if op == "SUM" else nccl.NCCL_MAX, get_current_stream().ptr
        self._comm.allReduce(address, address, words, nccl.NCCL_INT64, code, stream)

    def all_gather(self, sent: int, received: int, size: int) -> None:
        self._comm.allGather(sent, received, size, nccl.NCCL_UINT8, get_current_stream().ptr)

    def exchange(self, sends: Parcels, receives: Parcels) -> None:
        comm, stream = self._comm, get_current_stream().ptr
        nccl.groupStart()
        try:
            for move, parcels in ((comm.send, sends), (comm.recv, receives)):
                for words, rank in parcels:
                    move(words.data.ptr, words.size, nccl.NCCL_INT64, rank, stream)
        finally:
            nccl.groupEnd()

    def side_by_side(self, work: Callable[[], object], messages: Callable[[], object]) -> None:
        """The messages get a stream of their own. The work goes first, as they are slow to post."""
        streams, stream = self._streams, get_current_stream()
        streams.packed.record(stream)
        try:
            work()
        finally:
            streams.beside.wait_event(streams.packed)
            with streams.beside:
                messages()
            streams.arrived.record(streams.beside)
            stream.wait_event(streams.arrived)

    def end(self, is_failing: bool) -> None:
        """Other ranks may need its last messages. If it fails, they may never send theirs."""
        with devices.current(self._device):
            if is_failing:
                self._abort()  # or else freeing memory would wait for its kernels
            elif not self._failure:
                waiting.watch(runtime.eventQuery, self._streams.ended.ptr)
                runtime.deviceSynchronize()
        waiting.checks.remove(self._check)
