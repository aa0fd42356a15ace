"""Places in arrays and on the lattice. Those that depend on loop counters are tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.compiler.tables import ByContent
from latred.geometry.halo import Offset

Places: TypeAlias = NDArray[np.int64]  # of some elements, among those of an array in C order

HERE: Offset = (0,) * 5

_serials = itertools.count()


def moved_by(offset: Offset, axis: int, steps: int) -> Offset:
    return (*offset[:axis], offset[axis] + steps, *offset[axis + 1 :])


@lru_cache(16)
def places_in(shape: tuple[int, ...]) -> Places:
    """An array whose elements are their own places. All who ask for one shape share it."""
    places = np.arange(math.prod(shape)).reshape(shape)
    places.flags.writeable = False
    return places


@dataclass(frozen=True, order=True)
class Counter:
    """That of a loop with so many iterations."""

    length: int = field(compare=False)
    serial: int = field(default_factory=_serials.__next__)

    @property
    def position(self) -> Position:
        return varying((self,), np.arange(self.length))


@dataclass(frozen=True, eq=False)
class Varying(ByContent):
    """`values` has an axis for each counter."""

    counters: tuple[Counter, ...]
    values: Places

    def content(self) -> Hashable:
        return self.counters, self.values.tobytes()

    def __add__(self, other: Position) -> Position:
        if not isinstance(other, Varying):
            return Varying(self.counters, self.values + other)
        counters, (ours, theirs) = aligned(self, other)
        return varying(counters, ours + theirs)

    __radd__ = __add__

    def __mul__(self, factor: int) -> Varying:
        return Varying(self.counters, self.values * factor)


Position: TypeAlias = int | Varying


def varying(counters: tuple[Counter, ...], values: Any) -> Position:
    """A position that names only the counters that it depends on, in their order."""
    values, kept = np.asarray(values, np.int64), []
    for axis in reversed(range(len(counters))):
        first = values.take([0], axis)
        if (values == first).all():
            values = first.squeeze(axis)
        else:
            kept.append(counters[axis])
    kept.reverse()
    order = sorted(range(len(kept)), key=kept.__getitem__)
    return Varying(tuple(sorted(kept)), values.transpose(order)) if kept else int(values)


def counters_of(position: Position) -> tuple[Counter, ...]:
    return position.counters if isinstance(position, Varying) else ()


def values_of(position: Position) -> Any:
    return position.values if isinstance(position, Varying) else position


def aligned(*positions: Position) -> tuple[tuple[Counter, ...], list[Any]]:
    """All their counters, and each one's values along those."""
    counters = tuple(sorted({c for position in positions for c in counters_of(position)}))
    shapes = ([c.length if c in counters_of(p) else 1 for c in counters] for p in positions)
    tables = (np.reshape(values_of(p), shape) for p, shape in zip(positions, shapes, strict=True))
    return counters, list(np.broadcast_arrays(*tables))


def looked_up(table: Any, position: Position) -> Position:
    if isinstance(position, Varying):
        return varying(position.counters, table[position.values])
    return int(table[position])


def by_iteration(counter: Counter, positions: list[Position]) -> Position:
    """The position that is another of these in each iteration."""
    counters, tables = aligned(*positions)
    return varying((counter, *counters), tables)


def split(position: Position) -> tuple[Varying | None, int]:
    """What varies, and the value in the first iteration. Near positions share the former."""
    if not isinstance(position, Varying):
        return None, position
    first = int(position.values.flat[0])
    return Varying(position.counters, position.values - first), first
