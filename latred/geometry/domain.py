"""The sites of a field, and the order in which it holds them.

The first axis runs fastest, and a fifth dimension slowest. Even-odd order puts the even sites of
that sequence first. Kernels see four axes, with extents of 1 after the lattice's own.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from latred.geometry.lattice import Lattice

Subset: TypeAlias = Literal["full", "even", "odd"]
SUBSETS: tuple[Subset, ...] = get_args(Subset)


class Domain(NamedTuple):
    """`ls` is the extent of the fifth dimension, if there is one."""

    lattice: Lattice
    subset: Subset = "full"
    ls: int | None = None

    @property
    def halves(self) -> int:
        """2 in even-odd order, and else 1."""
        return 2 if self.lattice.order == "even-odd" else 1

    @property
    def parities(self) -> tuple[int, ...]:
        """The halves that it holds."""
        is_full = self.subset == "full"
        return tuple(range(self.halves)) if is_full else (SUBSETS.index(self.subset) - 1,)

    @property
    def shape(self) -> tuple[int, ...]:
        """The site axes of the array: at most parity, fifth dimension, t, z, y and x/2."""
        first, *others = self.lattice.local_dims
        parity = (2,) * (len(self.parities) - 1)
        return (*parity, *self.fifth, *others[::-1], first // self.halves)

    @property
    def fifth(self) -> tuple[int, ...]:
        return () if self.ls is None else (self.ls,)

    @property
    def natural_shape(self) -> tuple[int, ...]:
        """The site axes in lexicographic order."""
        return self.fifth + self.lattice.local_dims[::-1]

    def mask(self, parity: int) -> NDArray[np.bool_]:
        """Which sites of a lexicographic array are in this half. Selecting keeps their order."""
        coordinates = np.ogrid[self.lattice.local_slices]
        odd = reduce(np.logical_xor, (axis % self.halves == 1 for axis in coordinates))
        return np.broadcast_to(odd == parity, self.natural_shape)

    def _padded(self) -> list[tuple[int, ...]]:
        """The local extents, the global ones and the origin."""
        lattice = self.lattice
        ones, zeros = ((n,) * (4 - len(lattice.dims)) for n in (1, 0))
        return [lattice.local_dims + ones, lattice.dims + ones, lattice.origin + zeros]

    def global_indices(self, site_items: int) -> dict[str, Any]:
        """The members of a kernel's Layout that number this rank's items among all ranks'."""
        local, whole, origin = ([dims[0] // self.halves, *dims[1:]] for dims in self._padded())
        strides = [site_items * math.prod(whole[:axis]) for axis in range(4)]
        return {
            "first_index": sum(o * stride for o, stride in zip(origin, strides, strict=True)),
            "spans": tuple(site_items * math.prod(local[: axis + 1]) for axis in range(4)),
            "gaps": tuple((w - n) * s for w, n, s in zip(whole, local, strides, strict=True)),
        }

    def geometry(self) -> dict[str, Any]:
        """The members of a kernel's Geometry, from which it finds each site's coordinates."""
        return dict(zip(("extent", "global_extent", "origin"), self._padded(), strict=True)) | {
            "sites": math.prod(self.shape),
            "even_odd": self.halves - 1,
            "half_volume": self.lattice.local_volume // self.halves,
            "slices": self.ls or 1,
            "first_parity": self.parities[0],
        }
