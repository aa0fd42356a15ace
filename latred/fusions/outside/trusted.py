"""What a body can use without reading any state: immutable values, and libraries' pure functions.

Leaving something out costs only time. Nothing may be here that reads a file, a clock, a generator
or an attribute whose name it is given.
"""

from __future__ import annotations

import builtins
import cmath
import functools
import itertools
import math
import operator
import pickle
from fractions import Fraction
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from latred.geometry.lattice import Lattice

_BUILT_IN = """abs all any bool complex dict divmod enumerate filter float frozenset int isinstance
iter len list map max min next pow range reversed round set slice sorted str sum tuple zip
AssertionError IndexError KeyError NotImplementedError RuntimeError TypeError ValueError"""
_NUMPY = """arange array asarray ascontiguousarray dtype eye fromfunction fromiter full identity
indices isscalar ndarray ndenumerate ndindex ones tri tril_indices triu_indices zeros r_ c_ s_"""
_IMPURE_STARTS: tuple[str, ...] = ("_", "attrgetter", "methodcaller", "save", "may_share", "shares")
_IMPURE_STARTS += ("array2string", "array_repr", "array_str")  # which have options

# These lead from a trusted value, or from a symbol, to things that are not watched.
_LEADING_AWAY = {"base", "comm", "ctypes", "flags", "format", "format_map", "tape", "_formula"}
_LEADING_AWAY_STARTS = ("__", "gi_", "cr_", "ag_")


def _members(module: ModuleType, *kinds: type) -> list[Any]:
    return [
        member
        for name, member in vars(module).items()
        if type(member) in kinds and not name.startswith(_IMPURE_STARTS)
    ]


_SCALAR_TYPES = {np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG"}
_VALUE_TYPES = {*_SCALAR_TYPES, NoneType, EllipsisType, bool, int, float, complex, str, bytes}
_VALUE_TYPES |= {range, Fraction}

# By their ids, since a user's object may have any __eq__ and __hash__.
_VALUES = {id(kind) for kind in _VALUE_TYPES}
_PURE = {
    id(thing): thing
    for thing in (
        *(getattr(builtins, name) for name in _BUILT_IN.split()),
        *(getattr(np, name) for name in _NUMPY.split()),
        *(f for m in (math, cmath, operator, itertools) for f in _members(m, type(abs), type)),
        *(f for m in (np, np.linalg) for f in _members(m, np.ufunc, type(np.where))),
        *(functools.partial, functools.reduce, Fraction, *_SCALAR_TYPES),
        *map(np.dtype, _SCALAR_TYPES),
    )
}


def is_value(thing: Any) -> bool:
    """Whether it is immutable, and as good as any other that is the `same`."""
    kind = type(thing)
    return id(kind) in _VALUES or (kind is tuple and all(map(is_value, thing)))


def same(thing: Any, value: Any) -> bool:
    """By their bits, −0.0 is not 0.0, and NaN is itself."""
    if type(value) is tuple:
        return type(thing) is tuple and len(thing) == len(value) and all(map(same, thing, value))
    is_alike = type(thing) is type(value) and (thing == value or value != value)
    return is_alike and pickle.dumps(thing) == pickle.dumps(value)


def is_pure(thing: Any) -> bool:
    return (
        id(thing) in _PURE
        or type(thing) is Lattice
        or module_of(thing).startswith(("latred.compiler.", "latred.fusions.site_functions"))
        or (module_of(thing) == "latred.fusions.derivatives" and thing.__name__ in ("grad", "vjp"))
    )


def leads_away(attribute: str) -> bool:
    return attribute in _LEADING_AWAY or attribute.startswith(_LEADING_AWAY_STARTS)


def module_of(thing: Any) -> str:
    """Where a function's code was written, which `functools.wraps` does not hide."""
    return str(thing.__globals__.get("__name__")) if type(thing) is FunctionType else ""


def is_latreds(function: Any) -> bool:
    """Whether it is a body of latred's own. Those read nothing that changes."""
    return module_of(function).startswith("latred.") and "__wrapped__" not in vars(function)
