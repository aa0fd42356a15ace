"""Arguments whose values a trace depends on. Each value has a kernel of its own."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from latred.storage.foreign import refuse_hidden


class Known(NamedTuple):
    """A value, and what tells it from all others."""

    value: Any
    key: Hashable


def key(value: Any) -> tuple[Any, ...] | None:
    """None if it cannot be a constant."""
    kind = type(value)
    if kind is int or kind is str:
        return kind, value
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biufcSU" and (
            kind is np.ndarray or not np.ma.is_masked(value)
        )
        return (kind, value.shape, value.dtype, value.tobytes()) if is_plain else None
    if isinstance(value, tuple):
        keys = tuple(map(key, value))
        return None if None in keys else (kind, keys)
    # By their text, −0.0 is not 0.0, and NaN is itself.
    return (kind, repr(value)) if isinstance(value, numbers.Number | str) else None


def wrap(value: Any, what: str) -> Known:
    refuse_hidden(value, what)
    if (found := key(value)) is None:
        raise TypeError(
            f"{what} is a {type(value).__name__}. A Constant is a number, a string, a NumPy array "
            "of those, or a tuple of such things."
        )
    return Known(_frozen(value), found)


def _frozen(value: Any) -> Any:
    """A body may be traced again long after the caller has changed its array."""
    if isinstance(value, np.ndarray):
        (value := value.copy()).flags.writeable = False
    elif isinstance(value, tuple):
        return tuple.__new__(type(value), map(_frozen, value))
    return value
