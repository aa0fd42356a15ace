"""SpinorField: a complex field whose sites are spin × colour."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Self

from numpy.typing import ArrayLike

from latred.fields import noise as _noise
from latred.fields.lattice_field import LatticeField, checked_domain, numbers_of
from latred.fields.shares import site_shape_of
from latred.geometry.domain import Subset
from latred.geometry.lattice import Lattice
from latred.storage.precision import Precision

_ORIGIN = (0, 0, 0, 0)


class SpinorField(LatticeField):
    """A complex LatticeField, with spin × colour components at each site."""

    _is_always_complex = True

    @classmethod
    def zeros(  # type: ignore[override]
        cls,
        lattice: Lattice,
        precision: Precision = "double",
        device: str | None = None,
        spin: int = 4,
        color: int = 3,
        subset: Subset = "full",
        ls: int | None = None,
    ) -> Self:
        """Zeros. Wilson fields are 4 × 3, staggered ones 1 × 3 and coarse ones 2 × N."""
        domain = checked_domain(lattice, subset, ls)
        return cls._zeros(domain, (spin, color), False, precision, device)

    @classmethod
    def random(  # type: ignore[override]
        cls,
        lattice: Lattice,
        seed: int | None = None,
        precision: Precision = "double",
        device: str | None = None,
        spin: int = 4,
        color: int = 3,
        subset: Subset = "full",
        ls: int | None = None,
        noise: _noise.Kind = "gaussian",
    ) -> Self:
        """Noise, as from LatticeField.random."""
        field = cls.zeros(lattice, precision, device, spin, color, subset, ls)
        _noise.fill(field, seed, noise)
        return field

    @classmethod
    def point_source(  # type: ignore[override]
        cls,
        lattice: Lattice,
        site: Sequence[int] = _ORIGIN,
        component: Sequence[int] = (0, 0),
        precision: Precision = "double",
        device: str | None = None,
        spin: int = 4,
        color: int = 3,
        ls: int | None = None,
    ) -> Self:
        """Zeros, but for a 1 in one (spin, colour) component at a global site.

        That is (x, y, z, t), and with `ls` s too. By default it is the origin.
        """
        field = cls.zeros(lattice, precision, device, spin, color, ls=ls)
        return field._with_unit(None if site is _ORIGIN else site, component)

    @classmethod
    def from_numpy(
        cls,
        lattice: Lattice,
        a: ArrayLike,
        precision: Precision = "double",
        device: str | None = None,
        subset: Subset = "full",
        *,
        ls: int | None = None,
        site_shape: Iterable[int] | int | None = None,
    ) -> Self:
        """Copy this rank's part, or one parity of it, from a (t, z, y, x, spin, colour) array.

        Give `site_shape` for any other site, and `ls` for a fifth dimension in front. Without
        them, one axis fewer means no spin, two more a propagator, and one or three more a fifth
        dimension.
        """
        values, sites = numbers_of(a), checked_domain(lattice, subset, None).natural_shape
        spare, given = values.ndim - len(sites), values.shape
        if site_shape is not None:
            site = site_shape_of(site_shape)
            if given[values.ndim - len(site) :] != site or spare - len(site) not in (bool(ls), 1):
                raise ValueError(f"from_numpy: a has shape {given}, not {sites} and then {site}.")
            ls = ls or (given[0] if spare > len(site) else None)
        elif spare - bool(ls) == 1 and given[bool(ls) : -1] == sites:
            values = values[..., None, :]
        elif ls is None and spare in (3, 5):
            ls = given[0]
            if given[: len(sites)] == sites == given[1 : len(sites) + 1]:
                warnings.warn(
                    f"from_numpy: a has shape {given}, whose first axis is read as a fifth "
                    f"dimension, but could be t. Say which, with ls={ls} or "
                    f"site_shape={given[len(sites) :]}.",
                    stacklevel=2,
                )
        elif ls is None and spare not in (2, 4):
            raise ValueError(
                f"from_numpy: a has shape {given}. Pass (t, z, y, x, spin, colour), which here "
                f"starts with {sites}, or give site_shape."
            )
        return super().from_numpy(lattice, values, precision, device, subset, ls=ls)

    @property
    def spin(self) -> int:
        return (*(self.site_shape or ())[:-1], 1)[0]

    @property
    def color(self) -> int:
        return (self.site_shape or (1,))[-1]
