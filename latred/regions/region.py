"""What a region is, and the one that has a single segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from latred.backends.segmentation import CONTIGUOUS, Segmentation
from latred.geometry.lattice import FIFTH_AXIS
from latred.storage.storage import Storage

Made = TypeVar("Made")
_MAX_REGIONS = 64


class Region:
    """All of a field. Its subclasses have several segments."""

    _by_element = False  # whether a segment may split a site
    _is_local = False  # whether it ignores other ranks
    momenta: Any = None

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        """The segments of fields like the reference, in items of so many elements."""
        return Segmentation(CONTIGUOUS, 1, reference.size // item_elements, ())

    def _check(self, name: str, fields: Sequence[Storage]) -> None:
        """Refuse fields whose segments do not correspond."""

    def _varies_along(self, name: str, reference: Storage, axis: int) -> bool:
        """Whether a step along an axis may lead into another segment."""
        return axis != FIFTH_AXIS

    def _meaning(self, name: str, reference: Storage) -> object:
        """What ranks must agree on, beyond the shape of the results."""
        return None

    def _has_empty_segment(self, field: Storage) -> bool:
        return not field.global_range()[1]

    def _phased_sites(self, name: str, reference: Storage) -> int:
        """With momenta, the sites of a segment on all ranks; else 0."""
        return 0

    def _is_coarse(self, field: Storage) -> bool:
        """Whether a field has one site for each segment."""
        return field.holds_sums

    def _without_momenta(self) -> Region:
        return self

    def _field_maker(self, reference: Storage) -> Callable[[Any], Any] | None:
        """Where results are fields, the function that wraps an array of them."""
        return None


WHOLE = Region()


def over_regions(
    name: str, make: Callable[[Region], Made], present: Region
) -> Callable[[Region], Made]:
    """An operation's `.over`. Equal regions get the same function, and so its prepared calls."""
    remembered = lru_cache(_MAX_REGIONS)(make)

    def over(region: Region) -> Made:
        """The same operation, with a result for each segment of a Slices or an Aggregates."""
        if not isinstance(region, Region):
            raise TypeError(f"{name}.over: region is {region!r}. Pass a Slices or an Aggregates.")
        if present is not WHOLE:
            raise TypeError(f"{name}.over: this is already over {present}. Use one region.")
        return remembered(region)

    over.__qualname__ = f"{name}.over"
    return over
