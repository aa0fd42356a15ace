"""A formula: a function to trace, the rules for its fields, and the code made from it so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from latred.backends.functor import Functor
from latred.float_mode import default_arithmetic
from latred.fusion.ir import Program
from latred.fusion.lower import CallKind, lower
from latred.fusion.parameters import MAX_PARAMETERS, parameters_of
from latred.fusion.trace import Trace, trace
from latred.lazy import lazy


class Formula:
    """`higher` names the fields that may have a higher precision; None allows any mix."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        higher: tuple[str, ...] | None = None,
        takes_integers: bool = False,
    ) -> None:
        self.name, self.function = name, function
        self.higher, self.takes_integers = higher, takes_integers
        self.parameters = parameters_of(function)
        if len(self.parameters) > MAX_PARAMETERS:
            raise ValueError(f"{name}: a fusion may have {MAX_PARAMETERS} parameters. Split it.")
        self.field_names = tuple(label for label, role in self.parameters if role == "field")
        if not self.field_names:
            raise TypeError(f"{name}: a fusion needs a field: a parameter with no annotation.")
        self.functors: dict[object, Functor] = {}
        self._programs: dict[CallKind, Program] = {}

    @lazy
    def trace(self) -> Trace:
        with default_arithmetic():
            return trace(self.name, self.function, self.parameters)

    @lazy
    def written(self) -> tuple[bool, ...]:
        """For each field parameter, whether it is stored to."""
        stored = {step.detail for step in self.trace.steps if step.operation == "store"}
        return tuple(k in stored for k, (_, role) in enumerate(self.parameters) if role == "field")

    def program(self, kind: CallKind) -> Program:
        if kind not in self._programs:
            self._programs[kind] = lower(self.trace, kind)
        return self._programs[kind]
