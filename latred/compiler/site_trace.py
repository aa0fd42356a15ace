"""The tape of a body that sees sites. It is lowered as it is traced, so that shapes are known."""

from __future__ import annotations

from typing import Any

import numpy as np

from latred.compiler.ir import Program
from latred.compiler.parameters import Parameter
from latred.compiler.site_lowering import SiteKind, SiteLowering, SlotSites, Value
from latred.compiler.site_program import SiteProgram, site_program
from latred.compiler.symbols import apply
from latred.compiler.tape import NeedsExtents, Trace, Traceable, expression
from latred.float_mode import default_arithmetic
from latred.geometry.halo import Offset
from latred.storage.foreign import host_values

_MAX_CONSTANTS = 1 << 16  # in one array; more are surely a field's values
_NO_SITES = (
    " If it is meant for each site, as a spin matrix is: plain arrays have no sites. Give them "
    "some with as_field(array, site_shape=...)."
)


class SiteTrace(Trace):
    def __init__(self, name: str, parameters: tuple[Parameter, ...], kind: SiteKind) -> None:
        super().__init__(name, parameters, is_users=True, phased_sites=kind.phased_sites)
        self._kind, self.lowering = kind, SiteLowering(self, kind)
        # Without sites, NumPy would give a body's axes another meaning: the whole array's.
        self._has_sites = kind.has_sites
        self._values: list[Value] = []
        self._programs: dict[object, SiteProgram] = {}

    def record(self, operation: str, *inputs: object, detail: object = None) -> int:
        number = super().record(operation, *inputs, detail=detail)
        operands = [self._values[step] for step in self.steps[number].inputs]
        try:
            self._values.append(self.lowering.evaluate(operation, operands, detail))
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
        return self._values[step].array.parts == 2

    def assigned(self, target: Traceable, value: object) -> object:
        return apply("scatter", target, value)

    def extent(self, axis: object) -> int:
        number = self.lowering.axis("extent", axis)
        if not self._kind.extents:
            raise NeedsExtents
        return self._kind.extents[number]

    @property
    def returned_values(self) -> list[Value]:
        """The results that are fields."""
        return [
            self._values[step]
            for step, is_field in zip(self.results, self.are_fields, strict=True)
            if is_field
        ]

    @property
    def recalls(self) -> list[tuple[int, Offset]]:
        """The slots and offsets at which it reads what it has stored."""
        ends = [*self.lowering.fields, *(self._values[step] for step in self.results)]
        return sorted({recall for value in ends for recall in value.recalls})

    def program(self, slots: tuple[SlotSites, ...], targets: tuple[int, ...]) -> SiteProgram:
        """The returned values go to the `targets`, which may be slots beyond the arguments'."""
        if (slots, targets) not in self._programs:
            with default_arithmetic():
                self._programs[slots, targets] = self._program(slots, targets)
        return self._programs[slots, targets]

    def _program(self, slots: tuple[SlotSites, ...], targets: tuple[int, ...]) -> SiteProgram:
        lowering, call = self.lowering, self._kind.call
        pairs = enumerate(zip(lowering.loaded, lowering.fields, strict=True))
        values = {slot: after.array for slot, (before, after) in pairs if after is not before}
        for slot, value in zip(targets, self.returned_values, strict=True):
            values[slot] = lowering.as_stored(value, slots[slot], "out").array
        reduced = (
            step
            for step, is_field in zip(self.results, self.are_fields, strict=True)
            if not is_field
        )
        outputs = tuple(lowering.output(self._values[step]) for step in reduced)
        if self.phased_sites and not outputs:
            raise ValueError(f"{self.name}: momenta go only with sums, and this returns none.")
        shell = Program(
            call.work, call.parts, True, lowering.coefficients, {}, outputs, bool(self.phased_sites)
        )
        return site_program(self.name, lowering, slots, values, shell)
