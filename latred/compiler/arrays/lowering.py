"""Lowering of a body that sees sites: each step of its tape becomes an array of the graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic import nodes as scalar
from latred.compiler.arithmetic.nodes import FLOATS, Accumulator, Level, Node, Output, reachable
from latred.compiler.arithmetic.rules import Arithmetic
from latred.compiler.arrays import contractions
from latred.compiler.arrays.contractions import Contraction
from latred.compiler.arrays.graph import Graph, TooManyArrays
from latred.compiler.arrays.nodes import (
    Array,
    ByParity,
    Elementwise,
    Load,
    Matrices,
    Numbers,
    in_order,
)
from latred.compiler.kinds import SiteKind, SlotSites
from latred.compiler.limits import MAX_ARRAYS, MAX_ELEMENTS, MAX_PLACES, MAX_REACH, MAX_READS
from latred.compiler.operations import Lookup, MatrixFunction, Operation
from latred.compiler.positions import Places, places_in
from latred.compiler.trace import steps
from latred.compiler.trace.parameters import Parameter
from latred.compiler.trace.steps import Reduction, Shape, StepOp
from latred.compiler.trace.tape import expression
from latred.geometry.lattice import FIFTH_AXIS
from latred.storage.precision import check_site_size

TOO_MANY_ARRAYS = f"with its shifts, a fusion may have {MAX_ARRAYS} steps. Split it"
TOO_MANY_READS = f"a fusion may read {MAX_READS} sites from each. Split it"

_NO_SUMS = Reduction.LARGEST, Reduction.TAGGED, op.WIDENED
_WITH_ROWS = op.SOLUTIONS, op.EXPM_SLOPE


class Value(NamedTuple):
    """A site's array. It spans the fifth dimension, or not, or (None) has no sites."""

    array: Array
    shape: Shape = ()
    has_fifth: bool | None = None

    @property
    def places(self) -> Places:
        return places_in(self.shape)


def _span(values: Iterable[Value]) -> bool | None:
    return max((v.has_fifth for v in values if v.has_fifth is not None), default=None)


class SiteLowering:
    """`fields` has each slot's present value, and `terms` those of each reduction's node.

    A shift copies all that lies under it, so nested ones are costly. Until it has an earlier
    `sketch` to go by, a lowering only checks them, which is enough to know each shape and error.
    """

    def __init__(
        self,
        name: str,
        parameters: Sequence[Parameter],
        kind: SiteKind,
        sketch: SiteLowering | None = None,
    ) -> None:
        self._name, self._parameters, self._kind = name, parameters, kind
        self._scalar = Arithmetic(name, kind.call.work)
        self.graph = Graph(self._scalar)
        self.has_fifth = kind.has_fifth
        self.loaded = [
            Value(self.graph.load(k, math.prod(slot.shape), slot.parts), slot.shape, slot.has_fifth)
            for k, slot in enumerate(kind.slots)
        ]
        self.fields = self.loaded.copy()
        self.terms: dict[Node, Array] = {}
        self.coefficients: dict[Node, int] = {}  # with their parameters' positions
        self.shifted_coefficients: set[tuple[int, int]] = set()  # their positions, and the axes
        self._is_sketch, self._checked = sketch is None, dict[int, set[Array]]()
        self._contractions: dict[StepOp, Contraction] = sketch._contractions if sketch else {}
        self._places = 0
        self._folds = kind.call.fixed_point  # whether a sum's terms are sites, as in blas

    def evaluate(self, step: StepOp, operands: Sequence[Value]) -> Value:
        if self._kind.phased_sites and step in _NO_SUMS:
            raise self.error("momenta go only with sums, not with a maximum or a root of one")
        try:
            return self._evaluate(step, *operands)
        except TooManyArrays:
            raise self.error(TOO_MANY_ARRAYS) from None
        except contractions.TooLarge as error:
            raise self.error(f"{error}. Contract two operands at a time") from None

    def _evaluate(self, step: StepOp, *operands: Value) -> Value:
        match step:
            case op.BY_PRECISION:
                x, double, single = operands
                return single if x.array.size and x.array.type == "float" else double
            case Operation() | Lookup():
                return self._elementwise(step, *operands)
            case steps.Read(position):
                return self._read(self._kind.call.slot(position))
            case steps.Store(position):
                number, label = self._kind.call.slot(position), self._parameters[position].name
                self.fields[number] = self.as_stored(operands[0], self._kind.slots[number], label)
                return operands[0]
            case steps.Coefficient(position):
                return self._coefficient(position)
            case steps.Constant(value):
                return self._constant(value)
            case steps.Constants(values):
                self._count_places(values.size)
                return Value(self.graph.constants(values), values.shape)
            case steps.Coordinate(axis):
                return self._coordinate(axis)
            case steps.Shift():
                return self._shift(step, *operands)
            case steps.Gather(places):
                return self._gather(places, *self._alike(operands))
            case steps.Scatter(places):
                return self._scatter(places, *operands)
            case steps.Fitted(shape, parts, has_fifth):
                return self._fitted(shape, parts, *operands)._replace(has_fifth=has_fifth)
            case steps.Same() | steps.Placed():
                return operands[0]
            case steps.Joined():  # of which only the kind matters, as the passes choose
                return self._elementwise(op.ADD, *operands)
            case steps.Sum(rows, shape):
                return self._contract(contractions.sum_of(rows, shape), False, *operands)
            case steps.Across(operation):
                return self._across(operation, *operands)
            case steps.Einsum():
                return self._einsum(step, *operands)
            case steps.Matrices(function):
                return self._matrices(function, *operands)
            case Reduction.TOTAL:
                return self._total(*operands)
            case Reduction.SITE_TOTAL:
                return self._site_total(*operands)
            case Reduction.SITE_SUM:
                self._folds = True
                return self._folded(*operands)
            case Reduction.LARGEST | Reduction.TAGGED:
                return self._largest(*operands)
            case steps.Complete():
                return self._complete(*operands)
            case steps.Custom() | steps.Converted():
                raise self.error("latred.reduce cannot be part of a fusion")

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self._name}: {cause}.{expression()}")

    def output(self, value: Value) -> Output:
        """That of a reduction."""
        if not isinstance(value.array.op, Numbers):
            raise self.error("this result is no reduction")
        return scalar.output_of(value.array.op.number, value.shape)

    def _check_size(self, shape: Shape) -> None:
        if math.prod(shape) > MAX_ELEMENTS:
            raise self.error(f"a value may have {MAX_ELEMENTS} elements, but this has {shape}")

    def _count_places(self, count: int) -> None:
        self._places += count
        if self._places > MAX_PLACES:
            raise self.error(f"a fusion may rearrange {MAX_PLACES} elements in all. Split it")

    # Where values come from, and where they go

    def _constant(self, value: complex) -> Value:
        return Value(self.graph.numbers(self._scalar.constant(value)))

    def _coefficient(self, position: int) -> Value:
        parts = self._parameters[position].parts(self._kind.call.parts)
        number = self._scalar.coefficient(len(self.coefficients), parts)
        self.coefficients.update(dict.fromkeys(number, position))
        shape = self._parameters[position].value or ()  # which only an interlude can take
        return self._fitted(shape, parts, Value(self.graph.numbers(number)))

    def _coordinate(self, axis: int) -> Value:
        return Value(self.graph.coordinate(axis), (), axis == FIFTH_AXIS or None)

    def _shift(self, shift: steps.Shift, x: Value) -> Value:
        if abs(shift.steps) > MAX_REACH:
            raise self.error(f"a shift may have {MAX_REACH} steps, but this has {shift.steps}")
        if len(self.graph.offsets) > 2 * MAX_READS:  # with those that are only passed through
            raise self.error(TOO_MANY_READS)
        if shift.steps and self._is_sketch:
            self._check_shift(x.array, shift.axis)
        if not shift.steps or self._is_sketch:
            return x

        def moves(slot: int) -> bool:
            has_fifth = self._kind.slots[slot].has_fifth
            return has_fifth is not None and (has_fifth or shift.axis != FIFTH_AXIS)

        return x._replace(array=self.graph.shifted(x.array, shift.axis, shift.steps, moves))

    def _check_shift(self, root: Array, axis: int) -> None:
        checked = self._checked.setdefault(axis, set())
        for array in in_order([root], checked.__contains__):
            match array.op:
                case Numbers(number):
                    moved = (self.coefficients.get(node) for node in reachable(number))
                    self.shifted_coefficients.update((k, axis) for k in moved if k is not None)
                case Load(slot) if self._kind.slots[slot].holds_sums:
                    pass
                case Load(slot) if self._kind.slots[slot].has_fifth is None:
                    cause = "has one value for each box, and cannot be shifted"
                    raise self.error(f"{self._label(slot)} {cause}")
                case Load(slot) if not self._kind.slots[slot].has_lattice:
                    cause = "is a plain array, which has no neighbours to shift to"
                    raise self.error(f"{self._label(slot)} {cause}")
            checked.add(array)

    def _label(self, slot: int) -> str:
        return self._parameters[self._kind.call.slots.index(slot)].name

    def stored_under(self, slot: int) -> int | None:
        """The slot itself or one of its halves, if that has been stored to."""
        sharing = slot, *self._kind.slots[slot].halves
        return next((k for k in sharing if self.fields[k] is not self.loaded[k]), None)

    def _read(self, slot: int) -> Value:
        whole, stored = self.fields[slot], self.stored_under(slot)
        if stored is None or stored == slot:
            return whole
        half = self.fields[stored].array  # the call runs on the half that it stores
        both = self.graph.add(ByParity(), (half, whole.array), half.size, half.kind)
        return whole._replace(array=both)

    def as_stored(self, x: Value, slot: SlotSites, label: str) -> Value:
        if slot.has_fifth is None:
            raise self.error(
                f"{label} has one value for each box, so it can only be read. Return a sum instead"
            )
        if self.has_fifth and not slot.has_fifth:
            raise self.error(
                f"{label} has no fifth dimension, so it can only be read beside fields that have "
                "one. Store it in a call of its own, or pass their slices, .s[k]"
            )
        if x.array.parts > slot.parts:
            raise TypeError(
                f"{self._name}: a complex value is stored in {label}, which is real. Store its "
                f".real, or use a complex field.{expression()}"
            )
        x = self._elementwise(op.COMPLEXIFIED, x) if slot.parts == 2 else x
        return self._elementwise(op.AS_ELEMENT, x)._replace(has_fifth=slot.has_fifth)

    # Algebra within the site

    def _elementwise(self, operation: Elementwise, *operands: Value) -> Value:
        shapes = {operand.shape for operand in operands} - {()}
        try:
            shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        except ValueError:
            listed = " and ".join(str(operand.shape) for operand in operands)
            raise self.error(f"the site shapes {listed} do not broadcast") from None
        self._check_size(shape)
        arrays = [self._spread(operand, shape) for operand in operands]
        return Value(self.graph.elementwise(operation, arrays), shape, _span(operands))

    def _spread(self, value: Value, shape: Shape) -> Array:
        if value.shape == shape or value.array.size == 1:
            return value.array
        return self._gather(np.broadcast_to(value.places, shape), value).array

    def _alike(self, values: Sequence[Value]) -> list[Value]:
        """In one array with numbers, masks are numbers too."""
        masks = [x.array.type == "bool" for x in values]
        pairs = zip(values, masks, strict=True)
        return [self._elementwise(op.NUMBER, x) if m and not all(masks) else x for x, m in pairs]

    def _gather(self, places: Places, *values: Value) -> Value:
        self._count_places(places.size)
        array = self.graph.gather([value.array for value in values], places)
        return Value(array, places.shape, _span(values))

    def _scatter(self, places: Places | None, target: Value, x: Value) -> Value:
        if x.has_fifth and target.has_fifth is False:
            raise self.error("a value with a fifth dimension cannot be stored in one without")
        if places is None and (x.shape, x.array.parts) == (target.shape, target.array.parts):
            return x._replace(has_fifth=_span((target, x)))
        places = target.places if places is None else places
        sources, chosen = np.empty(places.shape, int), np.arange(target.array.size)
        try:
            sources[...] = x.places
        except ValueError:
            raise self.error(
                f"a value of site shape {x.shape} cannot be stored in one of {places.shape}"
            ) from None
        chosen[places.ravel()] = target.array.size + sources.ravel()
        return self._gather(chosen.reshape(target.shape), target, x)

    def _fitted(self, shape: Shape, parts: int, x: Value) -> Value:
        if (x.shape, x.array.parts) == (shape, parts):
            return x
        sources = np.empty(shape, int)
        sources[...] = x.places
        return self._gather(sources, self._elementwise(op.COMPLEXIFIED, x) if parts == 2 else x)

    def _contract(self, terms: Contraction, fuses: bool, *values: Value) -> Value:
        self._check_size(terms.shape)
        self._count_places(sum(rows.factors.size for rows in terms.rows) + terms.offsets.size)
        array = self.graph.contract([value.array for value in values], terms, fuses)
        return Value(array, terms.shape, _span(values))

    def _einsum(self, step: steps.Einsum, *values: Value) -> Value:
        """As in NumPy, that of masks alone is a mask."""
        if step not in self._contractions:
            self._contractions[step] = contractions.einsum(step.subscripts, step.operands)
        total = self._contract(self._contractions[step], step.fuses, *values)
        constants = (x for x in step.operands if isinstance(x, np.ndarray))
        if all(x.array.type == "bool" for x in values) and all(x.dtype == bool for x in constants):
            return self._elementwise(op.NOT_EQUAL, total, self._constant(0))
        return total

    def _across(self, operation: Operation, x: Value) -> Value:
        self.graph.elementwise(operation, [x.array, x.array])  # which refuses what does not suit it
        array = self.graph.across(x.array, operation, rows=math.prod(x.shape[:-1]))
        return Value(array, x.shape[:-1], x.has_fifth)

    def _matrices(self, function: MatrixFunction, x: Value) -> Value:
        *stack, rows, order = (0, 0, *x.shape)[min(2, len(x.shape)) :]
        if not (order and x.array.size) or (rows != order and function not in _WITH_ROWS):
            raise self.error(f"this needs square matrices, but the site shape is {x.shape}")
        shapes = {op.DETERMINANT: (), op.SOLUTIONS: (rows - order, order)}
        shape = *stack, *shapes.get(function, (order, order))
        array = self.graph.matrices(
            x.array, Matrices(function, order, rows - order), math.prod(shape)
        )
        return Value(array, shape, x.has_fifth)

    # Reductions

    def _folded(self, x: Value) -> Value:
        terms = self._elementwise(op.WIDENED, x if x.array.size else self._constant(0.0))
        return Value(self.graph.across(terms.array, op.ADD), (), x.has_fifth)

    def _terms(self, x: Value) -> Value:
        """In float64. A value without the call's fifth dimension counts on its first slice only."""
        x = self._elementwise(op.COMPLEXIFIED, x) if self._kind.phased_sites else x
        x = self._elementwise(op.WIDENED, x)
        if self.has_fifth and x.has_fifth is False:
            first = self._elementwise(op.EQUAL, self._coordinate(FIFTH_AXIS), self._constant(0))
            return self._elementwise(op.WHERE, first, x, self._constant(0.0))
        return x

    def _parts(self, x: Value) -> list[Array]:
        return [self._elementwise(part, x).array for part in (op.REAL, op.IMAG)[: x.array.parts]]

    def _result(self, result: scalar.Reduce | scalar.Sums, terms: Array) -> Node:
        node = self._scalar.node(result, type=terms.type, level=Level.RESULT)
        self.terms[node] = terms
        return node

    def _reduce(self, accumulator: Accumulator, terms: Array) -> Node:
        return self._result(scalar.Reduce(accumulator, self._scalar.count), terms)

    def _sums(self, terms: Array) -> Node:
        dtype = np.dtype(complex if terms.parts == 2 else float)
        return self._result(scalar.Sums(dtype, self._scalar.count), terms)

    def _total(self, x: Value) -> Value:
        if self._kind.phased_sites:
            parts = self._parts(self._terms(self._folded(x)))
            return Value(self.graph.numbers(tuple(map(self._sums, parts))))
        is_one = self._folds or not x.array.size or x.array.type not in FLOATS
        parts = self._parts(self._terms(self._folded(x) if is_one else x))
        sums = (self._reduce(Accumulator.SUM, part) for part in parts)
        rounded = (self._scalar.node(op.ROUNDED, total, type="double") for total in sums)
        return Value(self.graph.numbers(tuple(rounded)))

    def _site_total(self, x: Value) -> Value:
        if not x.shape:
            return self._total(x)
        if not x.array.size:
            raise self.error(f"the site shape {x.shape} has nothing to sum")
        check_site_size(f"{self._name}: latred.sum", x.array.size * x.array.parts)
        return Value(self.graph.numbers((self._sums(self._terms(x).array),)), x.shape)

    def _complete(self, result: Value) -> Value:
        """Only its kind means anything. A body that uses one is cut, and each pass lowered."""
        if self._kind.phased_sites:
            raise self.error("with momenta, a body cannot compute with a sum. Return it")
        parts = range(1 + (self.output(result).dtype.base.kind == "c"))
        samples = (scalar.Sample(0, part) for part in parts)
        number = tuple(self._scalar.node(x, type="double", level=Level.UNIFORM) for x in samples)
        return self._fitted(result.shape, len(number), Value(self.graph.numbers(number)))

    def _largest(self, *columns: Value) -> Value:
        """Of some values, and with a second column also its tag."""
        if not columns[0].array.size:
            raise self.error(f"the site shape {columns[0].shape} has no largest element")
        columns = tuple(self._elementwise(op.AS_ELEMENT, column) for column in columns)
        if any(column.array.parts == 2 for column in columns):
            columns = tuple(self._elementwise(op.COMPLEXIFIED, column) for column in columns)
        terms = self.graph.across(self._elementwise(op.TERM, *columns).array, op.MERGED)
        best = self._reduce(Accumulator.TAGGED if columns[1:] else Accumulator.LARGEST, terms)
        parts = (op.VALUE, op.TAG)[: len(columns)]
        work = self._scalar.work
        return Value(
            self.graph.numbers(tuple(self._scalar.node(p, best, type=work) for p in parts))
        )
