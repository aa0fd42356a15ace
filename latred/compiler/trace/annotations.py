"""The annotations of a fusion's parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from latred.compiler.trace.parameters import Parameter, Role
from latred.signatures import signature_of

# Each stands for a number or an array in a call, and for a symbol in the body.
if TYPE_CHECKING:
    from latred.compiler.trace.symbols import Symbol

    # A bare Any might be a list, and a call with it a batch.
    Real: TypeAlias = Symbol | Any
    Complex: TypeAlias = Symbol | Any
    Array: TypeAlias = Symbol | Any
    Constant: TypeAlias = Any
    Random: TypeAlias = Any
else:
    Real, Complex, Array = (Annotated[Any, role] for role in ("real", "complex", "field"))
    Constant, Random = Annotated[Any, "constant"], Annotated[Any, "seed"]

_MARKS: tuple[tuple[Role, tuple[object, ...]], ...] = (
    ("real", (Real, float, "Real", "float")),
    ("complex", (Complex, complex, "Complex", "complex")),
    ("seed", (Random, "Random")),
    ("constant", (Constant, "Constant")),
    ("integer", (int, "int")),
)


def parameters_of(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """Read the roles from the annotations."""
    parameters = signature_of(function).parameters.values()
    for parameter in parameters:
        positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if not positional or (parameter.name == "out" and _role(function, parameter) != "field"):
            raise TypeError(
                f"{function.__name__}: the parameter {parameter} cannot be fused. "
                "Give each field and coefficient a positional parameter of its own."
            )
    return tuple(Parameter(p.name, _role(function, p)) for p in parameters)


def _role(function: Callable[..., Any], parameter: inspect.Parameter) -> Role:
    annotation = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
    if isinstance(annotation, str):
        # Postponed annotations are text, and may name things that exist only in a local scope.
        name = annotation.rpartition(".")[2]
        annotation = getattr(function, "__globals__", {}).get(name, name)
    return next((role for role, marks in _MARKS if annotation in marks), "field")
