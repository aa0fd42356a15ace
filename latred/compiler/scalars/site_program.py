"""The program of a body that sees sites, and what it reads and writes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latred.compiler.arithmetic.nodes import FLOATS, Level, Node, Sums, reachable
from latred.compiler.arrays.overlap import Overlap
from latred.compiler.positions import Counter, Position, aligned, values_of
from latred.compiler.scalars.nodes import (
    Buffer,
    Coordinate,
    Count,
    Encode,
    Filled,
    Load,
    Loop,
    Matrices,
    Move,
    Put,
)
from latred.compiler.scalars.program import RUNNING_SUM, Program, Running, flops_of
from latred.compiler.schedule import Schedule
from latred.geometry.halo import Offset
from latred.lazy import lazy


class SlotRead(NamedTuple):
    slot: int
    offset: Offset
    reals: frozenset[int]


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteProgram(Program):
    """`stores` has each slot's statements, in the order in which the slots are stored, and `terms`
    has those of each reduction's node."""

    name: str
    schedule: Schedule
    terms: Mapping[Node, Sequence[Node]]
    counts: Mapping[Node, int]  # the terms that a site gives each
    offsets: Sequence[Offset]
    overlap: Overlap
    late: frozenset[int]  # the slots that are stored only once all else is known
    outer_loop: Counter | None  # if the statements are one iteration, which no other needs
    ranks: Mapping[Node, int]  # in which order to compute them
    pinned: frozenset[Node]  # additions that a GPU must not put off

    @lazy
    def statements(self) -> list[Node]:
        return [node for group in (*self.terms.values(), *self.stores.values()) for node in group]

    @lazy
    def nodes(self) -> list[Node]:
        return reachable([*self.statements, *self.results])

    @lazy
    def counters(self) -> dict[Node, frozenset[Counter]]:
        """Those of the loops that each node must lie in."""
        found: dict[Node, frozenset[Counter]] = {}
        for node in self.nodes:
            found[node] = frozenset[Counter]().union(*(found[x] for x in node.inputs))
            if isinstance(node.op, Count):
                found[node] |= {node.op.counter}
            elif isinstance(node.op, Loop):
                found[node] -= {node.op.counter}
        return found

    @lazy
    def array_sums(self) -> list[Node]:
        """The results that are arrays. With momenta, all results are."""
        return [node for node in self.terms if isinstance(node.op, Sums)]

    @lazy
    def summands(self) -> int:
        """Their real sums."""
        return sum(self.counts[node] for node in self.array_sums)

    def first_summand(self, result: Node) -> int:
        before = self.array_sums[: self.array_sums.index(result)]
        return sum(self.counts[node] for node in before)

    @property
    def record(self) -> tuple[Running, ...]:
        return super().record + (RUNNING_SUM,) * self.summands

    @lazy
    def slot_reads(self) -> dict[tuple[int, int], SlotRead]:
        """By slot and the number of the offset."""
        runs: dict[tuple[int, Position, Position], list[int]] = {}
        for load in self.find(Load).values():
            runs.setdefault((load.slot, load.offset, load.base), []).append(load.real)
        for codes in (move.codes for move in self.find(Move).values()):
            runs.setdefault((codes.slot, codes.offset, 0), []).extend(range(codes.reals))
        found: dict[tuple[int, int], set[int]] = {}
        for (slot, offset, base), reals in runs.items():
            offsets, bases = aligned(offset, base)[1]
            for number in np.unique(offsets).tolist():
                places = np.unique(bases[offsets == number])[:, None] + reals
                found.setdefault((slot, number), set()).update(places.ravel().tolist())
        return {k: SlotRead(k[0], self.offsets[k[1]], frozenset(found[k])) for k in sorted(found)}

    @lazy
    def has_varying_offsets(self) -> bool:
        return any(not isinstance(load.offset, int) for load in self.find(Load).values())

    @lazy
    def has_coordinates(self) -> bool:
        """Whether the body itself asks where its site is."""
        return bool(self.find(Coordinate))

    @lazy
    def reads(self) -> frozenset[int]:
        return frozenset(slot for slot, _ in self.slot_reads)

    @lazy
    def _stored(self) -> dict[int, set[int]]:
        found = {slot: set[int]() for slot in self.stores}
        for put in self.find(Put).values():
            places = np.unique(values_of(put.base))[:, None] + put.reals
            found[put.slot].update(places.ravel().tolist())
        for encode in self.find(Encode).values():
            found[encode.slot].update(range(encode.buffer.size))
        for move in self.find(Move).values():
            found[move.codes.target].update(range(move.codes.reals))
        return found

    def stored(self, slot: int) -> list[int]:
        return sorted(self._stored.get(slot, ()))

    def loaded(self, slot: int) -> list[int]:
        """The reals of a slot's site that any site reads."""
        return sorted(set().union(*(r.reals for r in self.slot_reads.values() if r.slot == slot)))

    @lazy
    def buffers(self) -> list[Buffer]:
        filled = (x.buffer for x in self.find(Filled).values())
        return [*filled, *(x.work for x in self.find(Matrices).values())]

    @lazy
    def buffered_reals(self) -> int:
        return sum(buffer.size for buffer in self.buffers)

    @lazy
    def site_flops(self) -> int:
        each = (math.prod(c.length for c in self.counters[x]) * _flops(x) for x in self.nodes)
        return sum(each) + sum(self.counts.values())


def _flops(node: Node) -> int:
    if isinstance(op := node.op, Matrices):
        columns = op.function.products * op.order + op.more_rows
        return int(columns * 2 * (op.parts * op.order) ** 2 * op.count)
    return flops_of(node) * (Level.UNIFORM < node.level < Level.RESULT and node.type in FLOATS)
