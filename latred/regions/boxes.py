"""Boxes that tile a lattice."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from latred.backends.abi import inverse
from latred.backends.segmentation import Map, MapKind, Segmentation
from latred.geometry.domain import Domain
from latred.geometry.lattice import Lattice
from latred.regions.region import Region
from latred.sealed import Sealed
from latred.storage.storage import Storage


@dataclass(frozen=True, init=False, repr=False)
class Boxes(Region, Sealed):
    """A segment for each site of the `coarse` lattice. A box spans any fifth dimension."""

    lattice: Lattice
    shape: tuple[int, ...]
    coarse: Lattice
    _is_local = True

    def __init__(
        self, lattice: Lattice, shape: Iterable[int], order: str = "lexicographic"
    ) -> None:
        name = type(self).__name__
        if not isinstance(lattice, Lattice):
            raise TypeError(f"{name}: lattice is a {type(lattice).__name__}. Pass a Lattice.")
        try:
            box = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(f"{name}: shape is {shape!r}. Give an integer for each axis.") from None
        if len(box) != len(lattice.dims) or min(box) < 1:
            raise ValueError(
                f"{name}: shape is {box}. Give a positive extent for each of "
                f"{', '.join(lattice.axes)}."
            )
        for axis, extent, size in zip(lattice.axes, lattice.local_dims, box, strict=True):
            if extent % size:
                whose = "the lattice" if lattice.comm is None else "a rank's part"
                raise ValueError(
                    f"{name}: boxes of shape {box} do not divide {whose}, whose {axis} extent is "
                    f"{extent}. Choose a shape that divides {lattice.local_dims}."
                )
        if order not in ("lexicographic", "even-odd"):
            raise ValueError(f'{name}: order is {order!r}. Use "lexicographic" or "even-odd".')
        if (coarse := lattice.coarsened(box, order)).local_dims[0] % Domain(coarse).halves:
            raise ValueError(
                f"{name}: even-odd order needs an even number of boxes along x on each rank, but "
                f"there are {coarse.local_dims[0]}. Choose another shape."
            )
        vars(self).update(lattice=lattice, shape=box, coarse=coarse)

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        if (domain := reference.domain) is None:
            raise TypeError(f"{name}: a plain array has no lattice to cut. Pass a LatticeField.")
        if not _coincide(domain.lattice, self.lattice):
            raise ValueError(
                f"{name}: the fields are on {domain.lattice}, but the boxes on {self.lattice}."
            )
        site_items, parities = reference.site_elements // item_elements, domain.parities
        layout = {
            "width": site_items,
            "width_inverse": inverse(site_items),
            "extent": domain.geometry()["extent"],
            "parity": sum(domain.lattice.origin) + parities[0],
            "half_stride": reference.sites // 2,
            "boxes_are_checkered": Domain(self.coarse).halves - 1,
            "first_box_parity": sum(self.coarse.origin) % 2,
        }
        shape = (*self.shape, 1, 1, 1)[:4]
        is_whole = domain.subset == "full"
        boxes = (
            Map(MapKind.BOXES, (*shape, domain.halves))
            if is_whole
            else Map(MapKind.HALF_BOXES, shape)
        )
        length = math.prod(self.shape + domain.fifth) * site_items
        count, coarse_shape = self.coarse.local_volume, Domain(self.coarse).shape
        return Segmentation(boxes, count, length, coarse_shape, layout, run=site_items)

    def _check(self, name: str, fields: Sequence[Storage]) -> None:
        fine = [field.domain for field in fields if field.domain and not self._is_coarse(field)]
        if self.shape[0] % 2 and len({domain.subset for domain in fine}) > 1:
            raise ValueError(
                f"{name}: boxes with an odd first extent part an even site from the odd one that "
                "it is paired with. Use one subset."
            )

    def _is_coarse(self, field: Storage) -> bool:
        """Boxes of one site may have the fine lattice as their coarse one."""
        return field.holds_sums or (self._lies_on_coarse(field) and self.coarse != self.lattice)

    def _lies_on_coarse(self, field: Storage) -> bool:
        if (domain := field.domain) is None:
            return False
        is_alike = (domain.lattice.order, domain.subset) == (self.coarse.order, "full")
        return is_alike and not domain.ls and _coincide(domain.lattice, self.coarse)

    def __repr__(self) -> str:
        order = ', order="even-odd"' * (self.coarse.order == "even-odd")
        return f"{type(self).__name__}({self.lattice}, {self.shape}{order})"


def _coincide(a: Lattice, b: Lattice) -> bool:
    return (a.dims, a.grid, a.origin) == (b.dims, b.grid, b.origin)
