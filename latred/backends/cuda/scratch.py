"""Working memory on a GPU, arranged so that no two launches which may overlap share any."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

# A graph may be replayed at any time, and CuPy does not say when one is gone.
kept_for_graphs: list[object] = []


class Areas:
    """Partials, and the counters that every launch leaves at zero. Both only grow."""

    def __init__(self) -> None:
        self.partial = self.counters = cupy.empty(0, np.uint8)

    def reserve(self, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        if self.partial.size < partial_bytes:
            self.partial = cupy.empty(1 << partial_bytes.bit_length(), np.uint8)
        if self.counters.size < counters:
            self.counters = cupy.zeros(1 << counters.bit_length(), np.uint32)
        return self.partial, self.counters


def pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that kernels can read and write at the same address."""
    flags = cupy.cuda.runtime.hostAllocMapped | cupy.cuda.runtime.hostAllocPortable
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size, flags), 0)
    return np.frombuffer(memory, np.uint8, size)


class Scratch(threading.local):
    """One thread's memory on one GPU."""

    def __init__(self) -> None:
        # A call that waits has ended before this thread's next begins, on whatever stream.
        self._waiting: Areas | None = None
        # Keyed by the stream object, since a handle can come back for another stream.
        self._by_stream: weakref.WeakKeyDictionary[Any, Areas] = weakref.WeakKeyDictionary()
        self._mailbox: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._flag: NDArray[np.uint8] | None = None

    def waiting(self, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        self._waiting = self._waiting or Areas()
        old_counters = self._waiting.counters
        areas = self._waiting.reserve(partial_bytes, counters)
        if areas[1] is not old_counters:
            cupy.cuda.get_current_stream().synchronize()  # zeroed before any other stream's turn
        return areas

    def on(self, stream: Any, partial_bytes: int, counters: int) -> tuple[Any, Any]:
        if stream.ptr and stream.is_capturing():
            # A graph runs on any stream, beside anything else. Memory from the pool might still
            # be in use by work queued before the capture.
            with cupy.cuda.using_allocator(_fresh_memory):
                areas = Areas().reserve(partial_bytes, counters)
            kept_for_graphs.append(areas)
            return areas
        if (owned := self._by_stream.get(stream)) is None:
            owned = self._by_stream[stream] = Areas()
        return owned.reserve(partial_bytes, counters)

    def mailbox(self, size: int) -> NDArray[np.uint8]:
        if self._mailbox.size < size:
            self._mailbox = pinned(max(4096, 1 << size.bit_length()))
        return self._mailbox[:size]

    def flag(self) -> NDArray[np.uint32]:
        """1 while no launch of this thread owes it a result."""
        if self._flag is None:
            self._flag = pinned(64)
            self._flag.view(np.uint32)[0] = 1
        return self._flag.view(np.uint32)


_fresh_memory = cupy.cuda.MemoryPool().malloc
