"""A formula over a region, as an operation for the engine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Self

import numpy as np

from latred.arguments.roles import BATCH, CONSTANT, INTEGER, NUMBERS, SEEDS, SEGMENT_NUMBERS, Role
from latred.compiler.kinds import CallKind
from latred.compiler.trace.draws import Generator
from latred.compiler.trace.parameters import CONSTANT_ROLES
from latred.compiler.trace.primitives import real_only
from latred.compiler.trace.symbols import Symbol, as_symbols
from latred.compiler.trace.tape import current
from latred.engine.operation import CallSpec, Operation, Outs, Settled
from latred.engine.results import ResultRoute
from latred.fusions.checked_call import CheckedCall
from latred.fusions.formula import Formula, constants_key
from latred.fusions.outside.watch import States
from latred.fusions.passes.calls import CheckedPasses
from latred.fusions.passes.choice import check
from latred.fusions.passes.planning import plan_passes
from latred.fusions.planning import plan_calls
from latred.fusions.tracing import with_outside_fields
from latred.regions import WHOLE, Region
from latred.seeds import key_of
from latred.signatures import signature_of
from latred.storage import devices
from latred.storage.storage import Operand


class FormulaOperation(Operation):
    """`roles` overrides what some of the formula's parameters take."""

    def __init__(self, name: str, formula: Formula, region: Region = WHOLE, **roles: Role) -> None:
        numbers = NUMBERS if region is WHOLE else SEGMENT_NUMBERS
        taken = {"field": BATCH, "constant": CONSTANT, "integer": INTEGER, "seed": SEEDS}
        usual = {label: taken.get(role, numbers) for label, role, *_ in formula.parameters}
        super().__init__(name, usual | roles)
        self.formula, self.region, self.parameters = formula, region, formula.parameters
        self._has_constants = bool({CONSTANT, INTEGER} & set(usual.values()))
        self.signature = signature_of(formula.function)
        self._defaults = _defaults_of(formula.function)
        self.changes, self._first_token = not formula.is_steady, self.token
        self._states = States[FormulaOperation]()

    def copy(self) -> Self:
        other = super().copy()
        other._states = States()
        return other

    def now(self) -> FormulaOperation:
        if not self.changes:
            return self
        if (found := self._states.find(self.formula.function)) is None:
            found = self.copy()
            found.formula, found.changes = self.formula.now(), False
            self._states.add(found.formula.watch, found)
        return found

    def settled(self, values: list[Any]) -> Settled:
        name, formula, region = self.name, self.formula.for_call(values), self.region
        if formula.is_steady:
            return Settled(partial(check_and_plan, name, formula, region))
        formula, digests = with_outside_fields(name, formula, region, values)
        prepare = partial(check_and_plan, name, formula, region)
        program = self._first_token, self.waits, digests
        return Settled(prepare, program, formula.watch.lasts, formula.outside)

    def checked(self, args: Sequence[Any]) -> CheckedCall | CheckedPasses | None:
        """The call with these arguments, which is not to be run."""
        name, region, values = self.name, self.region, self.wrap(self.positional(args, {}), None)[0]
        if not (formula := self.formula.now().for_call(values)).is_steady:
            formula = with_outside_fields(name, formula, region, values)[0]
        return check(name, formula, region, [*values, *formula.outside], None)

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        return self.settled(values).prepare(values, outs)

    def positional(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        function = self.formula.function
        if (defaults := _defaults_of(function)) is not self._defaults:
            self.signature, self._defaults = signature_of(function), defaults
        return super().positional(args, named)

    def variant(self, values: list[Any]) -> Hashable:
        return constants_key(values) if self._has_constants else None

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        return not self.region._is_local and self.formula.reduces

    def intercept(self, args: Sequence[Any], out: Any) -> Any:
        """Trace a call into the fusion that makes it."""
        tape = next((arg.tape for arg in args if isinstance(arg, Symbol)), None)
        is_plain = self.region is WHOLE and out is None
        if tape is None and is_plain and any(isinstance(arg, Operand) for arg in args):
            tape = current.get()
        if not (self.waits and tape):
            return NotImplemented
        if self.region is not WHOLE:
            raise TypeError(
                f"{self.name}: inside a fusion, an operation has no region of its own. Call the "
                "plain one, and take the whole fusion .over(region)."
            )
        if out is not None:
            raise TypeError(f"{self.name}: inside a fusion, return the result instead of out=.")
        inlined = []
        for (label, role, *_), arg in zip(self.parameters, args, strict=True):
            if role == "field" and isinstance(arg, Operand):
                arg = as_symbols(arg, tape)
            if role in CONSTANT_ROLES and isinstance(arg, Symbol):
                raise TypeError(f"{self.name}: {label} must be a constant, but is a traced value.")
            if role == "field" and not isinstance(arg, Symbol):
                raise TypeError(
                    f"{self.name}: {label} is a {type(arg).__name__} from outside the fusion. Pass "
                    "it in, or make it a field."
                )
            if role == "real" and isinstance(arg, complex):
                raise TypeError(f"{self.name}: {label} is complex, but this coefficient is real.")
            if role == "seed" and not isinstance(arg, Generator):
                key = np.uint64(key_of(arg, f"{self.name}: {label}")).view(float)
                arg = Generator(Symbol(tape, tape.step_of(key), uniform=True))
            if role == "integer":
                arg = INTEGER.wrap(arg, f"{self.name}: {label}").value
            inlined.append(real_only(arg) if role == "real" and isinstance(arg, Symbol) else arg)
        outer = tape.uses_fma
        try:
            tape.uses_fma = self.formula.uses_fma
            return _as_new(self.formula.function(*inlined))
        finally:
            tape.uses_fma = outer


def _defaults_of(function: Any) -> object:
    return function.__defaults__ if type(function) in (FunctionType, MethodType) else None


def _as_new(returned: Any) -> Any:
    """A returned value is a new field, and no view of an argument."""
    if isinstance(returned, tuple | list):
        return (
            type(returned)(map(_as_new, returned)) if type(returned) in (tuple, list) else returned
        )
    return returned.copy() if isinstance(returned, Symbol) else returned


def check_and_plan(
    name: str, formula: Formula, region: Region, values: list[Any], outs: Outs, first_index: int = 0
) -> CallSpec:
    """The first call of a kind. `first_index` is that of this rank's share of the fields."""
    if isinstance(call := check(name, formula, region, values, outs), CheckedPasses):
        return plan_passes(call)
    if call:
        return plan_calls([replace(call, first_index=first_index)])
    return _empty_batch(formula, outs)


def _empty_batch(formula: Formula, outs: Outs) -> CallSpec:
    slots = tuple(0 if role == "field" else None for _, role, *_ in formula.parameters)
    dtypes = [
        output.dtype for output in formula.program(CallKind(slots, "double", 2, False)).outputs
    ]
    outs = None if outs is None else []
    return CallSpec.idle(ResultRoute(devices.HOST, dtypes, (0,), formula.trace.returns_tuple, outs))
