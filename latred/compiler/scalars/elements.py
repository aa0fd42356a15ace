"""A body that treats all elements alike needs no graph: its tape is spelled out as it stands."""

from __future__ import annotations

from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import (
    FLOATS,
    Accumulator,
    CustomTerm,
    Delivered,
    Fold,
    Level,
    Node,
    Number,
    Part,
    Reduce,
    c_type,
    output_of,
)
from latred.compiler.arithmetic.rules import Arithmetic
from latred.compiler.kinds import CallKind
from latred.compiler.operations import Operation
from latred.compiler.scalars.program import Program
from latred.compiler.trace import steps
from latred.compiler.trace.steps import Fragments, Reduction, StepOp
from latred.compiler.trace.tape import Trace


def element_program(trace: Trace, kind: CallKind) -> Program:
    lowering = _Lowering(trace, kind)
    values: list[Number] = []
    for step, inputs in trace.steps:
        values.append(lowering.evaluate(step, *(values[number] for number in inputs)))
    return Program(
        work=kind.work,
        parts=kind.parts,
        by_site=lowering.by_site,
        coefficients=lowering.coefficients,
        stores=lowering.stores,
        outputs=tuple(output_of(values[number]) for number in trace.results),
    )


class _Lowering(Arithmetic):
    def __init__(self, trace: Trace, kind: CallKind) -> None:
        super().__init__(trace.name, kind.work)
        self._parameters, self._kind = trace.parameters, kind
        self.by_site = kind.fixed_point or any(x.op is Reduction.SITE_SUM for x in trace.steps)
        self.coefficients = 0
        self.stores: dict[int, Number] = {}

    def evaluate(self, step: StepOp, *operands: Number) -> Number:
        match step:
            case Operation():
                return self.apply(step, *operands)
            case steps.Read(position):
                return self._read(self._kind.slot(position))
            case steps.Store(position):
                return self._store(position, *operands)
            case steps.Coefficient(position):
                parts = self._parameters[position].parts(self._kind.parts)
                self.coefficients += parts
                return self.coefficient(self.coefficients - parts, parts)
            case steps.Constant(value):
                return self.constant(value)
            case Reduction.TOTAL:
                return self._total(*operands)
            case Reduction.SITE_SUM:
                return tuple(map(self._fold, self.widened(*operands)))
            case Reduction.LARGEST | Reduction.TAGGED:
                return self._largest(*operands)
            case steps.Custom(fragments):
                return self._custom(fragments, *operands)
            case steps.Converted(dtype):
                return self._converted(dtype, *operands)
        raise TypeError(f"{self.name}: this needs sites. Use latred.fused.")

    def _read(self, slot: int) -> Number:
        return self.stores.get(slot) or tuple(
            self.node(Part(slot, part), type=self.work, level=Level.ELEMENT)
            for part in range(self._kind.parts)
        )

    def _store(self, position: int, x: Number) -> Number:
        if len(x) > self._kind.parts:
            raise TypeError(
                f"{self.name}: a complex value is stored in {self._parameters[position].name}, "
                "which is real. Use complex fields."
            )
        whole = (x + self.imag(x))[: self._kind.parts]
        self.stores[self._kind.slot(position)] = self.as_element(whole)
        return ()

    def _fold(self, term: Node) -> Node:
        return self.node(Fold(), term, type=term.type, level=Level.SITE)

    def _reduce(self, accumulator: Accumulator, term: Node) -> Node:
        if self.by_site and term.level != Level.SITE:
            term = self._fold(term)
        return self.node(Reduce(accumulator, self.count), term, type=term.type, level=Level.RESULT)

    def _total(self, x: Number) -> Number:
        if x[0].type in FLOATS:
            sums = [self._reduce(Accumulator.SUM, part) for part in self.widened(x)]
            return tuple(self.node(op.ROUNDED, part, type="double") for part in sums)
        wrapped = self._reduce(Accumulator.INTEGER, self.cast(x[0], "u64"))
        return (self.node(op.CAST, wrapped, type=self.common_type(x)),)

    def _largest(self, x: Number, *tag: Number) -> Number:
        x = self.alike(x)
        best = self._reduce(Accumulator.TAGGED if tag else Accumulator.LARGEST, *self.term(x, *tag))
        value = self.node(op.VALUE, best, type=x[0].type)
        return (value, self.node(op.TAG, best, type=tag[0][0].type)) if tag else (value,)

    def _custom(self, fragments: Fragments, x: Number, index: Number) -> Number:
        term = self.node(CustomTerm(fragments), *index, *x, type="Custom<Bodies>")
        best = self._reduce(Accumulator.CUSTOM, term)
        return (self.node(Delivered(op.VALUE, fragments.output), best, type="Bodies::Output"),)

    def _converted(self, dtype: np.dtype[Any], x: Number) -> Number:
        if len(x) == 2 or (x[0].type in FLOATS and dtype.kind != "f"):
            return x  # and the check of `out` names the type that it should have
        return (self.node(Delivered(op.CAST, dtype), *x, type=c_type(dtype)),)
