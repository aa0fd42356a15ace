"""The IR: typed scalar operations, each at the level where it is computed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from latred.lazy import lazy

C_TYPES = {"f8": "double", "f4": "float", "b1": "u8"} | {
    f"{kind}{size}": f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)
}

_ONE_FLOP = "add subtract multiply divide sqrt exp_times logarithm_of sine cosine angle_of"
FLOPS = dict.fromkeys(_ONE_FLOP.split(), 1) | {"fma": 2, "modulus": 4}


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


@dataclass(frozen=True, eq=False)
class Node:
    number: int
    operation: str
    inputs: tuple[Node, ...]
    type: str
    level: Level
    detail: Any = None


class Fragments(NamedTuple):
    """A user's Reducer, as text."""

    output: np.dtype[Any]
    initialize: str
    transform: str
    combine: str


class Output(NamedTuple):
    dtype: np.dtype[Any]
    parts: tuple[Node, ...]


def reachable(roots: Iterable[Node], stop: tuple[str, ...] = ()) -> list[Node]:
    """The nodes that the roots need, in order, without looking behind the operations in `stop`."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending.extend(() if node.operation in stop else node.inputs)
    return sorted(found, key=lambda node: node.number)


@dataclass(frozen=True, eq=False)
class Program:
    """One kind of call of a fusion. A slot is a distinct field; `parts` is 2 for complex fields."""

    work: str
    parts: int
    by_site: bool
    coefficients: int
    stores: dict[int, tuple[Node, ...]]
    outputs: tuple[Output, ...]
    has_momenta: bool = False

    @lazy
    def nodes(self) -> list[Node]:
        stored = [node for parts in self.stores.values() for node in parts]
        return reachable(stored + [node for output in self.outputs for node in output.parts])

    def find(self, operation: str) -> list[Node]:
        return [node for node in self.nodes if node.operation == operation]

    @lazy
    def reads(self) -> frozenset[int]:
        return frozenset(node.detail[0] for node in self.find("load"))

    @lazy
    def indexed(self) -> bool:
        return bool(self.find("index"))

    @lazy
    def reductions(self) -> list[Node]:
        return self.find("reduce")

    @lazy
    def fragments(self) -> Fragments | None:
        return next((node.detail for node in self.find("custom")), None)

    @property
    def term_types(self) -> list[str]:
        """That of each accumulator in a record."""
        return [node.type for node in self.reductions]

    def record_bytes(self, of_sum: int) -> int:
        """Room for one of each reduction's accumulators, given the size of a sum's."""
        sizes = {"double": of_sum}
        other = -(-self.fragments.output.itemsize // 16) * 16 if self.fragments else 16
        return sum(sizes.get(node.type, other) for node in self.reductions)

    def moved_from(self, slot: int) -> int | None:
        """The slot whose loaded value is stored unchanged in this one, if there is one."""
        parts = self.stores.get(slot)
        if not parts or any(node.operation != "load" for node in parts):
            return None
        source: int = parts[0].detail[0]
        return source if all(node.detail == (source, p) for p, node in enumerate(parts)) else None

    def flops(self, level: Level) -> int:
        """Operations for each element or site. Adding a term to a sum counts as one."""
        arithmetic = sum(FLOPS.get(n.operation, 0) for n in self.nodes if n.level == level)
        terms = [node.inputs[0] for node in self.reductions + self.find("fold")]
        return arithmetic + sum(max(term.level, Level.ELEMENT) == level for term in terms)
