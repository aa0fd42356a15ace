"""What a body does to a site, as a graph of whole arrays. None of it is spelled out yet.

| Operation | Its elements | Detail |
|---|---|---|
| numbers | One, which no site enters | Its scalar nodes |
| constants | Those of a NumPy array | That array |
| load | A slot's site, at an offset | The slot, and the number of the offset |
| coordinate | One, of the site some steps along that axis | The axis and the steps |
| gather | Some of its inputs', which count on from one to the next | Their places, and a base |
| contract | Sums of products of its inputs' | A Contraction, and whether it uses fmas |
| across | One: its input's, combined from first to last | The step that combines two |
| matrices | A function of each square matrix in its input | The function, and their order |
| by_parity | The first input's. An odd shift swaps the two | |
| map | Its input's in each turn of a loop, one after the other | The counter |
| fold | The first input's, and then the second's in each turn | The counter |
| carried | Those of a fold before this turn | The counter |
| any other | A step of `Lowering`, on each element of the inputs | That of the step |
"""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latred.compiler.arithmetic import RANKED_TYPES, Number
from latred.compiler.contractions import Contraction
from latred.compiler.ir import Level, reachable
from latred.compiler.lower import Lowering
from latred.compiler.positions import Counter, Places, Position, counters_of
from latred.geometry.halo import Offset

Kind: TypeAlias = tuple[tuple[str, Level], ...]  # the type and the level of each part
HERE: Offset = (0,) * 5
STRUCTURAL = frozenset(
    ("numbers", "constants", "load", "coordinate", "gather", "contract", "across", "matrices")
) | {"by_parity", "map", "fold", "carried"}

MAX_ARRAYS = 200_000


class TooManyArrays(Exception):
    pass


class Load(NamedTuple):
    slot: int
    offset: Position


class Gather(NamedTuple):
    places: Places
    base: Position = 0


@dataclass(eq=False)
class Array:
    """Some elements in a row. If it `is_mixed` they differ in kind, and `kind` is the highest."""

    number: int
    operation: str
    inputs: tuple[Array, ...]
    detail: Any
    size: int
    kind: Kind
    cost: int  # in scalar operations, without its inputs
    is_mixed: bool
    counters: frozenset[Counter]  # of the loops that it lies in

    @property
    def parts(self) -> int:
        return len(self.kind)

    @property
    def is_elementwise(self) -> bool:
        return self.operation not in STRUCTURAL


def kind_of(number: Number) -> Kind:
    return tuple((part.type, part.level) for part in number)


def moved_by(offset: Offset, axis: int, steps: int) -> Offset:
    return (*offset[:axis], offset[axis] + steps, *offset[axis + 1 :])


def in_order(
    roots: Iterable[Array], stop: Callable[[Array], bool] = lambda _: False
) -> list[Array]:
    """The arrays that the roots need, each after its inputs, but for those that `stop` picks."""
    found, pending = set[Array](), list(roots)
    while pending:
        if (array := pending.pop()) not in found and not stop(array):
            found.add(array)
            pending += array.inputs
    return sorted(found, key=lambda array: array.number)


def use_counts(roots: Sequence[Array]) -> Tally[Array]:
    """How often each array is a root, or an input of an array that the roots need."""
    return Tally([*roots, *(x for array in in_order(roots) for x in array.inputs)])


def key_of(detail: Any) -> Hashable:
    if isinstance(detail, np.ndarray):
        return detail.dtype.str, detail.tobytes()
    if isinstance(detail, tuple):
        return tuple(map(key_of, detail))
    return detail.key if isinstance(detail, Contraction) else detail


class Graph:
    """Builds arrays, each only once. `scalar` has the arithmetic of their elements."""

    def __init__(self, scalar: Lowering, work: str) -> None:
        self.scalar, self._plain = scalar, (work, Level.ELEMENT)
        self.offsets: list[Offset] = [HERE]
        self._offset_numbers = {HERE: 0}
        self._arrays: dict[Hashable, Array] = {}
        self._shifted: dict[tuple[int, int], dict[Array, Array]] = {}
        self._tried: dict[Hashable, tuple[Kind, int]] = {}

    def add(
        self,
        operation: str,
        inputs: Sequence[Array],
        detail: Any,
        size: int,
        kind: Kind,
        cost: int = 0,
        is_mixed: bool = False,
    ) -> Array:
        key = operation, (inputs := tuple(inputs)), key_of(detail), size
        if (found := self._arrays.get(key)) is None:
            if len(self._arrays) == MAX_ARRAYS:
                raise TooManyArrays
            counters = frozenset[Counter]().union(*(x.counters for x in inputs))
            if operation in ("load", "gather"):
                counters = counters.union(counters_of(detail[1]))
            elif operation in ("map", "fold", "carried"):
                counters = counters | {detail} if operation == "carried" else counters - {detail}
            is_mixed = is_mixed or kind[0][0] != kind[-1][0]
            traits = size, kind, cost, is_mixed, counters
            found = self._arrays[key] = Array(len(self._arrays), operation, inputs, detail, *traits)
        return found

    def like(self, array: Array, inputs: Sequence[Array], detail: Any) -> Array:
        """The same operation on others."""
        traits = array.size, array.kind, array.cost, array.is_mixed
        return self.add(array.operation, inputs, detail, *traits)

    def tried(
        self, key: Hashable, step: Callable[..., Number], inputs: Sequence[Array]
    ) -> tuple[Kind, int]:
        """The kind and the cost of an element. A step that does not suit the inputs raises here."""
        if (key := (key, *(x.kind for x in inputs))) not in self._tried:
            samples = [
                tuple(
                    self.scalar.node("sample", type=t, level=n, detail=(j, k))
                    for k, (t, n) in enumerate(x.kind)
                )
                for j, x in enumerate(inputs)
            ]
            nodes = reachable(number := step(*samples))
            self._tried[key] = kind_of(number), sum(_COSTS.get(n.operation, 1) for n in nodes)
        return self._tried[key]

    def numbers(self, number: Number) -> Array:
        return self.add("numbers", (), number, 1, kind_of(number))

    def constants(self, values: Any) -> Array:
        first = values.flat[0].item() if values.size else 0.0
        if values.size == 1:
            return self.numbers(self.scalar.constant(first))
        is_mixed = values.dtype.kind == "u" and values.max(initial=0) >= 2**63
        kind = kind_of(self.scalar.constant(values.max().item() if is_mixed else first))
        return self.add("constants", (), values.ravel(), values.size, kind, 0, bool(is_mixed))

    def load(self, slot: int, size: int, parts: int) -> Array:
        return self.add("load", (), Load(slot, 0), size, (self._plain,) * parts)

    def coordinate(self, axis: int) -> Array:
        return self.add("coordinate", (), (axis, 0), 1, (("i64", Level.COORDINATE),))

    def elementwise(self, operation: str, inputs: Sequence[Array], detail: Any = None) -> Array:
        """The inputs have one size, or one element."""
        scalar, first = self.scalar, inputs[0]
        if all(x.operation == "numbers" for x in inputs):
            number = scalar.step(operation, [x.detail for x in inputs], detail)
            if not any(Level.UNIFORM < part.level < Level.RESULT for part in number):
                return self.numbers(number)
        if operation == "if_complex":
            return first if first.parts == 2 else inputs[1]
        if operation == "complexified" and first.parts == 2:
            return first
        if operation == "broadcast" and not first.is_mixed and set(first.kind) == {self._plain}:
            return first
        if operation == "broadcast" and first.operation == "gather":  # what is loaded stays so
            sources = [self.elementwise(operation, [x]) for x in first.inputs]
            return self.gather(sources, first.detail.places)
        kind, cost = self.tried(
            (operation, detail), lambda *x: scalar.step(operation, x, detail), inputs
        )
        size = next((x.size for x in inputs if x.size != 1), 1)
        is_mixed = operation != "broadcast" and any(x.is_mixed for x in inputs)
        return self.add(operation, inputs, detail, size, kind, cost * size, is_mixed)

    def gather(self, sources: Sequence[Array], places: Places) -> Array:
        """An array is complex as a whole. A gather of gathers is one of their sources."""
        if any(x.parts == 2 for x in sources):
            sources = [self._complexified(x) for x in sources]
        places = places.ravel()
        if len(sources) > 1 or is_plain_gather(sources[0]):
            sources, places = _flattened(sources, places)
        first = sources[0]
        if (
            len(sources) == 1
            and places.size == first.size
            and (places == np.arange(first.size)).all()
        ):
            return first
        kind = max((x.kind for x in sources), key=_height) if len(sources) > 1 else first.kind
        is_mixed = any(x.is_mixed or x.kind != kind for x in sources)
        return self.add("gather", sources, Gather(places), places.size, kind, 0, is_mixed)

    def _complexified(self, array: Array) -> Array:
        if array.parts == 1 and is_plain_gather(array):
            return self.gather(list(map(self._complexified, array.inputs)), array.detail.places)
        return self.elementwise("complexified", [array])

    def contract(self, operands: Sequence[Array], terms: Contraction, fuses: bool) -> Array:
        factors = [rows.factors for rows in terms.rows] or [np.ones(1, int)]
        factor = max((f.flat[0].item() for f in factors), key=abs)

        def step(*numbers: Number) -> Number:
            first = self.scalar.accumulated((), factor, numbers, fuses)
            return self.scalar.accumulated(first, factor, numbers[::-1], fuses)

        kind, cost = self.tried(("contract", repr(factor), fuses), step, operands)
        if terms.is_complex or any(x.parts == 2 for x in operands):
            kind = (kind * 2)[:2]
        size, is_mixed = int(np.prod(terms.shape)), any(x.is_mixed for x in operands)
        return self.add(
            "contract", operands, (terms, fuses), size, kind, terms.terms * -(-cost // 2), is_mixed
        )

    def across(self, array: Array, step: str) -> Array:
        traits = 1, array.kind, array.size * array.parts, array.is_mixed
        return array if array.size == 1 else self.add("across", [array], step, *traits)

    def matrices(self, array: Array, function: str, order: int) -> Array:
        """Its cost is that of the code that calls it."""
        array = self.elementwise("broadcast", [array])
        size = array.size // order**2 if function == "determinant" else array.size
        return self.add("matrices", [array], (function, order), size, array.kind, _MATRIX_COST)

    def shifted(self, root: Array, axis: int, steps: int, moves: Callable[[Array], bool]) -> Array:
        """The same at another site. `moves` says whether an array with no inputs differs there."""
        new = self._shifted.setdefault((axis, steps), {})
        for array in in_order([root], new.__contains__):
            inputs, detail = [new[x] for x in array.inputs], array.detail
            if array.operation == "by_parity" and steps % 2 and axis < 4:
                inputs.reverse()
            elif not inputs and moves(array):
                if array.operation == "load":
                    offset = moved_by(self.offsets[detail.offset], axis, steps)
                    detail = Load(detail.slot, self._number_of(offset))
                elif array.operation == "coordinate" and detail[0] == axis:
                    detail = axis, detail[1] + steps
            new[array] = self.like(array, inputs, detail)
        return new[root]

    def _number_of(self, offset: Offset) -> int:
        if offset not in self._offset_numbers:
            self._offset_numbers[offset] = len(self.offsets)
            self.offsets.append(offset)
        return self._offset_numbers[offset]


_MATRIX_COST = 600
_COSTS = {"sample": 0, "constant": 0, "cast": 0, "negate": 0}
_COSTS |= dict.fromkeys(("exp_times", "logarithm_of", "sine", "cosine", "angle_of"), 60)


def _height(kind: Kind) -> list[tuple[bool, int]]:
    return [(n >= Level.ELEMENT, RANKED_TYPES.index(t)) for t, n in kind]


def is_plain_gather(array: Array) -> bool:
    return array.operation == "gather" and not counters_of(array.detail.base)


def _flattened(sources: Sequence[Array], places: Places) -> tuple[list[Array], Places]:
    """The same elements, from sources that are no gathers, each once and only if it is used."""
    if len(sources) == 1 and len(sources[0].inputs) == 1:
        return list(sources[0].inputs), sources[0].detail.places[places]
    numbers, owners, within = dict[Array, int](), [], []
    for source in sources:
        is_gather = is_plain_gather(source)
        inner = source.inputs if is_gather else (source,)
        owner, place = located(inner, source.detail.places if is_gather else np.arange(source.size))
        owners.append(np.array([numbers.setdefault(x, len(numbers)) for x in inner])[owner])
        within.append(place)
    owner, place, everything = (
        np.concatenate(owners)[places],
        np.concatenate(within)[places],
        [*numbers],
    )
    used = np.flatnonzero(np.bincount(owner)).tolist() or [0]
    starts = np.zeros(len(everything), int)
    starts[used] = np.cumsum([0, *(everything[k].size for k in used)])[:-1]
    return [everything[k] for k in used], starts[owner] + place


def located(sources: Sequence[Array], places: Any) -> tuple[Any, Any]:
    """Which of a gather's sources has each place, and where."""
    starts = np.cumsum([0, *(x.size for x in sources)])
    owner = np.searchsorted(starts, places, "right") - 1
    return owner, places - starts[owner]
