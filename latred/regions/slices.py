"""The slices of a lattice along one axis."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from numpy.typing import ArrayLike

from latred.backends.abi import inverse
from latred.backends.segmentation import SLICES, Map, MapKind, Segmentation
from latred.geometry.domain import Domain
from latred.geometry.lattice import FIFTH_AXIS, axis_number
from latred.regions.momenta import Momenta, checked_momenta, phases_of
from latred.regions.region import Region
from latred.scalars import scalar
from latred.storage.storage import Storage


@dataclass(frozen=True, init=False)
class Slices(Region):
    """The slices of a lattice along one axis. `operation.over(slices)` has a result for each.

    Parameters
    ----------
    axis : int or str, optional
        A number or a letter. "s", or 4, is the fifth dimension.
    momenta : array_like of int, optional
        P momenta, each with a component for each of the lattice's other axes, x first. Each site's
        term is multiplied by exp(−2πi Σ p·x/L), and results have the shape (P, T, …) in place of
        (T, …).

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((2, 3)), np.ones((3, 2)))
    >>> latred.sum.over(latred.Slices("t"))(x)
    array([2., 2., 2.])
    >>> abs(latred.sum.over(latred.Slices("t", momenta=[(0,), (1,)]))(x))
    array([[2., 2., 2.],
           [0., 0., 0.]])
    """

    axis: int | str
    momenta: Momenta | None

    def __init__(self, axis: int | str = "t", momenta: ArrayLike | None = None) -> None:
        axis = scalar(axis)
        if not isinstance(axis, str | numbers.Integral) or axis not in (*"xyzts", *range(5)):
            raise ValueError(f'Slices: axis is {axis!r}. Use "x", "y", "z", "t", "s" or 0 to 4.')
        vars(self).update(axis=axis, momenta=None if momenta is None else checked_momenta(momenta))

    def _axis(self, name: str, reference: Storage) -> int:
        if (domain := reference.domain) is None:
            raise TypeError(
                f"{name}: a plain array has no lattice to slice. Pass a LatticeField or a "
                "SpinorField."
            )
        axis = axis_number(name, domain.lattice.axes, self.axis)
        if axis == FIFTH_AXIS and not domain.ls:
            raise ValueError(f"{name}: axis is {self.axis!r}, but there is no fifth dimension.")
        return axis

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        axis, domain = self._axis(name, reference), cast(Domain, reference.domain)
        segmentation = self._along(
            reference,
            domain,
            axis,
            reference.site_elements // item_elements,
            over_ranks,
        )
        if self.momenta:
            others = [other for other in range(len(domain.lattice.dims)) if other != axis]
            if len(self.momenta[0]) != len(others):
                letters = ", ".join(domain.lattice.axes[other] for other in others)
                raise ValueError(
                    f"{name}: the momenta have {len(self.momenta[0])} components, but these "
                    f"slices have {len(others)} axes. Give each momentum as ({letters})."
                )
            segmentation.phases = phases_of(name, self.momenta, domain.lattice.dims, others)
        return segmentation

    def _varies_along(self, name: str, reference: Storage, axis: int) -> bool:
        return axis == self._axis(name, reference)

    def _without_momenta(self) -> Region:
        return Slices(self.axis)

    def _meaning(self, name: str, reference: Storage) -> object:
        return int(self._axis(name, reference)), self.momenta

    def _phased_sites(self, name: str, reference: Storage) -> int:
        if not self.momenta:
            return 0
        slices = self._segmentation(
            name, reference, reference.site_elements, reference.comm is not None
        ).shape[0]
        return max(1, reference.global_range()[1] // reference.site_elements // slices)

    def _along(
        self, reference: Storage, domain: Domain, axis: int, site_items: int, over_ranks: bool
    ) -> Segmentation:
        lattice, parities = domain.lattice, domain.parities
        extents = (*domain.geometry()["extent"], domain.ls or 1)
        count, items = extents[axis], reference.sites * site_items
        is_split = over_ranks and axis != FIFTH_AXIS
        shape, first = ((lattice.dims[axis],), lattice.origin[axis]) if is_split else ((count,), 0)
        if axis or domain.halves == 1:
            run = math.prod(extents[:axis]) // domain.halves * site_items
            layout: dict[str, Any] = {"segment_stride": run, "width": run}
            layout["width_inverse"] = inverse(run)
            return Segmentation(SLICES, count, items // count, shape, layout, first, run)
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
        kind = MapKind.CHECKERED if len(parities) == 2 else MapKind.HALF_CHECKERED
        return Segmentation(
            Map(kind), count, half // (count // 2), shape, layout, first, site_items
        )

    def _check(self, name: str, fields: Sequence[Storage]) -> None:
        domains = [field.domain for field in fields if field.domain]
        is_first = axis_number(name, domains[0].lattice.axes, self.axis) == 0
        if (is_first or self.momenta) and len({domain.subset for domain in domains}) > 1:
            raise ValueError(
                f"{name}: an even and an odd field have no sites in common at one x, and so no "
                "common slices or phases along it. Use one subset."
            )
