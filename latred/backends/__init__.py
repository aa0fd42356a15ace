"""The back ends: each compiles kernels, chooses their launch shapes, and runs them."""

from functools import cache

from latred.backends.cpu.backend import CpuBackend
from latred.backends.protocol import Backend
from latred.storage.devices import HOST


@cache
def backend(device: str) -> Backend:
    """The back end of "cpu" or "cuda:N". Only the second imports CuPy."""
    if device == HOST:
        return CpuBackend()
    from latred.backends.cuda.backend import CudaBackend

    return CudaBackend(device)
