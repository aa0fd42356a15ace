"""Storage: all that an operation needs to know about one field."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from latred.geometry.domain import Domain
from latred.lazy import lazy
from latred.storage import devices
from latred.storage.owners import Owner
from latred.storage.precision import CODE_TYPES, check_site_size, decoded_type

# What the caller passed: a Field, a NumPy or CuPy array, a PyTorch tensor, or anything else.
Origin: TypeAlias = Literal["field", "array", "tensor", "other"]

word_at = ctypes.c_size_t.from_address
ARRAY_DATA = object.__basicsize__
_serials = itertools.count(1)
_as_text = lru_cache(1024)(repr)  # text remembers its hash


def address_of(array: Any) -> int:
    """The address of an array's first element."""
    if isinstance(array, np.ndarray):
        # NumPy's ABI keeps it right behind the object header. array.ctypes takes ten times as long.
        return word_at(id(array) + ARRAY_DATA).value
    return int(array.data.ptr)


if address_of(_probe := np.empty(1)) != _probe.ctypes.data:
    raise ImportError("latred does not know how this Python and NumPy lay out an array object.")


@dataclass(eq=False)
class Storage:
    """Memory on one device, and its meaning.

    `array` holds the values. For half and quarter it holds the codes, as (planes, sites, chunk),
    and `scales` holds a float32 for each site. In a view with a gap between its two parities, the
    sites take two axes.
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
    owner: Owner | None = None
    rank_sizes: Sequence[int] | None = None  # of all ranks' shares of a plain array
    in_planes: bool = False  # whether it was given that layout, and so hands it on
    origin: Origin = "field"
    holds_sums: bool = False  # an array for each segment, which all of its sites read

    def __post_init__(self) -> None:
        self.address = address_of(self.array)

    @classmethod
    def zeros(
        cls,
        shape: tuple[int, ...],
        site_shape: tuple[int, ...] | None,
        precision: str,
        is_complex: bool,
        device: str,
        is_cleared: bool = True,
        in_planes: bool = False,
        make: Callable[[tuple[int, ...], Any, str], Any] | None = None,
        **place: Any,
    ) -> Storage:
        """`place` has any of the domain, the communicator and the ranks' sizes."""
        dtype = decoded_type(precision, is_complex)
        make = make or (devices.zeros if is_cleared else devices.empty)
        if precision not in CODE_TYPES and in_planes and site_shape is not None:
            lattice, axes = shape[: len(shape) - len(site_shape)], range(len(site_shape))
            stride = dense_plane_stride(sites := math.prod(lattice), device)
            array = make((*site_shape, stride), dtype, device)[..., :sites]
            array = np.moveaxis(array.reshape(site_shape + lattice), axes, range(-len(axes), 0))
            return cls(array, device, shape, dtype, None, site_shape, in_planes=True, **place)
        if precision not in CODE_TYPES:
            return cls(make(shape, dtype, device), device, shape, dtype, None, site_shape, **place)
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
        chunk = parts if device == "cpu" else math.gcd(reals, 8)
        planes = reals // chunk, dense_plane_stride(sites, device), chunk
        codes, scales = (
            make(planes, CODE_TYPES[precision], device),
            make((sites,), np.float32, device),
        )
        return cls(codes[:, :sites], device, shape, dtype, scales, site_shape, **place)

    def maker(self) -> Callable[[], Storage]:
        """A function that makes others like it, whose values are yet to be written."""
        kind = self.shape, self.site_shape, self.precision, self.is_complex, self.device
        place = {"domain": self.domain, "comm": self.comm, "rank_sizes": self.rank_sizes}
        make = partial(Storage.zeros, *kind, False, self.in_planes, None, **place)
        if self.is_fixed or self.in_planes or self.owner or not self.array.flags.c_contiguous:
            return make
        wrap, blank = self.wrapper(), partial(devices.empty, self.shape, self.dtype, self.device)
        return lambda: wrap(blank())

    def wrapper(self) -> Callable[[Any], Storage]:
        """A quick way to give its meaning to other arrays of its shape, strides, type and flags."""
        shared = {field.name: getattr(self, field.name) for field in fields(self)} | {"array": None}
        kind, alignment, size = self.kind, self.address % 16, self.span[1] - self.span[0]

        def wrap(array: Any) -> Storage:
            other, address = object.__new__(Storage), address_of(array)
            other.__dict__ = shared | {"array": array, "address": address}
            if address % 16 == alignment and array.flags.c_contiguous:
                other.__dict__.update(kind=kind, span=(address, address + size))
            return other

        return wrap

    def blank(
        self, precision: str | None = None, device: str | None = None, in_planes: bool = False
    ) -> Storage:
        """Zeros with the same sites."""
        precision, device = precision or self.precision, device or self.device
        place = {"domain": self.domain, "comm": self.comm, "rank_sizes": self.rank_sizes}
        return Storage.zeros(
            self.shape,
            self.site_shape,
            precision,
            self.is_complex,
            device,
            True,
            in_planes,
            **place,
        )

    def copy(self, device: str | None = None) -> Storage:
        """A dense copy with the same bits."""
        if self.is_fixed:
            copy = self.blank(device=device)
            if copy.device == self.device:
                copy.assign(self)
            else:
                copy.set_codes(self.codes(), self.scales)
            return copy
        device = device or self.device
        values = devices.empty(self.shape, self.dtype, device)
        source = self.array if device == self.device else self.array.astype(self.dtype, copy=False)
        devices.assign(values, source, device)
        return replace(
            self, array=values, device=device, writable=True, owner=None, in_planes=False
        )

    def codes(self) -> Any:
        """The codes as (sites, reals), on their own device."""
        with devices.current(self.device):
            return np.moveaxis(self.array, 0, -2).copy().reshape(self.sites, self.site_reals)

    def set_codes(self, codes: Any, scales: Any) -> None:
        by_site = np.moveaxis(self.array, 0, -2)
        devices.assign(by_site, codes.reshape(by_site.shape), self.device)
        devices.assign(self.scales, scales.reshape(self.scales.shape), self.device)

    def assign(self, source: Storage) -> None:
        """Take the bits of another of this shape, precision and device."""
        pairs = (self.array, source.array), (self.scales, source.scales)
        for ours, theirs in pairs[: 1 + self.is_fixed]:
            shape = max(ours.shape, theirs.shape, key=len)  # that with any gap
            devices.assign(ours.reshape(shape), theirs.reshape(shape), self.device)

    def view_at(self, index: tuple[int, ...], domain: Domain | None = None) -> Storage:
        """A view of the sites at an index into the leading axes."""
        shape = self.shape[len(index) :]
        if self.is_fixed:
            count = math.prod(shape) // self.site_elements
            start = count * int(np.ravel_multi_index(index, self.shape[: len(index)]))
            half, start = divmod(start, self.scales.shape[-1])
            sites = (*(half,) * (self.scales.ndim - 1), slice(start, start + count))
            array, scales = self.array[(slice(None), *sites)], self.scales[sites]
        else:
            array, scales = self.array[(*index, ...)], None
        kept = self.comm, self.writable, self.owner, None, self.in_planes
        return Storage(
            array, self.device, shape, self.dtype, scales, self.site_shape, domain, *kept
        )

    def fifth_slice(self, s: int, domain: Domain) -> Storage:
        """A view of one slice of the fifth dimension, whose sites are `domain`."""
        if len(domain.parities) == 1:
            return self.view_at((s,), domain)
        view = replace(self, shape=self.shape[:1] + self.shape[2:], domain=domain)
        if not self.is_fixed:
            return replace(view, array=self.array[:, s])
        planes, _, chunk = self.array.shape
        codes = self.array.reshape(planes, 2, self.shape[1], -1, chunk)[:, :, s]
        return replace(view, array=codes, scales=self.scales.reshape(2, self.shape[1], -1)[:, s])

    @property
    def is_fixed(self) -> bool:
        return self.scales is not None

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def parts(self) -> int:
        return 1 + self.is_complex

    @lazy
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
    def row_shape(self) -> tuple[int, ...]:
        """That of a site or, without sites, of an entry along the first axis."""
        return self.shape[1:] if self.site_shape is None else self.site_shape

    @property
    def step(self) -> int:
        """The bytes from one element to the next, if it is dense or has one axis."""
        return int(self.array.strides[0] if len(self.shape) == 1 else self.array.itemsize)

    @property
    def site_reals(self) -> int:
        return self.site_elements * self.parts

    @property
    def sites(self) -> int:
        return self.size // self.site_elements

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes + (self.scales.nbytes if self.is_fixed else 0))

    @lazy
    def scales_address(self) -> int:
        return address_of(self.scales)

    @property
    def plane_stride(self) -> int:
        """The sites from one plane of codes to the next."""
        return int(self.array.strides[0] // (self.array.shape[-1] * self.array.itemsize))

    @lazy
    def is_native(self) -> bool:
        """Whether a kernel can read each number where it lies."""
        dtype: np.dtype[Any] = self.array.dtype
        steps = (
            stride for stride, n in zip(self.array.strides, self.array.shape, strict=True) if n > 1
        )
        return dtype.isnative and math.gcd(self.address, *steps) % dtype.alignment == 0

    @lazy
    def is_dense(self) -> bool:
        if self.is_fixed:
            return bool(self.scales.ndim == 1)
        return self.is_native and bool(self.array.flags.c_contiguous)

    @lazy
    def identity(self) -> tuple[object, ...]:
        """Equal for two arguments that are the same field."""
        strides = () if self.is_dense else self.array.strides
        return self.address, self.shape, strides, self.array.dtype

    @lazy
    def span(self) -> tuple[int, int]:
        """The memory that it covers. Scales stand for codes, which lie in the same order."""
        array = self.scales if self.is_fixed else self.array
        if array.flags.c_contiguous:
            return (start := address_of(array)), start + array.nbytes
        return np.lib.array_utils.byte_bounds(skeleton(array))

    @lazy
    def kind(self) -> Hashable:
        """All that a prepared call depends on but the addresses."""
        layout = self.shape, self.array.strides, self.writable, self.device, self.address % 16
        if self.site_shape is None and self.comm is None:
            return layout, self.array.dtype, self.origin  # of which its gradient is too
        domain = self.domain and (self.domain.lattice.traits, self.domain[1:])
        sites = self.site_shape, self.parts, self.is_fixed, self.in_planes, domain, id(self.comm)
        return _as_text((layout, self.array.dtype, sites))

    @lazy
    def key(self) -> str:
        """Equal for two fields that a prepared call cannot tell apart."""
        # Nothing here shows the sizes of the other ranks' parts of a plain array.
        serial = self.comm is not None and not self.domain and next(_serials)
        return f"{self.address} {self.span[0]} {serial} {self.kind}"

    def global_range(self) -> tuple[int, int]:
        """The elements on earlier ranks, and on all."""
        if self.comm is None:
            return 0, self.size
        if not self.comm:
            raise ValueError("the field's communicator has been freed. Work on its .local.")
        rank, ranks = self.comm.Get_rank(), self.comm.Get_size()
        if self.domain:
            return self.size * rank, self.size * ranks
        if self.rank_sizes is None:  # a pickle from a release that did not keep them
            self.rank_sizes = self.comm.allgather(self.size)
        return sum(self.rank_sizes[:rank]), sum(self.rank_sizes)


def dense_plane_stride(sites: int, device: str) -> int:
    """On the CPU, a cache line of padding keeps the planes out of each other's cache sets."""
    return sites + 32 * (device == devices.HOST)


def distinct(fields: Iterable[Storage]) -> list[Storage]:
    """Each field once, however many names it has."""
    return list({field.identity: field for field in fields}.values())


def distinct_bytes(fields: Iterable[Storage]) -> int:
    return sum(field.nbytes for field in distinct(fields))


def skeleton(array: Any) -> Any:
    """A NumPy array with the addresses of an array on any device. It must never be read."""
    interface = {
        "version": 3,
        "data": (address_of(array), True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class Holder:
    """An object of latred's that always has the same fields, though their numbers may change."""

    def _held(self) -> Iterable[Storage]:
        raise NotImplementedError


class Operand(Holder):
    """What Field is to the layers below it."""

    _storage: Storage
    _holding: ClassVar[
        Callable[[Storage], Any]
    ]  # makes a Field or a LatticeField, once those exist
    _key: str | None  # the storage's key, or None if its owner must be asked first

    def _held(self) -> Iterable[Storage]:
        return (self._storage,)
