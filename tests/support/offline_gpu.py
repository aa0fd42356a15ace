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

MODELS = {
    "H100": {"major": 9, "minor": 0, "multiProcessorCount": 132, "sharedMemPerBlockOptin": 232448},
    "T4": {"major": 7, "minor": 5, "multiProcessorCount": 40, "sharedMemPerBlockOptin": 65536},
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
        idle = Plan(plan.device)
        idle.areas = plan.areas
        return runner(idle, {}, around)

    def host_zeros(shape, dtype, device):
        return zeros(shape, dtype, "cpu")

    properties = MODELS[model] | {"name": model.encode()}
    replacements = {
        gpu: {"runtime": SimpleNamespace(getDeviceProperties=lambda index: properties)},
        gpu.Gpu: {"_open": compile_only, "resident_blocks": lambda *_: 264},
        CudaBackend: {
            "runner": find_memory,
            "constant": lambda self, array: Constant(array, address_of(array), True),
            "is_capturing": lambda self: False,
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
