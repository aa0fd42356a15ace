"""The names that a fusion's body reads from outside. Tracing freezes their values."""

from __future__ import annotations

import builtins
import dis
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = ("latred", "numpy", "scipy", "builtins", "math", "cmath", "functools", "itertools")
_MAX_ITEMS, _MAX_DEPTH = 1 << 16, 4  # of a value that is compared
_UNBOUND = object()
_SCALARS = int, float, complex, str, np.generic, slice, range


class _Name(NamedTuple):
    """A name, or a name with attributes, and a way to find its present value."""

    text: str
    value: Callable[[], Any]


class OutsideNames:
    """Warns when one holds another value than it did when the body was first traced."""

    def __init__(self, fusion: str, function: Callable[..., Any] | None) -> None:
        self._fusion, self._function = fusion, function
        self._seen: list[
            tuple[_Name, tuple[Any, ...], object]
        ] = []  # with parts that cannot change

    def watching(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """The call, with the check before it, unless the body reads only libraries' names."""
        if next(_names(self._function, set()), None) is None:
            return call

        @functools.wraps(call)
        def watched(*args: Any, **named: Any) -> Any:
            for name, fixed, content in self._seen:
                parts = _parts(value := name.value())
                is_same = len(parts) == len(fixed) and all(map(operator.is_, parts, fixed))
                if not is_same and _content(value) != content:
                    self._warn(name.text)
            return call(*args, **named)

        return watched

    def note(self) -> None:
        values = [(name, name.value()) for name in _names(self._function, set())]
        self._seen = self._seen or [
            (name, _parts(value) if _is_told_by_parts(value) else (), _content(value))
            for name, value in values
        ]

    def _warn(self, text: str) -> None:
        warnings.warn(
            f"{self._fusion}: {text} has changed since the fusion was traced, which goes on using "
            "the value that it had then. Pass it as an argument.",
            stacklevel=3,
        )


def _names(function: Any, visited: set[object]) -> Iterator[_Name]:
    """Those that a function reads, and those that the user's functions among them read."""
    is_method = isinstance(function, MethodType)
    owner, function = (function.__self__, function.__func__) if is_method else (None, function)
    if (formula := getattr(function, "_formula", None)) is not None:  # an inlined fusion
        function = formula.function
    if not isinstance(function, FunctionType) or _is_librarys(function) or function in visited:
        return
    visited.add(function)
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    defaults = dict(
        zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            strict=False,
        )
    )
    for scope, first, *attributes in dict.fromkeys(_chains(code)):
        holder: Callable[[], Any]
        if scope == "global":
            holder = functools.partial(function.__globals__.get, first, _UNBOUND)
            if first not in function.__globals__ and hasattr(builtins, first):
                continue
        elif first in cells:
            holder = functools.partial(getattr, cells[first], "cell_contents")
        elif is_method and first == code.co_varnames[0]:
            holder = functools.partial(_itself, owner)
        else:
            yield from _names(defaults.get(first), visited)
            continue
        root = _Name(first, functools.partial(_looked_up, holder, ())).value()
        if isinstance(root, ModuleType | FunctionType | np.ufunc) and _is_librarys(root):
            continue
        name = _Name(
            ".".join([first, *attributes]), functools.partial(_looked_up, holder, attributes)
        )
        yield name
        yield from _names(name.value(), visited)


def _itself(value: Any) -> Any:
    return value


def _looked_up(holder: Callable[[], Any], attributes: Any) -> Any:
    """An array's method stands for the array."""
    try:
        value = holder()
        for attribute in attributes:
            if isinstance(value, (np.ndarray, list, dict)):
                break
            value = getattr(value, attribute)
    except Exception:  # on a branch that the body does not take
        return _UNBOUND
    return value


def _chains(code: CodeType) -> Iterator[tuple[str, ...]]:
    """Each name that some code loads, behind its scope and before the attributes that follow."""
    chain: tuple[str, ...] = ()
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        if chain and kind in ("LOAD_ATTR", "LOAD_METHOD", "EXTENDED_ARG"):
            chain += (argument,) * (kind != "EXTENDED_ARG")
            continue
        yield from [chain] * bool(chain)
        chain = ()
        if kind == "LOAD_GLOBAL":
            chain = "global", argument
        elif kind == "LOAD_DEREF" or "LOAD_FAST" in kind:  # which may load two
            chain = "local", argument[-1] if isinstance(argument, tuple) else argument
    for inner in code.co_consts:
        yield from _chains(inner) if isinstance(inner, CodeType) else ()


def _is_librarys(thing: Any) -> bool:
    module = (
        thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "numpy")
    )
    return str(module).partition(".")[0] in _LIBRARIES


def _parts(value: Any) -> tuple[Any, ...]:
    return (value, *value) if type(value) is list and len(value) <= _MAX_ITEMS else (value,)


def _is_told_by_parts(value: Any) -> bool:
    """Whether it is unchanged while its parts are the same objects, which is quick to see."""
    items = _parts(value)[1:] if type(value) is list else [value]
    return all(map(_is_immutable, items))


def _is_immutable(value: Any, depth: int = _MAX_DEPTH) -> bool:
    if type(value) is tuple and depth and len(value) <= _MAX_ITEMS:
        return all(_is_immutable(item, depth - 1) for item in value)
    return isinstance(value, int | float | complex | str)


def _content(value: Any, depth: int = _MAX_DEPTH) -> object:
    """Equal for values that give the same trace. Of other objects it tells only the type."""
    if isinstance(value, np.ndarray):
        return value.shape, value.size <= _MAX_ITEMS and value.tobytes()
    if isinstance(value, FunctionType):
        return getattr(value, "__wrapped__", value).__code__
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, dict | list | tuple) and depth and len(value) <= _MAX_ITEMS:
        items = value.items() if isinstance(value, dict) else value
        return [_content(item, depth - 1) for item in items]
    return value if isinstance(value, np.ufunc) else type(value)
