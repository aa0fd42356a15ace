"""The processor's floating-point mode, which another library may have changed for this thread."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_SUBNORMAL, _NUDGE = 1e-310, 1e-18


def is_default() -> bool:
    """Whether subnormals are kept, and rounding is to nearest."""
    return _SUBNORMAL + _SUBNORMAL > 0.0 and 1.0 + _NUDGE == 1.0 - _NUDGE


@contextmanager
def default_arithmetic() -> Iterator[None]:
    """Keep subnormals and round to nearest, in this thread, as latred's own calls do.

    It serves as a decorator too, for Python arithmetic between the calls of a solver.

    Examples
    --------
    >>> with latred.default_arithmetic():
    ...     float(np.float64(1e-300) * 1e-20)
    1e-320
    """
    if is_default():
        yield
        return
    with restoring_mode():
        _libm().fesetenv(_default_environment())
        yield


@contextmanager
def restoring_mode() -> Iterator[None]:
    """Leave this thread's mode as it was found."""
    found = ctypes.create_string_buffer(256)
    _libm().fegetenv(found)
    try:
        yield
    finally:
        _libm().fesetenv(found)


def in_default_mode(function: Callable[P, R]) -> Callable[P, R]:
    """The decorator, for a function that must stay quick."""

    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_default():
            return function(*args, **kwargs)
        with default_arithmetic():
            return function(*args, **kwargs)

    return guarded


def _default_environment() -> object:
    """FE_DFL_ENV, which is a mark in the C libraries of Linux, and an address in that of macOS."""
    if sys.platform == "darwin":
        return ctypes.byref(ctypes.c_char.in_dll(_libm(), "_FE_DFL_ENV"))
    return ctypes.c_void_p(-1)


@cache
def _libm() -> ctypes.CDLL:
    return ctypes.CDLL(None)  # Python itself links it
