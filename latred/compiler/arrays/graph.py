"""What a body does to a site, as a graph of whole arrays. None of it is spelled out yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import FLOATS, RANKED_TYPES, Level, Number, Sample, reachable
from latred.compiler.arithmetic.rules import Arithmetic
from latred.compiler.arithmetic.sums import with_term
from latred.compiler.arrays.contractions import Contraction
from latred.compiler.arrays.nodes import (
    Across,
    Array,
    ArrayOp,
    ByParity,
    Carried,
    Constants,
    Contract,
    Coordinate,
    Elementwise,
    Fold,
    Gather,
    Kind,
    Load,
    Map,
    Matrices,
    Numbers,
    in_order,
    kind_of,
    located,
)
from latred.compiler.limits import MAX_ARRAYS
from latred.compiler.operations import Operation
from latred.compiler.positions import HERE, Counter, Places, counters_of, moved_by
from latred.compiler.tables import Table
from latred.geometry.halo import Offset
from latred.geometry.lattice import FIFTH_AXIS

_MATRIX_COST = 600  # that of the code that calls such a function
_UNITS = 1, -1, 1j, -1j


class TooManyArrays(Exception):
    pass


class Graph:
    """Builds arrays, each only once. `scalar` has the arithmetic of their elements."""

    def __init__(self, scalar: Arithmetic) -> None:
        self.scalar, self._plain = scalar, (scalar.work, Level.ELEMENT)
        self.offsets: list[Offset] = [HERE]
        self._offset_numbers = {HERE: 0}
        self._arrays: dict[Hashable, Array] = {}
        self._shifted: dict[tuple[int, int], dict[Array, Array]] = {}
        self._tried: dict[Hashable, tuple[Kind, int]] = {}

    def add(
        self,
        op: ArrayOp,
        inputs: Sequence[Array],
        size: int,
        kind: Kind,
        cost: int = 0,
        is_mixed: bool = False,
    ) -> Array:
        if (found := self._arrays.get(key := (op, inputs := tuple(inputs), size))) is None:
            if len(self._arrays) == MAX_ARRAYS:
                raise TooManyArrays
            found = self._arrays[key] = Array(
                number=len(self._arrays),
                op=op,
                inputs=inputs,
                size=size,
                kind=kind,
                cost=cost,
                is_mixed=is_mixed or kind[0][0] != kind[-1][0],
                counters=_counters(op, inputs),
            )
        return found

    def like(self, array: Array, op: ArrayOp, inputs: Sequence[Array]) -> Array:
        """An array of the same size and kind."""
        return self.add(op, inputs, array.size, array.kind, array.cost, array.is_mixed)

    def tried(
        self, key: Hashable, step: Callable[..., Number], inputs: Sequence[Array]
    ) -> tuple[Kind, int]:
        """The kind and the cost of an element. A step that does not suit the inputs raises here."""
        if (key := (key, *(x.kind for x in inputs))) not in self._tried:
            samples = [
                tuple(
                    self.scalar.node(Sample(operand, part), type=type, level=level)
                    for part, (type, level) in enumerate(x.kind)
                )
                for operand, x in enumerate(inputs)
            ]
            nodes = reachable(number := step(*samples))
            cost = sum(node.op.cost for node in nodes if isinstance(node.op, Operation))
            self._tried[key] = kind_of(number), cost
        return self._tried[key]

    def numbers(self, number: Number) -> Array:
        return self.add(Numbers(number), (), 1, kind_of(number))

    def constants(self, values: Any) -> Array:
        first = values.flat[0].item() if values.size else 0.0
        if values.size == 1:
            return self.numbers(self.scalar.constant(first))
        is_mixed = bool(values.dtype.kind == "u" and values.max(initial=0) >= 2**63)
        kind = kind_of(self.scalar.constant(values.max().item() if is_mixed else first))
        return self.add(Constants(Table(values.ravel())), (), values.size, kind, is_mixed=is_mixed)

    def load(self, slot: int, size: int, parts: int) -> Array:
        return self.add(Load(slot, 0), (), size, (self._plain,) * parts)

    def coordinate(self, axis: int) -> Array:
        return self.add(Coordinate(axis, 0), (), 1, (("i64", Level.COORDINATE),))

    def elementwise(self, operation: Elementwise, inputs: Sequence[Array]) -> Array:
        """The inputs have one size, or one element."""
        step, first = partial(self.scalar.apply, operation), inputs[0]
        numbers = [x.op.number for x in inputs if isinstance(x.op, Numbers)]
        if len(numbers) == len(inputs):
            number = step(*numbers)
            if not any(Level.UNIFORM < part.level < Level.RESULT for part in number):
                return self.numbers(number)
        if operation is op.IF_COMPLEX:
            return first if first.parts == 2 else inputs[1]
        if operation is op.COMPLEXIFIED and first.parts == 2:
            return first
        if operation is op.AS_ELEMENT and not first.is_mixed and set(first.kind) == {self._plain}:
            return first
        if operation is op.AS_ELEMENT and isinstance(first.op, Gather):  # what is loaded stays so
            sources = [self.elementwise(operation, [x]) for x in first.inputs]
            return self.gather(sources, first.op.places)
        kind, cost = self.tried(operation, step, inputs)
        size = next((x.size for x in inputs if x.size != 1), 1)
        is_mixed = operation is not op.AS_ELEMENT and any(x.is_mixed for x in inputs)
        return self.add(operation, inputs, size, kind, cost * size, is_mixed)

    def gather(self, sources: Sequence[Array], places: Places) -> Array:
        """An array is complex as a whole. A gather of gathers is one of their sources."""
        if any(x.parts == 2 for x in sources):
            sources = [self._complexified(x) for x in sources]
        sources, places = _flattened(sources, places.ravel())
        first = sources[0]
        if len(sources) == 1 and places.size == first.size and _counts_up(places):
            return first
        kind = max((x.kind for x in sources), key=_height) if len(sources) > 1 else first.kind
        is_mixed = any(x.is_mixed or x.kind != kind for x in sources)
        return self.add(Gather(places), sources, places.size, kind, is_mixed=is_mixed)

    def _complexified(self, array: Array) -> Array:
        if array.parts == 1 and (places := array.fixed_places) is not None:
            return self.gather(list(map(self._complexified, array.inputs)), places)
        return self.elementwise(op.COMPLEXIFIED, [array])

    def contract(self, operands: Sequence[Array], terms: Contraction, fuses: bool) -> Array:
        factors = [rows.factors for rows in terms.rows] or [np.ones(1, int)]
        factor = max((f.flat[0].item() for f in factors), key=abs)
        is_scaled = any(f.dtype.kind in "fc" and not np.isin(f, _UNITS).all() for f in factors)
        if is_scaled and not any(x.type in FLOATS for x in operands):
            # Some factors make floats of the integers, so all the elements must be floats.
            operands = [self.elementwise(op.WIDENED, [x]) for x in operands]

        def step(*numbers: Number) -> Number:
            first = with_term(self.scalar, (), factor, numbers, fuses)
            return with_term(self.scalar, first, factor, numbers[::-1], fuses)

        kind, cost = self.tried((Contract, repr(factor), fuses), step, operands)
        if terms.is_complex or any(x.parts == 2 for x in operands):
            kind = (kind * 2)[:2]
        size, is_mixed = math.prod(terms.shape), any(x.is_mixed for x in operands)
        cost = terms.terms * -(-cost // 2)
        return self.add(Contract(terms, fuses), operands, size, kind, cost, is_mixed)

    def across(self, array: Array, operation: Operation, rows: int = 1) -> Array:
        if array.size == rows:
            return array
        cost = array.size * array.parts
        return self.add(Across(operation), [array], rows, array.kind, cost, array.is_mixed)

    def matrices(self, array: Array, matrices: Matrices, size: int) -> Array:
        array = self.elementwise(op.AS_ELEMENT, [array])
        return self.add(matrices, [array], size, array.kind, _MATRIX_COST)

    def shifted(self, root: Array, axis: int, steps: int, moves: Callable[[int], bool]) -> Array:
        """The same at another site. `moves` says whether a slot has another value there."""
        new = self._shifted.setdefault((axis, steps), {})
        for array in in_order([root], new.__contains__):
            inputs, op = [new[x] for x in array.inputs], array.op
            match op:
                case Load(slot, int(number)) if moves(slot):
                    op = Load(slot, self._number_of(moved_by(self.offsets[number], axis, steps)))
                case Coordinate() if op.axis == axis:
                    op = Coordinate(axis, op.steps + steps)
                case ByParity() if steps % 2 and axis != FIFTH_AXIS:
                    inputs.reverse()
            new[array] = self.like(array, op, inputs)
        return new[root]

    def with_parities_chosen(self, roots: list[Array]) -> list[Array]:
        """Once no more shifts will come, what they have not chosen must no longer be an input."""
        new: dict[Array, Array] = {}
        for array in in_order(roots):
            inputs = array.inputs[:1] if isinstance(array.op, ByParity) else array.inputs
            new[array] = self.like(array, array.op, [new[x] for x in inputs])
        return [new[root] for root in roots]

    def _number_of(self, offset: Offset) -> int:
        if offset not in self._offset_numbers:
            self._offset_numbers[offset] = len(self.offsets)
            self.offsets.append(offset)
        return self._offset_numbers[offset]


def _counters(op: ArrayOp, inputs: Sequence[Array]) -> frozenset[Counter]:
    counters = frozenset[Counter]().union(*(x.counters for x in inputs))
    match op:
        case Load(offset=position) | Gather(base=position):
            return counters.union(counters_of(position))
        case Map(counter) | Fold(counter):
            return counters - {counter}
        case Carried(counter):
            return counters | {counter}
    return counters


def _height(kind: Kind) -> list[tuple[bool, bool, int]]:
    return [(t in FLOATS, level >= Level.ELEMENT, RANKED_TYPES.index(t)) for t, level in kind]


def _counts_up(places: Places) -> bool:
    return bool((places == np.arange(places.size)).all())


def _flattened(sources: Sequence[Array], places: Places) -> tuple[Sequence[Array], Places]:
    """The same elements, from sources that are no gathers, each once and only if it is used."""
    if len(sources) == 1:
        if (own := sources[0].fixed_places) is None:
            return sources, places
        if len(sources[0].inputs) == 1:
            return sources[0].inputs, own[places]
    numbers, owners, within = dict[Array, int](), [], []
    for source in sources:
        own = source.fixed_places
        inner = (source,) if own is None else source.inputs
        owner, place = located(inner, np.arange(source.size) if own is None else own)
        owners.append(np.array([numbers.setdefault(x, len(numbers)) for x in inner])[owner])
        within.append(place)
    owner, place = np.concatenate(owners)[places], np.concatenate(within)[places]
    everything, used = [*numbers], np.flatnonzero(np.bincount(owner)).tolist() or [0]
    starts = np.zeros(len(everything), int)
    starts[used] = np.cumsum([0, *(everything[k].size for k in used)])[:-1]
    return [everything[k] for k in used], starts[owner] + place
