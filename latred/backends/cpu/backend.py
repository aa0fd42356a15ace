"""The CPU, as the layers above see it."""

from __future__ import annotations

import _ctypes
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from latred.backends.cpu import cxx, launcher, policies, shapes
from latred.backends.protocol import Constant
from latred.backends.sources import translation_unit
from latred.storage import devices
from latred.storage.storage import Storage, address_of
from latred.tuning.policy import CpuPolicy

_MAX_LOADED = 1024


class CpuBackend:
    policy_type: type = CpuPolicy
    runs_ahead = False

    default_policy, policy_knobs = policies.default_policy, policies.policy_knobs
    fused, site_kernel, halo_moves = shapes.fused, shapes.site_kernel, shapes.halo_moves
    block_product, block_update = shapes.block_product, shapes.block_update
    schedule, transfer = shapes.schedule, shapes.transfer
    runner, in_room = staticmethod(launcher.runner), staticmethod(launcher.in_room)

    def __init__(self) -> None:
        self.processor = cxx.processor()[0]

    def load(self, family: str, definitions: str, flags: tuple[str, ...] = ()) -> Any:
        return _kernel(family, definitions, flags)

    def alignment(self, fields: Sequence[Storage]) -> int:
        """Vector loads take any address, so one kernel serves all."""
        return 16

    def upload(self, array: NDArray[Any]) -> Any:
        return array

    def constant(self, array: NDArray[Any]) -> Constant:
        return Constant(array, address_of(array), True)

    def host_memory(self, size: int) -> Any:
        return devices.zeros((size,), "u1", devices.HOST)

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def mark(self, keeping: object) -> None:
        """A CPU launch has ended when it returns."""

    def follow(self, marker: object) -> None:
        """A CPU has no markers."""

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        """A CPU launch has ended when it returns."""

    def aside(self) -> AbstractContextManager[None]:
        return nullcontext()


@lru_cache(_MAX_LOADED)
def _kernel(family: str, definitions: str, flags: tuple[str, ...]) -> Any:
    """Its library is unloaded once neither this cache nor a prepared call has it."""
    # GCC leaves a stencil's complex arithmetic scalar, and three to five times slower than Clang.
    library = cxx.load(translation_unit("cpu", family, definitions), family == "site_kernel", flags)
    function = library.latred_kernel
    function.restype = None
    weakref.finalize(function, _ctypes.dlclose, library._handle).atexit = False
    return function
