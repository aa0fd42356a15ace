"""The arrays of a graph, and what each of them can be."""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from latred.compiler.arithmetic.nodes import Level, Number
from latred.compiler.arrays.contractions import Contraction
from latred.compiler.operations import Lookup, MatrixFunction, Operation
from latred.compiler.positions import Counter, Places, Position
from latred.compiler.tables import ByContent, Table

Kind: TypeAlias = tuple[tuple[str, Level], ...]  # the type and the level of each part


@dataclass(frozen=True)
class Numbers:
    """One element, which no site enters."""

    number: Number


@dataclass(frozen=True)
class Constants:
    table: Table


@dataclass(frozen=True)
class Load:
    """A slot's site, at the offset with this number."""

    slot: int
    offset: Position


@dataclass(frozen=True)
class Coordinate:
    """That of the site some steps along the same axis."""

    axis: int
    steps: int


@dataclass(frozen=True, eq=False)
class Gather(ByContent):
    """Some elements of its inputs, whose places count on from one input to the next."""

    places: Places
    base: Position = 0

    def content(self) -> Hashable:
        return self.places.tobytes(), self.base


@dataclass(frozen=True)
class Contract:
    """Sums of products of its inputs' elements."""

    terms: Contraction
    fuses: bool


@dataclass(frozen=True)
class Across:
    """Each element combines a row of its input's, from first to last."""

    operation: Operation


@dataclass(frozen=True)
class Matrices:
    """A function of each square matrix in its input, after which may come some more rows."""

    function: MatrixFunction
    order: int
    more_rows: int


@dataclass(frozen=True)
class ByParity:
    """Its first input. An odd shift swaps that with the second, until none is to come."""


@dataclass(frozen=True)
class Map:
    """Its input's elements in each iteration of a loop, one after the other."""

    counter: Counter


@dataclass(frozen=True)
class Fold:
    """Its first input, and then the second in each iteration."""

    counter: Counter


@dataclass(frozen=True)
class Carried:
    """The value of a fold before this iteration."""

    counter: Counter


Elementwise: TypeAlias = Operation | Lookup
ArrayOp: TypeAlias = (
    Elementwise
    | Numbers
    | Constants
    | Load
    | Coordinate
    | Gather
    | Contract
    | Across
    | Matrices
    | ByParity
    | Map
    | Fold
    | Carried
)


@dataclass(eq=False)
class Array:
    """Some elements in a row. If it `is_mixed` they differ in kind, and `kind` is the highest."""

    number: int
    op: ArrayOp
    inputs: tuple[Array, ...]
    size: int
    kind: Kind
    cost: int  # in scalar operations, without its inputs
    is_mixed: bool
    counters: frozenset[Counter]  # of the loops that it lies in

    def __repr__(self) -> str:
        return f"a{self.number} = {self.op!r} of {[x.number for x in self.inputs]}"

    @property
    def parts(self) -> int:
        return len(self.kind)

    @property
    def type(self) -> str:
        return self.kind[0][0]

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.op, Elementwise)

    @property
    def fixed_places(self) -> Places | None:
        """Its places, if it is a gather that no loop varies."""
        op = self.op
        return op.places if isinstance(op, Gather) and isinstance(op.base, int) else None


def kind_of(number: Number) -> Kind:
    return tuple((part.type, part.level) for part in number)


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


def cost_of(roots: Iterable[Array]) -> int:
    return sum(array.cost for array in in_order(roots))


def weights_of(arrays: Iterable[Array]) -> dict[Array, int]:
    """The cost of each with all its inputs, as if none were shared. They must be in order."""
    weights: dict[Array, int] = {}
    for array in arrays:
        weights[array] = min(1 << 60, array.cost + sum(weights[x] for x in array.inputs))
    return weights


def use_counts(roots: Sequence[Array]) -> Tally[Array]:
    """How often each array is a root, or an input of an array that the roots need."""
    return Tally([*roots, *(x for array in in_order(roots) for x in array.inputs)])


def located(sources: Sequence[Array], places: Any) -> tuple[Any, Any]:
    """Which of a gather's sources has each place, and where."""
    starts = np.cumsum([0, *(x.size for x in sources)])
    owner = np.searchsorted(starts, places, "right") - 1
    return owner, places - starts[owner]
