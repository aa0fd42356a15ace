"""SpinorField: a field on a lattice, in even-odd order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latred import blas
from latred.fields import noise as _noise
from latred.fields.field import Field, site_shape_of
from latred.float_mode import default_arithmetic
from latred.geometry.domain import SUBSETS, Domain, Subset
from latred.geometry.lattice import Lattice
from latred.lazy import lazy
from latred.storage import devices
from latred.storage.foreign import host_values, refuse_mask, storage_of
from latred.storage.precision import Precision, decoded_type
from latred.storage.storage import Storage


class SpinorField(Field):
    """A complex field on a lattice, with spin × colour components at each site.

    `.data` is (parity, t, z, y, x/2, spin, colour), as in PyQUDA. An "even" or "odd" `subset` has
    no parity axis, and a fifth dimension of extent `ls` comes just before t.
    `SpinorField(lattice, array)` wraps such an array without a copy.
    """

    _domain: Domain

    def __init__(
        self, lattice: Lattice, array: Any, subset: Subset = "full", ls: int | None = None
    ) -> None:
        domain, storage = _domain(lattice, subset, ls), storage_of(array, "SpinorField: array")
        axes = len(domain.shape)
        if storage.shape[:axes] != domain.shape or not storage.is_complex or storage.is_fixed:
            raise ValueError(
                f"SpinorField: the array is {storage.precision} with shape {storage.shape}. Pass a "
                f"complex array whose shape starts with {domain.shape}, or use from_numpy."
            )
        site_shape = site_shape_of(storage.shape[axes:])
        self._hold(replace(storage, site_shape=site_shape, domain=domain, comm=lattice.comm))

    def _hold(self, storage: Storage) -> None:
        super()._hold(storage)
        if storage.domain:
            self._domain = storage.domain

    @classmethod
    def _zeros(
        cls, domain: Domain, site_shape: Sequence[int], precision: Precision, device: str | None
    ) -> Self:
        site = site_shape_of(site_shape)
        storage = Storage.zeros(domain.shape + site, site, precision, True, devices.resolve(device))
        return cls._of(replace(storage, domain=domain, comm=domain.lattice.comm))

    @classmethod
    def zeros(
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
        return cls._zeros(_domain(lattice, subset, ls), (spin, color), precision, device)

    @classmethod
    def random(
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
        """Noise that depends only on the seed and the site, not on the device or the ranks.

        "gaussian" has mean |z|² = 1, "uniform" has both parts in (−1, 1), "z2" is ±1, and "z4" is
        ±1 or ±i.
        """
        field = cls.zeros(lattice, precision, device, spin, color, subset, ls)
        _noise.fill(field, seed, noise)
        return field

    @classmethod
    def point_source(
        cls,
        lattice: Lattice,
        site: Sequence[int] = (0, 0, 0, 0),
        component: Sequence[int] = (0, 0),
        precision: Precision = "double",
        device: str | None = None,
        spin: int = 4,
        color: int = 3,
    ) -> Self:
        """Zeros, but for a 1 in one (spin, colour) component at the global site (x, y, z, t)."""
        _check_index("site", site, lattice.dims)
        _check_index("component", component, (spin, color))
        field = cls.zeros(lattice, precision, device, spin, color)
        x, y, z, t = local = [n - start for n, start in zip(site, lattice.origin, strict=True)]
        if all(0 <= n < extent for n, extent in zip(local, lattice.local_dims, strict=True)):
            unit = np.zeros((spin, color), field.dtype)
            unit[tuple(component)] = 1
            place = field._storage.part((sum(site) % 2, t, z, y, x // 2))
            blas.copy(place, Field(unit).to(device=place.device))
        return field

    @classmethod
    def from_numpy(
        cls,
        lattice: Lattice,
        a: ArrayLike,
        precision: Precision = "double",
        device: str | None = None,
        subset: Subset = "full",
    ) -> Self:
        """Copy this rank's part, or one parity of it, from a (t, z, y, x, spin, colour) array.

        A seventh axis, in front, is a fifth dimension. With five there is no spin, and with eight
        a site is a propagator's (spin, spin, colour, colour).
        """
        refuse_mask(a, "from_numpy: a")
        values = host_values(a, "from_numpy: a")
        given = values.shape
        values = values[..., None, :] if values.ndim == 5 else values
        domain = _domain(lattice, subset, values.shape[0] if values.ndim in (7, 9) else None)
        sites = domain.fifth + lattice.local_dims[::-1]
        if values.ndim not in range(6, 10) or values.shape[: len(sites)] != sites:
            raise ValueError(
                f"from_numpy: a has shape {given}. Pass (t, z, y, x, spin, colour), "
                f"which here starts with {lattice.local_dims[::-1]}."
            )
        if values.dtype.kind not in "biufc":
            raise TypeError(f"from_numpy: a has type {values.dtype}. Pass numbers.")
        site_shape, target = values.shape[len(sites) :], devices.resolve(device)
        exact: Precision = "double" if decoded_type(precision, True) == np.complex128 else "single"
        field = cls._zeros(domain, site_shape, exact, devices.HOST)
        with np.errstate(over="ignore"), default_arithmetic():
            for parity, half in zip(domain.parities, field._halves(field.data), strict=True):
                half[...] = values[domain.mask(parity)]
        field = field if target == field.device else field.to(device=target)
        return field if precision == exact else field.to(precision)

    def zeros_like(
        self,
        precision: Precision | None = None,
        device: str | None = None,
        subset: Subset | None = None,
    ) -> Self:
        """Return zeros with the same lattice, site shape and ranks."""
        domain = _domain(self.lattice, subset or self.subset, self.ls)
        model = replace(self._storage, domain=domain, shape=domain.shape + (self.site_shape or ()))
        return self._of(model.blank(precision, device and devices.resolve(device)))

    def to_numpy(self) -> NDArray[Any]:
        """Return this rank's part as (t, z, y, x, spin, colour), behind any fifth dimension.

        The sites that a parity field does not hold are zero.
        """
        domain = self._domain
        shape = domain.fifth + self.lattice.local_dims[::-1] + (self.site_shape or ())
        values = np.zeros(shape, self.dtype)
        for parity, half in zip(domain.parities, self._halves(super().to_numpy()), strict=True):
            values[domain.mask(parity)] = half
        return values

    def _halves(self, data: NDArray[Any]) -> NDArray[Any]:
        return data.reshape(len(self._domain.parities), -1, *self.site_shape or ())

    @property
    def lattice(self) -> Lattice:
        return self._domain.lattice

    @property
    def subset(self) -> Subset:
        return self._domain.subset

    @property
    def ls(self) -> int | None:
        """The extent of the fifth dimension, or None."""
        return self._domain.ls

    @property
    def spin(self) -> int:
        return (*(self.site_shape or ())[:-1], 1)[0]

    @property
    def color(self) -> int:
        return (self.site_shape or (1,))[-1]

    @lazy
    def _parities(self) -> tuple[Self, ...]:
        if self.subset != "full":
            raise ValueError(f"this field holds only its {self.subset} sites, and has no halves.")
        halves = (self._domain._replace(subset=subset) for subset in SUBSETS[1:])
        return tuple(self._of(self._storage.part((k,), half)) for k, half in enumerate(halves))

    @property
    def even(self) -> Self:
        """A view of the even sites."""
        return self if self.subset == "even" else self._parities[0]

    @even.setter
    def even(self, source: Any) -> None:
        if source is not self.even:  # which it is after `field.even += x`
            self.even[...] = source

    @property
    def odd(self) -> Self:
        """A view of the odd sites."""
        return self if self.subset == "odd" else self._parities[1]

    @odd.setter
    def odd(self, source: Any) -> None:
        if source is not self.odd:
            self.odd[...] = source

    def __repr__(self) -> str:
        extents = "×".join(map(str, self.lattice.dims + self._domain.fifth))
        site = "×".join(map(str, self.site_shape or (1,)))
        return f"SpinorField({extents}, {site}, {self.subset}, {self.precision}, {self.device})"


def _domain(lattice: Lattice, subset: Subset, ls: int | None) -> Domain:
    if not isinstance(lattice, Lattice):
        raise TypeError(f"SpinorField: lattice is a {type(lattice).__name__}. Pass a Lattice.")
    if subset not in SUBSETS:
        raise ValueError(f"SpinorField: subset is {subset!r}. Use one of {', '.join(SUBSETS)}.")
    if ls is not None and operator.index(ls) < 1:
        raise ValueError(f"SpinorField: ls is {ls}. Use a positive extent, or None.")
    return Domain(lattice, subset, ls and int(ls))


def _check_index(label: str, index: Sequence[int], extents: Sequence[int]) -> None:
    if np.ndim(index) != 1:
        raise TypeError(f"point_source: {label} is {index!r}. Give {len(extents)} integers.")
    inside = (0 <= operator.index(n) < extent for n, extent in zip(index, extents, strict=False))
    if len(index) != len(extents) or not all(inside):
        raise ValueError(
            f"point_source: {label} is {tuple(index)}. It must lie within {tuple(extents)}."
        )
