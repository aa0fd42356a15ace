"""Lowering: replays a trace for one kind of call, and yields its Program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.arithmetic import COMPARISONS, FLOATS, Arithmetic, Number
from latred.compiler.ir import Fragments, Level, Node, Output, Program, c_type
from latred.compiler.tape import Trace

_DTYPES = {"double": "f8", "float": "f4", "i64": "i8", "u64": "u8"}


class CallKind(NamedTuple):
    """All that lowering needs to know of a call."""

    slots: tuple[int | None, ...]  # for each parameter; the same field has the same slot
    work: str
    parts: int
    fixed_point: bool


def lower(trace: Trace, kind: CallKind) -> Program:
    """Spell the trace out in scalar operations."""
    lowering = Lowering(trace, kind)
    values: list[Number] = []
    for operation, inputs, detail in trace.steps:
        values.append(lowering.step(operation, [values[step] for step in inputs], detail))
    outputs = tuple(output_of(values[step]) for step in trace.results)
    return Program(
        kind.work, kind.parts, lowering.by_site, lowering.coefficients, lowering.stores, outputs
    )


def output_of(parts: Number) -> Output:
    if len(parts) == 2:
        return Output(np.dtype(complex), parts)
    (node,) = parts
    return Output(np.dtype(_DTYPES.get(node.type) or node.detail), parts)


class Lowering(Arithmetic):
    """Adds the steps that touch fields, and the reductions."""

    def __init__(self, trace: Trace, kind: CallKind) -> None:
        super().__init__(trace.name)
        self._parameters, self._kind = trace.parameters, kind
        self.by_site = kind.fixed_point or any(s.operation == "site_sum" for s in trace.steps)
        self.coefficients = 0
        self.stores: dict[int, Number] = {}

    def step(self, operation: str, operands: Sequence[Number], detail: Any) -> Number:
        if operation in COMPARISONS:
            return self.compare(operation, *operands)
        if not hasattr(self, operation):
            raise NotImplementedError(f"{self._name}: there is no lowering of {operation}.")
        number: Number = getattr(self, operation)(
            *operands, **{} if detail is None else {"detail": detail}
        )
        return number

    def coefficient(self, detail: int) -> Number:
        # Real fields take real coefficients, even where the operation allows complex ones.
        parts = self._kind.parts if self._parameters[detail].role == "complex" else 1
        self.coefficients += parts
        return tuple(
            self.node("coefficient", type="double", level=Level.UNIFORM, detail=c)
            for c in range(self.coefficients - parts, self.coefficients)
        )

    def read(self, detail: int) -> Number:
        slot = self._slot(detail)
        return self.stores.get(slot) or tuple(
            self.node("load", type=self._kind.work, level=Level.ELEMENT, detail=(slot, part))
            for part in range(self._kind.parts)
        )

    def store(self, x: Number, detail: int) -> Number:
        if len(x) > self._kind.parts:
            raise TypeError(
                f"{self._name}: a complex value is stored in {self._parameters[detail].name}, "
                "which is real. Use complex fields."
            )
        whole = (x + self.imag(x))[: self._kind.parts]
        self.stores[self._slot(detail)] = self.broadcast(whole)
        return ()

    def _slot(self, position: int) -> int:
        return self._kind.slots[position] or 0

    def broadcast(self, x: Number) -> Number:
        """Give a value the type and level of a field's element."""
        work = self._kind.work
        return tuple(
            part
            if (part.type, part.level) == (work, Level.ELEMENT)
            else self.node("cast", part, type=work, level=Level.ELEMENT)
            for part in x
        )

    def index(self, x: Number) -> Number:
        return (self.node("index", type="i64", level=Level.ELEMENT),)

    def by_precision(self, x: Number, double: Number, single: Number) -> Number:
        return single if x[0].type == "float" else double

    def reversed(self, x: Number) -> Number:
        (node,) = self._alike(x)
        return (self.node("reversed", node, type=node.type),)

    def one(self, like: Number) -> Number:
        return (self.node("cast", self._constant(1.0), type="double", level=like[0].level),)

    def converted(self, x: Number, detail: np.dtype[Any]) -> Number:
        if len(x) == 2 or (x[0].type in FLOATS and detail.kind != "f"):
            return x  # and the check of `out` names the type that it should have
        return (self.node("cast", *x, type=c_type(detail), detail=detail),)

    def magnitudes(self, x: Number) -> Number:
        return tuple(self._scalar("absolute", part) for part in x)

    def widened(self, x: Number) -> Number:
        return tuple(self._cast(part, "double") for part in x)

    def re_dot(self, x: Number, y: Number) -> Number:
        x, y = self.widened(x), self.widened(y)
        if len(x + y) < 4:
            return self.multiply(x[:1], y[:1])
        return (self._scalar("fma", x[0], y[0], *self.multiply(x[1:], y[1:])),)

    def dot(self, x: Number, y: Number) -> Number:
        # Two products and no fma, so that ⟨x,x⟩ is real and ⟨y,x⟩ is the conjugate of ⟨x,y⟩.
        product = self.multiply(self.conjugate(self.widened(x)), self.widened(y))
        return self.re_dot(x, y) + self.imag(product)

    def site_sum(self, x: Number) -> Number:
        return tuple(self._fold(part) for part in self.widened(x))

    def _fold(self, term: Node) -> Node:
        return self.node("fold", term, type=term.type, level=Level.SITE)

    def _reduce(self, term: Node) -> Node:
        if self.by_site and term.level != Level.SITE:
            term = self._fold(term)
        # Equal reductions stay apart, so that ranks agree on the totals whatever they alias.
        return self.node("reduce", term, type=term.type, level=Level.RESULT, detail=self.count)

    def total(self, x: Number) -> Number:
        if x[0].type in FLOATS:
            sums = [self._reduce(part) for part in self.widened(x)]
            return tuple(self.node("rounded", part, type="double") for part in sums)
        wrapped = self._reduce(self._cast(x[0], "u64"))
        return (self.node("cast", wrapped, type=self._common_type(x)),)

    def term(self, type: str, *columns: Number) -> Node:
        """One term for an element: the merge of the terms of its parts."""
        terms = [self.node("term", *part, type=type) for part in zip(*columns, strict=True)]
        return self.node("merged", *terms, type=type) if len(terms) == 2 else terms[0]

    def as_term(self, *columns: Number, detail: str) -> Number:
        return (self.term(detail, *columns),)

    def merged(self, x: Number, y: Number) -> Number:
        return (self.node("merged", *x, *y, type=x[0].type),)

    def largest(self, x: Number) -> Number:
        x = self._alike(x)
        best = self._reduce(self.term(f"Largest<{x[0].type}>", x))
        return (self.node("value", best, type=x[0].type),)

    def tagged(self, x: Number, tag: Number) -> Number:
        x = self._alike(x)
        best = self._reduce(self.term(f"Tagged<{x[0].type}, {tag[0].type}>", x, tag))
        return self.node("value", best, type=x[0].type), self.node("tag", best, type=tag[0].type)

    def custom(self, x: Number, index: Number, detail: Fragments) -> Number:
        best = self._reduce(self.node("custom", *index, *x, type="Custom<Bodies>", detail=detail))
        return (self.node("value", best, type="Bodies::Output", detail=detail.output),)
