"""Lowering of a body that sees sites: each step becomes an array of the graph."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.arithmetic import FLOATS
from latred.compiler.contractions import MAX_ELEMENTS, Contraction
from latred.compiler.graph import HERE, MAX_ARRAYS, Array, Graph, TooManyArrays, moved_by
from latred.compiler.ir import Level, Node, Output, reachable
from latred.compiler.lower import CallKind, Lowering, output_of
from latred.compiler.positions import Places, places_in
from latred.compiler.tape import Trace, expression
from latred.geometry.halo import Offset
from latred.geometry.lattice import FIFTH_AXIS, axis_number
from latred.storage.precision import check_site_size

MAX_REACH = 1 << 20
MAX_READS = 4096  # of a field at an offset
MAX_PLACES = 1 << 24  # in all the tables of a body's rearrangements and contractions


class SlotSites(NamedTuple):
    shape: tuple[int, ...]
    parts: int
    has_fifth: bool | None  # None if it has one value for each box
    precision: str
    has_lattice: bool
    halves: tuple[int, ...] = ()  # the slots that hold a view of its even or its odd sites

    @property
    def is_fixed(self) -> bool:
        return self.precision in ("half", "quarter")

    @property
    def reals(self) -> int:
        return self.parts * math.prod(self.shape)


class SiteKind(NamedTuple):
    """All that lowering needs to know of a call. `axes` is empty if the fields have no lattice.

    `extents` are those of the four axes and the fifth dimension, once a body has asked for one.
    """

    call: CallKind
    slots: tuple[SlotSites, ...]
    axes: str
    has_sites: bool
    phased_sites: int
    extents: tuple[int, ...] = ()


class Value(NamedTuple):
    """A site's array. It spans the fifth dimension, or not, or (None) has no sites.

    What a body reads of a slot after storing it is not loaded. `recalls` has such slots, each
    with its offset.
    """

    array: Array
    shape: tuple[int, ...] = ()
    has_fifth: bool | None = None
    recalls: frozenset[tuple[int, Offset]] = frozenset()

    @property
    def places(self) -> Places:
        return places_in(self.shape)


def _span(values: Iterable[Value]) -> bool | None:
    return max((v.has_fifth for v in values if v.has_fifth is not None), default=None)


def _recalls(values: Iterable[Value]) -> frozenset[tuple[int, Offset]]:
    return frozenset[tuple[int, Offset]]().union(*(value.recalls for value in values))


class SiteLowering:
    """Its public methods are the steps that are more than one of Lowering's for each element.

    `fields` has each slot's present value, and `terms` those of each reduction's node.
    """

    def __init__(self, trace: Trace, kind: SiteKind) -> None:
        self._name, self._labels = trace.name, [parameter.name for parameter in trace.parameters]
        self._kind, self._scalar = kind, Lowering(trace, kind.call)
        self.graph = Graph(self._scalar, kind.call.work)
        self._has_fifth = any(slot.has_fifth for slot in kind.slots)
        self.loaded = [self.load(number, slot) for number, slot in enumerate(kind.slots)]
        self.fields = self.loaded.copy()
        self.terms: dict[Node, Array] = {}
        self.has_shift = False
        self.shifted_coefficients: set[tuple[int, int]] = set()  # their positions, and the axes
        self._coefficients: dict[Node, int] = {}
        self._places = 0
        self._folds = kind.call.fixed_point  # whether a sum's terms are sites, as in blas

    def evaluate(self, operation: str, operands: list[Value], detail: Any) -> Value:
        if self._kind.phased_sites and operation in ("largest", "tagged", "widened"):
            raise self._error("momenta go only with sums, not with a maximum or a root of one")
        try:
            if step := getattr(type(self), operation, None):
                value: Value = step(self, *operands, **{} if detail is None else {"detail": detail})
            else:
                value = self._elementwise(operation, *operands, detail=detail)
        except TooManyArrays:
            raise self._error(
                f"with its shifts, a fusion may have {MAX_ARRAYS} steps. Split it"
            ) from None
        if operation in ("shift", "scatter") or not any(x.recalls for x in operands):
            return value
        return value._replace(recalls=_recalls(operands))

    def _elementwise(self, operation: str, *operands: Value, detail: Any = None) -> Value:
        shapes = {operand.shape for operand in operands} - {()}
        try:
            shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        except ValueError:
            listed = " and ".join(str(operand.shape) for operand in operands)
            raise self._error(f"the site shapes {listed} do not broadcast") from None
        self.check_size(shape)
        arrays = [self._spread(operand, shape) for operand in operands]
        return Value(self.graph.elementwise(operation, arrays, detail), shape, _span(operands))

    @property
    def coefficients(self) -> int:
        return self._scalar.coefficients

    def check_size(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > MAX_ELEMENTS:
            raise self._error(f"a value may have {MAX_ELEMENTS} elements, but this has {shape}")

    def _count_places(self, count: int) -> None:
        self._places += count
        if self._places > MAX_PLACES:
            raise self._error(f"a fusion may rearrange {MAX_PLACES} elements in all. Split it")

    def output(self, value: Value) -> Output:
        nodes = value.array.detail
        if not value.shape:
            return output_of(nodes)
        return Output(np.dtype((nodes[0].detail[0], value.shape)), nodes)

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"{self._name}: {cause}.{expression()}")

    def _spread(self, value: Value, shape: tuple[int, ...]) -> Array:
        if value.shape == shape or value.array.size == 1:
            return value.array
        self._count_places(math.prod(shape))
        return self.graph.gather([value.array], np.broadcast_to(value.places, shape))

    # Where values come from

    def load(self, number: int, slot: SlotSites) -> Value:
        return Value(
            self.graph.load(number, math.prod(slot.shape), slot.parts), slot.shape, slot.has_fifth
        )

    def constant(self, detail: complex) -> Value:
        return Value(self.graph.numbers(self._scalar.constant(detail)))

    def constants(self, detail: Any) -> Value:
        self._count_places(detail.size)
        return Value(self.graph.constants(detail), detail.shape)

    def coefficient(self, detail: int) -> Value:
        self._coefficients.update(dict.fromkeys(number := self._scalar.coefficient(detail), detail))
        return Value(self.graph.numbers(number))

    def axis(self, function: str, axis: object) -> int:
        if not self._kind.axes:
            raise self._error(f"latred.{function} needs fields on a lattice, not plain arrays")
        number = axis_number(self._name, self._kind.axes, axis)
        if number == FIFTH_AXIS and not self._has_fifth:
            raise self._error("no field has a fifth dimension")
        return number

    def coordinate(self, detail: object) -> Value:
        axis = self.axis("coordinate", detail)
        return Value(self.graph.coordinate(axis), (), axis == FIFTH_AXIS or None)

    def shift(self, x: Value, detail: tuple[object, int]) -> Value:
        axis, steps, self.has_shift = self.axis("shift", detail[0]), detail[1], True
        if abs(steps) > MAX_REACH:
            raise self._error(f"a shift may have {MAX_REACH} steps, but this has {steps}")

        if len(self.graph.offsets) > 2 * MAX_READS:  # with those that are only passed through
            raise self._error(f"a fusion may read {MAX_READS} sites from each. Split it")

        def moves(array: Array) -> bool:
            if array.operation == "numbers":
                moved = (self._coefficients.get(node) for node in reachable(array.detail))
                self.shifted_coefficients.update((k, axis) for k in moved if k is not None)
            if array.operation != "load":
                return True
            slot, label = self._kind.slots[array.detail.slot], self.label(array.detail.slot)
            if slot.has_fifth is None:
                raise self._error(f"{label} has one value for each box, and cannot be shifted")
            if not slot.has_lattice:
                raise self._error(f"{label} is a plain array, which has no neighbours to shift to")
            return slot.has_fifth or axis != FIFTH_AXIS

        recalls = frozenset((slot, moved_by(offset, axis, steps)) for slot, offset in x.recalls)
        array = self.graph.shifted(x.array, axis, steps, moves) if steps else x.array
        return x._replace(array=array, recalls=recalls)

    def label(self, slot: int) -> str:
        slots = self._kind.call.slots
        return self._labels[slots.index(slot)] if slot in slots else "out"

    def read(self, detail: int) -> Value:
        number = self._kind.call.slots[detail] or 0
        whole, sharing = self.fields[number], (number, *self._kind.slots[number].halves)
        stored = next((k for k in sharing if self.fields[k] is not self.loaded[k]), None)
        if stored is None:
            return whole
        array = self.fields[stored].array
        if stored != number:  # the call runs on the half that it stores
            array = self.graph.add("by_parity", (array, whole.array), None, array.size, array.kind)
        return whole._replace(array=array, recalls=self.fields[stored].recalls | {(number, HERE)})

    def store(self, x: Value, detail: int) -> Value:
        number = self._kind.call.slots[detail] or 0
        self.fields[number] = self.as_stored(x, self._kind.slots[number], self._labels[detail])
        return x

    def as_stored(self, x: Value, slot: SlotSites, label: str) -> Value:
        if slot.has_fifth is None:
            raise self._error(
                f"{label} has one value for each box, so it can only be read. Return a sum instead"
            )
        if self._has_fifth and not slot.has_fifth:
            raise self._error(
                f"{label} has no fifth dimension, so it can only be read beside fields that have "
                "one. Store it in a call of its own, or pass their slices, .s[k]"
            )
        if x.array.parts > slot.parts:
            raise TypeError(
                f"{self._name}: a complex value is stored in {label}, which is real. Store its "
                f".real, or use a complex field.{expression()}"
            )
        recalls, x = x.recalls, self._elementwise("complexified", x) if slot.parts == 2 else x
        return Value(self._elementwise("broadcast", x).array, x.shape, slot.has_fifth, recalls)

    # Algebra within the site

    def gather(self, *values: Value, detail: Places) -> Value:
        self._count_places(detail.size)
        array = self.graph.gather([value.array for value in values], detail)
        return Value(array, detail.shape, _span(values))

    def scatter(self, target: Value, x: Value, detail: Places | None = None) -> Value:
        if x.has_fifth and target.has_fifth is False:
            raise self._error("a value with a fifth dimension cannot be stored in one without")
        if detail is None and (x.shape, x.array.parts) == (target.shape, target.array.parts):
            return x._replace(has_fifth=_span((target, x)))
        places = target.places if detail is None else detail
        sources, chosen = np.empty(places.shape, int), np.arange(target.array.size)
        try:
            sources[...] = x.places
        except ValueError:
            raise self._error(
                f"a value of site shape {x.shape} cannot be stored in one of {places.shape}"
            ) from None
        chosen[places.ravel()] = target.array.size + sources.ravel()
        recalls = _recalls((x, target) if (chosen < target.array.size).any() else (x,))
        return self.gather(target, x, detail=chosen.reshape(target.shape))._replace(recalls=recalls)

    def contract(self, *values: Value, detail: tuple[Contraction, bool]) -> Value:
        self.check_size(shape := detail[0].shape)
        self._count_places(
            sum(rows.factors.size for rows in detail[0].rows) + detail[0].offsets.size
        )
        return Value(self.graph.contract([v.array for v in values], *detail), shape, _span(values))

    def matrices(self, x: Value, detail: str) -> Value:
        if len(x.shape) < 2 or x.shape[-1] != x.shape[-2] or not x.array.size:
            raise self._error(f"this needs square matrices, but the site shape is {x.shape}")
        array = self.graph.matrices(x.array, detail, x.shape[-1])
        return Value(array, x.shape[:-2] if detail == "determinant" else x.shape, x.has_fifth)

    def by_precision(self, x: Value, double: Value, single: Value) -> Value:
        return single if x.array.size and x.array.kind[0][0] == "float" else double

    # Reductions

    def site_sum(self, x: Value) -> Value:
        self._folds = True
        return self._folded(x)

    def _folded(self, x: Value) -> Value:
        terms = self._elementwise("widened", x if x.array.size else self.constant(0.0))
        return Value(self.graph.across(terms.array, "add"), (), x.has_fifth)

    def _terms(self, x: Value) -> Value:
        """In float64. A value without the call's fifth dimension counts on its first slice only."""
        x = self._elementwise("complexified", x) if self._kind.phased_sites else x
        x = self._elementwise("widened", x)
        if self._has_fifth and x.has_fifth is False:
            first = self._elementwise("equal", self.coordinate("s"), self.constant(0))
            return self._elementwise("where", first, x, self.constant(0.0))
        return x

    def _parts(self, x: Value) -> list[Array]:
        return [self._elementwise(part, x).array for part in ("real", "imag")[: x.array.parts]]

    def _result(self, operation: str, terms: Array, detail: object = None) -> Node:
        """Equal reductions stay apart, so that ranks agree on the totals whatever they alias."""
        type, detail = terms.kind[0][0], (detail, self._scalar.count)
        node = self._scalar.node(operation, type=type, level=Level.RESULT, detail=detail)
        self.terms[node] = terms
        return node

    def _finished(self, operation: str, reduced: Node, type: str = "double") -> Node:
        return self._scalar.node(operation, reduced, type=type)

    def total(self, x: Value) -> Value:
        if self._kind.phased_sites:
            parts = self._parts(self._terms(self._folded(x)))
            return Value(self.graph.numbers(tuple(self._result("sums", p, float) for p in parts)))
        is_one = self._folds or not x.array.size or x.array.kind[0][0] not in FLOATS
        parts = self._parts(self._terms(self._folded(x) if is_one else x))
        sums = (self._finished("rounded", self._result("reduce", part)) for part in parts)
        return Value(self.graph.numbers(tuple(sums)))

    def site_total(self, x: Value) -> Value:
        if not x.shape:
            return self.total(x)
        if not x.array.size:
            raise self._error(f"the site shape {x.shape} has nothing to sum")
        check_site_size(f"{self._name}: latred.sum", x.array.size * x.array.parts)
        terms = self._terms(x).array
        sums = self._result("sums", terms, (float, complex)[terms.parts - 1])
        return Value(self.graph.numbers((sums,)), x.shape)

    def _best(self, type: str, *columns: Value) -> Node:
        if not columns[0].array.size:
            raise self._error(f"the site shape {columns[0].shape} has no largest element")
        columns = tuple(self._elementwise("broadcast", column) for column in columns)
        if any(column.array.parts == 2 for column in columns):
            columns = tuple(self._elementwise("complexified", column) for column in columns)
        terms = self._elementwise("as_term", *columns, detail=type)
        return self._result("reduce", self.graph.across(terms.array, "merged"))

    def largest(self, x: Value) -> Value:
        work = self._kind.call.work
        return Value(
            self.graph.numbers((self._finished("value", self._best(f"Largest<{work}>", x), work),))
        )

    def tagged(self, x: Value, tag: Value) -> Value:
        work = self._kind.call.work
        best = self._best(f"Tagged<{work}, {work}>", x, tag)
        return Value(
            self.graph.numbers(tuple(self._finished(p, best, work) for p in ("value", "tag")))
        )
