"""A program: all that one kind of call does to an element, or to a site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import (
    Accumulator,
    CustomTerm,
    Fold,
    Level,
    Node,
    NodeOp,
    Output,
    Part,
    Reduce,
    reachable,
)
from latred.compiler.operations import Operation
from latred.compiler.trace.steps import Fragments
from latred.lazy import lazy

Op = TypeVar("Op", bound=NodeOp)


class Running(NamedTuple):
    """An accumulator of a record, and the C++ type of its terms."""

    accumulator: Accumulator
    type: str


RUNNING_SUM = Running(Accumulator.SUM, "double")


@dataclass(frozen=True, eq=False, kw_only=True)
class Program:
    """`stores` has the parts of the new element of each slot that is stored to."""

    work: str
    parts: int
    by_site: bool
    coefficients: int
    stores: Mapping[int, Sequence[Node]]
    outputs: tuple[Output, ...]
    has_momenta: bool = False

    @property
    def results(self) -> list[Node]:
        return [node for output in self.outputs for node in output.parts]

    @lazy
    def nodes(self) -> list[Node]:
        return reachable([*(x for parts in self.stores.values() for x in parts), *self.results])

    def find(self, kind: type[Op]) -> dict[Node, Op]:
        return {node: node.op for node in self.nodes if isinstance(node.op, kind)}

    @lazy
    def reads(self) -> frozenset[int]:
        return frozenset(load.slot for load in self.find(Part).values())

    @lazy
    def indexed(self) -> bool:
        return any(node.op is op.INDEX for node in self.nodes)

    @lazy
    def reductions(self) -> list[Node]:
        return list(self.find(Reduce))

    @lazy
    def fragments(self) -> Fragments | None:
        return next((term.fragments for term in self.find(CustomTerm).values()), None)

    @property
    def record(self) -> tuple[Running, ...]:
        return tuple(Running(x.accumulator, node.type) for node, x in self.find(Reduce).items())

    def record_bytes(self, of_sum: int) -> int:
        """Room for one of each accumulator, given the size of a sum's."""
        other = -(-self.fragments.output.itemsize // 16) * 16 if self.fragments else 16
        return sum(of_sum if x.accumulator is Accumulator.SUM else other for x in self.record)

    def moved_from(self, slot: int) -> int | None:
        """The slot whose loaded value is stored unchanged in this one, if there is one."""
        parts = [node.op for node in self.stores.get(slot, ())]
        if not parts or not isinstance(first := parts[0], Part):
            return None
        return first.slot if parts == [Part(first.slot, p) for p in range(len(parts))] else None

    def flops(self, level: Level) -> int:
        """Operations for each element or site. Adding a term to a sum counts as one."""
        arithmetic = sum(flops_of(node) for node in self.nodes if node.level == level)
        terms = [node.inputs[0] for node in (*self.reductions, *self.find(Fold))]
        return arithmetic + sum(max(term.level, Level.ELEMENT) == level for term in terms)


def flops_of(node: Node) -> int:
    return node.op.flops if isinstance(node.op, Operation) else 0
