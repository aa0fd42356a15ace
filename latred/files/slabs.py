"""A field as arrays in lexicographic order, which pass between the ranks a slab at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.geometry.domain import Domain
from latred.storage import devices
from latred.storage.storage import Storage

_SLAB_BYTES = 4 << 20  # which is still in the cache for its checksum

Box: TypeAlias = tuple[range, ...]


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def overlap(a: Box, b: Box) -> Box:
    pairs = zip(a, b, strict=True)
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in pairs)


def within(box: Box, outer: Box) -> tuple[Any, ...]:
    pairs = zip(box, outer, strict=True)
    return (*(slice(x.start - y.start, x.stop - y.start) for x, y in pairs), ...)


def slabs(shape: Sequence[int], item_bytes: int) -> Iterator[Box]:
    """Boxes that cover an array in C order."""
    if not shape or 0 in shape:
        yield from [()] * (not shape)
        return
    sizes = (item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    axis = min(sum(size > _SLAB_BYTES for size in sizes), len(shape) - 1)
    step = max(1, _SLAB_BYTES // (item_bytes * math.prod(shape[axis + 1 :])))
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        cut = range(start, min(start + step, shape[axis]))
        yield (*(range(k, k + 1) for k in outer), cut, *map(range, shape[axis + 1 :]))


@dataclass
class Share:
    """This rank's `box` of one dataset. The dataset's axes after those of the box are a `row`."""

    path: str
    array: Any
    device: str
    domain: Domain | None
    box: Box
    row: tuple[int, ...]
    dtype: np.dtype[Any]

    def get(self, box: Box) -> NDArray[Any]:
        with devices.current(self.device):
            library, is_sparse = devices.library(self.device), self._lacks_sites
            values = (library.zeros if is_sparse or self.dtype.names else library.empty)(
                self._shape(box), self.dtype
            )
            for theirs, ours in self._pieces(box):
                values[theirs] = self.array[ours]
            return devices.to_host(values).reshape(shape_of(box) + self.row)

    def set(self, box: Box, values: NDArray[Any]) -> None:
        with devices.current(self.device):
            source = devices.library(self.device).asarray(values).reshape(self._shape(box))
            for theirs, ours in self._pieces(box):
                self.array[ours] = source[theirs]

    @property
    def _lacks_sites(self) -> bool:
        return bool(self.domain and self.domain.subset != "full")

    def _shape(self, box: Box) -> tuple[int, ...]:
        axes = len(self.domain.shape) if self.domain else len(box)
        return shape_of(box) + tuple(self.array.shape[axes:])

    def _pieces(self, box: Box) -> Iterator[tuple[Any, Any]]:
        """Indices into the box and into the field. Every other site on each axis has one parity."""
        local, domain = within(box, self.box), self.domain
        if not domain or domain.halves == 1:
            yield ..., local
            return
        fifth, parities = len(domain.fifth), domain.parities
        for offsets in itertools.product(*(range(min(2, len(axis))) for axis in box[fifth:])):
            parity = (sum(offsets) + sum(axis.start for axis in box[fifth:])) % 2
            if parity in parities:
                pairs = zip(offsets, local[fifth:], strict=False)
                *rows, x = (slice(axis.start + k, axis.stop, 2) for k, axis in pairs)
                halved = slice(x.start // 2, x.start // 2 + len(range(x.start, x.stop, 2)))
                theirs = (*[slice(None)] * fifth, *(slice(k, None, 2) for k in offsets))
                yield theirs, (*[parity] * (len(parities) - 1), *local[:fifth], *rows, halved)


def shares_of(path: str, field: Storage, first_row: int = 0) -> list[Share]:
    """A half or quarter field has two: its codes and its scales."""
    site, domain = field.site_shape or (), field.domain
    sites = field.shape[: len(field.shape) - len(site)]
    if domain:
        cuts = (range(cut.start, cut.stop) for cut in domain.lattice.local_slices)
        box = (*map(range, domain.fifth), *cuts)
    else:
        box = (*(range(first_row, first_row + n) for n in sites[:1]), *map(range, sites[1:]))
    if not field.is_fixed:
        return [Share(path, field.array, field.device, domain, box, site, field.dtype)]
    planes, chunk = field.array.shape[0], field.array.shape[-1]
    codes = np.moveaxis(field.array, 0, -2).reshape(*sites, planes, chunk)
    scales = field.scales.reshape(sites)
    return [
        Share(f"{path}/codes", codes, field.device, domain, box, (field.site_reals,), codes.dtype),
        Share(f"{path}/scales", scales, field.device, domain, box, (), scales.dtype),
    ]
