"""A formula over a region, as an operation for the engine."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from latred.arguments.roles import BATCH, NUMBERS, PARTS, Role
from latred.engine.delivery import Delivery
from latred.engine.operation import Operation, Outs, Recipe
from latred.fusion.lower import CallKind
from latred.fusion.primitives import real_only
from latred.fusion.symbols import Result, Symbol
from latred.regions import WHOLE, Region
from latred.storage import devices
from latred.traced.formula import Formula
from latred.traced.planning import recipe_of
from latred.traced.request import Request
from latred.traced.site_request import SiteRequest, sees_sites


class Traced(Operation):
    """`roles` overrides what some of the formula's parameters take."""

    def __init__(self, name: str, formula: Formula, region: Region = WHOLE, **roles: Role) -> None:
        numbers = NUMBERS if region is WHOLE else PARTS
        usual = {label: BATCH if role == "field" else numbers for label, role in formula.parameters}
        super().__init__(name, usual | roles)
        self.formula, self.region, self.parameters = formula, region, formula.parameters
        self.signature = inspect.signature(formula.function)

    def request(self, values: list[Any], outs: Outs) -> Request:
        request = Request(self.name, self.formula, self.region, values, outs)
        if request.members and sees_sites(request):
            return SiteRequest(self.name, self.formula, self.region, values, outs)
        return request

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        return checked_recipe(self.request(values, outs))

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        return not self.region.is_local and self.formula.reduces

    def intercept(self, args: Sequence[Any], out: Any) -> Any:
        """Trace a call into the fusion that makes it."""
        if not (self.waits and any(isinstance(arg, Symbol | Result) for arg in args)):
            return NotImplemented
        if self.region is not WHOLE:
            raise TypeError(
                f"{self.name}: inside a fusion, an operation has no region of its own. Call the "
                "plain one, and take the whole fusion .over(region)."
            )
        if out is not None:
            raise TypeError(f"{self.name}: inside a fusion, return the result instead of out=.")
        inlined = []
        for (label, role), arg in zip(self.parameters, args, strict=True):
            if isinstance(arg, Result):
                arg.refuse()
            if role == "field" and not isinstance(arg, Symbol):
                raise TypeError(f"{self.name}: {label} comes from outside the fusion. Pass it in.")
            if role == "real" and isinstance(arg, complex):
                raise TypeError(f"{self.name}: {label} is complex, but this coefficient is real.")
            inlined.append(real_only(arg) if role == "real" and isinstance(arg, Symbol) else arg)
        return self.formula.function(*inlined)


def checked_recipe(request: Request) -> Recipe:
    if request.members:
        request.check()
        return recipe_of([request])
    formula = request.formula  # an empty batch launches nothing
    slots = tuple(0 if role == "field" else None for _, role in formula.parameters)
    dtypes = [
        output.dtype for output in formula.program(CallKind(slots, "double", 2, False)).outputs
    ]
    outs = None if request.outs is None else ()
    return Recipe.idle(Delivery(devices.HOST, dtypes, (0,), formula.trace.returns_tuple, outs))
