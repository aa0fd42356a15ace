"""What a step of a tape can be, beside an operation on each element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.compiler.operations import Lookup, MatrixFunction, Operation
from latred.compiler.positions import Places, places_in

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Read:
    """The present value of the field at this position among the parameters."""

    position: int


@dataclass(frozen=True, eq=False)
class Store:
    position: int


@dataclass(frozen=True, eq=False)
class Coefficient:
    position: int


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any  # a number


@dataclass(frozen=True, eq=False)
class Constants:
    values: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Coordinate:
    axis: int


@dataclass(frozen=True, eq=False)
class Shift:
    axis: int
    steps: int


@dataclass(frozen=True, eq=False)
class Gather:
    """Some elements of its inputs, whose places count on from one input to the next."""

    places: Places


@dataclass(frozen=True, eq=False)
class Scatter:
    """Its first input, with the second stored at these places, or else at all of them."""

    places: Places | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """Its input, as it would be once stored in a field whose sites are of this kind."""

    shape: Shape
    parts: int
    has_fifth: bool | None


@dataclass(frozen=True, eq=False)
class Same:
    """Its input, as a variable of its own that a derivative can be taken for."""


@dataclass(frozen=True, eq=False)
class Placed:
    """Its input, as a field on just these parities, or on its own. With 0, it is a number."""

    parities: int | None


@dataclass(frozen=True, eq=False)
class Joined:
    """Its first input on the even sites, and its second on the odd ones."""


@dataclass(frozen=True, eq=False)
class Sum:
    """Each element of the result adds up a row of places in its input."""

    rows: Places
    shape: Shape


@dataclass(frozen=True, eq=False)
class Across:
    """Combines the elements along the last axis of its input, from first to last."""

    operation: Operation


@dataclass(frozen=True, eq=False)
class Einsum:
    """Each operand is a constant array, or else the shape of the next input."""

    subscripts: str
    operands: tuple[Shape | NDArray[Any], ...]
    fuses: bool


@dataclass(frozen=True, eq=False)
class Matrices:
    """A function of each matrix in the last two axes of its input."""

    function: MatrixFunction


class Reduction(Enum):
    TOTAL = auto()  # of all elements at all sites
    SITE_TOTAL = auto()  # of each element, over the sites
    SITE_SUM = auto()  # of the elements of one site, as a term of a total
    LARGEST = auto()
    TAGGED = auto()


@dataclass(frozen=True, eq=False)
class Complete:
    """A reduction's result as a coefficient, which only a later pass can have."""


class Fragments(NamedTuple):
    """A user's Reducer, as text."""

    output: np.dtype[Any]
    initialize: str
    transform: str
    combine: str


@dataclass(frozen=True, eq=False)
class Custom:
    fragments: Fragments


@dataclass(frozen=True, eq=False)
class Converted:
    """A result, delivered as another type."""

    dtype: np.dtype[Any]


Source: TypeAlias = Read | Coefficient | Constant | Constants | Coordinate
StepOp: TypeAlias = (
    Source
    | Operation
    | Lookup
    | Store
    | Shift
    | Gather
    | Scatter
    | Fitted
    | Same
    | Placed
    | Joined
    | Sum
    | Across
    | Einsum
    | Matrices
    | Reduction
    | Complete
    | Custom
    | Converted
)


class Step(NamedTuple):
    op: StepOp
    inputs: tuple[int, ...]  # the numbers of earlier steps


def is_free(op: StepOp) -> bool:
    """Whether it computes nothing."""
    moves = isinstance(op, Source | Gather | Scatter | Fitted | Same | Placed)
    return op.is_free if isinstance(op, Operation) else moves


def is_end(op: StepOp) -> bool:
    """Whether it matters even if no later step uses it."""
    return isinstance(op, Store | Reduction) and op is not Reduction.SITE_SUM


def sources_of(op: object, shapes: Sequence[Shape]) -> Places | None:
    """If it only rearranges inputs of these shapes, each element's place among all of theirs."""
    if isinstance(op, Gather):
        return op.places.ravel()
    if not isinstance(op, Scatter | Fitted):
        return None
    whole = op.shape if isinstance(op, Fitted) else shapes[0]
    targets = op.places if isinstance(op, Scatter) and op.places is not None else places_in(whole)
    sources, stored = np.arange(math.prod(whole)), np.empty(targets.shape, int)
    stored[...] = places_in(shapes[-1])
    sources[targets.ravel()] = stored.ravel() + sources.size * isinstance(op, Scatter)
    return sources
