"""SpinorField: a complex field whose sites are spin × colour."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

from numpy.typing import ArrayLike

from latred.docstrings import with_parameters
from latred.fields import noise as _noise
from latred.fields.docstrings import PARAMETERS
from latred.fields.lattice_field import LatticeField, checked_domain, numbers_of
from latred.fields.shares import site_shape_of
from latred.geometry.domain import Subset
from latred.geometry.lattice import Lattice
from latred.seeds import Seed
from latred.storage.precision import Precision

_ORIGIN = (0, 0, 0, 0)


class SpinorField(LatticeField):
    """A complex LatticeField, with spin × colour components at each site.

    Parameters
    ----------
    lattice, array, subset, ls
        As for LatticeField. The last two axes of the array are usually spin and colour.

    Examples
    --------
    >>> x = SpinorField.random(Lattice((4, 4, 4, 8)), seed=1)
    >>> x.site_shape, x.even.sites
    ((4, 3), 256)
    """

    _is_always_complex = True

    @classmethod
    @with_parameters(PARAMETERS)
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
    @with_parameters(PARAMETERS)
    def random(  # type: ignore[override]
        cls,
        lattice: Lattice,
        seed: Seed | None = None,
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
    @with_parameters(PARAMETERS)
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
    @with_parameters(PARAMETERS)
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
        dimension. A shape that could as well be read the other way is refused.
        """
        values, sites = numbers_of(a), checked_domain(lattice, subset, ls).lattice.local_dims[::-1]
        if site_shape is not None:
            site, given = site_shape_of(site_shape), values.shape
            fifth = values.ndim - len(sites) - len(site)
            if given[values.ndim - len(site) :] != site or fifth not in (bool(ls), 1):
                raise ValueError(f"from_numpy: a has shape {given}, not {sites} and then {site}.")
            ls = ls or (given[0] if fifth else None)
        else:
            ls = ls or _fifth_extent(values.shape, sites)
            if values.shape[bool(ls) : -1] == sites:
                values = values[..., None, :]
        return super().from_numpy(lattice, values, precision, device, subset, ls=ls)

    @property
    def spin(self) -> int:
        """The length of a site's first axis."""
        return (*(self.site_shape or ())[:-1], 1)[0]

    @property
    def color(self) -> int:
        """The length of a site's last axis."""
        return (self.site_shape or (1,))[-1]


def _fifth_extent(shape: tuple[int, ...], sites: tuple[int, ...]) -> int | None:
    """The ls of an array that comes with neither ls nor site_shape."""
    site = shape[len(sites) :]
    may_be_four, may_be_five = (shape[k : k + len(sites)] == sites for k in (0, 1))
    if may_be_four and may_be_five and not _is_usual(site):
        raise ValueError(
            f"from_numpy: a has shape {shape}, whose first axis could be t or a fifth dimension. "
            f"Say which, with ls={shape[0]} or site_shape={site}."
        )
    if may_be_four and len(site) in (1, 2, 4):
        return None
    if may_be_five and len(site) in (3, 5):
        return shape[0]
    options = [f"site_shape={site}"] * may_be_four + [f"ls={shape[:1] and shape[0]}"] * may_be_five
    raise ValueError(
        f"from_numpy: a has shape {shape}. Pass (t, z, y, x, spin, colour), which here starts with "
        f"{sites}" + "".join(f", or give {option}" for option in options) + "."
    )


def _is_usual(site: tuple[int, ...]) -> bool:
    """Whether it is that of a staggered field, of a spinor or of a propagator."""
    match site:
        case (3,) | (1 | 2 | 4, _):
            return True
        case (1 | 2 | 4 as spin, second, third, colour):
            return (second, third) in ((spin, colour), (colour, spin))
    return False
