"""The slices of a lattice along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latred.backends.abi import inverse
from latred.regions.region import Region, Segmentation
from latred.storage.storage import Storage


@dataclass(frozen=True)
class Slices(Region):
    """A part for each value of one coordinate; axes 0 to 3 are x, y, z and t."""

    axis: int

    def cut(self, name: str, model: Storage, item_elements: int, over_ranks: bool) -> Segmentation:
        if model.domain is None:
            raise TypeError(f"{name}: a plain array has no lattice to slice. Pass a SpinorField.")
        lattice, site_items = model.domain.lattice, model.site_elements // item_elements
        extents, parities = lattice.local_dims, model.domain.parities
        count, items = extents[self.axis], model.sites * site_items
        shape = (lattice.dims[self.axis] if over_ranks else count,)
        first = lattice.origin[self.axis] if over_ranks else 0
        if self.axis:
            run = math.prod(extents[: self.axis]) // 2 * site_items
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
        if self.axis == 0 and len({field.domain.subset for field in fields if field.domain}) > 1:
            raise ValueError(
                f"{name}: an even and an odd field have no sites in common at one x. "
                "Use one subset."
            )
