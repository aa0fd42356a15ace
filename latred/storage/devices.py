"""Device names, and the array library of each device. CuPy is imported on first need."""

from __future__ import annotations

import math
import os
import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from latred.float_mode import default_arithmetic
from latred.storage import waiting

HOST = "cpu"

# What may be used at any time: by a graph, as CuPy does not say when one is gone, or by a kernel
# that nobody waited for.
kept: list[object] = []


@cache
def gpu_count() -> int:
    """How many GPUs CuPy finds; 0 without CuPy or a driver."""
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return 0


def resolve(device: str | None) -> str:
    """Return "cpu" or "cuda:N". "cuda" is the current GPU."""
    if device is None:
        name = os.environ.get("LATRED_DEVICE") or ("cuda" if gpu_count() else "cpu")
    else:
        name = str(device)  # which also takes a torch.device
    if name == "cpu":
        return name
    origin = "LATRED_DEVICE" if device is None else "device"
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f'{origin} is {name!r}. Use "cpu", "cuda" or "cuda:N".')
    if int(match[1] or 0) >= gpu_count():
        raise ValueError(
            f'{origin} is {name!r}, but CuPy finds {gpu_count()} GPUs. Use "cpu", or install '
            "latred's cuda12 or cuda13 extra on a machine that has one."
        )
    return f"cuda:{int(match[1] or library(name).cuda.runtime.getDevice())}"


def select(device: str | None) -> str:
    """Resolve a device, and make it current for good.

    CuPy returns to the current GPU after any work on another, and CUDA then makes a context there.
    """
    if (name := resolve(device)) != HOST:
        library(name).cuda.Device(int(name[5:])).use()
    return name


def is_present(device: str) -> bool:
    return device == HOST or int(device.removeprefix("cuda:")) < gpu_count()


def of(array: Any) -> str:
    """The device of a NumPy or CuPy array."""
    return HOST if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"


def public_name(device: str) -> str:
    """The shortest name that resolves to this device."""
    return "cuda" if device != "cpu" and resolve("cuda") == device else device


def available_devices() -> list[str]:
    """The names of the devices here: "cpu", and then each GPU that CuPy finds.

    Examples
    --------
    >>> latred.available_devices()[0]
    'cpu'
    """
    return ["cpu", *(public_name(f"cuda:{index}") for index in range(gpu_count()))]


def library(device: str) -> Any:
    """NumPy or CuPy."""
    if device == "cpu":
        return np
    import cupy

    return cupy


def current(device: str) -> AbstractContextManager[object]:
    """Make the device current, as CuPy needs for its own operations."""
    return nullcontext() if device == "cpu" else library(device).cuda.Device(int(device[5:]))


def zeros(shape: tuple[int, ...], dtype: DTypeLike, device: str) -> Any:
    """Allocate zeros. On the CPU they start on a cache line, so that no vector straddles two."""
    if device != "cpu":
        return _on_gpu("zeros", shape, dtype, device)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def empty(shape: tuple[int, ...], dtype: DTypeLike, device: str) -> Any:
    if device == HOST:
        return zeros(shape, dtype, device)
    return _on_gpu("empty", shape, dtype, device)


def _on_gpu(maker: str, shape: tuple[int, ...], dtype: DTypeLike, device: str) -> Any:
    """A graph goes on using what was made while it was captured, even if that was a temporary."""
    with current(device):
        array = getattr(library(device), maker)(shape, dtype)
        if (stream := library(device).cuda.get_current_stream()).ptr and stream.is_capturing():
            kept.append(array)
    return array


def to_host(array: Any) -> NDArray[Any]:
    """Return a NumPy array as it is, and a copy of a CuPy array."""
    if waiting.checks and hasattr(array, "get"):
        cuda = library("cuda").cuda
        waiting.watch(cuda.runtime.streamQuery, cuda.get_current_stream(array.device.id).ptr)
    values: NDArray[Any] = array.get() if hasattr(array, "get") else np.asarray(array)
    return values


def assign(target: Any, source: Any, device: str) -> None:
    """Copy an array from any device into one on this device."""
    with current(device), default_arithmetic():
        target[...] = to_host(source) if device == "cpu" else library(device).asarray(source)
