"""One GPU: the facts that launch shapes depend on, and its kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy
from cupy.cuda import driver, runtime

from latred.backends.cuda import nvrtc
from latred.backends.sources import translation_unit
from latred.storage.storage import Storage

_MAX_THREADS, _STATIC_SHARED, _MAX_DYNAMIC_SHARED = 0, 1, 8  # CUfunction_attribute
# Those whose float64 sums have been seen to be a chain of fmas. No document promises that order.
_ORDERED_MATRIX_UNITS = ("90",)


class Kernel(NamedTuple):
    function: Any
    threads: int


class Gpu:
    def __init__(self, device: str) -> None:
        self.index = int(device.removeprefix("cuda:"))
        self.backwards = False  # whether the last launch that can run backwards did so
        self.load = cache(self._load)
        properties = runtime.getDeviceProperties(self.index)
        self.processor: str = properties["name"].decode()
        self.shared_bytes: int = properties["sharedMemPerBlockOptin"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.architecture = f"{properties['major']}{properties['minor']}"
        self.cache_bytes: int = properties["l2CacheSize"]
        self.has_bulk_copies: bool = properties["major"] >= 9
        self.has_matrix_unit = self.architecture in _ORDERED_MATRIX_UNITS

    def _load(self, family: str, definitions: str) -> Kernel:
        return self._open(translation_unit("cuda", family, definitions))

    def _open(self, source: str) -> Kernel:
        with cupy.cuda.Device(self.index):
            runtime.free(0)  # gives a new thread its context
            function = nvrtc.load(source, self.architecture)
            spare = self.shared_bytes - driver.funcGetAttribute(_STATIC_SHARED, function.ptr)
            driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED, spare)
            return Kernel(function, driver.funcGetAttribute(_MAX_THREADS, function.ptr))

    def resident_blocks(self, kernel: Kernel, shared_bytes: int = 0) -> int:
        """How many blocks the whole GPU holds at once."""
        with cupy.cuda.Device(self.index):
            runtime.free(0)
            occupancy = driver.occupancyMaxActiveBlocksPerMultiprocessor
            each: int = occupancy(kernel.function.ptr, kernel.threads, shared_bytes)
        return each * self.multiprocessors

    def alignment(self, fields: Sequence[Storage]) -> int:
        return math.gcd(16, *(field.address for field in fields if not field.is_fixed))
