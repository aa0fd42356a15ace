"""Lowering of a body that sees sites: each step is spelled out for all of a site's elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.arithmetic import FLOATS, Number
from latred.compiler.ir import Level, Node, Output, SiteProgram
from latred.compiler.lower import CallKind, Lowering, output_of
from latred.compiler.numpy_functions import Contraction
from latred.compiler.symbols import Places
from latred.compiler.tape import Trace, expression
from latred.geometry.lattice import FIFTH_AXIS, axis_number
from latred.storage.precision import check_site_size

# Many times a meson's contraction on a propagator, and refused within seconds.
MAX_OPERATIONS = 200_000


class SlotSites(NamedTuple):
    shape: tuple[int, ...]
    parts: int
    has_fifth: bool | None  # None if it has one value for each box
    is_fixed: bool


class SiteKind(NamedTuple):
    """All that lowering needs to know of a call. `axes` is empty if no coordinates are known."""

    call: CallKind
    slots: tuple[SlotSites, ...]
    axes: str
    has_sites: bool
    phased_sites: int


class Value(NamedTuple):
    """A site's array, in C order. It spans the fifth dimension, or not, or (None) has no sites."""

    items: Sequence[Number]
    shape: tuple[int, ...] = ()
    has_fifth: bool | None = None

    @property
    def places(self) -> Places:
        return np.arange(len(self.items)).reshape(self.shape)


def _span(values: Iterable[Value]) -> bool | None:
    return max((v.has_fifth for v in values if v.has_fifth is not None), default=None)


class SiteLowering:
    """Its public methods are the steps that are more than one of Lowering's for each element."""

    def __init__(self, trace: Trace, kind: SiteKind) -> None:
        self._name, self._labels = trace.name, [label for label, _ in trace.parameters]
        self._kind, self._scalar = kind, Lowering(trace, kind.call)
        self._has_fifth = any(slot.has_fifth for slot in kind.slots)
        self._loaded = [self._load(number, slot) for number, slot in enumerate(kind.slots)]
        self._fields = self._loaded.copy()
        self._folds = kind.call.fixed_point  # whether a sum's terms are sites, as in blas

    def evaluate(self, operation: str, operands: list[Value], detail: Any) -> Value:
        if self._kind.phased_sites and operation in ("largest", "tagged", "widened"):
            raise self._error("momenta go only with sums, not with a maximum or a root of one")
        if hasattr(self, operation):
            value: Value = getattr(self, operation)(
                *operands, **{"detail": detail} if detail is not None else {}
            )
            return value
        shapes = [operand.shape for operand in operands]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise self._error(
                f"the site shapes {' and '.join(map(str, shapes))} do not broadcast"
            ) from None
        self._check_room(math.prod(shape))
        columns = [self._spread(operand, shape) for operand in operands]
        rows = zip(*columns, strict=True) if operands else [()]
        return Value(
            [self._scalar.step(operation, row, detail) for row in rows], shape, _span(operands)
        )

    def program(self, results: Iterable[Value]) -> SiteProgram:
        stores = {}
        for slot, (before, after) in enumerate(zip(self._loaded, self._fields, strict=True)):
            old, new = ([part for item in v.items for part in item] for v in (before, after))
            changed = [k for k, node in enumerate(new) if node is not old[k]]
            if changed:  # a fixed-point site is encoded as a whole
                reals = range(len(new)) if self._kind.slots[slot].is_fixed else changed
                stores[slot] = tuple(self._node("store", new[k], detail=(slot, k)) for k in reals)
        outputs = tuple(map(self._output, results))
        call, has_momenta = self._kind.call, bool(self._kind.phased_sites)
        if has_momenta and not outputs:
            raise ValueError(f"{self._name}: momenta go only with sums, and this returns none.")
        coefficients = self._scalar.coefficients
        return SiteProgram(call.work, call.parts, True, coefficients, stores, outputs, has_momenta)

    def _output(self, value: Value) -> Output:
        if not value.shape:
            return output_of(value.items[0])
        ((sums,),) = value.items
        return Output(np.dtype((sums.detail[0], value.shape)), (sums,))

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"{self._name}: {cause}.{expression()}")

    def _check_room(self, more: int) -> None:
        if self._scalar.count + more > MAX_OPERATIONS:
            raise self._error(f"a fusion may take {MAX_OPERATIONS} operations a site. Split it")

    def _node(self, operation: str, *inputs: Node, type: str = "", **traits: Any) -> Node:
        return self._scalar.node(operation, *inputs, type=type or inputs[0].type, **traits)

    def _load(self, number: int, slot: SlotSites) -> Value:
        work, count = self._kind.call.work, math.prod(slot.shape)
        reals = [
            self._scalar.node("load", type=work, level=Level.ELEMENT, detail=(number, k))
            for k in range(count * slot.parts)
        ]
        items = [tuple(reals[k : k + slot.parts]) for k in range(0, len(reals), slot.parts)]
        return Value(items, slot.shape, slot.has_fifth)

    def _spread(self, value: Value, shape: tuple[int, ...]) -> Sequence[Number]:
        if value.shape == shape:
            return value.items
        return [value.items[k] for k in np.broadcast_to(value.places, shape).ravel().tolist()]

    def _alike(self, items: Sequence[Number], is_complex: bool = False) -> list[Number]:
        """An array is complex as a whole."""
        is_complex = is_complex or any(len(item) == 2 for item in items)
        return [(x[0], *self._scalar.imag(x)) if is_complex else x for x in items]

    def constants(self, detail: Any) -> Value:
        return Value([self._scalar.constant(x) for x in detail.ravel().tolist()], detail.shape)

    def coordinate(self, detail: object) -> Value:
        if not self._kind.axes:
            raise self._error(
                "latred.coordinate needs fields on a lattice, all with the same sites, but here "
                "they are plain arrays, or an even and an odd field"
            )
        axis = axis_number(self._name, self._kind.axes, detail)
        if axis == FIFTH_AXIS and not self._has_fifth:
            raise self._error("no field has a fifth dimension")
        return Value([(self._coordinate(axis),)], (), axis == FIFTH_AXIS or None)

    def _coordinate(self, axis: int) -> Node:
        return self._scalar.node("coordinate", type="i64", level=Level.COORDINATE, detail=axis)

    def read(self, detail: int) -> Value:
        return self._fields[self._kind.call.slots[detail] or 0]

    def store(self, x: Value, detail: int) -> Value:
        number, label = self._kind.call.slots[detail] or 0, self._labels[detail]
        slot = self._kind.slots[number]
        if slot.has_fifth is None:
            raise self._error(
                f"{label} has one value for each box, so it can only be read. Return a sum instead"
            )
        if self._has_fifth and not slot.has_fifth:
            raise self._error(
                f"{label} has no fifth dimension, so it can only be read beside fields that have "
                "one. Store it in a call of its own, or pass their slices, .s[k]"
            )
        if any(len(item) > slot.parts for item in x.items):
            raise TypeError(
                f"{self._name}: a complex value is stored in {label}, which is real. Store its "
                f".real, or use a complex field.{expression()}"
            )
        items = [self._scalar.broadcast(item) for item in self._alike(x.items, slot.parts == 2)]
        self._fields[number] = x._replace(items=items)
        return x

    def gather(self, *values: Value, detail: Places) -> Value:
        items = [item for value in values for item in value.items]
        return Value(self._alike([items[k] for k in detail.flat]), detail.shape, _span(values))

    def scatter(self, target: Value, x: Value, detail: Places | None = None) -> Value:
        places = target.places if detail is None else detail
        sources = np.empty(places.shape, int)
        try:
            sources[...] = x.places
        except ValueError:
            raise self._error(
                f"a value of site shape {x.shape} cannot be stored in one of {places.shape}"
            ) from None
        if x.has_fifth and target.has_fifth is False:
            raise self._error("a value with a fifth dimension cannot be stored in one without")
        items, is_complex = list(target.items), any(len(item) == 2 for item in target.items)
        for place, source in zip(places.flat, sources.flat, strict=True):
            items[place] = x.items[source]
        return Value(self._alike(items, is_complex), target.shape, _span((target, x)))

    def contract(self, *values: Value, detail: Contraction) -> Value:
        scalar, (shape, factors, places) = self._scalar, detail
        self._check_room(int(np.count_nonzero(factors)))
        items = []
        for row, constants in enumerate(factors):
            total: Number = ()
            for column in np.flatnonzero(constants):
                operands = (v.items[p[row, column]] for v, p in zip(values, places, strict=True))
                product = reduce(scalar.multiply, map(scalar.number, operands))
                term = self._scaled(constants[column].item(), product)
                total = scalar.add(total, term) if total else term
                self._check_room(0)
            items.append(total or scalar.constant(0.0))
        is_complex = factors.dtype.kind == "c" or any(
            len(x) == 2 for v in values for x in v.items[:1]
        )
        return Value(self._alike(items, is_complex), shape, _span(values))

    def _scaled(self, factor: complex, x: Number) -> Number:
        """A zero part of the factor drops its terms, and ±1 and ±i cost nothing."""
        scalar = self._scalar
        if factor.real and factor.imag:
            return scalar.multiply(scalar.constant(factor), x)
        if factor.imag:
            x = (*scalar.negative(scalar.imag(x)), x[0]) if len(x) == 2 else (*scalar.imag(x), *x)
        size = factor.imag or factor.real
        if size in (1, -1):
            return x if size == 1 else scalar.negative(x)
        return scalar.multiply(scalar.constant(size), x)

    def by_precision(self, x: Value, double: Value, single: Value) -> Value:
        return single if x.items and x.items[0][0].type == "float" else double

    def site_sum(self, x: Value) -> Value:
        self._folds = True
        return Value([self._folded(x)], (), x.has_fifth)

    def _folded(self, x: Value) -> Number:
        scalar = self._scalar
        return reduce(scalar.add, map(scalar.widened, x.items or [scalar.constant(0.0)]))

    def _terms(self, x: Value, items: Sequence[Number]) -> list[Number]:
        """In float64. A value without the call's fifth dimension counts on its first slice only."""
        scalar = self._scalar
        check_site_size(f"{self._name}: a sum", sum(map(len, items)))
        terms = [scalar.widened(item) for item in self._alike(items, bool(self._kind.phased_sites))]
        if self._has_fifth and x.has_fifth is False:
            first = scalar.compare("equal", (self._coordinate(FIFTH_AXIS),), scalar.constant(0))
            return [scalar.where(first, term, scalar.constant(0.0)) for term in terms]
        return terms

    def total(self, x: Value) -> Value:
        if self._kind.phased_sites:
            (term,) = self._terms(x, [self._folded(x)])
            return Value([tuple(self._sums(float, part) for part in term)])
        is_one = self._folds or not x.items or x.items[0][0].type not in FLOATS
        parts = zip(*self._terms(x, [self._folded(x)] if is_one else x.items), strict=True)
        return Value([tuple(self._node("rounded", self._reduce(*terms)) for terms in parts)])

    def site_total(self, x: Value) -> Value:
        if not x.shape:
            return self.total(x)
        if not x.items:
            raise self._error(f"the site shape {x.shape} has nothing to sum")
        terms = self._terms(x, x.items)
        reals = (part for term in terms for part in term)
        return Value([(self._sums(complex if len(terms[0]) == 2 else float, *reals),)], x.shape)

    def _sums(self, kind: type, *reals: Node) -> Node:
        detail = np.dtype(kind), self._scalar.count
        return self._node("sums", *reals, level=Level.RESULT, detail=detail)

    def _reduce(self, *terms: Node) -> Node:
        return self._node("reduce", *terms, level=Level.RESULT, detail=self._scalar.count)

    def _best(self, type: str, *columns: Value) -> Node:
        if not columns[0].items:
            raise self._error(f"the site shape {columns[0].shape} has no largest element")
        shape = np.broadcast_shapes(*(column.shape for column in columns))
        is_complex = any(len(column.items[0]) == 2 for column in columns)
        rows = zip(*(self._alike(self._spread(c, shape), is_complex) for c in columns), strict=True)
        terms = (self._scalar.term(type, *row) for row in rows)
        return self._reduce(reduce(lambda a, b: self._node("merged", a, b), terms))

    def largest(self, x: Value) -> Value:
        x = self.evaluate("broadcast", [x], None)
        work = self._kind.call.work
        return Value([(self._node("value", self._best(f"Largest<{work}>", x), type=work),)])

    def tagged(self, x: Value, tag: Value) -> Value:
        x, tag = (self.evaluate("broadcast", [value], None) for value in (x, tag))
        work = self._kind.call.work
        best = self._best(f"Tagged<{work}, {work}>", x, tag)
        return Value([tuple(self._node(part, best, type=work) for part in ("value", "tag"))])
