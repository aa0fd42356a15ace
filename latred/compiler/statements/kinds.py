"""The statements that a site's work consists of. They name values by variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from latred.compiler.arithmetic.nodes import Node
from latred.compiler.positions import Counter, Position
from latred.compiler.scalars.nodes import Buffer


@dataclass(frozen=True)
class Let:
    """Computes a node from the variables that hold its operands."""

    variable: str
    node: Node
    operands: Sequence[str]
    is_new: bool = True  # or else the variable has had this value before


@dataclass(frozen=True)
class Do:
    """Runs a node that has no value, such as a store."""

    node: Node
    operands: Sequence[str]


@dataclass(frozen=True)
class Declare:
    variable: str
    type: str
    length: int | None = None


@dataclass(frozen=True)
class Copy:
    variable: str
    source: str
    is_new: bool = True


@dataclass(frozen=True, kw_only=True)
class Fetch:
    """Loads a run of a site's reals into an array."""

    variable: str
    type: str
    slot: int
    offset: Position
    base: Position
    reals: range


@dataclass(frozen=True)
class Repeat:
    """Iterations that may run `in_any_order` are dealt out to the threads that have the site."""

    counter: Counter
    body: Statements
    in_any_order: bool = False


@dataclass(frozen=True)
class Apart:
    """A function of its own, since compiling one takes the square of its length."""

    body: Statements


@dataclass(frozen=True)
class Store:
    """Of one real of a staged site."""

    slot: int
    real: int
    source: str


@dataclass(frozen=True)
class Term:
    """One of those that a staged site gives to a reduction."""

    reduction: int
    number: int
    source: str


@dataclass(frozen=True)
class Summand:
    """The term of one sum among those of the results that are arrays."""

    number: int
    source: str


@dataclass(frozen=True)
class ForgetLoads:
    """Keeps a compiler from holding what was loaded so far."""


@dataclass(frozen=True)
class Bring:
    """Starts to copy what would be fetched into a buffer. It is there after the next meeting."""

    run: Fetch
    buffer: Buffer
    base: Position
    first: int


@dataclass(frozen=True)
class Once:
    """Only one of the threads that share the site does this."""

    effect: Do


@dataclass(frozen=True)
class Meet:
    """The threads that share the site wait for one another."""


_OfStaged: TypeAlias = Store | Term | ForgetLoads
_OfShared: TypeAlias = Bring | Once | Meet
Statement: TypeAlias = (
    Let | Do | Declare | Copy | Fetch | Repeat | Apart | Summand | _OfStaged | _OfShared
)
Statements: TypeAlias = Sequence[Statement]


def variable_of(node: Node) -> str:
    return f"v{node.number}"
