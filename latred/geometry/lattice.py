"""The lattice, and its division among ranks."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from latred.scalars import scalar

Order: TypeAlias = Literal["even-odd", "lexicographic"]
ORDERS: tuple[Order, ...] = get_args(Order)
FIFTH_AXIS = 4

# Site kernels find coordinates with 32-bit arithmetic. One double Wilson field would take 400 GB.
MAX_LOCAL_VOLUME = 2**31


@dataclass(frozen=True, init=False, repr=False)
class Lattice:
    """A periodic lattice with the axes (t), (x, t), (x, y, t) or (x, y, z, t).

    Parameters
    ----------
    dims : tuple of int
        The extents, of which the first runs fastest.
    comm : mpi4py communicator, optional
        The ranks that share the lattice. They are numbered with t fastest.
    grid : tuple of int, optional
        The number of ranks along each axis, x first. By default all are along t.
    order : {"even-odd", "lexicographic"}, optional
        The order of a field's sites. The default is even-odd if the first extent is even.

    Attributes
    ----------
    dims, comm, grid, order
        As above.
    origin : tuple of int
        Where this rank's part starts.

    Examples
    --------
    >>> lattice = Lattice((4, 4, 4, 8))
    >>> lattice.volume, lattice.order
    (512, 'even-odd')
    """

    dims: tuple[int, ...]
    grid: tuple[int, ...]
    origin: tuple[int, ...]
    comm: Any
    order: Order = "even-odd"  # which is also that of a pickle without one

    def __init__(
        self,
        dims: Iterable[int],
        comm: Any = None,
        grid: Iterable[int] | None = None,
        order: Order | None = None,
    ) -> None:
        extents = _extents("dims", dims)
        check_communicator("Lattice", comm)
        ranks, rank = (1, 0) if comm is None else (comm.Get_size(), comm.Get_rank())
        split = (1,) * (len(extents) - 1) + (ranks,) if grid is None else _extents("grid", grid)
        if len(split) != len(extents):
            raise ValueError(f"Lattice: grid is {split}, but dims is {extents}. Give as many.")
        if order not in (None, *ORDERS):
            raise ValueError(f'Lattice: order is {order!r}. Use "even-odd" or "lexicographic".')
        vars(self).update(dims=extents, order=order or ORDERS[extents[0] % 2])
        if math.prod(split) != ranks:
            raise ValueError(
                f"Lattice: grid {split} needs {math.prod(split)} ranks, but there are {ranks}. "
                "Pass a comm of that size."
            )
        for axis, extent, parts in zip(self.axes, extents, split, strict=True):
            if extent % parts:
                raise ValueError(
                    f"Lattice: the {axis} extent {extent} cannot be split evenly over {parts} "
                    "ranks. Choose a number of ranks, or a grid, that divides it."
                )
        place = np.unravel_index(rank, split)
        origin = tuple(int(p) * n // g for p, n, g in zip(place, extents, split, strict=True))
        vars(self).update(grid=split, origin=origin, comm=comm)
        if self.order == "even-odd" and self.local_dims[0] % 2:
            raise ValueError(
                f"Lattice: the local {self.axes[0]} extent is {self.local_dims[0]}, but even-odd "
                'order needs an even one. Use order="lexicographic", or another extent or grid.'
            )
        if self.local_volume > MAX_LOCAL_VOLUME:
            raise ValueError(
                f"Lattice: {self.local_volume} sites on a rank are more than the limit of "
                f"{MAX_LOCAL_VOLUME}. Use more ranks."
            )

    @property
    def axes(self) -> str:
        """The axes' letters."""
        return "xyz"[: len(self.dims) - 1] + "t"

    @property
    def local_dims(self) -> tuple[int, ...]:
        """The extents of this rank's part."""
        return tuple(map(operator.floordiv, self.dims, self.grid))

    @property
    def volume(self) -> int:
        """The number of sites, on all ranks together."""
        return math.prod(self.dims)

    @property
    def local_volume(self) -> int:
        """The number of sites on this rank."""
        return math.prod(self.local_dims)

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """The index that cuts this rank's part out of a global (t, z, y, x, ...) array."""
        ranges = zip(self.origin, self.local_dims, strict=True)
        return tuple(slice(start, start + extent) for start, extent in ranges)[::-1]

    @property
    def local(self) -> Lattice:
        """This rank's part, for fields that send no message and combine with any `.local`."""
        return self._with(comm=None)

    def coarsened(self, box: Iterable[int], order: str = "lexicographic") -> Lattice:
        """The lattice of boxes that divide each rank's part."""
        box = _extents("box", box)
        dims, origin = (tuple(map(operator.floordiv, v, box)) for v in (self.dims, self.origin))
        return self._with(dims=dims, origin=origin, order=order)

    def _with(self, **changes: object) -> Lattice:
        other = object.__new__(Lattice)
        vars(other).update(vars(self), **changes)
        return other

    def neighbour(self, axis: int, step: int) -> int:
        """The rank that holds the next share along an axis."""
        place = np.floor_divide(self.origin, self.local_dims)
        place[axis] += step
        return int(np.ravel_multi_index(tuple(place), self.grid, mode="wrap"))

    @property
    def traits(self) -> tuple[object, ...]:
        """What tells it from others, without a hold on its communicator."""
        return self.dims, self.grid, self.origin, self.order, self.comm is None

    def __hash__(self) -> int:
        return hash((self.dims, self.grid, self.origin))

    def __repr__(self) -> str:
        grid = "" if self.comm is None and max(self.grid) == 1 else f", grid={self.grid}"
        order = "" if self.order == ORDERS[self.dims[0] % 2] else f', order="{self.order}"'
        return f"Lattice({self.dims}{grid}{order})" + ".local" * (self.comm is None and bool(grid))


def axis_number(name: str, axes: str, axis: object) -> int:
    """The number of an axis that is given by its number, or by one of these letters or "s"."""
    known = {letter: number for number, letter in enumerate(axes)} | {"s": FIFTH_AXIS}
    if isinstance(axis, str) and axis in known:
        return known[axis]
    if isinstance(axis := scalar(axis), numbers.Integral) and int(axis) in known.values():
        return int(axis)
    choices = ", ".join(f'"{letter}" or {number}' for letter, number in known.items())
    raise ValueError(f"{name}: axis is {axis!r}, but this lattice's are {choices}.")


def check_communicator(name: str, comm: Any) -> None:
    """A null communicator, which Split gives to the ranks it leaves out, is false."""
    if comm is not None and not (hasattr(comm, "Is_inter") and comm and not comm.Is_inter()):
        raise TypeError(
            f"{name}: comm is {comm!r}. Pass an mpi4py intracommunicator that holds this rank."
        )


def _extents(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        extents = tuple(operator.index(value) for value in values)
    except TypeError:
        raise TypeError(f"Lattice: {name} is {values!r}. Give one to four integers.") from None
    if not 1 <= len(extents) <= 4 or min(extents) < 1:
        raise ValueError(f"Lattice: {name} is {extents}. Give one to four positive extents.")
    return extents
