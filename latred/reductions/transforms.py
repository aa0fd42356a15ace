"""Users' transforms, traced again only when something that they refer to may have changed."""

from __future__ import annotations

import builtins
import dis
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, TypeAlias

import numpy as np

from latred.compiler.parameters import Parameter
from latred.compiler.symbols import Symbol, Variable
from latred.compiler.tape import Step, Trace
from latred.float_mode import default_arithmetic

Transform: TypeAlias = Callable[[Any], Any]

_MAX_KNOWN = 256
_STEADY_TYPES = (int, float, complex, np.number, np.ufunc)
_STEADY = (np, math, np.where, np.real, np.imag, abs, operator.abs, operator.neg, None)
_STEADY_ATTRIBUTES = {"real", "imag", "copy", "where", "pi", "e", "inf", "nan"} | {
    name for name, value in vars(np).items() if isinstance(value, np.ufunc)
}


@dataclass(frozen=True, eq=False)
class Steps:
    """What a transform did to its argument. It holds nothing of the function."""

    steps: tuple[Step, ...] = field(repr=False)
    result: int

    def replay(self, x: Symbol) -> Symbol:
        """Do it again as the first steps of another trace, whose first parameter is x."""
        x.tape.steps += self.steps
        return Symbol(x.tape, self.result, uniform=False)


# For each function's code: its global names, what it last saw, and what it then did.
_known: dict[object, tuple[tuple[str, ...], list[Any], Steps]] = {}
_by_text: dict[str, Steps] = {}


def steps_of(name: str, transform: Transform) -> Steps:
    """The same object for transforms that do the same."""
    is_python = type(transform) is FunctionType
    key = transform.__code__ if is_python else id(transform)
    if known := _known.get(key):
        names, seen, steps = known
        now = _visible(transform, names) if is_python else [transform]
        if len(now) == len(seen) and all(map(operator.is_, now, seen)):
            return steps

    steps = _traced(name, transform)
    if (found := _global_names(transform.__code__) if is_python else ()) is not None:
        seen = _visible(transform, found) if is_python else [transform]
        if all(isinstance(x, _STEADY_TYPES) or any(x is y for y in _STEADY) for x in seen):
            _known[key] = found, seen, steps
    return steps


def _visible(function: Any, names: tuple[str, ...]) -> list[Any]:
    """The values that a function finds outside itself."""
    values = [function.__kwdefaults__, *(function.__defaults__ or ())]
    for name in names:
        values.append(function.__globals__.get(name, _BUILT_IN.get(name)))
    for cell in function.__closure__ or ():
        values.append(cell.cell_contents)
    return values


_BUILT_IN = vars(builtins)


@lru_cache(_MAX_KNOWN)
def _global_names(code: CodeType) -> tuple[str, ...] | None:
    """None if the code may do more than read them, and harmless attributes."""
    names = []
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        if kind == "LOAD_GLOBAL":
            names.append(argument)
        elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
            if argument not in _STEADY_ATTRIBUTES:
                return None
        elif instruction.opcode in dis.hasname or kind in ("STORE_DEREF", "MAKE_FUNCTION"):
            return None
    return tuple(names)


def _traced(name: str, transform: Transform) -> Steps:
    tape = Trace(name, (Parameter("array", "field"),))
    with default_arithmetic():
        value = transform(Variable(tape, 0).copy())
        if not isinstance(value, Symbol) or value.tape is not tape:
            raise TypeError(f"{name}: the transform must return a value made from its argument.")
        result = value.read()
        text = repr((tape.steps, result))
    if len(_by_text) >= _MAX_KNOWN or len(_known) >= _MAX_KNOWN:
        _by_text.clear()
        _known.clear()
    return _by_text.setdefault(text, Steps(tuple(tape.steps), result))
