"""An operation: a function to trace, the rules for its arguments, and its plans so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from latred.fusion.ir import Program
from latred.fusion.lower import CallKind, lower
from latred.fusion.parameters import Parameter, parameters_of
from latred.fusion.trace import Trace, trace

# Each takes 24 bytes of a kernel's 4096 of parameters, and several registers.
MAX_PARAMETERS = 48


@dataclass(eq=False)
class Operation:
    """`higher` names the fields that may have a higher precision; None allows any mix."""

    name: str
    function: Callable[..., Any]
    higher: tuple[str, ...] | None = None
    takes_integers: bool = False
    functors: dict[object, Any] = field(default_factory=dict)
    _programs: dict[CallKind, Program] = field(default_factory=dict)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        parameters = parameters_of(self.function)
        if len(parameters) > MAX_PARAMETERS:
            raise ValueError(
                f"{self.name}: a fusion may have {MAX_PARAMETERS} parameters. Split it."
            )
        if all(parameter.role != "field" for parameter in parameters):
            raise TypeError(f"{self.name}: a fusion needs a field: a parameter with no annotation.")
        return parameters

    @cached_property
    def field_names(self) -> tuple[str, ...]:
        return tuple(name for name, role in self.parameters if role == "field")

    @cached_property
    def trace(self) -> Trace:
        return trace(self.name, self.function, self.parameters)

    @cached_property
    def steps(self) -> frozenset[str]:
        return frozenset(step.operation for step in self.trace.steps)

    @cached_property
    def written(self) -> tuple[bool, ...]:
        """For each field parameter, whether it is stored to."""
        stored = {step.detail for step in self.trace.steps if step.operation == "store"}
        return tuple(k in stored for k, (_, role) in enumerate(self.parameters) if role == "field")

    def program(self, kind: CallKind) -> Program:
        if kind not in self._programs:
            self._programs[kind] = lower(self.trace, kind)
        return self._programs[kind]
