"""The sites of a field, and the order in which it holds them: even sites first, x fastest."""

from __future__ import annotations

import math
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
    def parities(self) -> tuple[int, ...]:
        return (0, 1) if self.subset == "full" else (SUBSETS.index(self.subset) - 1,)

    @property
    def shape(self) -> tuple[int, ...]:
        """The site axes of the array: parity, fifth dimension, t, z, y, x/2."""
        x, y, z, t = self.lattice.local_dims
        return (2,) * (self.subset == "full") + self.fifth + (t, z, y, x // 2)

    @property
    def fifth(self) -> tuple[int, ...]:
        return () if self.ls is None else (self.ls,)

    def mask(self, parity: int) -> NDArray[np.bool_]:
        """Which sites of a (fifth dimension, t, z, y, x) array have this parity.

        Selecting with it gives them in the order of that half of a field.
        """
        t, z, y, x = (axis % 2 == 1 for axis in np.ogrid[self.lattice.local_slices])
        odd = t ^ z ^ y ^ x
        return np.broadcast_to(odd == parity, self.fifth + odd.shape)

    def layer(self, axis: int, position: int) -> NDArray[np.int64]:
        """Where a field keeps each site of a layer. One parity's field answers for both."""
        extents, slices = self.lattice.local_dims, self.ls or 1
        ranges = [[position] if d == axis else range(extents[d]) for d in range(4)]
        s, t, z, y, x = np.ix_(range(slices), *ranges[::-1])
        index = (((s * extents[3] + t) * extents[2] + z) * extents[1] + y) * extents[0] + x
        parity = (x + y + z + t + sum(self.lattice.origin)) % 2 * (self.subset == "full")
        sites: NDArray[np.int64] = index // 2 + parity * (slices * math.prod(extents) // 2)
        return sites.ravel()

    def global_indices(self, site_items: int) -> dict[str, Any]:
        """The members of a kernel's Layout that number this rank's items among all ranks'."""
        lattice = self.lattice
        local, whole, origin = (
            [dims[0] // 2, *dims[1:]] for dims in (lattice.local_dims, lattice.dims, lattice.origin)
        )
        strides = [site_items * math.prod(whole[:axis]) for axis in range(4)]
        return {
            "first_index": sum(o * stride for o, stride in zip(origin, strides, strict=True)),
            "spans": tuple(site_items * math.prod(local[: axis + 1]) for axis in range(4)),
            "skips": tuple((w - n) * s for w, n, s in zip(whole, local, strides, strict=True)),
        }

    def geometry(self) -> dict[str, Any]:
        """The members of a kernel's Geometry, from which it finds each site's coordinates."""
        return {
            "sites": math.prod(self.shape),
            "half_volume": self.lattice.local_volume // 2,
            "slices": self.ls or 1,
            "first_parity": self.parities[0],
            "extent": self.lattice.local_dims,
            "origin": self.lattice.origin,
            "global_extent": self.lattice.dims,
        }
