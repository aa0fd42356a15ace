"""The region behind `axis=0`."""

from __future__ import annotations

import math

from latred.backends.segmentation import Segmentation
from latred.regions.region import Region
from latred.storage.storage import Storage


class Columns(Region):
    """A part for each index into the axes after the first, or for each component of a site."""

    by_element = True

    def cut(self, name: str, model: Storage, item_elements: int, over_ranks: bool) -> Segmentation:
        width = math.prod(shape := model.row_shape)
        rows = model.size // width if width else 0
        layout = {"segment_stride": 1, "width": width}
        return Segmentation("Columns", width, rows, shape, layout, run=1, elements_in_a_row=width)

    def has_empty_part(self, field: Storage) -> bool:
        return super().has_empty_part(field) and 0 not in field.row_shape
