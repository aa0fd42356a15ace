"""Regions: the ways to cut fields into parts, each of which gets a result of its own.

Each has its map in kernels/common/segments.h.
"""

from latred.regions.columns import Columns
from latred.regions.region import WHOLE, Region, Segmentation
from latred.regions.slices import Slices
from latred.regions.systems import Systems

__all__ = ["WHOLE", "Columns", "Region", "Segmentation", "Slices", "Systems"]
