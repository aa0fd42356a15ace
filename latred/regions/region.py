"""What a region is, and the one that has a single part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from latred.backends.segmentation import Segmentation
from latred.storage.storage import Storage

Made = TypeVar("Made")
_MAX_REGIONS = 64


class Region:
    """All of a field. Its subclasses have several parts."""

    by_element = False  # whether a part may split a site
    is_local = False  # whether it ignores other ranks
    momenta: Any = None

    def cut(self, name: str, model: Storage, item_elements: int, over_ranks: bool) -> Segmentation:
        """The segments of fields like the model, in items of so many elements."""
        return Segmentation("Contiguous", 1, model.size // item_elements, ())

    def check(self, name: str, fields: Sequence[Storage]) -> None:
        """Refuse fields whose parts do not correspond."""

    def meaning(self, name: str, model: Storage) -> object:
        """What ranks must agree on, beyond the shape of the results."""
        return None

    def has_empty_part(self, field: Storage) -> bool:
        return not field.global_range()[1]

    def phased_sites(self, name: str, model: Storage) -> int:
        """With momenta, the sites of a part on all ranks; else 0."""
        return 0

    def is_coarse(self, field: Storage) -> bool:
        """Whether a field has one site for each part."""
        return False

    def field_maker(self, model: Storage) -> Callable[[Any], Any] | None:
        """Where results are fields, the function that wraps an array of them."""
        return None


WHOLE = Region()


def over_regions(
    name: str, make: Callable[[Region], Made], present: Region
) -> Callable[[Region], Made]:
    """An operation's `.over`. Equal regions get the same function, and so its prepared calls."""
    remembered = lru_cache(_MAX_REGIONS)(make)

    def over(region: Region) -> Made:
        """The same operation, with a result for each part of a Slices or an Aggregates."""
        if not isinstance(region, Region):
            raise TypeError(f"{name}.over: region is {region!r}. Pass a Slices or an Aggregates.")
        if present is not WHOLE:
            raise TypeError(f"{name}.over: this is already over {present}. Use one region.")
        return remembered(region)

    over.__qualname__ = f"{name}.over"
    return over
