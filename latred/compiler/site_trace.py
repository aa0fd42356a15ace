"""The tape of a body that sees sites. It is lowered as it is traced, so that shapes are known."""

from __future__ import annotations

from typing import Any

import numpy as np

from latred.compiler.ir import SiteProgram
from latred.compiler.parameters import Parameter
from latred.compiler.site_lowering import SiteKind, SiteLowering, Value
from latred.compiler.symbols import apply
from latred.compiler.tape import Trace, Traceable, expression
from latred.lazy import lazy
from latred.storage.foreign import host_values

_MAX_CONSTANTS = 1 << 16  # in one array; more are surely a field's values
_NO_SITES = (
    " If it is meant for each site, as a spin matrix is: plain arrays have no sites. Give them "
    "some with as_field(array, site_shape=...)."
)


class SiteTrace(Trace):
    def __init__(self, name: str, parameters: tuple[Parameter, ...], kind: SiteKind) -> None:
        super().__init__(name, parameters, is_users=True, phased_sites=kind.phased_sites)
        self._lowering = SiteLowering(self, kind)
        # Without sites, NumPy would give a body's axes another meaning: the whole array's.
        self._has_sites = kind.has_sites
        self._values: list[Value] = []

    def record(self, operation: str, *inputs: object, detail: object = None) -> int:
        number = super().record(operation, *inputs, detail=detail)
        operands = [self._values[step] for step in self.steps[number].inputs]
        try:
            self._values.append(self._lowering.evaluate(operation, operands, detail))
        except Exception:
            self.steps.pop()  # the body may catch this, and go on
            self._lines.pop(number, None)
            raise
        return number

    def constants(self, value: Any) -> Any:
        kinds = np.ndarray, np.generic, list, tuple, int, float, complex
        if not isinstance(value, kinds):
            self.refuse_outsider(value)
        if not self._has_sites:
            self.refuse_outsider(value, _NO_SITES)
        array = np.array(host_values(value, f"{self.name}: a constant"))
        if array.dtype.kind not in "biufc":
            self.refuse_outsider(value)
        if array.size > _MAX_CONSTANTS:
            raise TypeError(
                f"{self.name}: a constant may have {_MAX_CONSTANTS} elements, but this has "
                f"{array.size}. If it is a field's values, pass it as an argument.{expression()}"
            )
        return array

    def need_sites(self) -> None:
        """It has them."""

    def shape_of(self, value: Traceable) -> tuple[int, ...]:
        if not self._has_sites:
            raise TypeError(
                f"{self.name}: a fusion works on whole fields, and plain arrays have no site to "
                f"look into. Give them one with as_field(array, site_shape=...).{expression()}"
            )
        step = value.read()
        return self._values[step].shape

    def is_number(self, value: Traceable) -> bool:
        return self._has_sites and not self.shape_of(value)

    def is_complex(self, value: Traceable) -> bool:
        step = value.read()
        return any(len(item) == 2 for item in self._values[step].items[:1])

    def assigned(self, target: Traceable, value: object) -> object:
        return apply("scatter", target, value)

    @lazy
    def program(self) -> SiteProgram:
        return self._lowering.program(self._values[step] for step in self.results)
