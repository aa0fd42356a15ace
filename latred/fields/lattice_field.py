"""LatticeField: a real or complex array at each site of a lattice."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latred import blas
from latred.docstrings import with_parameters
from latred.fields import noise as _noise
from latred.fields.docstrings import PARAMETERS
from latred.fields.field import Field
from latred.fields.in_bodies import traced_in_bodies
from latred.fields.shares import site_shape_of
from latred.float_mode import default_arithmetic
from latred.geometry.domain import SUBSETS, Domain, Subset
from latred.geometry.lattice import Lattice
from latred.lazy import lazy
from latred.sealed import Sealed
from latred.seeds import Seed
from latred.storage import devices
from latred.storage.foreign import host_values, refuse_hidden, refuse_mask, storage_of
from latred.storage.precision import Precision, decoded_type
from latred.storage.storage import Operand, Storage

Sliced = TypeVar("Sliced", bound="LatticeField")


@traced_in_bodies
class LatticeField(Field):
    """A real or complex field on a lattice, with any site shape.

    In even-odd order, `.data` has the shape `(parity, t, z, y, x/2, *site)`, as in PyQUDA. In
    lexicographic order it has the shape `(t, z, y, x, *site)`.

    Parameters
    ----------
    lattice : Lattice
        The sites, and how they are spread over ranks.
    array : array_like
        It has the shape of `.data`, and is wrapped without a copy.
    subset : {"full", "even", "odd"}, optional
        The sites that the field holds. An even or odd field has no parity axis.
    ls : int, optional
        The extent of a fifth dimension, whose axis comes just before t.

    Examples
    --------
    >>> spins = np.ones((4, 5, 3))
    >>> field = LatticeField(Lattice((5, 4)), spins)
    >>> field *= 2
    >>> latred.sum(field), spins[0, 0]
    (array([40., 40., 40.]), array([2., 2., 2.]))
    """

    _domain: Domain
    _is_always_complex = False
    _settable = ("data", "even", "odd")

    def __init__(
        self, lattice: Lattice, array: Any, subset: Subset = "full", ls: int | None = None
    ) -> None:
        name, domain = type(self).__name__, checked_domain(lattice, subset, ls)
        storage, axes = storage_of(array, f"{name}: array"), len(domain.shape)
        kinds, kind = ("c", "complex") if self._is_always_complex else ("fc", "real or complex")
        if (
            storage.shape[:axes] != domain.shape
            or storage.dtype.kind not in kinds
            or storage.is_fixed
        ):
            raise ValueError(
                f"{name}: the array is {storage.precision} with shape {storage.shape}. Pass a "
                f"{kind} array whose shape starts with {domain.shape}, or use from_numpy. "
                'A lattice with order="lexicographic" takes arrays in the usual order.'
            )
        site_shape = site_shape_of(storage.shape[axes:])
        self._hold(replace(storage, site_shape=site_shape, domain=domain, comm=lattice.comm))

    @classmethod
    def _zeros(
        cls,
        domain: Domain,
        site_shape: Iterable[int] | int,
        real: bool,
        precision: Precision,
        device: str | None,
    ) -> Self:
        site, place = site_shape_of(site_shape), devices.resolve(device)
        shape, comm = domain.shape + site, domain.lattice.comm
        return cls._of(
            Storage.zeros(shape, site, precision, not real, place, domain=domain, comm=comm)
        )

    @classmethod
    @with_parameters(PARAMETERS)
    def zeros(
        cls,
        lattice: Lattice,
        site_shape: Iterable[int] | int = (),
        real: bool = False,
        *,
        precision: Precision = "double",
        device: str | None = None,
        subset: Subset = "full",
        ls: int | None = None,
    ) -> Self:
        """Zeros, with one number at each site unless `site_shape` says otherwise.

        Examples
        --------
        >>> LatticeField.zeros(Lattice((4, 6)), (3, 3)).shape
        (2, 6, 2, 3, 3)
        """
        return cls._zeros(checked_domain(lattice, subset, ls), site_shape, real, precision, device)

    @classmethod
    @with_parameters(PARAMETERS)
    def random(
        cls,
        lattice: Lattice,
        seed: Seed | None = None,
        site_shape: Iterable[int] | int = (),
        real: bool = False,
        *,
        precision: Precision = "double",
        device: str | None = None,
        subset: Subset = "full",
        ls: int | None = None,
        noise: _noise.Kind = "gaussian",
    ) -> Self:
        """Noise that depends only on the seed and the site, not on the device, order or ranks.

        "gaussian" has mean |z|² = 1, "uniform" has each part in (−1, 1), "z2" is ±1, and "z4" is
        ±1 or ±i.

        Examples
        --------
        >>> blas.norm2(LatticeField.random(Lattice((4, 6)), seed=1, noise="z2"))
        24.0
        """
        field = cls._zeros(checked_domain(lattice, subset, ls), site_shape, real, precision, device)
        _noise.fill(field, seed, noise)
        return field

    @classmethod
    @with_parameters(PARAMETERS)
    def point_source(
        cls,
        lattice: Lattice,
        site: Sequence[int] | None = None,
        component: Sequence[int] | None = None,
        site_shape: Iterable[int] | int = (),
        real: bool = False,
        *,
        precision: Precision = "double",
        device: str | None = None,
        ls: int | None = None,
    ) -> Self:
        """Zeros, but for a 1 in one component at one site. By default, those are the first.

        With `ls`, the site's coordinates end with s.

        Examples
        --------
        >>> LatticeField.point_source(Lattice((4,)), (2,), real=True).to_numpy()
        array([0., 0., 1., 0.])
        """
        field = cls._zeros(checked_domain(lattice, "full", ls), site_shape, real, precision, device)
        return field._with_unit(site, component)

    def _with_unit(self, site: Sequence[int] | None, component: Sequence[int] | None) -> Self:
        domain, lattice, site_shape = self._domain, self.lattice, self.site_shape or ()
        place = _index("site", site, lattice.dims + domain.fifth)
        element = _index("component", component, site_shape)
        here, fifth = place[: len(lattice.dims)], place[len(lattice.dims) :]
        local = [n - start for n, start in zip(here, lattice.origin, strict=True)]
        if all(0 <= n < extent for n, extent in zip(local, lattice.local_dims, strict=True)):
            parity = (sum(here) % 2,) * (domain.halves - 1)
            target = self._storage.view_at(
                (*parity, *fifth, *local[:0:-1], local[0] // domain.halves)
            )
            unit = target.blank("single") if target.is_fixed else target
            with devices.current(unit.device):
                unit.array[element] = 1
            if target.is_fixed:
                blas.copy(target, unit)
        return self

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
    ) -> Self:
        """Copy this rank's part, or one parity of it, from an array `(t, z, y, x, *site)`.

        A real array gives a real field. With `ls`, the first axis is a fifth dimension.

        Examples
        --------
        >>> LatticeField.from_numpy(Lattice((4,)), np.arange(4.0)).odd.to_numpy()
        array([0., 1., 0., 3.])
        """
        domain, values = checked_domain(lattice, subset, ls), numbers_of(a)
        sites = domain.natural_shape
        if values.shape[: len(sites)] != sites:
            raise ValueError(
                f"from_numpy: a has shape {values.shape}. Pass the lattice's axes, the last first, "
                f"and then the site's. Here those start with {sites}."
                + " For a fifth dimension in front, give ls."
                * (ls is None and values.shape[1 : len(sites) + 1] == sites)
            )
        real = values.dtype.kind != "c" and not cls._is_always_complex
        exact: Precision = "double" if decoded_type(precision, True) == np.complex128 else "single"
        target = devices.resolve(device)
        field = cls._zeros(domain, values.shape[len(sites) :], real, exact, devices.HOST)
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
        """Return zeros with the same lattice, site shape and ranks.

        Parameters
        ----------
        precision, device, subset : str, optional
            By default they are this field's.
        """
        model = self._storage
        if subset is not None:
            domain = checked_domain(self.lattice, subset, self.ls)
            model = replace(model, domain=domain, shape=domain.shape + (self.site_shape or ()))
        return self._of(model.blank(precision, device and devices.resolve(device), model.in_planes))

    def to_numpy(self) -> NDArray[Any]:
        """Return this rank's part as `(t, z, y, x, *site)`, behind any fifth dimension.

        The sites that a parity field does not hold are zero.
        """
        domain = self._domain
        values = np.zeros(domain.natural_shape + (self.site_shape or ()), self.dtype)
        for parity, half in zip(domain.parities, self._halves(super().to_numpy()), strict=True):
            values[domain.mask(parity)] = half
        return values

    def _halves(self, data: NDArray[Any]) -> NDArray[Any]:
        return data.reshape(len(self._domain.parities), -1, *self.site_shape or ())

    @property
    def lattice(self) -> Lattice:
        """The Lattice that the field lies on."""
        return self._domain.lattice

    @property
    def subset(self) -> Subset:
        """The sites that the field holds: "full", "even" or "odd"."""
        return self._domain.subset

    @property
    def ls(self) -> int | None:
        """The extent of the fifth dimension, or None."""
        return self._domain.ls

    @lazy
    def s(self) -> FifthSlices[Self]:
        """The slices of the fifth dimension: `x.s[k]` is a view, which can be assigned to."""
        if self.ls is None:
            raise ValueError("this field has no fifth dimension. Make one with ls=.")
        return FifthSlices(type(self), self._storage, self._domain)

    @lazy
    def _parities(self) -> tuple[Self, ...]:
        checked_domain(self.lattice, "even", None)
        if self.subset != "full":
            raise ValueError(f"this field holds only its {self.subset} sites, and has no halves.")
        halves = (self._domain._replace(subset=subset) for subset in SUBSETS[1:])
        return tuple(self._of(self._storage.view_at((k,), half)) for k, half in enumerate(halves))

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
        site += "" if self._storage.is_complex else " real"
        traits = ", ".join((extents, site, self.subset, self.precision, self.device))
        return f"{type(self).__name__}({traits})"


Operand._holding = lambda storage: (LatticeField if storage.domain else Field)._of(storage)


class FifthSlices(Sealed, Generic[Sliced]):
    """The slices of a field's fifth dimension, as a sequence of views."""

    _kind: type[Sliced]
    _storage: Storage
    _domain: Domain
    _views: dict[int, Sliced]

    def __init__(self, kind: type[Sliced], storage: Storage, domain: Domain) -> None:
        vars(self).update(_kind=kind, _storage=storage, _domain=domain, _views={})

    def __len__(self) -> int:
        return self._domain.ls or 0

    def __getitem__(self, index: int) -> Sliced:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no slice {index} in a fifth dimension of {len(self)}.")
        if (s := int(index) % len(self)) not in self._views:
            view = self._storage.fifth_slice(s, self._domain._replace(ls=None))
            self._views[s] = self._kind._of(view)
        return self._views[s]

    def __setitem__(self, index: int, source: Any) -> None:
        self[index][...] = source


def checked_domain(lattice: Lattice, subset: Subset, ls: int | None) -> Domain:
    if not isinstance(lattice, Lattice):
        raise TypeError(f"a field's lattice is a {type(lattice).__name__}. Pass a Lattice.")
    if subset not in SUBSETS:
        raise ValueError(f"a field's subset is {subset!r}. Use one of {', '.join(SUBSETS)}.")
    if subset != "full" and lattice.order != "even-odd":
        raise ValueError(
            f"{lattice} is in lexicographic order, which has no even and odd halves. Those need "
            'order="even-odd", and an even first extent.'
        )
    if ls is not None and operator.index(ls) < 1:
        raise ValueError(f"a field's ls is {ls}. Use a positive extent, or None.")
    return Domain(lattice, subset, ls and int(ls))


def numbers_of(a: ArrayLike) -> NDArray[Any]:
    if isinstance(a, LatticeField):
        raise TypeError("from_numpy: a is a field. Pass its .to_numpy(), or copy it with .to().")
    refuse_mask(a, "from_numpy: a")
    values = host_values(a, "from_numpy: a")
    if values.dtype.kind not in "biufc":
        raise TypeError(f"from_numpy: a has type {values.dtype}. Pass numbers.")
    return values


def _index(label: str, index: Sequence[int] | None, extents: Sequence[int]) -> tuple[int, ...]:
    if index is None:
        return (0,) * len(extents)
    refuse_hidden(index, f"point_source: {label}")
    if np.ndim(index) != 1 or not all(hasattr(n, "__index__") for n in index):
        raise TypeError(f"point_source: {label} is {index!r}. Give {len(extents)} integers.")
    index = tuple(map(operator.index, index))
    inside = (0 <= n < extent for n, extent in zip(index, extents, strict=False))
    if len(index) != len(extents) or not all(inside):
        raise ValueError(f"point_source: {label} is {index}. It must lie within {tuple(extents)}.")
    return index
