"""The passes of a call, each as a checked call on the caller's fields and on scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient
from latred.backends.plan import Area, Placeholder, Target
from latred.backends.segmentation import Segmentation
from latred.compiler.passes.cut import Cut, dtype_of
from latred.compiler.passes.homes import Scratch
from latred.compiler.passes.parities import BOTH, SUBSET_OF, each_of
from latred.compiler.passes.tapes import Delivery, Given, Operand, Pass
from latred.compiler.site_trace import SiteTrace
from latred.engine.records import offsets_of
from latred.engine.results import ResultRoute
from latred.fusions.checked_call import CheckedCall, all_uses, check_call
from latred.fusions.formula import Formula
from latred.fusions.functors import Functors
from latred.fusions.passes.formulas import Entries, formula_of
from latred.fusions.passes.room import Room, viewed
from latred.fusions.planning import field_maker
from latred.fusions.sites import halves_of
from latred.ranks.transport import uses_nccl
from latred.regions import WHOLE, Region
from latred.storage.storage import Storage


@dataclass(frozen=True, kw_only=True)
class Whole:
    """The call as it was made. It has so many `members` if it is a batch."""

    name: str
    formula: Formula
    region: Region
    values: list[Any]
    outs: Sequence[Storage] | None  # of the results that are numbers
    members: int | None
    member_uses: list[list[Use]]  # with those of the returned values
    reference_field: Storage
    trace: SiteTrace
    coefficients: list[Coefficient]
    segmentation: Segmentation
    comm: Any
    new_fields: Sequence[Storage]

    @property
    def uses(self) -> list[Use]:
        fields = [use for uses in self.member_uses for use in uses]
        return all_uses(fields, self.coefficients, self.outs)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (() if self.members is None else (self.members,)) + self.segmentation.result_shape


@dataclass(frozen=True)
class CheckedPasses:
    """The `calls` are the `sweeps` and the interludes. With no `route`, the last has one."""

    whole: Whole
    calls: list[CheckedCall]
    sweeps: list[CheckedCall]
    room: Area
    route: ResultRoute | None
    in_place: bool


def checked_passes(whole: Whole, cut: Cut) -> CheckedPasses:
    """If one pass cannot step through a strided field, all of them get the same copy."""
    found = _Binding(whole, cut, may_step=True).checked()
    if all(_takes_its_fields(call) for call in found.sweeps):
        return found
    uses = whole.member_uses[0]
    halves = {
        x.identity for use in uses if not use.storage.is_dense for x in halves_of(use.storage)
    }
    if any(use.storage.identity in halves for use in uses):
        raise ValueError(
            f"{whole.name}: a field that must be copied for the call is passed beside one of its "
            "halves, which the copy would not follow. Pass a .copy() of it, and that copy's half."
        )
    return _Binding(whole, cut, may_step=False).checked()


def _takes_its_fields(call: CheckedCall) -> bool:
    return Functors(call).in_place or all(use.storage.is_dense for use in call.field_uses)


class _Binding:
    def __init__(self, whole: Whole, cut: Cut, may_step: bool) -> None:
        self._whole, self._cut, self._may_step = whole, cut, may_step
        self._members, reference = range(whole.members or 1), whole.reference_field
        self._given = {coefficient.position: coefficient for coefficient in whole.coefficients}
        arguments = whole.member_uses[0][
            : len(whole.formula.field_names) - len(whole.formula.outside)
        ]
        in_planes = may_step and all(use.storage.in_planes for use in arguments)
        axes = reference.shape[: len(reference.shape) - len(reference.site_shape or ())]
        results, count = whole.segmentation.result_shape, len(self._members)
        self._room = Room(cut.scratch, reference, axes, results, count, in_planes)
        self._numbers = {x: self._room.numbers(x) for x in cut.scratch if not x.parities}
        self._deliveries: list[Placeholder] = []

    def checked(self) -> CheckedPasses:
        whole, passes, route = self._whole, self._cut.passes, None
        if self._cut.deliveries:
            route = self._route()
            if self._sums_can_go_to_out():
                homes = (self._cut.homes[number].memory for number in self._cut.numbers)
                self._numbers |= zip(cast(Any, homes), self._deliveries, strict=True)
                passes = passes[: -self._cut.deliveries]
        calls = [self._call(x, has_results=x is passes[-1] and not route) for x in passes]
        sweeps = [call for call, part in zip(calls, passes, strict=True) if part.parities]
        return CheckedPasses(whole, calls, sweeps, self._room.area, route, self._may_step)

    def _route(self) -> ResultRoute:
        whole, dtypes = self._whole, list(map(dtype_of, self._cut.numbers))
        field, shape, as_tuple = (
            whole.reference_field,
            whole.result_shape,
            whole.trace.returns_tuple,
        )
        as_field = field_maker(whole.region, field, whole.members is not None)
        route = ResultRoute(field.device, dtypes, shape, as_tuple, whole.outs, None, as_field)
        targets = iter(route.targets)
        for dtype in dtypes:
            first, *_ = (next(targets) for _ in offsets_of(dtype))
            self._deliveries.append(self._room.entries(first, dtype))
        return route

    def _sums_can_go_to_out(self) -> bool:
        """Later passes then read them there, and no launch need deliver them."""
        whole, numbers = self._whole, self._cut.numbers
        if not whole.outs or len({x for x in numbers if x.is_sum}) < len(numbers):
            return False
        given = [use.storage.span for x in whole.coefficients for use in x.use]
        spans = [out.span for out in whole.outs]
        replaces = any(a[0] < b[1] and b[0] < a[1] for a in given for b in spans)
        device = whole.reference_field.device
        on_device = whole.comm is None or uses_nccl(whole.name, whole.comm, device)
        return on_device and not replaces and all(out.is_dense for out in whole.outs)

    def _call(self, part: Pass, has_results: bool) -> CheckedCall:
        whole, values = self._whole, [self._value(x, part) for x in part.operands]
        region = (
            whole.region
            if part.sums or not whole.region.momenta
            else whole.region._without_momenta()
        )
        if not part.parities:
            shape = whole.segmentation.result_shape
            region = Entries(shape) if shape else WHOLE
        fields = [x for x, operand in zip(values, part.operands, strict=True) if not operand.parts]
        is_flat = any(operand.is_first_slice for operand in part.operands)
        region = WHOLE if is_flat else region
        if (
            has_anchor := bool(part.parities)
            and not is_flat
            and not any(self._has_the_sites(x, part) for x in fields)
        ):
            values.append(self._each([self._room.anchor(part.parities)] * len(self._members)))
        if whole.members is not None and not any(
            isinstance(x, list) for x in [*fields, values[-1]]
        ):
            first = values.index(fields[0])
            values[first] = [values[first]] * whole.members
        formula = formula_of(part, whole.formula, whole.trace.kind.call, has_anchor)
        homes = (cast(Scratch, self._cut.homes[x].memory) for x in part.sums)
        outs = whole.outs if has_results else [self._as_array(x) for x in homes] or None
        call = cast(CheckedCall, check_call(whole.name, formula, region, values, outs))
        coefficients = [self._as_given(x, part.operands[x.position]) for x in call.coefficients]
        may_step = self._may_step or not part.parities
        as_tuple = whole.trace.returns_tuple
        return replace(call, coefficients=coefficients, as_tuple=as_tuple, may_step=may_step)

    def _has_the_sites(self, value: Any, part: Pass) -> bool:
        field, domain = (
            value[0] if isinstance(value, list) else value,
            self._whole.reference_field.domain,
        )
        if domain is None:
            has_sites = self._whole.reference_field.site_shape is not None
            is_alike = (
                field.site_shape is not None
            ) == has_sites and field.comm == self._whole.comm
            return is_alike and not field.holds_sums
        if not field.domain or self._whole.region._is_coarse(field) or field.domain.ls != domain.ls:
            return False
        return bool(field.domain.subset == SUBSET_OF[part.parities])

    def _as_given(self, coefficient: Coefficient, operand: Operand) -> Coefficient:
        """Its writer finds it among the arguments of the whole call."""
        if not isinstance(operand.memory, Given):
            return coefficient
        given = self._given[operand.memory.position]
        return coefficient._replace(label=given.label, position=given.position)

    def _each(self, fields: Sequence[Storage]) -> Any:
        return fields[0] if self._whole.members is None else list(fields)

    def _as_array(self, scratch: Scratch) -> Placeholder:
        numbers = self._numbers[scratch]
        array = numbers.array.reshape(self._whole.result_shape + scratch.shape)
        return viewed(numbers, array, site_shape=None)

    def _value(self, operand: Operand, part: Pass) -> Any:
        whole, memory = self._whole, operand.memory
        if isinstance(memory, Given) and operand.parts:
            return whole.values[memory.position]
        if isinstance(memory, int):
            fields = [uses[memory].storage for uses in whole.member_uses]
            return fields[0] if all(x is fields[0] for x in fields) else fields
        if isinstance(memory, Scratch) and memory.parities:
            fields = [self._room.field(memory, k) for k in self._members]
            if operand.half:
                half = each_of(BOTH).index(operand.half)
                fields = [self._room.holding(halves_of(field)[half]) for field in fields]
            if operand.is_first_slice and (domain := fields[0].domain):
                views = (field.fifth_slice(0, domain._replace(ls=None)) for field in fields)
                fields = list(map(self._room.holding, views))
            return self._each(fields)
        if isinstance(memory, Scratch) and operand.parts:
            return self._as_array(memory)
        if isinstance(memory, Given):
            array, shape = (
                whole.values[memory.position],
                whole.formula.parameters[memory.position].value,
            )
            dtype = np.dtype((array.dtype, shape))
            numbers = self._room.entries(Target(array, 0, dtype.itemsize), dtype)
        else:
            is_result = isinstance(memory, Delivery)
            numbers = self._deliveries[memory.result] if is_result else self._numbers[memory]  # type: ignore[union-attr, index]
        first, is_swept = whole.segmentation.first, bool(part.parities)
        rows = (row[first * is_swept :] for row in numbers.array)
        return self._each([viewed(numbers, row, holds_sums=is_swept) for row in rows])
