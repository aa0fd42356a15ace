"""Positions that depend on loop counters. They are tables here, and C++ only when they are used."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.lazy import lazy

Places: TypeAlias = NDArray[np.int64]  # of some elements, among those of an array in C order

_serials = itertools.count()


@lru_cache(16)
def places_in(shape: tuple[int, ...]) -> Places:
    """An array whose elements are their own places. All who ask for one shape share it."""
    places = np.arange(math.prod(shape)).reshape(shape)
    places.flags.writeable = False
    return places


@dataclass(frozen=True, order=True)
class Counter:
    """That of a loop with so many turns."""

    turns: int = field(compare=False)
    serial: int = field(default_factory=_serials.__next__)

    @property
    def position(self) -> Position:
        return varying((self,), np.arange(self.turns))


@dataclass(frozen=True, eq=False)
class Varying:
    """`values` has an axis for each counter."""

    counters: tuple[Counter, ...]
    values: Places

    @lazy
    def _key(self) -> tuple[object, ...]:
        return self.counters, self.values.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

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
    shapes = ([c.turns if c in counters_of(p) else 1 for c in counters] for p in positions)
    tables = (np.reshape(values_of(p), shape) for p, shape in zip(positions, shapes, strict=True))
    return counters, list(np.broadcast_arrays(*tables))


def looked_up(table: Any, position: Position) -> Position:
    if isinstance(position, Varying):
        return varying(position.counters, table[position.values])
    return int(table[position])


def in_turns(counter: Counter, positions: list[Position]) -> Position:
    """The position that is each of these in turn."""
    counters, tables = aligned(*positions)
    return varying((counter, *counters), tables)


def split(position: Position) -> tuple[Varying | None, int]:
    """What varies, and the value in the first turn. Neighbouring positions share the former."""
    if not isinstance(position, Varying):
        return None, position
    first = int(position.values.flat[0])
    return Varying(position.counters, position.values - first), first


def formula(position: Varying, names: list[str], tables: dict[tuple[int, ...], str]) -> str:
    """C++ for a position that starts at 0. What has no pattern is added to the `tables`."""
    values, axes = position.values, range(len(names))
    lines = [values[tuple(slice(None if d == axis else 1) for d in axes)] for axis in axes]
    if np.all(sum(lines) == values):
        terms = (
            _along(line.ravel(), name, tables) for line, name in zip(lines, names, strict=True)
        )
        return " + ".join(terms)
    strides = (math.prod(values.shape[axis + 1 :]) for axis in axes)
    index = " + ".join(f"{name} * {stride}" for name, stride in zip(names, strides, strict=True))
    return _along(values.ravel(), f"({index})", tables)


def _along(values: Places, index: str, tables: dict[tuple[int, ...], str]) -> str:
    """Digits of the index times strides, as a transposition gives; or else a table."""
    stride = int(values[1])
    breaks = np.flatnonzero(np.diff(values) != stride)
    if not breaks.size:
        return f"{index} * {stride}"
    run = int(breaks[0]) + 1
    if len(values) % run == 0 and len(values) > 8:
        rows = values.reshape(-1, run)
        if (rows == rows[:, :1] + rows[0]).all():
            return f"{index} % {run} * {stride} + {_along(rows[:, 0], f'{index} / {run}', tables)}"
    return f"{tables.setdefault(tuple(values.tolist()), f'places{len(tables)}')}[{index}]"
