"""A GPU that is not there. Calls on it are checked, planned and compiled as on a real one.

Its arrays are NumPy's, laid out as a GPU's, and its kernels never run.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from latred.backends import backend
from latred.backends.cpu.launcher import runner
from latred.backends.cuda import gpu, nvrtc
from latred.backends.cuda.backend import CudaBackend
from latred.backends.plan import Plan
from latred.backends.protocol import Constant
from latred.storage import devices
from latred.storage.storage import address_of
from latred.workspace import scope

_FACTS = ("major", "minor", "multiProcessorCount", "sharedMemPerBlockOptin", "l2CacheSize")
MODELS = {
    "T4": (7, 5, 40, 64 << 10, 4 << 20),
    "A100": (8, 0, 108, 163 << 10, 40 << 20),
    "L40": (8, 9, 142, 99 << 10, 96 << 20),
    "H100": (9, 0, 132, 227 << 10, 50 << 20),
    "B200": (10, 0, 148, 227 << 10, 126 << 20),
    "RTX 5090": (12, 0, 170, 99 << 10, 96 << 20),
}
DEVICE = "cuda:0"


@contextmanager
def offline_gpu(model="H100"):
    """Yield a dict that gets each compiled source, with its cubin."""
    compiled, zeros = {}, devices.zeros

    def compile_only(self, source):
        compiled[source] = nvrtc.cached(source, self.architecture, Path.read_bytes)
        return gpu.Kernel(None, 256)

    def find_memory(self, plan, scratch, around):
        assert all(launch.buffer_bytes <= self.shared_bytes for launch in plan.launches)
        idle = Plan(plan.device)
        idle.areas = plan.areas
        return runner(idle, {}, around)

    def host_zeros(shape, dtype, device):
        return zeros(shape, dtype, "cpu")

    properties = dict(zip(_FACTS, MODELS[model], strict=True), name=model.encode())
    replacements = {
        gpu: {"runtime": SimpleNamespace(getDeviceProperties=lambda index: properties)},
        gpu.Gpu: {"_open": compile_only, "resident_blocks": lambda *_: 264},
        CudaBackend: {
            "runner": find_memory,
            "in_room": lambda self, scratch, size, work: work(np.zeros(size, np.uint8)),
            "constant": lambda self, array: Constant(array, address_of(array), True),
            "is_capturing": lambda self: False,
            "host_memory": lambda self, size: np.zeros(size, np.uint8),
            "copy": lambda self, target, source: None,
            "mark": lambda self, keeping: None,
            "synchronize": lambda self: None,
        },
        devices: {
            "gpu_count": lambda: 1,
            "resolve": lambda device: "cpu" if device == "cpu" else DEVICE,
            "of": lambda array: DEVICE,
            "library": lambda device: np,
            "current": lambda device: nullcontext(),
            "zeros": host_zeros,
            "empty": host_zeros,
        },
    }
    with ExitStack() as stack:
        stack.enter_context(scope())
        stack.callback(backend.cache_clear)
        for owner, members in replacements.items():
            stack.enter_context(patch.multiple(owner, **members))
        backend.cache_clear()
        yield compiled
