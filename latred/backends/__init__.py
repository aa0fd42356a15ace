"""The back ends: each compiles kernels, launches them and owns their scratch memory."""

from functools import cache

from latred.backends.cpu.launcher import CpuBackend
from latred.backends.protocol import Backend


@cache
def backend(device: str) -> Backend:
    """The back end of "cpu" or "cuda:N". Only the second imports CuPy."""
    if device == "cpu":
        return CpuBackend()
    from latred.backends.cuda.launcher import CudaBackend

    return CudaBackend(int(device.removeprefix("cuda:")))
