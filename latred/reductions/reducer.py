"""Reductions that users write as three C fragments."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from latred.compiler.trace.steps import Fragments

# A GPU thread holds several outputs in registers.
MAX_OUTPUT_BYTES = 512


class Reducer(ABC):
    """A reduction for `reduce`, `transform_reduce` and `Segments.reduce`, on either device.

    A subclass sets `output`, a NumPy dtype that may be structured, and defines three methods. Each
    is given C names and returns C statements. `dst`, `src`, `accumulated` and `value` name
    pointers. A complex input has `->x` and `->y`, and integers arrive widened to 64 bits.
    """

    output: DTypeLike

    @abstractmethod
    def initialize_body(self, dst: str) -> str:
        """Set *dst to the identity."""

    @abstractmethod
    def transform_body(self, dst: str, src: str, offset: str) -> str:
        """Set *dst from the input *src, whose index is `offset`."""

    @abstractmethod
    def combine_body(self, accumulated: str, value: str) -> str:
        """Fold *value into *accumulated. This must be associative and commutative."""


def fragments_of(reducer: Reducer) -> Fragments:
    name = type(reducer).__name__
    if getattr(reducer, "output", None) is None:
        raise TypeError(f"{name} has no output. Set it to a NumPy dtype.")
    bodies = (
        reducer.initialize_body("dst"),
        reducer.transform_body("dst", "src", "offset"),
        reducer.combine_body("accumulated", "value"),
    )
    if not all(isinstance(body, str) for body in bodies):
        raise TypeError(f"{name}: each of the three body methods must return a string of C.")
    try:
        declared = np.dtype(reducer.output)
    except TypeError:
        raise TypeError(f"{name}: output is {reducer.output!r}. Use a NumPy dtype.") from None
    output = _as_in_c(name, declared)
    if not 0 < output.itemsize <= MAX_OUTPUT_BYTES or output.shape:
        raise ValueError(
            f"{name}: output is {output}. Use a number or a structure of up to "
            f"{MAX_OUTPUT_BYTES} bytes; an array can be a member of that."
        )
    return Fragments(output, *bodies)


def _as_in_c(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type as a C compiler lays it out."""
    if dtype.shape:
        return np.dtype((_as_in_c(name, dtype.base), dtype.shape))
    if dtype.names is None:
        if dtype.kind not in "iub" and dtype.char not in "fdFD":
            raise TypeError(
                f"{name}: output has {dtype}. Use integers, floats and complex numbers."
            )
        return dtype.newbyteorder("=")
    for member in dtype.names:
        if not re.fullmatch(r"[A-Za-z_]\w*", member, re.ASCII):
            raise ValueError(f"{name}: output has a member {member!r}. Use C identifiers.")
    return np.dtype([(member, _as_in_c(name, dtype[member])) for member in dtype.names], align=True)
