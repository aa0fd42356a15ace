"""The text of positions that depend on loop counters."""

from __future__ import annotations

import math

import numpy as np

from latred.compiler.positions import Counter, Places, Position, Varying, split


class PositionText:
    """It names the counters, and keeps a table for each position that has no pattern."""

    def __init__(self) -> None:
        self._indices: dict[Counter, str] = {}
        self._tables: dict[tuple[int, ...], str] = {}

    @property
    def tables(self) -> list[str]:
        return [
            f"LATRED_TABLE int {name}[] = {{{', '.join(map(str, values))}}};"
            for values, name in self._tables.items()
        ]

    def index(self, counter: Counter) -> str:
        return self._indices.setdefault(counter, f"n{len(self._indices)}")  # i64 is a type

    def of(self, position: Position) -> str:
        part, first = split(position)
        return str(first) if part is None else f"{self._from_zero(part)} + {first}"

    def _from_zero(self, position: Varying) -> str:
        values, names = position.values, list(map(self.index, position.counters))
        axes = range(len(names))
        lines = [values[tuple(slice(None if d == axis else 1) for d in axes)] for axis in axes]
        if np.all(sum(lines) == values):
            return " + ".join(map(self._along, (line.ravel() for line in lines), names))
        strides = (math.prod(values.shape[axis + 1 :]) for axis in axes)
        index = " + ".join(
            f"{name} * {stride}" for name, stride in zip(names, strides, strict=True)
        )
        return self._along(values.ravel(), f"({index})")

    def _along(self, values: Places, index: str) -> str:
        """Digits of the index times strides, as a transposition gives; or else a table."""
        stride = int(values[1])
        breaks = np.flatnonzero(np.diff(values) != stride)
        if not breaks.size:
            return f"{index} * {stride}"
        run = int(breaks[0]) + 1
        if len(values) % run == 0 and len(values) > 8:
            rows = values.reshape(-1, run)
            if (rows == rows[:, :1] + rows[0]).all():
                return f"{index} % {run} * {stride} + {self._along(rows[:, 0], f'{index} / {run}')}"
        name = self._tables.setdefault(tuple(values.tolist()), f"places{len(self._tables)}")
        return f"{name}[{index}]"
