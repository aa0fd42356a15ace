"""The tape of a body that sees sites, and its way through the levels to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.arithmetic.nodes import Reduce, Sums, reachable
from latred.compiler.arrays.body import Body
from latred.compiler.arrays.lowering import TOO_MANY_ARRAYS, SiteLowering, Value
from latred.compiler.kinds import SiteKind, SlotSites
from latred.compiler.limits import MAX_ARRAYS, MAX_CONSTANTS
from latred.compiler.scalars.site_builder import site_program
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.schedule import Outline, Schedule
from latred.compiler.trace.offsets import Recall, needed_offsets
from latred.compiler.trace.parameters import Parameter
from latred.compiler.trace.steps import (
    Coefficient,
    Complete,
    Coordinate,
    Fitted,
    Joined,
    Placed,
    Read,
    Reduction,
    Scatter,
    Shape,
    Shift,
    StepOp,
    Store,
    is_free,
)
from latred.compiler.trace.symbols import Symbol, apply
from latred.compiler.trace.tape import NeedsExtents, NeedsField, Trace, Traceable, expression
from latred.float_mode import default_arithmetic
from latred.geometry.halo import Offset
from latred.geometry.lattice import FIFTH_AXIS, axis_number
from latred.lazy import lazy
from latred.storage.foreign import host_values
from latred.storage.precision import PRECISIONS
from latred.storage.storage import Storage

_NO_SITES = (
    " If it is meant for each site, as a spin matrix is: plain arrays have no sites. Give them "
    "some with as_field(array, site_shape=...)."
)


def key_of(field: Storage) -> str:
    """Equal for views that are made anew each time that a body is traced."""
    return f"{field.address} {field.kind}"


class _Lowered(NamedTuple):
    lowering: SiteLowering
    values: list[Value]  # of each step


class SiteTrace(Trace):
    """It is lowered to a sketch as it is traced, so that shapes are known."""

    def __init__(
        self,
        name: str,
        parameters: tuple[Parameter, ...],
        kind: SiteKind,
        outside: Sequence[str] = (),
    ) -> None:
        """The last parameters are the fields from `outside`, which have these keys."""
        super().__init__(name, parameters, is_users=True, phased_sites=kind.phased_sites)
        self.kind, self._sketch = kind, SiteLowering(name, parameters, kind)
        # Without sites, NumPy would give a body's axes another meaning: the whole array's.
        self._has_sites = kind.has_sites
        self._values: list[Value] = []
        self._stores: dict[int, int] = {}  # the last step that stored to each slot
        self._recalls: dict[int, Recall] = {}
        self._bodies: dict[object, Body] = {}
        self._programs: dict[tuple[Body, Schedule], SiteProgram] = {}
        self._outside = {key: k for k, key in enumerate(outside, len(parameters) - len(outside))}
        self.flows: dict[object, Any] = {}  # what passes/ has made of it
        self.has_shift = False
        self.batches_along_s = False  # and then each slice has all of a field that they share
        self.varies: list[bool] = []  # whether each step does so over the sites
        self.has_sums: list[bool] = []
        self._precisions: list[int] = []  # among PRECISIONS, or −1 if it was made like no field

    # While it is traced

    def record(self, op: StepOp, *inputs: object) -> int:
        number = super().record(op, *inputs)
        operands = [self._values[step] for step in self.steps[number].inputs]
        try:
            self._values.append(self._sketch.evaluate(op, operands))
        except Exception:
            self.steps.pop()  # the body may catch this, and go on
            self.forget_line(number)
            raise
        self._note_sources(op, self.steps[number].inputs)
        match op:
            case Shift():
                self.has_shift = True
            case Complete():
                self.uses_sums = True
            case Store(position):
                self._stores[self.kind.call.slot(position)] = number
            case Read(position):
                slot = self.kind.call.slot(position)
                if (stored := self._sketch.stored_under(slot)) is not None:
                    self._recalls[number] = Recall(self._stores[stored], is_of_half=stored != slot)
                array, shape, has_fifth = self._values[number]
                if self.batches_along_s and has_fifth is False:
                    return self.record(
                        Fitted(shape, array.parts, True), Symbol(self, number, False)
                    )
        return number

    def _note_sources(self, op: StepOp, inputs: Sequence[int]) -> None:
        is_array = isinstance(op, Coefficient) and bool(self.parameters[op.position].value)
        is_sum = (
            is_array or isinstance(op, Complete) or (isinstance(op, Placed) and op.parities == 0)
        )
        varies = isinstance(op, Read | Coordinate | Shift | Reduction | Placed | Joined)
        self.varies.append(not is_sum and (varies or any(self.varies[k] for k in inputs)))
        self.has_sums.append(is_sum or any(self.has_sums[k] for k in inputs))
        if isinstance(op, Read):
            slot = self.kind.slots[self.kind.call.slot(op.position)]
            self._precisions.append(PRECISIONS.index(slot.precision))
        else:
            models = inputs[: 0 if is_sum else 1 if isinstance(op, Scatter) else None]
            self._precisions.append(max((self._precisions[k] for k in models), default=-1))

    def is_made_of_sums(self, number: int) -> bool:
        return self.has_sums[number] and not self.varies[number]

    def precision_of(self, value: Traceable) -> str:
        step = value.read()
        return PRECISIONS[self._precisions[step]]

    def subset_of(self, position: int) -> str:
        if not self.kind.subsets:
            raise NeedsExtents
        return self.kind.subsets[self.kind.call.slot(position)]

    def position_of(self, field: Storage) -> int:
        if (position := self._outside.get(key_of(field))) is None:
            raise NeedsField(field)
        return position

    def constants(self, value: Any) -> Any:
        kinds = np.ndarray, np.generic, list, tuple, int, float, complex
        if not isinstance(value, kinds):
            self.refuse_outsider(value)
        if not self._has_sites:
            self.refuse_outsider(value, _NO_SITES)
        array = np.array(host_values(value, f"{self.name}: a constant"))
        if array.dtype.kind not in "biufc":
            self.refuse_outsider(value)
        if array.size > MAX_CONSTANTS:
            raise TypeError(
                f"{self.name}: a constant may have {MAX_CONSTANTS} elements, but this has "
                f"{array.size}. If it is a field's values, pass it as an argument.{expression()}"
            )
        return array

    def need_sites(self) -> None:
        """It has them."""

    def shape_of(self, value: Traceable) -> Shape:
        if not self._has_sites:
            raise TypeError(
                f"{self.name}: a fusion works on whole fields, and plain arrays have no site to "
                f"look into. Give them one with as_field(array, site_shape=...). To add up all "
                f"the elements, use latred.sum.{expression()}"
            )
        step = value.read()
        return self._values[step].shape

    def is_number(self, value: Traceable) -> bool:
        return self._has_sites and not self.shape_of(value)

    def is_complex(self, value: Traceable) -> bool:
        step = value.read()
        return self._values[step].array.parts == 2

    def assigned(self, target: Traceable, value: object) -> object:
        return apply(Scatter(), target, value)

    def axis(self, function: str, axis: object) -> int:
        if not self.kind.axes:
            cause = (
                f"latred.{function} needs fields on a lattice, not plain arrays. Make them with "
                "LatticeField.from_numpy"
            )
            raise self._sketch.error(cause)
        number = int(axis_number(self.name, self.kind.axes, axis))
        if number == FIFTH_AXIS and (self.batches_along_s or not self._sketch.has_fifth):
            raise self._sketch.error("no field has a fifth dimension")
        return number

    def extent(self, axis: object) -> int:
        number = self.axis("extent", axis)
        if not self.kind.extents:
            raise NeedsExtents
        return self.kind.extents[number]

    def site_number(self) -> int:
        self.axis("Random", 0)
        if not self.kind.extents:
            raise NeedsExtents
        axes = [*range(len(self.kind.axes)), *[FIFTH_AXIS] * self._sketch.has_fifth]
        number, *others = (Symbol(self, self.record(Coordinate(k)), False) for k in axes[::-1])
        for axis, coordinate in zip(axes[-2::-1], others, strict=True):
            number = number * self.kind.extents[axis] + coordinate
        return number.read()

    # Afterwards

    def sketched(self, number: int) -> Value:
        """Only the shape and the kind of a step's value may be used."""
        return self._values[number]

    def dtype_of(self, result: int) -> np.dtype[Any]:
        """That of a reduction, with the shape of its array."""
        return self._sketch.output(self._values[result]).dtype

    def _results(self, are_fields: bool) -> list[int]:
        pairs = zip(self.results, self.are_fields, strict=True)
        return [step for step, is_field in pairs if is_field == are_fields]

    @property
    def returned_values(self) -> list[Value]:
        """The results that are fields. Only their shapes and kinds may be used."""
        return [self._values[step] for step in self._results(are_fields=True)]

    @property
    def returned_models(self) -> list[int | None]:
        """If one of them is a field's gradient, the number of that among the call's fields."""
        fields = [k for k, x in enumerate(self.parameters) if x.role == "field"]
        positions = map(self.models.get, self._results(are_fields=True))
        return [None if position is None else fields.index(position) for position in positions]

    @property
    def shifted_coefficients(self) -> set[tuple[int, int]]:
        """Their positions among the parameters, and the axes."""
        return self._sketch.shifted_coefficients

    @lazy
    def recalled(self) -> list[tuple[int, Offset]]:
        """The slots and offsets at which it reads what it has stored, and so loads nothing."""
        found, count, ends = set[tuple[int, Offset]](), 0, [*self._stores.values(), *self.results]
        for number, offsets in needed_offsets(self.steps, ends, self._recalls):
            op = self.steps[number].op
            if isinstance(op, Read) and number in self._recalls:
                found.update((self.kind.call.slot(op.position), offset) for offset in offsets)
            if (count := count + len(offsets) * (not is_free(op))) > MAX_ARRAYS:
                raise self._sketch.error(TOO_MANY_ARRAYS)
        return sorted(found)

    @lazy
    def _lowered(self) -> _Lowered:
        if not self.has_shift:
            return _Lowered(self._sketch, self._values)
        _ = self.recalled  # which refuses at once what is far too long
        lowering = SiteLowering(self.name, self.parameters, self.kind, self._sketch)
        values: list[Value] = []
        for op, inputs in self.steps:
            values.append(lowering.evaluate(op, [values[step] for step in inputs]))
        return _Lowered(lowering, values)

    def program(
        self,
        slots: tuple[SlotSites, ...],
        targets: tuple[int, ...],
        choose: Callable[[Outline], Schedule],
    ) -> SiteProgram:
        """The returned values go to the `targets`, which may be slots beyond the arguments'."""
        with default_arithmetic():
            if (body := self._bodies.get((slots, targets))) is None:
                body = self._bodies[slots, targets] = self._body(slots, targets)
            if (key := (body, choose(body.outline))) not in self._programs:
                self._programs[key] = site_program(*key)
        return self._programs[key]

    def _body(self, slots: tuple[SlotSites, ...], targets: tuple[int, ...]) -> Body:
        lowering, values = self._lowered
        stored = {slot: lowering.fields[slot].array for slot in sorted(self._stores)}
        for slot, step in zip(targets, self._results(are_fields=True), strict=True):
            stored[slot] = lowering.as_stored(values[step], slots[slot], "out").array
        outputs = tuple(lowering.output(values[step]) for step in self._results(are_fields=False))
        if self.phased_sites and not outputs:
            raise ValueError(f"{self.name}: momenta go only with sums, and this returns none.")
        parts = [part for output in outputs for part in output.parts]
        results = [node for node in reachable(parts) if isinstance(node.op, Reduce)]
        results += [node for node in parts if isinstance(node.op, Sums)]
        terms = {node: lowering.terms[node] for node in results}
        if any(recall.is_of_half for recall in self._recalls.values()):
            roots = iter(lowering.graph.with_parities_chosen([*terms.values(), *stored.values()]))
            terms, stored = {x: next(roots) for x in terms}, {x: next(roots) for x in stored}
        return Body(
            name=self.name,
            kind=self.kind,
            slots=slots,
            graph=lowering.graph,
            terms=terms,
            stored=stored,
            outputs=outputs,
            coefficients=len(lowering.coefficients),
            has_shift=self.has_shift,
        )
