"""Running kernels on the CPU. ctypes releases the GIL for each call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import settings
from latred.backends import abi
from latred.backends.cpu import compiler
from latred.backends.cpu.scratch import Scratch
from latred.backends.protocol import Division, Launch
from latred.backends.sources import translation_unit
from latred.storage.storage import address_of

# Below this, waking a second thread costs about what it saves.
_BYTES_FOR_A_THREAD = 1 << 19


@cache
def _kernel(family: str, definitions: str) -> Any:
    function = compiler.load(translation_unit("cpu", family, definitions)).latred_kernel
    function.restype = None
    return function


@cache
def _pool() -> int | None:
    library = compiler.load(translation_unit("cpu", "pool", None))
    return ctypes.cast(library.latred_pool, ctypes.c_void_p).value


class CpuBackend:
    kind = "cpu"
    buffer_limit = 1 << 24
    has_matrix_unit = False

    def __init__(self) -> None:
        self.processor = compiler.processor()[0]
        self._scratch = Scratch()

    def load(self, family: str, definitions: str) -> Any:
        return _kernel(family, definitions)

    def divide(
        self, kernel: Any, length: int, segments: int, tile: int, longest: int, wanted: int
    ) -> Division:
        # The cut ignores the thread count, so that even an inexact Reducer's result does.
        return Division(max(1, -(-length // longest)), longest, longest)

    def runner(self, launches: Sequence[Launch], wait: bool) -> Callable[[], object]:
        steps = [self._step(launch) for launch in launches]
        return steps[0] if len(steps) == 1 else lambda: [step() for step in steps]

    def _step(self, launch: Launch) -> Callable[[], object]:
        threads = max(1, min(settings.threads(), launch.blocks, launch.work // _BYTES_FOR_A_THREAD))
        buffer_bytes = -(-launch.buffer_bytes // 64) * 64
        buffers = self._scratch.reserve("buffers", threads * buffer_bytes)
        job = abi.Job(
            arg=ctypes.addressof(launch.arg),
            pool=_pool() if threads > 1 else None,
            buffers=address_of(buffers),
            blocks=launch.blocks,
            threads=threads,
            buffer_bytes=buffer_bytes,
        )
        job.memory = [launch.arg, buffers]
        if launch.completion is not None:
            launch.partial = self._scratch.reserve("partial", launch.partial_bytes)
            counters = self._scratch.reserve("counters", 4 * launch.counters)
            launch.completion.partial = address_of(launch.partial)
            launch.completion.arrivals = address_of(counters)
            job.memory += [launch.partial, counters]
        return partial(launch.kernel, ctypes.byref(job))

    def mailbox(self, size: int) -> NDArray[np.uint8]:
        return self._scratch.reserve("mailbox", size)[:size]

    def upload(self, array: NDArray[Any]) -> Any:
        return array

    def keep_for_graph(self, memory: object) -> None:
        """There are no graphs on the CPU."""

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        """A CPU launch has ended when it returns."""
