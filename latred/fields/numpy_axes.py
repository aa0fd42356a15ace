"""NumPy's functions see the axes of `.data`, which in even-odd order are not the lattice's."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

_AXES = "axis", "axes", "axis1", "axis2", "source", "destination"
# These move or mix neighbours even if they are given all the axes, or none.
_ORDERED = {"roll", "flip", "flipud", "fliplr", "rot90", "transpose", "gradient", "diff", "pad"}
_ORDERED |= {"tile", "fftn", "ifftn", "rfftn", "irfftn", "fftshift", "ifftshift"}


def axes_given(function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """Those along which the call works, or None if it takes the array as a whole."""
    with suppress(TypeError, ValueError):  # NumPy itself reports bad arguments
        bound = _signature(function).bind(*args, **named)
        bound.apply_defaults()
        named = bound.arguments
    given = [named[name] for name in _AXES if named.get(name) is not None]
    return [axis for axes in given for axis in np.ravel(axes)] if given else None


_signature = cache(inspect.signature)


def warn_of_lattice_axes(name: str, axes: Any, lattice_axes: int, all_axes: int) -> None:
    """It is harmless to reduce over all of the lattice's axes, or to work along a site's."""
    chosen = range(all_axes) if axes is None else np.ravel(axes).astype(int) % all_axes
    count = len({axis for axis in chosen if axis < lattice_axes})
    if count and (count < lattice_axes or name in _ORDERED):
        warnings.warn(
            f"numpy.{name} works along the axes of the field's .data, which is in even-odd order: "
            "its axes are parity, t, z, y and x/2. For the lattice's own axes, use .to_numpy(). "
            "If you mean these, pass .data.",
            stacklevel=3,
        )
