"""Checks of the solvers' arguments. `what` names one in errors, as in "cg: maxiter"."""

from __future__ import annotations

import numbers
from typing import Any

from latred import Field, as_field
from latred.scalars import scalar
from latred.storage.foreign import host_values


def field(what: str, value: Any) -> Field:
    if isinstance(value, list | tuple) and any(isinstance(item, Field) for item in value):
        raise TypeError(f"{what} is a list of fields. Solve for one at a time, or use batch_cg.")
    try:
        return as_field(host_values(value, "it") if isinstance(value, list | tuple) else value)
    except TypeError as error:
        raise TypeError(f"{what} cannot be used. {error}") from error
    except ValueError as error:
        raise ValueError(f"{what} cannot be used. {error}") from error


def count(what: str, value: Any, least: int) -> int:
    if not isinstance(value := scalar(value), numbers.Integral):
        raise TypeError(f"{what} is a {type(value).__name__}. Pass an integer.")
    if int(value) < least:
        raise ValueError(f"{what} is {value}. Pass {least} or more.")
    return int(value)


def tolerance(what: str, value: Any) -> float:
    if not isinstance(value := scalar(value), numbers.Real):
        raise TypeError(f"{what} is a {type(value).__name__}. Pass a real number.")
    if not float(value) >= 0:
        raise ValueError(f"{what} is {value}. Pass 0 or more.")
    return float(value)


def require_sites(what: str, b: Field) -> None:
    if b.site_shape is None:
        raise ValueError(
            f"{what} works site by site, but b is a plain array, which has no sites. "
            "Wrap it with as_field(b, site_shape=...)."
        )
