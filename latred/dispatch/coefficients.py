"""Coefficients: numbers go to a kernel by value, and arrays on its device by pointer."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from latred.backends import backend
from latred.dispatch.memo import NUMBER_TYPES
from latred.storage import devices
from latred.storage.foreign import is_on_gpu, storage_of
from latred.storage.storage import Operand, Storage

Loader = Callable[[Sequence[Any]], None]


class Coefficient(NamedTuple):
    """One coefficient of one call. `parts` is 2 if the kernel takes an imaginary part."""

    label: str
    position: int
    parts: int
    value: Any


def wrap(what: str, value: Any) -> Any:
    """Return a number, a NumPy array, or the Storage of an array to be read by the kernel."""
    if type(value) in NUMBER_TYPES:
        return value
    if _is_resident(value):
        resident = storage_of(value, what)
        wide = np.dtype(complex if resident.is_complex else float)
        if resident.dtype == wide and resident.is_dense:
            return resident
        if resident.is_fixed:
            raise TypeError(f"{what} is a {resident.precision} field. Pass numbers.")
        with devices.current(resident.device):
            copy = storage_of(resident.array.astype(wide, order="C"), what)
        backend(resident.device).keep_for_graph(copy)
        return copy
    if isinstance(value, list | tuple) and any(map(is_on_gpu, value)):
        raise TypeError(f"{what} is a list of GPU arrays. Pass one array with all the values.")
    if isinstance(value, numbers.Complex) and not isinstance(value, np.generic):
        return float(value) if isinstance(value, numbers.Real) else complex(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{what} is a {type(value).__name__}. Pass a number, or an array of them.")
    return array


def are_in_place(coefficients: Sequence[Coefficient], args: Sequence[Any]) -> bool:
    """Whether those passed by pointer are the caller's own arrays, and not copies."""
    return all(
        _is_resident(args[c.position]) and storage_of(args[c.position], "").key == c.value.key
        for c in coefficients
        if isinstance(c.value, Storage)
    )


def _is_resident(value: Any) -> bool:
    return isinstance(value, Operand | Storage) or is_on_gpu(value)


def upload(array: Any, device: str) -> Storage:
    """Put one value for each segment where a kernel can read it."""
    wide = np.array(array, complex if array.dtype.kind == "c" else float, order="C")
    return storage_of(backend(device).upload(wide), "")


def check(
    name: str, coefficient: Coefficient, is_real: bool, wanted_shape: tuple[int, ...]
) -> None:
    """A coefficient is one value, or has the shape of the results."""
    label, _, parts, value = coefficient
    resident = isinstance(value, Storage)
    shape = value.shape if resident else np.shape(value)
    if int(np.prod(shape)) != 1 and shape != wanted_shape:
        wanted = f"one value, or {wanted_shape[0]}" if wanted_shape else "one value"
        raise ValueError(f"{name}: {label} has shape {shape}. Pass {wanted}.")
    if (value.is_complex if resident else np.iscomplexobj(value)) and parts == 1:
        if is_real:
            raise TypeError(
                f"{name}: {label} is complex, but this coefficient is real. "
                "Pass its .real, or use the complex form of the operation."
            )
        if resident:
            raise _needs_complex_fields(name, label)


def _needs_complex_fields(name: str, label: str) -> TypeError:
    return TypeError(f"{name}: {label} is complex but the fields are real. Use complex fields.")


def point(sources: Any, coefficients: Sequence[Coefficient], first: int) -> None:
    """Fill a kernel's sources, for the segments from `first` on."""
    column = 0
    for _, _, parts, value in coefficients:
        if isinstance(value, Storage):
            stride = value.dtype.itemsize * (value.size > 1)
            for part in range(min(parts, value.parts)):
                sources[column + part] = value.address + first * stride + 8 * part, stride
        column += parts


def loader(
    name: str, coefficients: Sequence[Coefficient], tables: Sequence[tuple[Any, int]]
) -> Loader | None:
    """A function that writes a call's by-value coefficients to the kernels' arguments.

    Each table is the `values` of one launch, with its number of members.
    """
    if all(isinstance(c.value, Storage) for c in coefficients):
        return None
    if len(tables) == 1 == tables[0][1] and all(map(_is_plain_number, coefficients)):
        return _number_loader(coefficients, tables[0][0])

    width = sum(c.parts for c in coefficients)
    members = sum(count for _, count in tables)
    table = np.zeros((members, width))
    starts = np.cumsum([0] + [count for _, count in tables])
    copies = [
        (np.frombuffer(values)[: count * width], table[start : start + count].reshape(-1))
        for (values, count), start in zip(tables, starts, strict=False)
    ]
    columns = np.cumsum([0] + [c.parts for c in coefficients])
    by_value = [
        (c.label, c.position, table[:, column], table[:, column + 1] if c.parts == 2 else None)
        for c, column in zip(coefficients, columns, strict=False)
        if not isinstance(c.value, Storage)
    ]

    def load(args: Sequence[Any]) -> None:
        for label, position, real, imaginary in by_value:
            value = np.asarray(args[position]).reshape(-1)
            real[:] = value.real
            if imaginary is not None:
                imaginary[:] = value.imag
            elif value.dtype.kind == "c" and value.imag.any():
                raise _needs_complex_fields(name, label)
        for values, rows in copies:
            values[:] = rows

    return load


def _is_plain_number(coefficient: Coefficient) -> bool:
    value = coefficient.value
    return type(value) in NUMBER_TYPES and (coefficient.parts == 2 or not np.iscomplexobj(value))


def _number_loader(coefficients: Sequence[Coefficient], values: Any) -> Loader:
    """The short path, for one launch and plain numbers."""
    pack = struct.Struct(f"{sum(c.parts for c in coefficients)}d").pack_into
    places = [(c.position, c.parts) for c in coefficients]
    if len(places) == 1 == places[0][1]:
        position = places[0][0]
        return lambda args: values.__setitem__(0, args[position])
    if all(parts == 1 for _, parts in places):
        pick = itemgetter(*(position for position, _ in places))
        return lambda args: pack(values, 0, *pick(args))

    def load(args: Sequence[Any]) -> None:
        reals: list[float] = []
        for position, parts in places:
            reals += (args[position].real, args[position].imag)[:parts]
        pack(values, 0, *reals)

    return load
