"""Wrapping the arrays that users already have, without a copy."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from latred.storage import devices
from latred.storage.lattice import Domain, Lattice
from latred.storage.storage import Operand, Storage

_DLPACK_HOST = (1, 3)  # ordinary and pinned
_LEGACY_STREAM = 1


def storage_of(obj: Any, what: str) -> Storage:
    """Describe a field or an array. `what` names it in errors, as in "axpy: x"."""
    if isinstance(obj, Operand):
        return obj._storage
    if isinstance(obj, Storage):
        return obj
    if hasattr(obj, "latt_info"):
        return _from_pyquda(obj, what)
    refuse_mask(obj, what)
    if isinstance(obj, np.ndarray):
        return _from_array(np.asarray(obj), what, obj.flags.writeable)
    if is_cupy(obj):
        return _from_array(obj, what)
    try:
        return _from_protocol(obj, what)
    except (BufferError, RuntimeError) as error:
        raise ValueError(
            f"{what} cannot be shared without a copy: {error}. Pass a plain float32, float64 or "
            "complex array; for a tensor, as from .detach(), .resolve_conj() or .float()."
        ) from error


def refuse_mask(obj: object, what: str) -> None:
    if "numpy.ma" in sys.modules and isinstance(obj, np.ma.MaskedArray):  # it is slow to import
        raise TypeError(f"{what} has a mask, which would be ignored. Pass its .filled(0).")


def is_cupy(obj: object) -> bool:
    return "cupy" in sys.modules and isinstance(obj, sys.modules["cupy"].ndarray)


def is_on_gpu(obj: Any) -> bool:
    if isinstance(obj, Operand | Storage):
        return storage_of(obj, "").device != "cpu"
    if hasattr(obj, "__dlpack_device__"):
        return obj.__dlpack_device__()[0] not in _DLPACK_HOST
    return hasattr(obj, "__cuda_array_interface__")


def _from_array(array: Any, what: str, writable: bool = True, producer: Any = None) -> Storage:
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind not in "iub" and dtype.char not in "fdFD":
        raise TypeError(
            f"{what} has type {dtype}. Convert it to float32, float64, complex64 or complex128. "
            '(latred\'s "half" is a fixed-point format, made with .to(precision="half").)'
        )
    device = "cpu" if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"
    return Storage(array.view(), device, array.shape, dtype, writable=writable, producer=producer)


def _from_protocol(obj: Any, what: str) -> Storage:
    if getattr(obj, "is_neg", bool)():
        raise ValueError(f"{what} is a lazily negated tensor. Pass its .resolve_neg().")
    if is_on_gpu(obj):
        array = _from_gpu_protocol(obj, what)
        read_only = getattr(obj, "__cuda_array_interface__", {"data": (0, False)})["data"][1]
        return _from_array(array, what, not read_only, producer=obj)
    if hasattr(obj, "__dlpack__"):
        array = np.from_dlpack(obj)
    elif isinstance(obj, np.generic | bytes | str):
        array = None
    elif hasattr(obj, "__array_interface__"):
        array = np.asarray(obj)
    elif hasattr(obj, "__array__"):
        # This may be a copy, so it can serve as an input only.
        return _from_array(np.asarray(obj), what, writable=False)
    else:
        array = _from_buffer(obj)
    if array is None:
        raise TypeError(
            f"{what} is a {type(obj).__name__}. Pass a Field, or a NumPy, CuPy or DLPack array."
        )
    return _from_array(array, what, array.flags.writeable)


def _from_buffer(obj: Any) -> Any:
    try:
        return np.asarray(memoryview(obj))
    except TypeError:
        return None


def _from_gpu_protocol(obj: Any, what: str) -> Any:
    cupy = devices.library("cuda")
    if hasattr(obj, "__dlpack__"):
        with cupy.cuda.Device(obj.__dlpack_device__()[1]):
            return cupy.from_dlpack(obj)
    interface = obj.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{what} has a mask, which would be ignored. Fill the masked elements.")
    if interface.get("stream") == 0:
        raise ValueError(f"{what} names stream 0, which __cuda_array_interface__ forbids.")
    pointer = interface["data"][0]
    device = cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else None
    with cupy.cuda.Device(device):
        # Told of the stream, CuPy would make the host wait for it.
        quiet = SimpleNamespace(__cuda_array_interface__=interface | {"stream": None}, owner=obj)
        return cupy.asarray(quiet)


def _from_pyquda(field: Any, what: str) -> Storage:
    info = field.latt_info
    storage = storage_of(field.data, what)
    comm = info.mpi_comm if info.mpi_size > 1 else None
    lattice = Lattice(info.global_size, comm, info.grid_size)
    if lattice.origin != tuple(np.multiply(info.grid_coord, info.size)):
        raise ValueError(
            f"{what} numbers its ranks in another order. Use PyQUDA's default grid map."
        )

    full = hasattr(type(field), "even")
    domain = Domain(lattice, "full" if full else "even", field.L5 or None)
    array = storage.array.swapaxes(0, 1) if full and domain.ls else storage.array
    if array.shape[: len(domain.shape)] != domain.shape:
        raise ValueError(f"{what} is not in even-odd order. Pass its .data as a plain array.")
    site_shape = array.shape[len(domain.shape) :]
    for _ in range(2 - len(site_shape)):  # staggered fermions have no spin axis
        array, site_shape = array[(slice(None),) * len(domain.shape) + (None,)], (1, *site_shape)
    return replace(
        storage, array=array, shape=array.shape, site_shape=site_shape, domain=domain, comm=comm
    )


@contextmanager
def in_step(storages: Iterable[Storage]) -> Iterator[None]:
    """Order work on CuPy's current stream after the producers' work, and theirs after it."""
    foreign = [storage for storage in storages if storage.producer is not None]
    if not foreign:
        yield
        return
    cuda = devices.library("cuda").cuda
    with devices.current(foreign[0].device):
        ours = cuda.get_current_stream()
        handles = {_stream_of(storage.producer) for storage in foreign}
        known = handles - {None, "unknown", ours.ptr or _LEGACY_STREAM}
        theirs = [] if ours.ptr and ours.is_capturing() else [_borrowed(cuda, h) for h in known]
        for stream in theirs:
            ours.wait_event(stream.record())
        yield
        for stream in theirs:
            stream.wait_event(ours.record())
        if "unknown" in handles:
            ours.synchronize()


def _borrowed(cuda: Any, handle: Any) -> Any:
    return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _stream_of(producer: Any) -> int | str | None:
    """The producer's stream; None if it needs no ordering, "unknown" if it will not say."""
    torch = sys.modules.get("torch")
    if torch and isinstance(producer, torch.Tensor):
        return torch.cuda.current_stream(producer.device).cuda_stream or _LEGACY_STREAM
    if hasattr(producer, "__dlpack__"):
        devices.library("cuda").from_dlpack(producer)  # orders its work before ours
        return "unknown"
    stream: int | None = producer.__cuda_array_interface__.get("stream")
    return stream
