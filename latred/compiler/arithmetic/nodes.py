"""Nodes: operations on single real numbers, each at the level where it is computed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latred.compiler.operations import Operation
from latred.compiler.tables import ByContent, Table
from latred.compiler.trace.steps import Fragments

FLOATS = ("float", "double")
RANKED_TYPES = ("bool", "i64", "u64", "float", "double")
C_TYPES = {"f8": "double", "f4": "float", "b1": "u8"} | {
    f"{kind}{size}": f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)
}
_DTYPES = {"double": "f8", "float": "f4", "i64": "i8", "u64": "u8"}


def c_type(dtype: np.dtype[Any]) -> str:
    """The C++ type of a real number, or of either part of a complex one."""
    if dtype.kind == "c":
        return C_TYPES[f"f{dtype.itemsize // 2}"]
    return C_TYPES[f"{dtype.kind}{dtype.itemsize}"]


class Level(IntEnum):
    CONSTANT = 0
    UNIFORM = 1  # once a segment, from the coefficients
    COORDINATE = 2  # from a site's coordinates, but from no field
    ELEMENT = 3
    SITE = 4  # from terms folded over a site
    RESULT = 5  # from complete reductions


class NodeOp:
    """What a node can be, beside an operation on its inputs. scalars/nodes.py has more."""


@dataclass(frozen=True, eq=False)
class Node:
    number: int
    op: Operation | NodeOp
    inputs: tuple[Node, ...]
    type: str
    level: Level

    def __repr__(self) -> str:
        return f"v{self.number} = {self.op!r} of {[x.number for x in self.inputs]}"


# One node for a real number, two for a complex one.
Number: TypeAlias = tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Literal(ByContent, NodeOp):
    value: float

    def content(self) -> Hashable:
        return repr(self.value)  # as numbers, 0 and −0 are equal, and NaN is not even itself


@dataclass(frozen=True)
class Coefficient(NodeOp):
    number: int  # among the real numbers of all coefficients


@dataclass(frozen=True)
class Part(NodeOp):
    """The real or the imaginary part of an element of a slot."""

    slot: int
    part: int


@dataclass(frozen=True)
class Tabulated(NodeOp):
    """The real entry of a table at the place that is its input."""

    table: Table


@dataclass(frozen=True)
class Sample(NodeOp):
    """It stands for any number of its type, to try an operation on."""

    operand: int
    part: int


@dataclass(frozen=True)
class Fold(NodeOp):
    """The terms of a site's elements, combined in their order."""


class Accumulator(Enum):
    SUM = auto()
    INTEGER = auto()
    LARGEST = auto()
    TAGGED = auto()
    CUSTOM = auto()


@dataclass(frozen=True)
class Reduce(NodeOp):
    """Equal ones stay apart by their `serial`, so that ranks agree whatever fields they alias."""

    accumulator: Accumulator
    serial: int


@dataclass(frozen=True)
class Sums(NodeOp):
    """Those of an array of real or complex numbers, which go straight to the caller."""

    dtype: np.dtype[Any]
    serial: int


@dataclass(frozen=True)
class CustomTerm(NodeOp):
    fragments: Fragments


@dataclass(frozen=True)
class Delivered(NodeOp):
    """An operation that gives a result in a type of the caller's."""

    operation: Operation
    dtype: np.dtype[Any]


class Output(NamedTuple):
    dtype: np.dtype[Any]
    parts: Number


def output_of(parts: Number, shape: tuple[int, ...] = ()) -> Output:
    match parts[0].op:
        case Sums(dtype) if shape:
            return Output(np.dtype((dtype, shape)), parts)
        case Delivered(dtype=dtype) if parts[0].type not in _DTYPES:
            return Output(dtype, parts)
    return Output(np.dtype(complex if len(parts) == 2 else _DTYPES[parts[0].type]), parts)


def reachable(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes that the roots need, in order, without looking behind those that `stop` picks."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending.extend(() if stop(node) else node.inputs)
    return sorted(found, key=lambda node: node.number)
