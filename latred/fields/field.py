"""Field: sites × components, in one precision on one device."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from numbers import Number
from typing import Any, ClassVar, Literal, Self, cast, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from latred import blas
from latred.compiler.trace.tape import current
from latred.fields import arithmetic, numpy_guard, pickling
from latred.fields.components import SiteParts
from latred.fields.in_bodies import traced_in_bodies
from latred.fields.shares import wrapped
from latred.lazy import lazy
from latred.scalars import scalar
from latred.sealed import Sealed
from latred.storage import devices
from latred.storage.foreign import host_values, is_cupy, storage_of
from latred.storage.owners import in_step
from latred.storage.precision import PRECISIONS, Precision
from latred.storage.storage import Operand, Storage

Layout = Literal["sites", "planes"]

_REFLECTED: dict[object, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
}


@traced_in_bodies
class Field(Operand, Sealed):
    """An array of sites, in one precision and on one device.

    Fields can be added, subtracted and scaled, in place too, and `y[...] = x` assigns.

    Parameters
    ----------
    array : array_like
        A NumPy, CuPy or DLPack array, which is wrapped without a copy.
    site_shape : int or tuple of int, optional
        The last axes, which form a site. Half precision and work on whole sites need it.
    comm : mpi4py communicator, optional
        The array is then this rank's part of a longer one, and all ranks must make the field
        together.

    Examples
    --------
    >>> x = latred.Field(np.ones((5, 3)), site_shape=3)
    >>> x.sites, blas.norm2(2 * x)
    (5, 60.0)
    """

    _settable: ClassVar[tuple[str, ...]] = ("data",)

    def __init__(
        self, array: Any, site_shape: Iterable[int] | int | None = None, comm: Any = None
    ) -> None:
        self._hold(wrapped(array, site_shape, comm))

    def _hold(self, storage: Storage) -> None:
        storage.origin, held = "field", self.__dict__  # which is quicker than Sealed's check
        held["_storage"], held["_domain"] = storage, storage.domain
        held["_key"] = storage.key if storage.owner is None else None
        # CuPy looks on the instance, and on None leaves `a * field` to us. NumPy asks the class.
        held["__array_ufunc__"] = None

    @classmethod
    def _of(cls, storage: Storage) -> Self:
        field = cls.__new__(cls)
        field._hold(storage)
        return field

    @property
    def precision(self) -> Precision:
        """One of "double", "single", "half" and "quarter"."""
        return cast(Precision, self._storage.precision)

    @property
    def layout(self) -> Layout:
        """Whether one site follows another in memory, or the sites run fastest, in planes."""
        return "planes" if self._storage.in_planes else "sites"

    @property
    def device(self) -> str:
        """Where the numbers lie: "cpu", "cuda" or "cuda:N"."""
        return devices.public_name(self._storage.device)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of an element; for half and quarter, the type that it decodes to."""
        return self._storage.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `.data`."""
        return self._storage.shape

    @property
    def site_shape(self) -> tuple[int, ...] | None:
        """The shape of the array at each site, or None for a plain array."""
        return self._storage.site_shape

    @property
    def sites(self) -> int:
        """The number of sites on this rank."""
        return self._storage.sites

    @property
    def nbytes(self) -> int:
        """The bytes that the field takes on this rank."""
        return self._storage.nbytes

    @property
    def comm(self) -> Any:
        """The communicator that reductions run over, or None."""
        return self._storage.comm

    @lazy
    def local(self) -> Self:
        """A view whose reductions cover this rank alone, and do not communicate."""
        return self._of(replace(self._storage, comm=None))

    @property
    def site(self) -> SiteParts[Self]:
        """Part of each site, as a field: `U.site[mu]` is a view, which can be assigned to.

        In half and quarter it is an exact copy in single, which cannot.
        """
        if self.site_shape is None:
            raise TypeError("a plain array has no sites. Wrap it with as_field(site_shape=...).")
        return cast(SiteParts[Self], self[...]) if current.get() else SiteParts(self)

    @property
    def data(self) -> Any:
        """The live NumPy or CuPy array of a double or single field."""
        if self._storage.is_fixed:
            raise TypeError(
                f"a {self.precision} field has no .data. Use .to_numpy(), or .codes() and "
                '.scales(), or convert it with .to(precision="single").'
            )
        if self._storage.owner is None:
            return self._storage.array
        with in_step([self._storage]):
            return self._storage.array

    @data.setter
    def data(self, values: Any) -> None:
        target, is_ours = self.data, isinstance(values, Operand) or is_cupy(values)
        source = values if is_ours else host_values(values, "data: the new value")
        if source.dtype.kind == "c" and not self._storage.is_complex:
            raise TypeError("data: the new value is complex but the field is real. Pass one part.")
        with in_step([self._storage], written=[self._storage]):
            if values is not target:  # which it is after `field.data += 1`
                devices.assign(target, source, self._storage.device)

    def codes(self) -> NDArray[Any]:
        """A NumPy copy of a half or quarter field's integers, as (sites, reals)."""
        return devices.to_host(self._fixed().codes())

    def scales(self) -> NDArray[np.float32]:
        """A NumPy copy of a half or quarter field's scales, as (sites,)."""
        return np.array(devices.to_host(self._fixed().scales)).reshape(-1)

    def _fixed(self) -> Storage:
        if not self._storage.is_fixed:
            raise TypeError(f"a {self.precision} field has no codes or scales. Use .data.")
        return self._storage

    def to(
        self,
        precision: Precision | None = None,
        device: str | None = None,
        *,
        layout: Layout | None = None,
    ) -> Self:
        """Return a copy, in another precision or layout, or on another device.

        Parameters
        ----------
        precision : str, optional
            One of "double", "single", "half" and "quarter".
        device : str, optional
            One of "cpu", "cuda" and "cuda:N".
        layout : {"sites", "planes"}, optional
            In planes, the sites run fastest. Only double and single have that choice.

        Returns
        -------
        Field
            It keeps whatever is not given.

        Examples
        --------
        >>> SpinorField.zeros(Lattice((2, 2, 2, 2))).to("half").nbytes
        832
        """
        if str(precision).startswith(("cpu", "cuda")):
            raise ValueError(f'to: the first argument is a precision. Use device="{precision}".')
        source = self._storage
        target = source.device if device is None else devices.resolve(device)
        in_planes = self._is_in_planes(layout, precision or source.precision)
        if precision not in (None, source.precision):
            source = source.blank(precision, in_planes=in_planes)
            blas.copy(source, self)
            if target == source.device:
                return self._of(source)
        with in_step([source]):
            if not in_planes:
                return self._of(source.copy(target))
            source = source if target == source.device else source.copy(target)
            (planes := source.blank(in_planes=True)).assign(source)
            return self._of(planes)

    def _is_in_planes(self, layout: Layout | None, precision: str) -> bool:
        if layout not in (None, *get_args(Layout)):
            raise ValueError(f'to: layout is {layout!r}. Use "sites" or "planes".')
        if layout == "planes" and precision not in ("double", "single"):
            raise ValueError(
                f"to: only double and single have a choice of layout, not {precision}."
            )
        if layout == "planes" and self.site_shape is None:
            raise TypeError(
                "to: a plain array has no sites. Wrap it with as_field(site_shape=...)."
            )
        return (layout or self.layout) == "planes" and precision in ("double", "single")

    def copy(self) -> Self:
        """Return a copy."""
        return self.to()

    def zeros_like(self, precision: Precision | None = None, device: str | None = None) -> Self:
        """Return zeros with the same sites and ranks.

        Parameters
        ----------
        precision, device : str, optional
            By default they are this field's.
        """
        model, device = self._storage, device and devices.resolve(device)
        return self._of(model.blank(precision, device, model.in_planes))

    def to_numpy(self) -> NDArray[Any]:
        """Return a NumPy copy of the values. Half and quarter decode to single."""
        precision: Precision | None = "single" if self._storage.is_fixed else None
        values: NDArray[Any] = self.to(precision, "cpu", layout="sites").data
        return values

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Field(shape={self.shape}, {self.precision}, {self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        with in_step([self._storage]):
            return Field._unpickled, (type(self), pickling.state_of(self._storage))

    @staticmethod
    def _unpickled(kind: type[Field], state: dict[str, Any]) -> Any:
        """Pickles name this, so it must keep its name."""
        return pickling.restore(kind, state)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        numpy_guard.check_conversion(self._storage, sys._getframe().f_back)
        if copy is False and not isinstance(self.data, np.ndarray):
            raise ValueError("a GPU field cannot become a NumPy array without a copy.")
        return np.array(devices.to_host(self.data), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`a * field` is a field. The rest is NumPy's, so `array += field` updates the array."""
        reflected = _REFLECTED.get(ufunc) if method == "__call__" and not options else None
        if reflected and not isinstance(inputs[0], Field):
            return getattr(self, reflected)(inputs[0])
        return numpy_guard.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        return numpy_guard.call_function(function, types, args, named)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._storage.is_fixed or not is_cupy(self._storage.array):
            raise AttributeError("only double and single GPU fields have __cuda_array_interface__")
        interface: dict[str, Any] = self.data.__cuda_array_interface__
        return interface | {"data": (self._storage.address, not self._storage.writable)}

    def __contains__(self, value: object) -> bool:
        raise TypeError("a field cannot be searched. Use its .to_numpy() or .data.")

    def __getitem__(self, index: Any) -> Self:
        if index is not Ellipsis and not (isinstance(index, slice) and index == slice(None)):
            live = "" if self._storage.is_fixed else ", or .data for the live one"
            raise TypeError(
                "a field is indexed whole, as in y[...] = x. Use "
                + ".site[index] for a part of each site. Use " * (self.site_shape is not None)
                + f".to_numpy() for an array to index{live}."
            )
        return self

    def __setitem__(self, index: Any, source: Any) -> None:
        if source is not self[index]:  # which it is after `y[...] += x`
            source = scalar(source)
            if np.isscalar(source):
                arithmetic.fill(self, source)
            else:
                blas.copy(self, self._on_each_site(source))

    def _on_each_site(self, value: Any) -> Any:
        """A number, or the array of one site, is repeated as in NumPy. The rest stays as it is."""
        if not isinstance(value, Number | np.ndarray) and not is_cupy(value):
            return value
        shape, ours = np.shape(value), self.site_shape or ()
        fits = all(n in (1, m) for n, m in zip(shape[::-1], ours[::-1], strict=False))
        if len(shape) > len(ours) or not fits:
            return value
        site, device = host_values(value, "the array of a site"), self._storage.device
        dtype = np.result_type(self.dtype, 1j if site.dtype.kind == "c" else 1)
        with devices.current(device):
            xp = devices.library(device)
            return xp.broadcast_to(xp.asarray(site, dtype), self.shape)

    def _combined(self, operation: Any, *operands: Any) -> Self:
        """A new field, in the higher of two fields' precisions."""
        spread = [self._on_each_site(x) for x in operands]
        fields = [
            storage_of(x, f"{operation.__name__}: an operand")
            for x, same in zip(operands, spread, strict=True)
            if x is same
        ]
        subsets = {x._domain.subset for x in operands if getattr(x, "_domain", None)}
        if subsets == {"even", "odd"}:
            raise ValueError(
                f"{operation.__name__}: one field is even and the other odd, so they have no site "
                "in common. To join them, assign to the .even and .odd of a full field. To pair "
                "them element by element, use += or -=, or latred.blas."
            )
        found = [p for p in PRECISIONS if any(field.precision == p for field in fields)]
        result = self.zeros_like(found[-1] if found else None)
        operation(*spread, result)
        return result

    def __add__(self, other: Any) -> Self:
        return self._combined(arithmetic.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Self:
        return self._combined(arithmetic.subtract, self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._combined(arithmetic.subtract, other, self)

    def __mul__(self, factor: Any) -> Self:
        return arithmetic.scaled(factor, self, self.zeros_like())

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Self:
        return arithmetic.divided(divisor, self, self.zeros_like())

    def __pos__(self) -> Self:
        return self.copy()

    def __neg__(self) -> Self:
        return self * -1.0

    def __iadd__(self, other: Any) -> Self:
        arithmetic.add(self, self._on_each_site(other), self)
        return self

    def __isub__(self, other: Any) -> Self:
        arithmetic.subtract(self, self._on_each_site(other), self)
        return self

    def __imul__(self, factor: Any) -> Self:
        return arithmetic.scaled(factor, self, self)

    def __itruediv__(self, divisor: Any) -> Self:
        return arithmetic.divided(divisor, self, self)
