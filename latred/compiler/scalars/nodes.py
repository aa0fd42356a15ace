"""What a node of a program on whole sites can be, beside arithmetic.

A place in a site or a buffer is a number of reals, counted from a `base` that loops may vary. A
node has the counters that it depends on among its inputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from latred.compiler.arithmetic.nodes import Node, NodeOp, Number
from latred.compiler.operations import MatrixFunction
from latred.compiler.positions import Counter, Position, Varying
from latred.compiler.tables import Table

VOID, INDEX = "void", "int"  # the types of a statement, and of a counter or a position


class Buffer(NamedTuple):
    """Room for some reals, which each site has for itself."""

    name: str
    type: str
    size: int


# Values


@dataclass(frozen=True)
class Load(NodeOp):
    """One real of a slot's site, at the offset with this number."""

    slot: int
    offset: Position
    base: Position
    real: int


@dataclass(frozen=True)
class Codes(NodeOp):
    """A whole fixed-point site as it is stored, on its way to the slot `target`."""

    slot: int
    offset: Position
    reals: int
    target: int


@dataclass(frozen=True)
class Coordinate(NodeOp):
    axis: int
    steps: int


@dataclass(frozen=True)
class Entry(NodeOp):
    table: Table
    base: Position
    first: int


@dataclass(frozen=True)
class Buffered(NodeOp):
    buffer: Buffer
    base: Position
    real: int


# Loops


@dataclass(frozen=True)
class Count(NodeOp):
    counter: Counter


@dataclass(frozen=True)
class Varies(NodeOp):
    position: Varying


@dataclass(frozen=True)
class Variable(NodeOp):
    """One that a loop carries from each iteration to the next."""

    number: int


@dataclass(frozen=True)
class Loop(NodeOp):
    """Its `variables` begin with the `starts`, and end each iteration with the `nexts`.

    If it `is_shared`, each iteration has another of the site's threads.
    """

    counter: Counter
    statements: tuple[Node, ...] = ()
    variables: Number = ()
    starts: Number = ()
    nexts: Number = ()
    is_shared: bool = False


@dataclass(frozen=True)
class Final(NodeOp):
    """The value of a variable after the loop that is its input."""

    variable: Node


# Statements


@dataclass(frozen=True)
class Write(NodeOp):
    buffer: Buffer
    base: Position
    real: int


@dataclass(frozen=True)
class Filled(NodeOp):
    """It stands for a buffer once the statements that are its inputs have run."""

    buffer: Buffer


@dataclass(frozen=True, kw_only=True)
class Matrices(NodeOp):
    function: MatrixFunction
    count: int
    order: int
    more_rows: int
    parts: int
    source: Buffer
    result: Buffer
    work: Buffer


@dataclass(frozen=True)
class Put(NodeOp):
    """Stores its first inputs in a row."""

    slot: int
    base: Position
    reals: range


@dataclass(frozen=True)
class Encode(NodeOp):
    """Stores a whole fixed-point site."""

    slot: int
    buffer: Buffer


@dataclass(frozen=True)
class Move(NodeOp):
    """Stores some codes. If they are not its input, it loads them itself."""

    codes: Codes


@dataclass(frozen=True)
class Deposit(NodeOp):
    """Adds its inputs to a reduction. Equal terms stay apart by their `place`."""

    result: Node
    place: tuple[Position, int]


@dataclass(frozen=True)
class Tally(NodeOp):
    """Adds each real of a buffer to its own sum of a result that is an array."""

    result: Node
    buffer: Buffer


def bytes_of(type: str) -> int:
    """In a buffer, or 0 for the terms of a largest value, which no buffer holds."""
    return {"double": 8, "i64": 8, "u64": 8, "float": 4, "bool": 1}.get(type, 0)


def is_value(node: Node) -> bool:
    return node.type not in (VOID, INDEX)
