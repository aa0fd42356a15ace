"""The tracer: runs a function on symbols, and records what it does to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from latred.compiler import numpy_functions  # noqa: F401, for the functions that it gives to symbols
from latred.compiler.symbols import Result, Symbol, Variable
from latred.compiler.tape import Trace, current
from latred.float_mode import default_arithmetic

Tape = TypeVar("Tape", bound=Trace)


def trace(tape: Tape, function: Callable[..., Any]) -> Tape:
    """Fill an empty tape."""
    name, token = tape.name, current.set(tape)
    symbols = [
        Variable(tape, position)
        if role == "field"
        else Symbol(tape, tape.record("coefficient", detail=position), uniform=True)
        for position, (_, role) in enumerate(tape.parameters)
    ]
    try:
        with default_arithmetic():
            returned = function(*symbols)
    finally:
        current.reset(token)
    results = [] if returned is None else _flattened(returned)
    if not all(isinstance(result, Result) for result in results):
        raise TypeError(
            f"{name}: a fusion can return only reductions, such as blas.norm2(x) or latred.sum(x). "
            "To keep a field, store it with y[...] = value."
        )
    if not results and not any(tape.written):
        raise TypeError(
            f"{name}: the fusion stores nothing and returns nothing. "
            "Store with y += value or y[...] = value; y = value only moves the name."
        )
    tape.results = tuple(result.step for result in results)
    tape.returns_tuple = isinstance(returned, tuple | list)
    tape.warn_of_lost_values()
    return tape


def _flattened(returned: object) -> list[Any]:
    if isinstance(returned, tuple | list):
        return [result for part in returned for result in _flattened(part)]
    return [returned]
