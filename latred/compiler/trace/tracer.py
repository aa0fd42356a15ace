"""The tracer: runs a function on symbols, and records what it does to them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

from latred.compiler.trace import algebra, numpy_functions  # noqa: F401, which fill FUNCTIONS
from latred.compiler.trace.steps import Coefficient
from latred.compiler.trace.symbols import Result, Symbol, Variable
from latred.compiler.trace.tape import Trace, current
from latred.float_mode import default_arithmetic

Tape = TypeVar("Tape", bound=Trace)


def trace(tape: Tape, function: Callable[..., Any], uses_fma: bool = False) -> Tape:
    """Fill an empty tape."""
    name, tape.uses_fma = tape.name, uses_fma
    symbols = [_argument(tape, position) for position in range(len(tape.parameters))]
    # In a context of its own, no interrupt can leave the tape current.
    context = contextvars.copy_context()
    context.run(current.set, tape)
    with default_arithmetic():
        returned = context.run(function, *symbols)
    results = [] if returned is None else _flattened(returned)
    tape.are_fields = tuple(isinstance(x, Symbol) and tape.is_users for x in results)
    if not all(
        isinstance(x, Result) or is_field
        for x, is_field in zip(results, tape.are_fields, strict=True)
    ):
        raise TypeError(
            f"{name}: a fusion can return only reductions, such as blas.norm2(x) or latred.sum(x), "
            "and values made from its arguments."
        )
    if any(tape.are_fields):
        tape.need_sites()
    if not results and not any(tape.written):
        raise TypeError(
            f"{name}: the fusion stores nothing and returns nothing. "
            "Store with y += value or y[...] = value; y = value only moves the name."
        )
    tape.results = tuple(x.step if isinstance(x, Result) else x.read() for x in results)
    tape.returns_tuple = isinstance(returned, tuple | list)
    tape.warn_of_lost_values()
    return tape


def _argument(tape: Trace, position: int) -> Any:
    _, role, value = tape.parameters[position]
    if role == "constant":
        return value
    if role == "field":
        return Variable(tape, position)
    return Symbol(tape, tape.record(Coefficient(position)), uniform=True)


def _flattened(returned: object) -> list[Any]:
    if isinstance(returned, tuple | list):
        return [result for part in returned for result in _flattened(part)]
    return [returned]
