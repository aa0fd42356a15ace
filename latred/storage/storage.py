"""Storage: all that an operation needs to know about one field."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latred.storage import devices
from latred.storage.lattice import Domain
from latred.storage.precision import CODE_TYPES, check_site_size, decoded_type

_pointer_at = ctypes.c_size_t.from_address
_OBJECT_HEADER = object.__basicsize__


def address_of(array: Any) -> int:
    """The address of an array's first element."""
    if isinstance(array, np.ndarray):
        # NumPy's ABI keeps it right behind the object header. array.ctypes takes ten times as long.
        return _pointer_at(id(array) + _OBJECT_HEADER).value
    return int(array.data.ptr)


@dataclass(eq=False)
class Storage:
    """Memory on one device, and its meaning.

    `array` holds the values. For half and quarter it holds the codes, as (planes, sites, chunk),
    and `scales` holds a float32 for each site.
    """

    array: Any
    device: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scales: Any = None
    site_shape: tuple[int, ...] | None = None
    domain: Domain | None = None
    comm: Any = None
    writable: bool = True
    producer: Any = None  # another library's GPU array, whose stream must be kept in step

    @classmethod
    def zeros(
        cls,
        shape: tuple[int, ...],
        site_shape: tuple[int, ...] | None,
        precision: str,
        is_complex: bool,
        device: str,
    ) -> Storage:
        dtype = decoded_type(precision, is_complex)
        if precision not in CODE_TYPES:
            return cls(devices.zeros(shape, dtype, device), device, shape, dtype, None, site_shape)
        if site_shape is None:
            raise ValueError(
                f"{precision} precision keeps a scale for each site, but a plain array has no "
                "sites. Wrap it with as_field(array, site_shape=...)."
            )
        parts = 1 + is_complex
        reals = parts * math.prod(site_shape)
        check_site_size(f"{precision} precision", reals)
        sites = math.prod(shape) // math.prod(site_shape)
        # A GPU thread loads up to 16 bytes of a site at once, and a CPU lane one element.
        # On the CPU, a cache line of padding keeps the planes out of each other's cache sets.
        chunk, padding = (parts, 32) if device == "cpu" else (math.gcd(reals, 8), 0)
        codes = devices.zeros(
            (reals // chunk, sites + padding, chunk), CODE_TYPES[precision], device
        )
        scales = devices.zeros((sites,), np.float32, device)
        return cls(codes[:, :sites], device, shape, dtype, scales, site_shape)

    def blank(self, precision: str | None = None, device: str | None = None) -> Storage:
        """Zeros with the same sites."""
        precision, device = precision or self.precision, device or self.device
        zeros = Storage.zeros(self.shape, self.site_shape, precision, self.is_complex, device)
        return replace(zeros, domain=self.domain, comm=self.comm)

    def copy(self, device: str | None = None) -> Storage:
        """A dense copy with the same bits."""
        if self.is_fixed:
            copy = self.blank(device=device)
            copy.set_codes(self.codes(), self.scales)
            return copy
        device = device or self.device
        values = devices.zeros(self.shape, self.dtype, device)
        source = self.array if device == self.device else self.array.astype(self.dtype, copy=False)
        devices.assign(values, source, device)
        return replace(self, array=values, device=device, writable=True, producer=None)

    def with_array(self, array: Any) -> Storage:
        return replace(self, array=array)

    def codes(self) -> Any:
        """The codes as (sites, reals), on their own device."""
        with devices.current(self.device):
            return self.array.transpose(1, 0, 2).copy().reshape(self.sites, self.site_reals)

    def set_codes(self, codes: Any, scales: Any) -> None:
        planes, sites, chunk = self.array.shape
        devices.assign(
            self.array.transpose(1, 0, 2), codes.reshape(sites, planes, chunk), self.device
        )
        devices.assign(self.scales, scales, self.device)

    def part(self, index: tuple[int, ...], domain: Domain | None = None) -> Storage:
        """A view of the sites at an index into the leading axes."""
        shape = self.shape[len(index) :]
        if not self.is_fixed:
            return replace(self, array=self.array[index], shape=shape, domain=domain)
        count = math.prod(shape) // self.site_elements
        start = count * int(np.ravel_multi_index(index, self.shape[: len(index)]))
        codes, scales = self.array[:, start : start + count], self.scales[start : start + count]
        return replace(self, array=codes, scales=scales, shape=shape, domain=domain)

    @property
    def is_fixed(self) -> bool:
        return self.scales is not None

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def parts(self) -> int:
        return 1 + self.is_complex

    @cached_property
    def precision(self) -> str:
        """One of the four precisions, or the name of an integer type."""
        if self.is_fixed:
            return "half" if self.array.dtype.itemsize == 2 else "quarter"
        if self.dtype.kind not in "fc":
            return self.dtype.name
        return "double" if self.dtype.itemsize == 8 * self.parts else "single"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def site_elements(self) -> int:
        """An array without sites counts each element as one."""
        return math.prod(self.site_shape or ())

    @property
    def site_reals(self) -> int:
        return self.site_elements * self.parts

    @property
    def sites(self) -> int:
        return self.size // self.site_elements

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes + (self.scales.nbytes if self.is_fixed else 0))

    @cached_property
    def address(self) -> int:
        return address_of(self.array)

    @property
    def scales_address(self) -> int:
        return address_of(self.scales)

    @cached_property
    def is_native(self) -> bool:
        """Whether a kernel can read each number where it lies."""
        dtype: np.dtype[Any] = self.array.dtype
        return dtype.isnative and self.address % dtype.alignment == 0

    @cached_property
    def is_dense(self) -> bool:
        return self.is_fixed or (self.is_native and bool(self.array.flags.c_contiguous))

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for two arguments that are the same field."""
        strides = () if self.is_dense else self.array.strides
        return self.address, self.shape, strides, self.array.dtype

    @cached_property
    def kind(self) -> str:
        """All that a prepared call depends on but the addresses. Text remembers its hash."""
        domain = self.domain and (self.domain, self.domain.lattice.origin)
        array = self.shape, self.array.strides, self.array.dtype.descr, self.parts, self.writable
        return repr((array, self.device, self.is_fixed, self.site_shape, domain, id(self.comm)))

    @cached_property
    def key(self) -> str:
        """Equal for two fields that a prepared call cannot tell apart."""
        return f"{self.address} {self.is_fixed and self.scales_address} {self.kind}"

    @cached_property
    def _rank_sizes(self) -> list[int]:
        return list(self.comm.allgather(self.size))

    def global_range(self) -> tuple[int, int]:
        """The elements on earlier ranks, and on all. For a plain array, the first use asks them."""
        if self.comm is None:
            return 0, self.size
        rank, ranks = self.comm.Get_rank(), self.comm.Get_size()
        sizes = [self.size] * ranks if self.domain else self._rank_sizes
        return sum(sizes[:rank]), sum(sizes)


class Operand:
    """What Field is to the layers below it."""

    _storage: Storage
    _key: str | None  # the storage's key, or None if a call needs more than a launch

    def _hold(self, storage: Storage) -> None:
        self._storage = storage
        self._key = storage.key if storage.producer is None else None
