"""The lattice, and its division among ranks."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

AXES = "xyzt"

# Site kernels find coordinates with 32-bit arithmetic. One double Wilson field would take 400 GB.
MAX_LOCAL_VOLUME = 2**31


@dataclass(frozen=True, init=False, repr=False)
class Lattice:
    """A periodic four-dimensional lattice, with extents in the order x, y, z, t.

    With an mpi4py communicator, `grid` gives the number of ranks along each axis; by default all
    are along t. Ranks are numbered with t fastest. `local_dims` are the extents of this rank's
    part, and `origin` is where it starts.
    """

    dims: tuple[int, ...]
    grid: tuple[int, ...]
    origin: tuple[int, ...]
    comm: Any

    def __init__(
        self, dims: Iterable[int], comm: Any = None, grid: Iterable[int] | None = None
    ) -> None:
        check_communicator("Lattice", comm)
        ranks, rank = (1, 0) if comm is None else (comm.Get_size(), comm.Get_rank())
        extents = _four("dims", dims)
        split = (1, 1, 1, ranks) if grid is None else _four("grid", grid)
        if math.prod(split) != ranks:
            raise ValueError(
                f"Lattice: grid {split} needs {math.prod(split)} ranks, but there are {ranks}. "
                "Pass a comm of that size."
            )
        for axis, extent, parts in zip(AXES, extents, split, strict=True):
            if extent % parts:
                raise ValueError(
                    f"Lattice: the {axis} extent {extent} cannot be split evenly over {parts} "
                    "ranks. Choose a number of ranks, or a grid, that divides it."
                )
        place = np.unravel_index(rank, split)
        origin = tuple(int(p) * n // g for p, n, g in zip(place, extents, split, strict=True))
        vars(self).update(dims=extents, grid=split, origin=origin, comm=comm)
        if self.local_dims[0] % 2:
            raise ValueError(
                f"Lattice: the local x extent is {self.local_dims[0]}, but even-odd order needs "
                "an even one. Change the x extent, or the grid."
            )
        if self.local_volume > MAX_LOCAL_VOLUME:
            raise ValueError(
                f"Lattice: {self.local_volume} sites on a rank are more than the limit of "
                f"{MAX_LOCAL_VOLUME}. Use more ranks."
            )

    @property
    def local_dims(self) -> tuple[int, ...]:
        return tuple(extent // parts for extent, parts in zip(self.dims, self.grid, strict=True))

    @property
    def volume(self) -> int:
        return math.prod(self.dims)

    @property
    def local_volume(self) -> int:
        return math.prod(self.local_dims)

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """The index that cuts this rank's part out of a global (t, z, y, x, ...) array."""
        ranges = zip(self.origin, self.local_dims, strict=True)
        return tuple(slice(start, start + extent) for start, extent in ranges)[::-1]

    def neighbour(self, axis: int, step: int) -> int:
        """The rank that holds the next part along an axis."""
        place = np.floor_divide(self.origin, self.local_dims)
        place[axis] += step
        return int(np.ravel_multi_index(tuple(place), self.grid, mode="wrap"))

    def __hash__(self) -> int:
        return hash((self.dims, self.grid, self.origin))

    def __repr__(self) -> str:
        return f"Lattice({self.dims}{'' if self.comm is None else f', grid={self.grid}'})"


def check_communicator(name: str, comm: Any) -> None:
    """A null communicator, which Split gives to the ranks it leaves out, is false."""
    if comm is not None and not (hasattr(comm, "Is_inter") and comm and not comm.Is_inter()):
        raise TypeError(
            f"{name}: comm is {comm!r}. Pass an mpi4py intracommunicator that holds this rank."
        )


def _four(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        numbers = tuple(operator.index(value) for value in values)
    except TypeError:
        raise TypeError(f"Lattice: {name} is {values!r}. Give four integers.") from None
    if len(numbers) != 4 or min(numbers) < 1:
        raise ValueError(f"Lattice: {name} is {numbers}. Give four positive extents: x, y, z, t.")
    return numbers
