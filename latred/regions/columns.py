"""The region behind `axis=0`."""

from __future__ import annotations

import math

from latred.backends.segmentation import COLUMNS, Segmentation
from latred.regions.region import Region
from latred.storage.storage import Storage


class Columns(Region):
    """A segment for each index into the axes after the first, or for each component of a site."""

    _by_element = True

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        width = math.prod(shape := reference.row_shape)
        rows = reference.size // width if width else 0
        layout = {"segment_stride": 1, "width": width}
        return Segmentation(COLUMNS, width, rows, shape, layout, run=1, elements_in_a_row=width)

    def _has_empty_segment(self, field: Storage) -> bool:
        return super()._has_empty_segment(field) and 0 not in field.row_shape
