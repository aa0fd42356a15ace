"""Wrapping the arrays that users already have, without a copy."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.geometry.domain import Domain, Subset
from latred.geometry.lattice import Lattice, Order
from latred.storage import devices
from latred.storage.owners import InterfaceOwner, Owner, TensorOwner, in_step
from latred.storage.storage import Operand, Origin, Storage, address_of

# DLPack's kinds of device.
_HOST_KINDS, _CUDA_KINDS = (1, 3), (2, 13)
_OTHER_KINDS = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 11: "ROCm", 14: "oneAPI"}
_ELEMENTS = "float32, float64, complex64 or complex128"


def storage_of(obj: Any, what: str) -> Storage:
    """Describe a field or an array. `what` names it in errors, as in "axpy: x"."""
    if type(obj) is np.ndarray:
        return _from_array(obj, what, obj.flags.writeable)
    if isinstance(obj, Operand):
        return obj._storage
    if isinstance(obj, Storage):
        return obj
    if is_cupy(obj):
        return _from_array(obj, what)
    if hasattr(obj, "latt_info"):
        return _from_pyquda(obj, what)
    refuse_mask(obj, what)
    if isinstance(obj, np.ndarray):
        return _from_array(np.asarray(obj), what, obj.flags.writeable)
    try:
        return _from_tensor(obj, what) if is_tensor(obj) else _from_protocol(obj, what)
    except (BufferError, RuntimeError) as error:
        raise ValueError(
            f"{what} cannot be shared without a copy: {error}. Pass a plain array of {_ELEMENTS}."
        ) from error


def communicator_of(obj: Any) -> Any:
    """That of a field, which need not be one that can be wrapped."""
    if isinstance(obj, Operand):
        return obj._storage.comm
    info = getattr(obj, "latt_info", None)
    return info.mpi_comm if info and info.mpi_size > 1 else None


def device_of(obj: Any) -> str:
    """That of a field with a communicator."""
    return obj._storage.device if isinstance(obj, Operand) else devices.of(obj.data)


def host_values(obj: Any, what: str) -> NDArray[Any]:
    """Numbers from anywhere, nested lists included, as a NumPy array that may be a copy."""
    if type(obj) is np.ndarray:
        return obj
    if isinstance(obj, list | tuple):
        plain = int | float | complex | np.generic
        rows = [x if isinstance(x, plain) else host_values(x, what) for x in obj]
        try:
            return np.array(rows)
        except ValueError:
            raise ValueError(f"{what} has entries of unlike shapes. Give them all one.") from None
    refuse_hidden(obj, what)
    if is_tensor(obj):
        _check_tensor(obj, what)
        is_short = obj.is_floating_point() and obj.itemsize < 4
        obj = obj.detach().float() if is_short else obj
    elif not is_on_gpu(obj, what):
        return np.asarray(obj)
    storage = storage_of(obj, what)
    with in_step([storage]):
        return devices.to_host(storage.array)


def refuse_mask(obj: object, what: str) -> None:
    if "numpy.ma" in sys.modules and isinstance(obj, np.ma.MaskedArray):  # it is slow to import
        raise TypeError(f"{what} has a mask, which would be ignored. Pass its .filled(0).")


def refuse_hidden(obj: Any, what: str) -> None:
    """Like refuse_mask, but only if the mask hides something."""
    if "numpy.ma" in sys.modules and isinstance(obj, np.ma.MaskedArray) and np.ma.is_masked(obj):
        refuse_mask(obj, what)


def is_cupy(obj: object) -> bool:
    return "cupy" in sys.modules and isinstance(obj, sys.modules["cupy"].ndarray)


def is_tensor(obj: object) -> bool:
    return "torch" in sys.modules and isinstance(obj, sys.modules["torch"].Tensor)


def has_tangent(tensor: Any) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def is_on_gpu(obj: Any, what: str) -> bool:
    """An array on any other accelerator is refused."""
    if isinstance(obj, Operand | Storage):
        return storage_of(obj, what).device != devices.HOST
    if is_tensor(obj) and obj.device.type not in ("cpu", "cuda"):
        raise _foreign_device(what, obj.device.type)
    if not hasattr(obj, "__dlpack_device__"):
        return hasattr(obj, "__cuda_array_interface__")
    kind = int(obj.__dlpack_device__()[0])
    if kind not in _HOST_KINDS + _CUDA_KINDS:
        raise _foreign_device(what, _OTHER_KINDS.get(kind, f"DLPack type {kind}"))
    return kind in _CUDA_KINDS


def _foreign_device(what: str, name: str) -> TypeError:
    return TypeError(f"{what} is on a {name} device. Move it to the CPU or to an NVIDIA GPU.")


def _from_array(
    array: Any,
    what: str,
    writable: bool = True,
    owner: Owner | None = None,
    origin: Origin = "array",
) -> Storage:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype.char not in "fdFD" and dtype.kind not in "iub":
        raise _wrong_type(what, dtype)
    view, device = array.view(), devices.of(array)
    return Storage(view, device, array.shape, dtype, writable=writable, owner=owner, origin=origin)


def _wrong_type(what: str, dtype: object) -> TypeError:
    half = ' latred\'s "half" is a fixed-point format, which only its own fields have.'
    return TypeError(
        f"{what} has type {dtype}. Convert it to {_ELEMENTS}." + half * ("float16" in str(dtype))
    )


def _check_tensor(tensor: Any, what: str) -> None:
    """Its memory must be its value, and nothing may be waiting for a gradient."""
    is_on_gpu(tensor, what)
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{what} requires a gradient, which latred does not compute. Pass its .detach(), or "
            "work under torch.no_grad()."
        )
    if has_tangent(tensor):
        raise ValueError(
            f"{what} carries a forward-mode gradient, which latred does not compute. Pass its "
            ".detach()."
        )
    if tensor.is_conj() or tensor.is_neg():
        lazy, way_out = ("conjugated", "conj") if tensor.is_conj() else ("negated", "neg")
        raise ValueError(f"{what} is a lazily {lazy} tensor. Pass its .resolve_{way_out}().")


def _from_tensor(tensor: Any, what: str) -> Storage:
    _check_tensor(tensor, what)
    alias, owner = tensor.detach(), TensorOwner(tensor)
    if tensor.is_cuda:
        return _from_array(_from_gpu_protocol(alias, what), what, owner=owner, origin="tensor")
    # Older NumPy and PyTorch lose DLPack's writeable flag, and .numpy() would forbid resizing.
    try:
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    except TypeError:
        raise _wrong_type(what, tensor.dtype) from None
    if not tensor.numel():
        return _from_array(np.empty(tensor.shape, dtype), what, owner=owner, origin="tensor")
    if not tensor.data_ptr():
        raise ValueError(f"{what} is a tensor with no memory. Pass one that holds its values.")
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "shape": tuple(tensor.shape),
        "strides": tuple(dtype.itemsize * stride for stride in tensor.stride()),
        "typestr": dtype.str,
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=alias))
    return _from_array(array, what, owner=owner, origin="tensor")


def _from_protocol(obj: Any, what: str) -> Storage:
    if is_on_gpu(obj, what):
        array = _from_gpu_protocol(obj, what)
        read_only = getattr(obj, "__cuda_array_interface__", {"data": (0, False)})["data"][1]
        owner = Owner(obj) if hasattr(obj, "__dlpack__") else InterfaceOwner(obj)
        return _from_array(array, what, not read_only, owner, "other")
    if hasattr(obj, "__dlpack__"):
        array = np.from_dlpack(obj)
    elif isinstance(obj, np.generic | bytes | str):
        array = None
    elif hasattr(obj, "__array_interface__"):
        array = np.asarray(obj)
    elif hasattr(obj, "__array__"):
        # This may be a copy, so it can serve as an input only.
        refuse_mask(array := np.asanyarray(obj), what)
        return _from_array(np.asarray(array), what, writable=False, origin="other")
    else:
        array = _from_buffer(obj)
    if array is None:
        raise TypeError(
            f"{what} is a {type(obj).__name__}. Pass a Field, or a NumPy, CuPy or DLPack array."
            + " For a batch, pass a list." * isinstance(obj, Iterator)
        )
    return _from_array(array, what, array.flags.writeable, origin="other")


def _from_buffer(obj: Any) -> Any:
    try:
        return np.asarray(memoryview(obj))
    except TypeError:
        return None


def _from_gpu_protocol(obj: Any, what: str) -> Any:
    if not devices.gpu_count():
        raise ValueError(
            f"{what} is on a CUDA device, but CuPy finds none. Install latred's cuda12 or cuda13 "
            "extra, or move it to the CPU."
        )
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
    storage = replace(storage_of(field.data, what), origin="other")
    comm = communicator_of(field)
    is_lexico = type(info).__name__ == "LexicoInfo"
    order: Order = "lexicographic" if is_lexico else "even-odd"
    lattice = Lattice(info.global_size, comm, info.grid_size, order)
    places = {comm.Get_rank() if comm else 0: info.grid_coord}
    if comm and (grid := sys.modules.get("pyquda_comm")):  # which lets all ranks decide alike
        places |= {rank: grid.getCoordFromRank(rank) for rank in range(info.mpi_size)}
    if any(np.ravel_multi_index(place, lattice.grid) != rank for rank, place in places.items()):
        raise ValueError(
            f"{what} numbers its ranks in another order. Use PyQUDA's default grid map."
        )

    full = hasattr(type(field), "even")
    subset = "full" if full or is_lexico else _parity_of(field.data, storage)
    domain = Domain(lattice, subset, field.L5 or None)
    array = storage.array.swapaxes(0, 1) if full and domain.ls else storage.array
    if array.shape[: len(domain.shape)] != domain.shape:
        raise ValueError(f"{what} is not in even-odd order. Pass its .data as a plain array.")
    site_shape = array.shape[len(domain.shape) :]
    for _ in range((2 - len(site_shape)) * storage.is_complex):  # a spinor has spin and colour
        array, site_shape = array[(slice(None),) * len(domain.shape) + (None,)], (1, *site_shape)
    return replace(
        storage, array=array, shape=array.shape, site_shape=site_shape, domain=domain, comm=comm
    )


def _parity_of(data: Any, half: Storage) -> Subset:
    """PyQUDA's Half fields record none, but its `.odd` is a view of a second half."""
    base = data._base if is_tensor(data) else data.base
    if not isinstance(base, type(data)) or not half.size:
        return "even"
    start = base.data_ptr() if is_tensor(base) else address_of(base)
    is_pair = base.nbytes == 2 * half.nbytes or base.shape[1:] == (2, *half.shape)
    return "odd" if is_pair and (half.address - start) // half.nbytes % 2 else "even"
