"""A GPU, as the layers above see it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cupy.cuda import get_current_stream, runtime
from numpy.typing import NDArray

from latred.backends.cuda import block_shapes, launcher, policies, scratch, shapes, site_schedule
from latred.backends.cuda.gpu import Gpu
from latred.backends.plan import Launch
from latred.backends.protocol import Constant
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Fused
from latred.lazy import lazy
from latred.storage import waiting
from latred.storage.storage import address_of
from latred.tuning.policy import Policy


class CudaBackend(Gpu):
    policy_type: type = Policy
    runs_ahead = True

    default_policy, policy_knobs = policies.default_policy, policies.policy_knobs
    schedule = site_schedule.schedule
    site_kernel, halo_moves = shapes.site_kernel, shapes.halo_moves
    block_product, block_update = block_shapes.block_product, block_shapes.block_update
    transfer = block_shapes.transfer
    runner, in_room = launcher.runner, launcher.in_room

    def fused(self, work: Fused, policy: Any) -> Launch:
        threads = shapes.with_room_to_merge(work.tasks[0], policy.block_threads)
        if isinstance(functor := work.tasks[0].functor, SiteFunctor):
            return site_schedule.site_launch(self, work, functor, threads)
        return shapes.element_launch(self, work, policy, threads)

    def upload(self, array: NDArray[Any]) -> Any:
        with cupy.cuda.Device(self.index):
            return cupy.ndarray(
                array.shape, array.dtype, scratch.upload(array, get_current_stream())
            )

    def constant(self, array: NDArray[Any]) -> Constant:
        copy, is_filled = self.upload(array), not self.is_capturing()
        if is_filled:
            self.synchronize()
        return Constant(copy, copy.data.ptr, is_filled)

    def host_memory(self, size: int) -> Any:
        with cupy.cuda.Device(self.index):
            return scratch.pinned(size)

    def copy(self, target: Any, source: Any) -> None:
        stream, kind = get_current_stream(self.index), runtime.memcpyDefault
        runtime.memcpyAsync(address_of(target), address_of(source), source.nbytes, kind, stream.ptr)

    def mark(self, keeping: object) -> Any:
        with cupy.cuda.Device(self.index):
            return scratch.keep_until_now(keeping)

    def follow(self, marker: Any) -> None:
        if marker:
            with cupy.cuda.Device(self.index):
                get_current_stream().wait_event(marker)

    def is_capturing(self) -> bool:
        return scratch.is_capturing(get_current_stream(self.index))

    def synchronize(self) -> None:
        with cupy.cuda.Device(self.index):
            stream = get_current_stream()
            waiting.watch(runtime.streamQuery, stream.ptr)
            stream.synchronize()

    @contextmanager
    def aside(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index), self._stream_aside as stream:
            yield
            stream.synchronize()

    @lazy
    def _stream_aside(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)
