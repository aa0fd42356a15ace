"""What a field does in the body of a fusion, which takes it from outside: as an argument does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Number
from typing import Any, TypeVar

from latred.compiler.trace.symbols import as_symbols
from latred.compiler.trace.tape import current, untraced
from latred.storage.storage import Operand

Class = TypeVar("Class", bound=type)

_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_OPERATORS = [f"{form}{name}" for name in _BINARY for form in ("", "r", "i")]
_OPERATORS += [
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "neg",
    "pos",
    "abs",
    "invert",
    "len",
    "iter",
    "getitem",
    "setitem",
    "copy",
    "deepcopy",
]
_METHODS = [f"__{name}__" for name in (*_OPERATORS, "array_ufunc", "array_function")]
_ATTRIBUTES = [
    "copy",
    "zeros_like",
    "shape",
    "ndim",
    "size",
    "real",
    "imag",
    "conj",
    "conjugate",
    "T",
    "mT",
    "sum",
    "mean",
    "trace",
    "dot",
    "max",
    "min",
    "prod",
    "any",
    "all",
    "clip",
    "argmax",
    "argmin",
    "cumsum",
    "round",
    "ravel",
    "flatten",
    "reshape",
    "transpose",
    "swapaxes",
    "diagonal",
]
_WAY_OUT = "Use latred.fused, or its .to_numpy() or .data."
_READERS = ["data", "to", "to_numpy", "codes", "scales", "__reduce__"]


def traced_in_bodies(kind: Class) -> Class:
    """A subclass needs this too if it has its own of any of these members."""
    is_base = not hasattr(kind, "conj")
    for name in _METHODS if is_base else ():
        setattr(kind, name, _method(name, vars(kind).get(name)))
    for name in _ATTRIBUTES:
        if is_base or name in vars(kind):
            setattr(kind, name, _Attribute(name, vars(kind).get(name)))
    for name in filter(vars(kind).__contains__, _READERS):
        own = vars(kind)[name]
        is_property = isinstance(own, property)
        setattr(kind, name, own.getter(_reader(own.fget)) if is_property else _reader(own))
    return kind


def _method(name: str, own: Callable[..., Any] | None) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **named: Any) -> Any:
        if tape := current.get():
            found = getattr(as_symbols(self, tape), name)(*as_symbols(args, tape), **named)
            return self if name.startswith("__i") and name[3:-2] in _BINARY else found
        if own:
            return own(self, *args, **named)
        # Another library's array may know what to do.
        if args and (name in ("__eq__", "__ne__") or not isinstance(args[0], Operand | Number)):
            return NotImplemented
        raise TypeError(f"a field has no {name} outside a fusion. {_WAY_OUT}")

    return functools.wraps(own)(method) if own else method


class _Attribute:
    def __init__(self, name: str, own: Any) -> None:
        self._name, self._own = name, own

    def __get__(self, field: Any, kind: type) -> Any:
        if field is not None and (tape := current.get()):
            return getattr(as_symbols(field, tape), self._name)
        if self._own is not None:
            return self._own.__get__(field, kind)
        if field is None:
            return self
        raise AttributeError(
            f"'{kind.__name__}' object has no attribute '{self._name}' outside a fusion. "
            + _WAY_OUT
        )


def _reader(own: Any) -> Any:
    """A body that looks at a field's numbers while it is traced must be traced at each call."""

    @functools.wraps(own)
    def read(*args: Any, **named: Any) -> Any:
        if not (tape := current.get()):
            return own(*args, **named)
        tape.is_fleeting = True
        with untraced():
            return own(*args, **named)

    return read
