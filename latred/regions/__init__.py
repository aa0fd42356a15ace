"""Regions: the ways to cut fields into segments, each of which gets a result of its own.

Each has its map in kernels/common/segments.h.
"""

from latred.regions.boxes import Boxes
from latred.regions.columns import Columns
from latred.regions.region import WHOLE, Region, over_regions
from latred.regions.slices import Slices
from latred.regions.systems import Systems

__all__ = ["WHOLE", "Boxes", "Columns", "Region", "Slices", "Systems", "over_regions"]
