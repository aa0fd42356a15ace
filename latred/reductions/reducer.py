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
    """A reduction of your own, for `reduce`, `transform_reduce` and `Segments.reduce`.

    A subclass sets `output` and defines three methods. Each is given C names, and returns C
    statements, which are compiled for whichever device holds the array.

    Attributes
    ----------
    output : numpy.dtype
        The type of the result, which may be structured.

    Examples
    --------
    >>> class Negatives(latred.Reducer):
    ...     output = np.dtype(np.int64)
    ...
    ...     def initialize_body(self, dst):
    ...         return f"*{dst} = 0;"
    ...
    ...     def transform_body(self, dst, src, offset):
    ...         return f"*{dst} = *{src} < 0;"
    ...
    ...     def combine_body(self, accumulated, value):
    ...         return f"*{accumulated} += *{value};"
    >>> int(latred.reduce(np.array([-1.0, 2.0, -3.0]), Negatives()))
    2
    """

    output: DTypeLike

    @abstractmethod
    def initialize_body(self, dst: str) -> str:
        """Return the C that sets `*dst` to the identity.

        Parameters
        ----------
        dst : str
            The name of a pointer to an output.
        """

    @abstractmethod
    def transform_body(self, dst: str, src: str, offset: str) -> str:
        """Return the C that sets `*dst` from one input.

        Parameters
        ----------
        dst : str
            The name of a pointer to an output.
        src : str
            The name of a pointer to the input. A complex one has `->x` and `->y`, and integers
            arrive widened to 64 bits.
        offset : str
            The name of the input's index.
        """

    @abstractmethod
    def combine_body(self, accumulated: str, value: str) -> str:
        """Return the C that folds `*value` into `*accumulated`, associatively and commutatively.

        Parameters
        ----------
        accumulated, value : str
            The names of two pointers to outputs.
        """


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
