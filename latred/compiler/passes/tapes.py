"""The tape of one pass. It follows from the form of its tasks alone, so like passes are equal."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from latred.compiler import operations as op
from latred.compiler.operations import Operation
from latred.compiler.passes.flow import Flow, Held
from latred.compiler.passes.homes import Home, Scratch
from latred.compiler.passes.parities import BOTH
from latred.compiler.passes.placing import Placing, Task
from latred.compiler.passes.values import Original, Value
from latred.compiler.positions import places_in
from latred.compiler.trace import steps
from latred.compiler.trace.digests import described
from latred.compiler.trace.steps import Reduction, Step, StepOp

_ON_ELEMENTS = Operation | steps.Read | steps.Store | steps.Coefficient | steps.Constant


@dataclass(frozen=True)
class Given:
    """The coefficient at this position among the call's parameters."""

    position: int


@dataclass(frozen=True)
class Delivery:
    """Where the result with this number goes."""

    result: int


class Operand(NamedTuple):
    """A parameter of a pass. It is a coefficient if it has so many `parts`, and else a field."""

    memory: int | Scratch | Given | Delivery
    parts: int = 0
    half: int = 0  # the one parity of a scratch field that is stored to
    is_first_slice: bool = False  # of a scratch field's fifth dimension


class Pass(NamedTuple):
    """A sweep over the sites of some `parities`, or with none, an interlude on numbers alone."""

    parities: int
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    sums: dict[Value, int]  # and their steps
    needs_sites: bool

    @property
    def form(self) -> Hashable:
        tape = tuple((described(op), inputs) for op, inputs in self.steps)
        return tape, tuple(self.sums.values()), tuple(x.parts for x in self.operands)


def first_slice_into(field: int, scratch: Scratch) -> Pass:
    copy = Step(steps.Read(0), ()), Step(steps.Store(1), (0,))
    operands = Operand(scratch, is_first_slice=True), Operand(field)
    return Pass(scratch.parities, operands, copy, {}, needs_sites=False)


class PassWriter:
    def __init__(
        self,
        flow: Flow,
        fields: Sequence[Held],
        placing: Placing,
        homes: Mapping[Value, Home],
        in_place_of: Mapping[int, Scratch],
    ) -> None:
        self._in_place_of = in_place_of  # some fields
        self._flow, self._fields, self._makers, self._homes = flow, fields, placing.makers, homes

    def write(self, tasks: Sequence[Task]) -> Pass:
        """All loads come before the stores, and so mean what the memory held before the pass."""
        self._place, parities = tasks[0].place, tasks[0].parities
        self._operands, self._steps = dict[Operand, int](), dict[Step, int]()
        self._loads, self._done = dict[Operand, int](), dict[tuple[Value, int], int]()
        sums, stored = dict[Value, int](), dict[Operand, dict[int | None, int]]()
        for task in tasks:
            value, home = task.value, self._homes.get(task.value)
            if task.keeps and value.is_sum:
                sums[value] = self._step_of(value.inputs[0], parities)
            elif not task.keeps:
                memory = (
                    Delivery(task.result or 0)
                    if task.field is None
                    else self._in_place_of.get(task.field, task.field)
                )
                stored[Operand(memory)] = {None: self._step_of(value, parities)}
            elif home:
                is_half = isinstance(home.memory, Scratch) and home.memory.parities != parities
                rows = stored.setdefault(Operand(home.memory, half=parities * is_half), {})
                rows[home.row] = self._step_of(value, parities)
        for operand, rows in stored.items():
            step = next(iter(rows.values()))
            if None not in rows and isinstance(operand.memory, Scratch):
                in_order = (rows[row] for row in range(len(rows)))
                step = self._add(steps.Gather(places_in(operand.memory.shape)), *in_order)
            self._add(steps.Store(self._position(operand)), step)
        kinds = (step.op for step in self._steps)
        is_plain = all(isinstance(x, _ON_ELEMENTS) or x is Reduction.TOTAL for x in kinds)
        is_plain &= all(self._has_elements(x.inputs[0]) for x in sums)
        return Pass(parities, tuple(self._operands), tuple(self._steps), sums, not is_plain)

    def _has_elements(self, result: Value) -> bool:
        """Whether the terms of its sums come from fields, and so have the shape of their sites."""
        if isinstance(result.op, Reduction):
            return all(x.varies for x in result.inputs)
        return all(x.is_element or x.is_sum or self._has_elements(x) for x in result.inputs)

    def _position(self, operand: Operand) -> int:
        return self._operands.setdefault(operand, len(self._operands))

    def _add(self, op: StepOp, *inputs: int) -> int:
        return self._steps.setdefault(Step(op, inputs), len(self._steps))

    def _load(self, operand: Operand) -> int:
        if operand not in self._loads:
            kind = steps.Coefficient if operand.parts else steps.Read
            self._loads[operand] = self._add(kind(self._position(operand)))
        return self._loads[operand]

    def _is_loaded(self, value: Value) -> bool:
        maker = self._makers.get(value)
        is_given = isinstance(value.op, Original | steps.Coefficient)
        return is_given or bool(maker and maker.place < self._place)

    def _step_of(self, root: Value, parities: int) -> int:
        pending = [(root, parities)]
        while pending:
            value, on = state = pending[-1]
            inputs = () if self._is_loaded(value) else self._flow.inputs_on(value, on)
            if is_whole := isinstance(value.op, steps.Joined) and on == BOTH:
                inputs = [(x, BOTH) for x in value.inputs if not self._is_loaded(x)]
            if missing := [x for x in inputs if x not in self._done]:
                pending += reversed(missing)
                continue
            if pending.pop() in self._done:
                continue
            if is_whole:
                self._done[state] = self._joined(*value.inputs)
            elif self._is_loaded(value):
                self._done[state] = self._loaded(value)
            elif isinstance(value.op, Original | steps.Joined):
                self._done[state] = self._done[inputs[0]]
            else:
                self._done[state] = self._add(value.op, *(self._done[x] for x in inputs))
        return self._done[root, parities]

    def _loaded(self, value: Value, as_whole: bool = False) -> int:
        if isinstance(value.op, steps.Coefficient):
            return self._load(Operand(Given(value.op.position), value.parts * (not value.shape)))
        memory, row = Home(value.op.field) if isinstance(value.op, Original) else self._homes[value]
        if not (value.varies or value.shape):
            return self._load(Operand(memory, value.parts))
        if as_whole and isinstance(memory, int):
            own = self._fields[memory].memory, BOTH
            memory = next(k for k, x in enumerate(self._fields) if (x.memory, x.parities) == own)
        step = self._load(Operand(memory))
        if row is not None and isinstance(memory, Scratch):
            step = self._add(steps.Gather(places_in(memory.shape)[row, ...]), step)
        if self._flow.has_fifth and value.varies and not (value.is_original or value.has_fifth):
            step = self._add(steps.Fitted(value.shape, value.parts, value.has_fifth), step)
        return step

    def _joined(self, even: Value, odd: Value) -> int:
        """What is loaded comes from a whole field, whose other half may hold anything."""
        first, second = (
            self._loaded(x, as_whole=True) if self._is_loaded(x) else self._done[x, BOTH]
            for x in (even, odd)
        )
        if first == second:
            return first
        total = self._add(steps.Coordinate(0))
        for axis in range(1, len(self._flow.trace.kind.axes)):
            total = self._add(op.ADD, total, self._add(steps.Coordinate(axis)))
        is_odd = self._add(op.REMAINDER, total, self._add(steps.Constant(2)))
        return self._add(op.WHERE, is_odd, second, first)
