"""Prepared calls, remembered by all that their checks depended on.

A key holds addresses, shapes and types, but no reference: a remembered call keeps no field alive,
and is as good for whatever array later takes the same place.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from latred.settings import context
from latred.storage.foreign import is_cupy
from latred.storage.storage import Operand, Storage, address_of

Run = TypeVar("Run", bound=Callable[..., Any])

_MAX_CALLS = 4096

NUMBER_TYPES = frozenset(
    {int, float, complex, bool, np.float64, np.float32, np.complex128, np.complex64, np.int64}
)


def key_of(value: Any) -> Any:
    """An argument's part of a key, or None if it must be wrapped before it can be told."""
    kind = type(value)
    if kind in NUMBER_TYPES:
        return kind
    if kind is np.ndarray:
        return address_of(value), value.shape, value.strides, value.dtype, value.flags.writeable
    if kind is list or kind is tuple:
        keys = tuple([v._key if isinstance(v, Operand) else key_of(v) for v in value])
        return None if None in keys else keys
    if isinstance(value, Operand):
        return value._key
    if kind is Storage:
        return value.key if value.producer is None else None
    if is_cupy(value):
        return value.data.ptr, value.shape, value.strides, value.dtype
    return None


def remember(key: Hashable, run: Run) -> Run:
    calls = context.calls
    if len(calls) >= _MAX_CALLS:
        calls.clear()
    calls[key] = run
    return run
