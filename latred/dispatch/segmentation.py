"""The ways to cut fields into segments, each with its map in kernels/common/segments.h."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

from latred.storage.lattice import AXES
from latred.storage.storage import Storage


@dataclass
class Segmentation:
    """`count` segments here, which are those from `first` on of a result of this `shape`."""

    map: str
    count: int
    length: int
    shape: tuple[int, ...]
    layout: dict[str, Any] = field(default_factory=dict)
    first: int = 0
    run: int = 0  # a vector load must divide this many elements, unless it is 0
    elements_in_a_row: int = 1  # of the array, for each step of an index


class Cut(Protocol):
    @property
    def key(self) -> object:
        """Equal for cuts that are the same."""

    @property
    def by_element(self) -> bool:
        """Whether segments may split a site."""

    def of(self, name: str, model: Storage, item_elements: int) -> Segmentation:
        """The segments of fields like the model, in items of so many elements."""


@dataclass(frozen=True)
class Whole:
    key = None
    by_element = False

    def of(self, name: str, model: Storage, item_elements: int) -> Segmentation:
        return Segmentation("Contiguous", 1, model.size // item_elements, ())


@dataclass(frozen=True)
class Columnwise:
    """A segment for each index into the axes after the first, or for each component of a site."""

    key = "columns"
    by_element = True

    def of(self, name: str, model: Storage, item_elements: int) -> Segmentation:
        shape = model.shape[1:] if model.site_shape is None else model.site_shape
        width = math.prod(shape)
        rows = model.size // width if width else 0
        layout = {"segment_stride": 1, "width": width}
        return Segmentation("Columns", width, rows, shape, layout, run=1, elements_in_a_row=width)


@dataclass(frozen=True)
class Sliced:
    """A segment for each value of one coordinate; axes 0 to 3 are x, y, z and t."""

    axis: int
    by_element = False

    @property
    def key(self) -> object:
        return AXES[self.axis]

    def of(self, name: str, model: Storage, item_elements: int) -> Segmentation:
        if model.domain is None:
            raise TypeError(f"{name}: a plain array has no lattice to slice. Pass a SpinorField.")
        lattice, site_items = model.domain.lattice, model.site_elements // item_elements
        extents, parities = lattice.local_dims, model.domain.parities
        count, items = extents[self.axis], model.sites * site_items
        shape, first = (lattice.dims[self.axis],), lattice.origin[self.axis]
        if self.axis:
            run = math.prod(extents[: self.axis]) // 2 * site_items
            layout: dict[str, Any] = {"segment_stride": run, "width": run}
            return Segmentation("Slices", count, items // count, shape, layout, first, run)
        half = items // len(parities)
        layout = {
            "width": site_items,
            "parity": sum(lattice.origin) + parities[0],
            "half_stride": half * (len(parities) - 1),
            "row_extents": extents[1:],
        }
        return Segmentation("Checkered", count, half // (count // 2), shape, layout, first, run=1)


WHOLE = Whole()
