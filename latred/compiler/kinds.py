"""All that the compiler knows of a call. A slot is a distinct field among its arguments."""

from __future__ import annotations

import math
from typing import NamedTuple


class CallKind(NamedTuple):
    slots: tuple[int | None, ...]  # for each parameter; the same field has the same slot
    work: str
    parts: int  # 2 if any field is complex
    fixed_point: bool

    def slot(self, position: int) -> int:
        """That of a parameter which is a field."""
        return self.slots[position] or 0


class SlotSites(NamedTuple):
    shape: tuple[int, ...]
    parts: int
    has_fifth: bool | None  # None if it has one value for each box
    precision: str
    has_lattice: bool
    halves: tuple[int, ...] = ()  # the slots that hold a view of its even or its odd sites

    @property
    def is_fixed(self) -> bool:
        return self.precision in ("half", "quarter")

    @property
    def holds_sums(self) -> bool:
        """Whether it has an array for each segment, from an earlier pass."""
        return self.has_fifth is None and not self.has_lattice

    @property
    def reals(self) -> int:
        return self.parts * math.prod(self.shape)

    @property
    def values(self) -> tuple[object, ...]:
        """Equal for slots whose sites hold the same kind of numbers, in any precision."""
        return self.shape, self.parts, self.has_fifth

    def is_stored_as(self, other: SlotSites) -> bool:
        return (self.values, self.precision) == (other.values, other.precision)


class SiteKind(NamedTuple):
    """That of a call whose body sees sites. `axes` is empty if the fields have no lattice.

    `extents` are those of the four axes and the fifth dimension, and `subsets` those of the slots.
    Along the `cut_axes`, a step may lead into another segment. All are there once a body has asked.
    """

    call: CallKind
    slots: tuple[SlotSites, ...]
    axes: str
    has_sites: bool
    phased_sites: int
    extents: tuple[int, ...] = ()
    subsets: tuple[str, ...] = ()
    cut_axes: frozenset[int] = frozenset()

    @property
    def has_fifth(self) -> bool:
        return any(slot.has_fifth for slot in self.slots)

    @property
    def odd_axes(self) -> frozenset[int]:
        return frozenset(axis for axis, extent in enumerate(self.extents) if extent % 2)
