"""What a region is, and the one that has a single part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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
    lasts: bool = True  # whether later calls may use its layout


class Region:
    """All of a field. Its subclasses have several parts."""

    by_element = False  # whether a part may split a site
    is_local = False  # whether it ignores other ranks

    def cut(self, name: str, model: Storage, item_elements: int, over_ranks: bool) -> Segmentation:
        """The segments of fields like the model, in items of so many elements."""
        return Segmentation("Contiguous", 1, model.size // item_elements, ())

    def check(self, name: str, fields: Sequence[Storage]) -> None:
        """Refuse fields whose parts do not correspond."""

    def has_empty_part(self, field: Storage) -> bool:
        return not field.global_range()[1]


WHOLE = Region()
