"""The memory of what one pass leaves to another: one block, which each call is lent."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from latred.backends.plan import Area, Placeholder, Purpose, Target
from latred.compiler.passes.homes import Scratch
from latred.compiler.passes.parities import SUBSET_OF
from latred.fusions.sites import on_subset
from latred.storage.precision import CODE_TYPES, decoded_type
from latred.storage.storage import Storage, address_of, dense_plane_stride

_LINE = 256  # bytes, on which each array starts


class Room:
    """Scratch that is done with makes way for what comes later. Each member has its own."""

    def __init__(
        self,
        scratch: Sequence[Scratch],
        reference: Storage,
        axes: tuple[int, ...],
        results: tuple[int, ...],
        members: int,
        in_planes: bool,
    ) -> None:
        """The `axes` are those of the reference's sites, and `results` those of the segments."""
        self._reference, self._axes, self._in_planes = reference, axes, in_planes
        self._results, self._members = results, members
        self._starts: dict[Scratch, int] = {}
        spans: list[tuple[int, int, Scratch]] = []
        for new in sorted(scratch, key=lambda x: x.first):
            size, start = self._size_of(new), 0
            spans = [span for span in spans if span[2].last >= new.first]
            for first, end, _ in sorted(spans, key=lambda span: span[0]):
                start = start if start + size <= first else max(start, end)
            spans.append((start, start + size, new))
            self._starts[new] = start
        ends = (start + self._size_of(x) for x, start in self._starts.items())
        self.area = Area(Purpose.BORROWED, max(ends, default=_LINE))
        self._nowhere = _addresses(self.area.size)

    def _sites(self, scratch: Scratch) -> tuple[Storage, tuple[int, ...]]:
        model = on_subset(self._reference, SUBSET_OF[scratch.parities])
        return model, model.domain.shape if model.domain else self._axes

    def _size_of(self, scratch: Scratch) -> int:
        is_fixed = scratch.precision in CODE_TYPES
        real = np.dtype(CODE_TYPES.get(scratch.precision) or decoded_type(scratch.precision, False))
        site = real.itemsize * scratch.parts * math.prod(scratch.shape)
        if not scratch.parities:
            return _rounded(self._members * math.prod(self._results) * site)
        sites = math.prod(self._sites(scratch)[1])
        rows = dense_plane_stride(sites, self._reference.device)
        size = _rounded(site * (rows if is_fixed or self._in_planes else sites))
        return self._members * (size + _rounded(4 * sites * is_fixed))

    def field(self, scratch: Scratch, member: int) -> Placeholder:
        start = self._starts[scratch] + member * self._size_of(scratch) // self._members

        def make(shape: tuple[int, ...], dtype: Any, _: str) -> Any:
            nonlocal start
            array = np.ndarray(shape, dtype, self._nowhere, start)
            start += _rounded(array.nbytes)
            return array

        model, axes = self._sites(scratch)
        site = None if model.site_shape is None else scratch.shape
        kind = axes + scratch.shape, site, scratch.precision, scratch.parts == 2, model.device
        place = {"domain": model.domain, "comm": model.comm, "rank_sizes": model.rank_sizes}
        return self.holding(Storage.zeros(*kind, False, self._in_planes, make, **place))

    def anchor(self, parities: int) -> Storage:
        """A field that is never read."""
        model, axes = self._sites(Scratch((), 1, "single", parities, (0, 0), (0, 0)))
        array = np.ndarray(axes, np.float32, _addresses(4 * math.prod(axes)))
        site = None if model.site_shape is None else ()
        kind = array, model.device, axes, array.dtype, None, site, model.domain, model.comm
        return Placeholder(*kind, memory=self.area, base=address_of(array))

    def holding(self, field: Storage) -> Placeholder:
        """For a view of one of its fields."""
        members = {x.name: getattr(field, x.name) for x in fields(Storage)}
        return Placeholder(**members, memory=self.area, base=address_of(self._nowhere))

    def numbers(self, scratch: Scratch) -> Placeholder:
        dtype = np.dtype((decoded_type(scratch.precision, scratch.parts == 2), scratch.shape))
        target = Target(self.area, self._starts[scratch], dtype.itemsize)
        return self.entries(target, dtype)

    def entries(self, target: Target, dtype: np.dtype[Any]) -> Placeholder:
        """An array with an entry for each member and segment, in any memory."""
        shape = self._members, math.prod(self._results)
        # A caller's array may be aligned no better than this, and may run backwards.
        reach = math.prod(shape) * abs(target.stride) + dtype.itemsize
        skew = _rounded(reach) + 8 * (target.memory is not self.area)
        nowhere = _addresses(skew + target.offset + reach)
        strides = shape[1] * target.stride, target.stride
        array = np.ndarray(shape, dtype, nowhere, skew + target.offset, strides)
        base, device = address_of(nowhere) + skew, self._reference.device
        kind = array, device, array.shape, array.dtype, None, dtype.shape
        return Placeholder(*kind, memory=target.memory, base=base)


def viewed(field: Placeholder, array: Any, **changes: Any) -> Placeholder:
    return replace(field, array=array, shape=array.shape, **changes)


def _rounded(size: int) -> int:
    return -(-size // _LINE) * _LINE


def _addresses(size: int) -> Any:
    """Bytes that take no memory. A call is checked and planned on them, and points elsewhere."""
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.PROT_READ)
    return np.frombuffer(pages, np.uint8)
