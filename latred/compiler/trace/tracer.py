"""The tracer: runs a function on symbols, and records what it does to them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

from latred.compiler.trace import algebra, numpy_functions  # noqa: F401, which fill FUNCTIONS
from latred.compiler.trace.draws import Generator
from latred.compiler.trace.steps import Coefficient
from latred.compiler.trace.symbols import Result, Symbol, Variable, as_symbols
from latred.compiler.trace.tape import Trace, current
from latred.float_mode import default_arithmetic
from latred.workspace import scope

Tape = TypeVar("Tape", bound=Trace)


def trace(
    tape: Tape, function: Callable[..., Any], uses_fma: bool = False, outside: int = 0
) -> Tape:
    """Fill an empty tape. So many of its last parameters are fields from outside."""
    name, tape.uses_fma = tape.name, uses_fma
    symbols = [_argument(tape, position) for position in range(len(tape.parameters) - outside)]
    # In a context of its own, no interrupt can leave the tape current.
    context = contextvars.copy_context()
    context.run(current.set, tape)
    with default_arithmetic(), scope():  # where no call is remembered, each is traced
        returned = context.run(function, *symbols)
    results = [] if returned is None else as_symbols(flattened(returned), tape)
    if not all(isinstance(x, Symbol if tape.is_users else Result) for x in results):
        raise TypeError(
            f"{name}: a fusion can return only reductions, such as blas.norm2(x) or latred.sum(x), "
            "and values made from its arguments."
        )
    tape.results = tuple(x.step if isinstance(x, Result) else x.read() for x in results)
    tape.are_fields = tuple(
        not (isinstance(x, Result) or tape.is_made_of_sums(step))
        for x, step in zip(results, tape.results, strict=True)
    )
    if any(tape.are_fields):
        tape.need_sites()
    if not results and not any(tape.written):
        raise TypeError(
            f"{name}: the fusion stores nothing and returns nothing. "
            "Store with y += value or y[...] = value; y = value only moves the name."
        )
    tape.returns_tuple = isinstance(returned, tuple | list)
    tape.warn_of_lost_values()
    return tape


def _argument(tape: Trace, position: int) -> Any:
    _, role, value, _ = tape.parameters[position]
    if role == "constant":
        return value
    if role == "field":
        return Variable(tape, position)
    symbol = Symbol(tape, tape.record(Coefficient(position)), uniform=True)
    return Generator(symbol) if role == "seed" else symbol


def flattened(returned: object) -> list[Any]:
    if isinstance(returned, tuple | list):
        return [result for part in returned for result in flattened(part)]
    return [returned]
