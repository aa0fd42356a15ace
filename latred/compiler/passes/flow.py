"""A tape as a flow of values: each read of a field is replaced by what that field holds by then."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Level
from latred.compiler.arrays.body import work_of
from latred.compiler.passes.parities import BOTH, EVEN, ODD, SUBSET_OF, Supply, each_of, reached
from latred.compiler.passes.parities import supplies as supplies_of
from latred.compiler.passes.values import Original, Value, ValueOp
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace import steps
from latred.compiler.trace.digests import described
from latred.compiler.trace.steps import Complete, Fitted, Reduction, Shift, StepOp

_MOST_NUMBERS = 6  # of sums, from which each kernel may work out a coefficient for itself


class Held(NamedTuple):
    """One of a call's fields. It has no `parities` if it has a value for each box."""

    label: str
    memory: int  # which a field shares with its other names, and with its halves
    parities: int
    precision: str
    lacks_fifth: bool = False  # which the call has, though this is stored to


class Setting(NamedTuple):
    """All that a cut depends on beside the tape. It is the same on every rank and device."""

    fields: tuple[Held, ...]
    odd_axes: frozenset[int]
    cut_axes: frozenset[int]  # along which a step may lead into another slice or box
    all_ends: int = 0  # the parities of every sum, in a call that could be one pass


class End(NamedTuple):
    """A value that is stored or returned, with the sites that it can supply."""

    value: Value
    supply: Supply
    field: int | None = None


class Flow:
    """Equal steps become one value. Those in `kept` must pass through memory, whatever the cost."""

    def __init__(self, trace: SiteTrace, setting: Setting) -> None:
        self.trace, self.setting, self.kept = trace, setting, set[Value]()
        self.precision = "double" if trace.kind.call.work == "double" else "single"
        self.stores: list[End] = []
        self.sums: dict[Value, Supply] = {}
        self._numbers, self._known = itertools.count(), dict[Hashable, Value]()
        self._present: dict[tuple[int, int], Value] = {}  # by memory and parity
        self._by_segment = set[Value]()  # which hold a slice's or a box's sum in no memory
        self._sources: dict[Value, frozenset[Value]] = {}  # the sums and kept numbers of a number
        self._is_heavy = set[Value]()  # numbers that take more than a kernel's coefficients

        fields = (k for k, (_, role, *_) in enumerate(trace.parameters) if role == "field")
        self._fields = {position: k for k, position in enumerate(fields)}
        given = {position: _supply_of(setting.fields[k]) for position, k in self._fields.items()}
        self._supplies = supplies_of(trace.steps, given, setting.odd_axes)
        kinds = [step.op for step in trace.steps]
        first = kinds.index(Reduction.SITE_SUM) if Reduction.SITE_SUM in kinds else len(kinds)
        self._folds_from = 0 if trace.uses_sums and first < len(kinds) else first

        self._of_steps: list[Value] = []
        for number, (step, inputs) in enumerate(trace.steps):
            self._of_steps.append(self._value(number, step, [self._of_steps[k] for k in inputs]))
        results = list(zip(trace.results, trace.are_fields, strict=True))
        self.returned = [self._returned(step) for step, is_field in results if is_field]
        self.numbers = [self._number(step) for step, is_field in results if not is_field]

    # Making values

    def _new(self, like: Value, op: ValueOp, *inputs: Value, **changes: Any) -> Value:
        fresh: Any = {"cost": 0, "parities": 0, "stored_in": None, "precision": ""} | changes
        return replace(like, op=op, inputs=inputs, number=next(self._numbers), **fresh)

    def copy_of(self, value: Value, parities: int, precision: str) -> Value:
        """The same numbers, as a value that can be kept apart from this one."""
        return self._new(value, op.AS_ELEMENT, value, parities=parities, precision=precision)

    def _once(self, value: Value) -> Value:
        what = value.op if isinstance(value.op, Original) else described(value.op)
        key = what, value.inputs, value.varies, value.parities
        if (found := self._known.get(key)) is None:
            found = self._known[key] = value
            value.number = next(self._numbers)
            self._note(value)
        return found

    def _note(self, value: Value) -> None:
        worked_out = (x for x in value.inputs if not (x.varies and x in self.kept))
        is_given = isinstance(value.op, steps.Coefficient) and self.trace.is_derived
        if value.is_sum or is_given or not self._by_segment.isdisjoint(worked_out):
            self._by_segment.add(value)
        if value.varies or not value.has_sums:
            return
        inputs = () if value.is_sum else value.inputs
        sources = frozenset[Value]().union(*(self._sources.get(x, ()) for x in inputs))
        is_heavy = not self._is_heavy.isdisjoint(inputs) or isinstance(value.op, steps.Matrices)
        if len(sources) > _MOST_NUMBERS and not value.shape and value.type == "double":
            self.kept.add(value)
        elif is_heavy or len(sources) > _MOST_NUMBERS or (value.shape and not inputs):
            self._is_heavy.add(value)
        is_source = value.is_sum or value in self.kept
        self._sources[value] = frozenset([value]) if is_source else sources

    def _as_traced(self, number: int, op: ValueOp, *inputs: Value) -> Value:
        trace = self.trace
        array, shape, has_fifth = trace.sketched(number)
        is_passed_on = any(trace.sketched(k).array is array for k in trace.steps[number].inputs)
        return Value(
            op=op,
            inputs=inputs,
            shape=shape,
            parts=array.parts,
            type=array.type,
            is_element=not array.is_mixed
            and set(array.kind) == {(trace.kind.call.work, Level.ELEMENT)},
            has_fifth=has_fifth,
            cost=0 if is_passed_on else work_of(array),
            varies=trace.varies[number],
            has_sums=trace.has_sums[number],
        )

    def _value(self, number: int, step: StepOp, inputs: list[Value]) -> Value:
        match step:
            case steps.Read(position):
                return self._read(number, self._fields[position])
            case steps.Store(position):
                return self._store(number, self._fields[position], *inputs)
            case Complete():
                return self._sum(self.trace.steps[number].inputs[0])
            case Shift(steps=0) | steps.Same() | steps.Placed():
                return inputs[0]
            case steps.Joined():
                inputs = list(map(self._as_stored, inputs))
            case Fitted() if self._fits(inputs[0], step):
                return inputs[0]
            case Shift(axis) if axis in self.setting.cut_axes and inputs[0] in self._by_segment:
                inputs = [self._through_memory(self._for_sites(inputs[0]), varies=True)]
            case steps.Scatter(None):
                array, shape, has_fifth = self.trace.sketched(number)
                step, inputs = Fitted(shape, array.parts, has_fifth), inputs[1:]
                if self._fits(inputs[0], step):
                    return inputs[0]
            case op.AS_ELEMENT if inputs[0].is_element and inputs[0].varies:
                return inputs[0]
            case Reduction.TOTAL | Reduction.SITE_TOTAL if number > self._folds_from:
                if step is Reduction.TOTAL or not inputs[0].shape:
                    terms = self._for_sites(inputs[0])
                    inputs = [self._new(terms, Reduction.SITE_SUM, terms, is_element=False)]
        if self.trace.varies[number]:
            inputs = list(map(self._for_sites, inputs))
        return self._once(self._as_traced(number, step, *inputs))

    def _fits(self, value: Value, fitted: Fitted) -> bool:
        spans_alike = value.has_fifth == fitted.has_fifth or not self.has_fifth
        return spans_alike and (value.shape, value.parts) == (fitted.shape, fitted.parts)

    @property
    def has_fifth(self) -> bool:
        return self.trace.kind.has_fifth

    def _for_sites(self, value: Value) -> Value:
        """What is made of an array of sums is worked out once, and the sites load it."""
        return self._through_memory(value, varies=False) if value in self._is_heavy else value

    def _through_memory(self, value: Value, varies: bool) -> Value:
        if (key := (value, varies)) not in self._known:
            kept = value
            if not (varies and value.can_be_kept):
                how = {"type": "double", "is_element": True, "varies": varies}
                kept = self._new(value, op.AS_ELEMENT, value, **how)
                kept.precision = self.precision if value.shape else ""
            self.kept.add(kept)
            if not varies:
                self._by_segment.add(kept)
            if value.type == "bool":
                how = {"shape": (), "parts": 1, "varies": False, "has_sums": False}
                zero = self._new(value, steps.Constant(0), **how)
                kept = self._new(value, op.NOT_EQUAL, kept, zero, varies=True)
                self._note(kept)
            self._known[key] = kept
        return self._known[key]

    # Fields

    def _cells(self, field: int) -> list[tuple[int, int]]:
        held = self.setting.fields[field]
        return [(held.memory, parity) for parity in each_of(held.parities or BOTH)]

    def _read(self, number: int, field: int) -> Value:
        original = self._as_traced(number, Original(field))
        original = self._once(replace(original, cost=0, has_sums=False))
        first, *others = dict.fromkeys(self._present.get(x, original) for x in self._cells(field))
        if not others:
            return first
        has_sums = first.has_sums or others[0].has_sums
        return self._once(self._new(original, steps.Joined(), first, *others, has_sums=has_sums))

    def _as_stored(self, value: Value) -> Value:
        """A copy is a value of its own, which can be kept where it is stored."""
        if value.can_be_kept and value.stored_in is None:
            return value
        source = self._for_sites(value)
        self._note(copy := self._new(value, op.AS_ELEMENT, source, is_element=True, varies=True))
        return copy

    def _store(self, number: int, field: int, value: Value) -> Value:
        value = self._as_stored(value)
        if self.setting.fields[field].precision == self.precision:
            value.stored_in = field
        self._present.update(dict.fromkeys(self._cells(field), value))
        self.stores.append(End(value, self._supplies[number], field))
        return value

    def _returned(self, step: int) -> End:
        value = self._of_steps[step]
        return End(value if value.can_be_kept else self._as_stored(value), self._supplies[step])

    # Sums

    def parities_of(self, supply: Supply) -> int:
        """Those that a sum covers, or that a new field has."""
        held = [field.parities for field in self.setting.fields if field.parities]
        is_open = supply.is_free and supply.parities == BOTH and BOTH not in held
        return self.setting.all_ends or (held[0] if is_open and held else supply.parities)

    def _sum(self, step: int) -> Value:
        terms, dtype, supply = self._of_steps[step], self.trace.dtype_of(step), self._supplies[step]
        how = {"shape": dtype.shape, "parts": 1 + (dtype.base.kind == "c"), "has_fifth": None}
        value = self._new(terms, Complete(), terms, varies=False, has_sums=True, **how)
        value.parities = self.parities_of(supply)
        self.sums[value := self._once(value)] = supply
        return value

    def _number(self, step: int) -> Value:
        return self._sum(step) if self.trace.varies[step] else self._of_steps[step]

    # Sites

    def inputs_on(self, value: Value, parities: int) -> Sequence[tuple[Value, int]]:
        """The inputs that it needs to be worked out on some parities, with those of each."""
        if isinstance(value.op, steps.Joined):
            pairs = zip(value.inputs, (EVEN, ODD), strict=True)
            return [(x, parity) for x, parity in pairs if parity & parities]
        if isinstance(value.op, Shift):
            parities = reached(parities, value.op, self.setting.odd_axes)
        return [(x, value.parities if value.is_sum else parities) for x in value.inputs]

    def refusal(self, supply: Supply, parities: int, what: str) -> ValueError | None:
        if parities and supply.covers(parities):
            return None
        sites = f"the {SUBSET_OF[parities]} sites of {what}" if parities in (EVEN, ODD) else what
        rule = (
            "An odd number of steps changes the parity. Pass the other half, or the full field."
            if self.trace.has_shift
            else "Beside a full field, a returned value or latred.coordinate, even and odd fields "
            "have different sites. Pass the same half of each."
        )
        return ValueError(
            f"{self.trace.name}: {supply.cause}, so a value lacks the parity for {sites}. {rule}"
        )


def _supply_of(field: Held) -> Supply:
    if not field.parities:
        return Supply()
    return Supply(field.parities, False, f"{field.label} is {SUBSET_OF[field.parities]}")
