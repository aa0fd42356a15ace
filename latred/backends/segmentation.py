"""How a region cuts a call's fields, in the terms of kernels/common/segments.h."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi
from latred.backends.plan import Area, Plan, Purpose
from latred.geometry.domain import Domain
from latred.lazy import lazy


class MapKind(StrEnum):
    CONTIGUOUS = "Contiguous"
    COLUMNS = "Columns"
    SLICES = "Slices"
    CHECKERED = "Checkered"  # slices along x, in even-odd order
    HALF_CHECKERED = "HalfCheckered"
    BOXES = "Boxes"
    HALF_BOXES = "HalfBoxes"


class Map(NamedTuple):
    """Where the items of each segment lie. Its text is its C++ type."""

    kind: MapKind
    traits: tuple[int, ...] = ()  # the arguments of that template

    @property
    def is_boxes(self) -> bool:
        return self.kind in (MapKind.BOXES, MapKind.HALF_BOXES)

    @property
    def has_gaps(self) -> bool:
        return self.kind in (MapKind.HALF_CHECKERED, MapKind.HALF_BOXES)

    def __str__(self) -> str:
        return (
            f"{self.kind}<{', '.join(map(str, self.traits))}>" if self.traits else self.kind.value
        )


CONTIGUOUS, COLUMNS, SLICES = map(Map, (MapKind.CONTIGUOUS, MapKind.COLUMNS, MapKind.SLICES))


class Phases(NamedTuple):
    """Each momentum's four steps, and the roots of unity; see kernels/common/momenta.h."""

    steps: NDArray[np.uint32]
    roots: NDArray[np.complex128]

    def with_opposites(self) -> Phases:
        """A step that was rounded up is, negated, one too short."""
        is_exact = self.steps.astype(np.uint64) * len(self.roots) % 2**32 == 0
        opposites = -self.steps + ~is_exact
        return Phases(np.concatenate([self.steps, opposites]), self.roots)


@dataclass
class Segmentation:
    """`count` segments here, which are those from `first` on in an array of this `shape`."""

    map: Map
    count: int
    length: int
    shape: tuple[int, ...]
    layout: dict[str, Any] = field(default_factory=dict)
    first: int = 0
    run: int = 0  # a vector load must divide this many elements, unless it is 0
    elements_in_a_row: int = 1  # of the array, for each step of an index
    cacheable: bool = True  # whether later calls may use its layout
    phases: Phases | None = None

    @property
    def momenta(self) -> int:
        return len(self.phases.steps) if self.phases else 1

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.momenta, *self.shape) if self.phases else self.shape

    def pack(self, arg: Any, domain: Domain | None, plan: Plan, **layout: Any) -> None:
        """Describe the segments in a kernel's argument."""
        members = {"length": self.length, "segments": self.count} | self.layout | layout
        arg.layout = abi.Layout(**members)
        if domain and hasattr(arg, "geometry"):
            arg.geometry = abi.geometry(domain.geometry())
        if hasattr(arg, "momenta"):
            arg.momenta.count = self.momenta
        if self.phases:
            arg.momenta.order, arg.momenta.stride = len(self.phases.roots), self.shape[0]
            plan.point(arg.momenta, "steps", self._inbox)
            plan.point(arg.momenta, "roots", self._inbox, self.phases.steps.nbytes)

    @lazy
    def _inbox(self) -> Area:
        tables = [table.reshape(-1).view(np.uint8) for table in self.phases or ()]
        inbox = Area(Purpose.INBOX, sum(table.size for table in tables))
        np.concatenate(tables, out=inbox.host)
        return inbox
