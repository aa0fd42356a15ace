"""Working memory on a GPU, arranged so that no two launches which may overlap share any."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from latred.storage import waiting
from latred.storage.devices import kept
from latred.storage.storage import address_of

_INLINE_COPY_BYTES = 1 << 16  # the driver takes so much from the host without waiting

_marked: deque[tuple[Any, object]] = deque()


class _Event(cupy.cuda.Event):  # type: ignore[misc]
    def synchronize(self) -> None:
        waiting.watch(runtime.eventQuery, self.ptr)
        super().synchronize()


def keep_until_now(memory: object) -> Any:
    """Return an event on the current stream. The memory lives until a later call finds it done."""
    event = _Event(disable_timing=True)
    event.record()
    with suppress(IndexError):  # other threads take from it too
        while (oldest := _marked.popleft())[0].done:
            pass
        _marked.appendleft(oldest)
    _marked.append((event, memory))
    return event


def is_capturing(stream: Any) -> bool:
    return bool(stream.ptr and stream.is_capturing())


def pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that kernels can read and write at the same address."""
    return np.frombuffer(_pinned_pool.malloc(max(size, 1)), np.uint8, size)


def temporary(size: int, stream: Any) -> Any:
    """Memory for the next launches on the current stream, to which the pool ties it."""
    memory = cupy.cuda.alloc(size)
    if is_capturing(stream):
        kept.append(memory)
    return memory


def upload(array: NDArray[Any], stream: Any) -> Any:
    """Make a contiguous array available to the next launches, without waiting."""
    if is_capturing(stream):  # the graph copies from the host at each replay
        kept.append(source := pinned(array.nbytes))
        source[:] = array.reshape(-1).view(np.uint8)
    elif array.nbytes <= _INLINE_COPY_BYTES:
        source = array
    else:
        return cupy.asarray(array, blocking=False).data
    # CuPy's own copy refuses to be captured, since it cannot keep the source alive.
    target, kind = temporary(array.nbytes, stream), runtime.memcpyHostToDevice
    runtime.memcpyAsync(target.ptr, address_of(source), array.nbytes, kind, stream.ptr)
    return target


class Areas:
    """Partials, and the counters that every launch leaves at zero. Both only grow."""

    def __init__(self) -> None:
        empty = cupy.empty(0, np.uint8)
        self._both = empty, empty

    def reserve(self, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        """The same tuple, unless one had to grow."""
        if self._both[0].size < partial_bytes:
            self._both = cupy.empty(1 << partial_bytes.bit_length(), np.uint8), self._both[1]
        if self._both[1].size < counters:
            self._both = self._both[0], cupy.zeros(1 << counters.bit_length(), np.uint32)
        return self._both


class _ByStream(threading.local):
    """Keyed by the stream object, since a handle can come back for another stream."""

    def __init__(self) -> None:
        self.areas: weakref.WeakKeyDictionary[Any, Areas] = weakref.WeakKeyDictionary()
        self.rooms: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Scratch:
    """The memory on one GPU of calls that are made one after another."""

    def __init__(self) -> None:
        # A call that waits has ended before the next begins, on whatever stream.
        self._waiting = Areas()
        self._by_stream = _ByStream()
        self._mailbox: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._flag: NDArray[np.uint8] | None = None
        self.is_owed = False  # whether a launch may still write there

    def waiting(self, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        before = self._waiting.reserve(0, 0)
        areas = self._waiting.reserve(partial_bytes, counters)
        if areas is not before:
            cupy.cuda.get_current_stream().synchronize()  # ready before another stream uses it
        return areas

    def on(self, stream: Any, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        if stream.ptr and stream.is_capturing():
            # A graph runs on any stream, beside anything else. Memory from the pool might still
            # be in use by work queued before the capture.
            with cupy.cuda.using_allocator(_fresh_memory):
                areas = Areas().reserve(partial_bytes, counters)
            kept.append(areas)
            return areas
        if (owned := self._by_stream.areas.get(stream)) is None:
            owned = self._by_stream.areas[stream] = Areas()
        return owned.reserve(partial_bytes, counters)

    def room(self, stream: Any, size: int) -> Any:
        """For what one pass of a call leaves to another."""
        rooms = self._by_stream.rooms
        if stream not in rooms or rooms[stream].size < size:
            rooms.pop(stream, None)  # first, so that the two need not fit together
            rooms[stream] = cupy.empty(size, np.uint8)
        return rooms[stream]

    def mailbox(self, size: int) -> NDArray[np.uint8]:
        if self._mailbox.size < size:
            self._mailbox = pinned(max(4096, 1 << size.bit_length()))
        return self._mailbox[:size]

    def flag(self) -> NDArray[np.uint8]:
        """A word that the last launch of a call changes once its results are there."""
        if self._flag is None:
            self._flag = pinned(8)
        return self._flag


def _map_host_memory(size: int) -> Any:
    flags = runtime.hostAllocMapped | runtime.hostAllocPortable
    return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size, flags), 0)


_pinned_pool = cupy.cuda.PinnedMemoryPool(_map_host_memory)  # freeing would stop the whole GPU
_fresh_memory = cupy.cuda.MemoryPool().malloc
