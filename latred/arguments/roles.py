"""What a parameter takes: how to key an argument quickly, and how to wrap it.

A key holds addresses, shapes and types, but no reference: a remembered call keeps no field alive,
and is as good for whatever array later takes the same place. None means that there is no key.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from latred.arguments import coefficients, constants
from latred.arguments.coefficients import NUMBER_TYPES
from latred.scalars import scalar
from latred.storage import devices
from latred.storage.foreign import is_cupy, storage_of
from latred.storage.storage import ARRAY_DATA, Operand, Storage, word_at


class Role(NamedTuple):
    key: Callable[[Any], Any]
    wrap: Callable[[Any, str], Any]  # of the argument, and its name in errors


def _fields_key(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray:  # first, since an isinstance that fails is slow
        address = word_at(id(value) + ARRAY_DATA).value  # address_of, inlined
        return address, value.shape, value.strides, value.dtype, value.flags.writeable
    if isinstance(value, Operand):
        return value._key or _owned_key(value._storage)
    if kind is list or kind is tuple:
        keys = tuple([(isinstance(v, Operand) and v._key) or _fields_key(v) for v in value])
        return None if None in keys else keys
    if is_cupy(value):
        return value.data.ptr, value.shape, value.strides, value.dtype
    if kind is Storage and value.owner is None:
        return value.address, value.span, value.kind
    return None


def _owned_key(field: Storage) -> Any:
    """On a GPU, each call must be ordered with the owner's stream."""
    if field.owner is None or field.device != devices.HOST:
        return None
    field.owner.check()
    return field.key, "owned"


def _numbers_key(value: Any) -> Any:
    """What goes to the kernel by value has no address in its key."""
    kind = type(value)
    if kind in NUMBER_TYPES:
        return kind
    if kind is np.ndarray or isinstance(value, np.generic):
        return value.shape, value.dtype
    if kind is list or kind is tuple:
        kinds = tuple(map(type, value))
        if NUMBER_TYPES.issuperset(kinds):
            return kinds
        rows = [
            _numbers_key(row) if type(row) in (list, tuple, np.ndarray) else None for row in value
        ]
        return None if None in rows else tuple(rows)
    return _fields_key(value)


def _field(value: Any, what: str) -> Storage:
    if isinstance(value, Operand):
        return value._storage
    if type(value) is not np.ndarray and isinstance(value, numbers.Number):
        raise TypeError(
            f"{what} is a number. Pass a field or an array. For a coefficient of your own fusion, "
            "annotate it latred.Real or latred.Complex; for a seed, latred.Random; for an "
            "index, int."
        )
    return storage_of(value, what)


def _set(value: Any, what: str) -> list[Storage]:
    listed = value if isinstance(value, list | tuple) else [value]
    if listed is not value and isinstance(value, Iterator):
        raise TypeError(f"{what} is a {type(value).__name__}. Pass a list of fields.")
    return [
        x._storage if isinstance(x, Operand) else storage_of(x, f"{what}[{k}]")
        for k, x in enumerate(listed)
    ]


def _batch(value: Any, what: str) -> Storage | list[Storage]:
    return _set(value, what) if isinstance(value, (list, tuple)) else _field(value, what)


def _numbers_or_fields(value: Any, what: str) -> Any:
    if isinstance(value, list | tuple) and value and all(isinstance(x, Operand) for x in value):
        return [coefficients.wrap(field, what) for field in value]
    return coefficients.wrap(value, what)


def flattened(out: Any) -> list[Any]:
    """The arrays of an `out`. In a batch, that has a list of fields for each returned value."""
    entries = out if isinstance(out, tuple | list) else (out,)
    return [
        x for entry in entries for x in (entry if isinstance(entry, tuple | list) else (entry,))
    ]


def _outs(value: Any, what: str) -> list[Storage]:
    return [_out(x, what) for x in flattened(value)]


def _out(out: Any, what: str) -> Storage:
    if (isinstance(out, np.ndarray) or is_cupy(out)) and out.dtype.names:  # for a Reducer
        writable = getattr(out.flags, "writeable", True)
        return Storage(out, devices.of(out), out.shape, out.dtype, writable=writable)
    return storage_of(out, what)


def _seeds_key(value: Any) -> Any:
    if type(value) in (int, tuple, list, np.ndarray) or isinstance(value, np.integer):
        return coefficients.Seeds
    return _fields_key(value)


def _integer_key(value: Any) -> Any:
    if type(value) is not int and not isinstance(value := scalar(value), int | np.integer):
        return None
    return int, int(value)


def _integer(value: Any, what: str) -> constants.Known:
    if key := _integer_key(value):
        return constants.wrap(key[1], what)
    found = repr(value) if isinstance(value, numbers.Number | str) else f"a {type(value).__name__}"
    raise TypeError(
        f"{what} is {found}. Pass an integer. For another constant, annotate it latred.Constant, "
        "and for a field, remove its annotation."
    )


CONSTANT = Role(constants.key, constants.wrap)
INTEGER = Role(_integer_key, _integer)
FIELD = Role(_fields_key, _field)
BATCH = Role(_fields_key, _batch)  # a field, or a list with one for each member
SET = Role(_fields_key, _set)  # a list, or a field as a list of one
OUTS = Role(_fields_key, _outs)
NUMBERS = Role(_numbers_key, coefficients.wrap)
SEGMENT_NUMBERS = Role(_numbers_key, _numbers_or_fields)  # a batch's may be fields
SEEDS = Role(_seeds_key, coefficients.wrap_seeds)
