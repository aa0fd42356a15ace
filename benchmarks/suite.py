"""The asv suite: each family of operations, by latred and by each installed peer."""

import itertools
import sys
import tracemalloc

import numpy as np

import latred
from latred import blas
from latred.bench import peers, timing
from latred.bench.cases import CASES, ON_PLAIN_ARRAYS, Setting

from . import regions

PLAIN = ["double", "single"]
PRECISIONS = [*PLAIN, "half", "quarter"]
SMALL = ["4x4x4x4", "8x8x8x8", "16x16x16x16"]
LARGE = [*SMALL, "24x24x24x48"]


def runners(*peer_names):
    """Each device with latred, and with each of these peers that is installed for it."""
    return [
        f"{device}: {name}"
        for device in latred.available_devices()[:2]
        for name in ("latred", *peer_names)
        if name in ("latred", "single calls", *peers.installed(device))
    ]


class _Family:
    param_names = ("operation", "lattice", "precision", "runner")

    def setup(self, operation, lattice, precision, runner):
        self.device, name = runner.split(": ")
        setting = Setting(tuple(map(int, lattice.split("x"))), precision, self.device)
        if not setting.is_plain and (
            operation in ON_PLAIN_ARRAYS or name in peers.installed(self.device)
        ):
            raise NotImplementedError
        self.case = CASES[operation](setting)
        forms = self.case.forms(name).get(name)
        if not forms:
            raise NotImplementedError
        self.call = timing.fastest(forms, self.device)

    def time_call(self, *_):
        self.call()

    def track_bandwidth(self, *_):
        return self.case.bytes / timing.side_by_side({"": [self.call]}, self.device, 0.1)[""] / 1e9

    track_bandwidth.unit = "GB/s"

    def track_peak_memory(self, *_):
        """What one call allocates on its device, beyond its arguments."""
        if self.device == "cpu":
            return _peak_on_cpu(self.call) + _peak_in_torch(self.call)
        return _peak_in_cupy(self.call) + _peak_in_torch(self.call)

    track_peak_memory.unit = "bytes"


def _peak_on_cpu(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _peak_in_cupy(call):
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        call()
    return pool.total_bytes()


def _peak_in_torch(call):
    """PyTorch has allocators of its own."""
    if (torch := sys.modules.get("torch")) is None:
        return 0
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes), default=0)


class Blas(_Family):
    params = (
        ["norm2", "c_dot_product", "axpy", "axpy_norm"],
        LARGE,
        PRECISIONS,
        runners("NumPy", "SciPy BLAS", "CuPy", "ReductionKernel", "cuBLAS", "PyTorch", "CUB"),
    )


class Fused(_Family):
    params = (
        ["heavy_quark_residual_norm", "quadruple_cg3_update_norm", "cg.iteration"],
        LARGE,
        PRECISIONS,
        runners(),
    )


class Batch(_Family):
    params = (["batch"], SMALL, PRECISIONS, runners("single calls"))


class Block(_Family):
    params = (
        ["block.c_dot_product", "block.caxpy"],
        SMALL,
        PRECISIONS,
        runners("NumPy", "SciPy BLAS", "CuPy", "cuBLAS", "PyTorch"),
    )


class TimeSlice(_Family):
    params = (["timeslice.norm2"], LARGE, PRECISIONS, runners("NumPy", "CuPy", "PyTorch"))


class Generic(_Family):
    params = (list(ON_PLAIN_ARRAYS), LARGE, PLAIN, runners("NumPy", "CuPy", "PyTorch"))


class Solver(_Family):
    params = (["cg"], SMALL[:2], PRECISIONS[:3], runners("NumPy", "CuPy"))


class OutsideValues:
    """A short call that watches ten numbers, two arrays and three helpers, beside a built-in."""

    param_names = ("body",)
    params = (["watched", "built-in"],)

    def setup(self, body):
        a, b, c, d, e, f, g, h, i, j = (1 + k / 8 for k in range(10))
        weights, offsets = np.arange(4.0), np.eye(3)

        def polynomial(x):
            return (a * x + b) * x + c

        def damped(x):
            return d * np.sqrt(x * x + e)

        def weighted(x):
            return weights.sum() * x + offsets.trace()

        def watched(x):
            return blas.norm2(f * polynomial(x) + g * damped(x) + h * weighted(x) + i * x + j)

        self.call, self.x = latred.fused(watched) if body == "watched" else blas.norm2, np.ones(16)
        self.call(self.x)

    def time_call(self, _):
        self.call(self.x)


class _Regional:
    param_names = ("operation", "runner")

    def setup(self, operation, runner):
        self.device, name = runner.split(": ")
        if name != "latred" and (name == "NumPy") != (self.device == "cpu"):
            raise NotImplementedError
        ours, theirs, _ = regions.cases(self.device)[operation]()
        self.call = timing.fastest([ours] if name == "latred" else theirs, self.device)

    def time_call(self, *_):
        self.call()


class Slices(_Regional):
    params = (list(regions.cases("cpu"))[:3], runners("NumPy", "PyTorch"))


class Aggregates(_Regional):
    params = (list(regions.cases("cpu"))[3:], runners("NumPy", "PyTorch"))
