"""The slices of a lattice along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latred.backends.abi import inverse
from latred.geometry.lattice import FIFTH_AXIS, axis_number
from latred.regions.region import Region, Segmentation
from latred.storage.storage import Storage


@dataclass(frozen=True)
class Slices(Region):
    """A part for each value of one coordinate, which is given by its number or its letter."""

    axis: int | str

    def cut(self, name: str, model: Storage, item_elements: int, over_ranks: bool) -> Segmentation:
        if (domain := model.domain) is None:
            raise TypeError(f"{name}: a plain array has no lattice to slice. Pass a SpinorField.")
        lattice, site_items = domain.lattice, model.site_elements // item_elements
        axis, parities = axis_number(name, lattice.axes, self.axis), domain.parities
        if axis == FIFTH_AXIS and not domain.ls:
            raise ValueError(f"{name}: axis is {self.axis!r}, but there is no fifth dimension.")
        extents = (*domain.geometry()["extent"], domain.ls or 1)
        count, items = extents[axis], model.sites * site_items
        is_split = over_ranks and axis != FIFTH_AXIS
        shape, first = ((lattice.dims[axis],), lattice.origin[axis]) if is_split else ((count,), 0)
        if axis or domain.halves == 1:
            run = math.prod(extents[:axis]) // domain.halves * site_items
            layout: dict[str, Any] = {"segment_stride": run, "width": run}
            layout["width_inverse"] = inverse(run)
            return Segmentation("Slices", count, items // count, shape, layout, first, run)
        half = items // len(parities)
        layout = {
            "width": site_items,
            "parity": sum(lattice.origin) + parities[0],
            "half_stride": half * (len(parities) - 1),
            "width_inverse": inverse(site_items),
            # Rounded up, half the inverse of the rows after which a wrap changes the parity. That
            # of an even y or z does, and that of an odd t, which no later coordinate makes up for.
            "wraps": tuple(
                (inverse(2 * math.prod(extents[1 : d + 1])) + 1) * (extents[d] % 2 == (d == 3))
                for d in (1, 2, 3)
            ),
        }
        map_name = "Checkered" if len(parities) == 2 else "HalfCheckered"
        return Segmentation(map_name, count, half // (count // 2), shape, layout, first, site_items)

    def check(self, name: str, fields: Sequence[Storage]) -> None:
        domains = [field.domain for field in fields if field.domain]
        is_first = axis_number(name, domains[0].lattice.axes, self.axis) == 0
        if is_first and len({domain.subset for domain in domains}) > 1:
            raise ValueError(
                f"{name}: an even and an odd field have no sites in common at one x. "
                "Use one subset."
            )
