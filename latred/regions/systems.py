"""Systems of atoms, cut into work units in STORMM's eight-integer form."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.backends import backend
from latred.backends.protocol import Constant
from latred.backends.segmentation import COLUMNS, CONTIGUOUS, Segmentation
from latred.regions.region import Region
from latred.storage.storage import Storage

# The most elements of a unit, and of one that a few GPU threads take instead of a block.
UNIT_ELEMENTS = 32768
_SHORT_ELEMENTS = 1024

Integers = NDArray[np.int64]


def work_units(starts: Integers, counts: Integers, systems: Integers, chunk: int) -> Integers:
    """Cut the given systems into units of up to `chunk` atoms. An empty system gets one unit.

    A row is (atom_start, atom_end, result_index, dependency_start, dependency_end, system, 0, 0).
    """
    pieces = np.maximum(1, -(-counts[systems] // chunk))
    last = np.cumsum(pieces)
    table = np.zeros((int(pieces.sum()), 8), np.int64)
    table[:, 2] = np.arange(len(table))
    table[:, 3], table[:, 4] = np.repeat(last - pieces, pieces), np.repeat(last, pieces)
    table[:, 5] = owners = np.repeat(systems, pieces)
    table[:, 0] = starts[owners] + (table[:, 2] - table[:, 3]) * chunk
    table[:, 1] = np.minimum(table[:, 0] + chunk, starts[owners] + counts[owners])
    return table


class _Table(NamedTuple):
    rows: Constant
    long_units: int
    short_units: int
    most_units: int


class Systems(Region):
    """A segment for each system or, with `by_column`, for each of its components."""

    _by_element = _is_local = True

    def __init__(self, starts: Integers, counts: Integers, by_column: bool) -> None:
        self.starts, self.counts, self.by_column = starts, counts, by_column
        self._end = int((starts + counts).max(initial=0))
        self._tables: dict[tuple[str, int], _Table] = {}

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        components = reference.row_shape
        width = math.prod(components)
        if not reference.shape or not 0 < width <= UNIT_ELEMENTS:
            raise ValueError(
                f"{name}: the array has shape {reference.shape}. Pass (atoms,) or "
                f"(atoms, components), with 1 to {UNIT_ELEMENTS} components."
            )
        if self._end * width > reference.size:
            raise ValueError(
                f"{name}: a system ends at atom {self._end}, beyond the array's "
                f"{reference.size // width}. Pass the array that the systems describe."
            )
        columns = width if self.by_column else 1
        table = self._table(reference.device, width // columns)
        layout = {
            "table": table.rows.address,
            "width": width,
            "columns": columns,
            "long_units": table.long_units * columns,
            "short_units": table.short_units * columns,
            "units": table.most_units,
        }
        shape = (len(self.starts), *(components if self.by_column else ()))
        map = COLUMNS if columns > 1 else CONTIGUOUS
        count, length = math.prod(shape), reference.size // columns
        return Segmentation(
            map, count, length, shape, layout, run=1, cacheable=table.rows.is_filled
        )

    def _has_empty_segment(self, field: Storage) -> bool:
        return not self.counts.all()

    def _table(self, device: str, atom_items: int) -> _Table:
        """The kernel's table: long systems first, and each system's start in the seventh word."""
        if (device, atom_items) not in self._tables:
            chunk, is_long = UNIT_ELEMENTS // atom_items, self.counts * atom_items > _SHORT_ELEMENTS
            long, short = (
                work_units(self.starts, self.counts, np.flatnonzero(chosen), chunk)
                for chosen in (is_long, ~is_long)
            )
            rows = np.concatenate([long, short])
            rows[:, 6] = self.starts[rows[:, 5]]
            most = int((long[:, 4] - long[:, 3]).max(initial=1))
            table = _Table(backend(device).constant(rows), len(long), len(short), most)
            if not table.rows.is_filled:
                return table
            self._tables[device, atom_items] = table
        return self._tables[device, atom_items]
