"""Spelling a body out: the statements that store each slot, and that hand over each sum's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Node, Sums
from latred.compiler.arrays import nodes as arrays
from latred.compiler.arrays.body import Body
from latred.compiler.arrays.lowering import TOO_MANY_READS
from latred.compiler.arrays.nodes import Array, Map, in_order, use_counts, weights_of
from latred.compiler.limits import MAX_BUFFERED_REALS, MAX_OPERATIONS, MAX_READS
from latred.compiler.positions import Position
from latred.compiler.scalars.expansion import Expansion, buffer_of, moved
from latred.compiler.scalars.nodes import Codes, Deposit, Encode, Load, Move, Put, Tally
from latred.compiler.scalars.sharing import SharedExpansion
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.scalars.summing import check_length
from latred.compiler.scalars.walk import Elements, Sink, Steps, TooLong
from latred.compiler.schedule import Schedule

_TERMS_AT_ONCE = 12
_WIDE = 24  # reals


def site_program(body: Body, schedule: Schedule) -> SiteProgram:
    try:
        program = _Builder(body, schedule).program()
    except TooLong:
        raise ValueError(
            f"{body.name}: a fusion may take {MAX_OPERATIONS} operations a site, beside those that "
            "repeat. Split it."
        ) from None
    if len(program.slot_reads) > MAX_READS:
        raise ValueError(f"{body.name}: {TOO_MANY_READS}.")
    if program.buffered_reals > MAX_BUFFERED_REALS:
        cause = f"a fusion may keep {MAX_BUFFERED_REALS} reals a site"
        raise ValueError(f"{body.name}: {cause}. Split it.")
    return program


class _Real(NamedTuple):
    """One that is to be stored. `inputs` has the node of any base."""

    value: Node
    base: Position
    inputs: list[Node]
    place: int


class _Builder:
    def __init__(self, body: Body, schedule: Schedule) -> None:
        self._is_short = body.outline.may_be_staged
        body = body.with_loops(schedule)
        check_length(body.roots)
        self._body, self._schedule = body, schedule
        self._expansion = (
            SharedExpansion(body.graph, schedule.shared_bytes, body.roots)
            if schedule.shared_bytes
            else Expansion(body.graph, schedule.has_loops)
        )
        self._node, self._run = self._expansion.node, self._expansion.run
        self._uses = use_counts(body.roots)
        self._needed = {slot: in_order([value]) for slot, value in body.stored.items()}
        # For each slot's value, the slots whose stores would change it.
        self._changed_by = {
            slot: {other for array in needed for other in body.overlap.changing(array)}
            for slot, needed in self._needed.items()
        }
        self._late = frozenset[int]().union(*self._changed_by.values())
        self._loops_in_place = set[int]()

    def program(self) -> SiteProgram:
        body = self._body
        terms = {node: self._terms(node, array) for node, array in body.terms.items()}
        stores = {slot: found for slot in body.stored if (found := tuple(self._stores(slot)))}
        order = sorted(stores, key=self._lateness) if self._schedule.fetches else stores
        return SiteProgram(
            name=body.name,
            schedule=self._schedule,
            work=body.kind.call.work,
            parts=body.kind.call.parts,
            by_site=True,
            coefficients=body.coefficients,
            outputs=body.outputs,
            has_momenta=bool(body.kind.phased_sites),
            stores={slot: stores[slot] for slot in order},
            terms=terms,
            counts={node: array.size * array.parts for node, array in body.terms.items()},
            offsets=body.graph.offsets,
            overlap=body.overlap,
            late=self._late,
            outer_loop=body.outer_loop,
            ranks=self._ranks(),
            pinned=self._wide_additions(),
        )

    def _terms(self, result: Node, array: Array) -> list[Node]:
        is_array = isinstance(result.op, Sums)  # each of whose sums has registers of its own

        def deposit(elements: Elements) -> list[Node]:
            nodes = [part for _, number in elements for part in number]
            step = 1 if is_array else _TERMS_AT_ONCE
            # Terms that are the same in each iteration of a loop must still count in each.
            loop = self._expansion.position(elements[0][0])[1] if elements else []
            return [
                self._node(Deposit(result, (elements[0][0], k)), *nodes[k : k + step], *loop)
                for k in range(0, len(nodes), step)
            ]

        def spelled_out() -> Steps[list[Node]]:
            elements = Elements()
            for k in range(array.size):
                elements.append((k, (yield array, k)))
            return deposit(elements)

        if is_array and self._schedule.shared_bytes:
            filled = self._run(self._expansion.filled(array))
            return [self._node(Tally(result, buffer_of(array)), filled)]
        return self._run(spelled_out() if is_array else self._expansion.each(array, deposit))

    # Stores

    def _lateness(self, slot: int) -> int:
        """A loop that works in place still loads as it stores, so it is the first to be late."""
        return (slot in self._late) + (slot in self._late - self._loops_in_place)

    def _stores(self, slot: int) -> Iterator[Node]:
        body, expansion, put = self._body, self._expansion, self._putter(slot)
        value, is_fixed, is_late = body.stored[slot], body.slots[slot].is_fixed, slot in self._late
        if body.outer_loop:
            sink = moved(put, np.arange(value.size), body.outer_loop.position * value.size)
            value = self._run(expansion.settled(value)) if is_late else value
            yield from self._run(expansion.each(value, sink))
            return
        loaded = body.graph.load(slot, value.size, body.slots[slot].parts)
        if value is loaded:
            return
        if is_fixed and self._schedule.fetches:
            yield from self._whole_site(slot, value)
            return
        whole = [(np.arange(value.size), value)]
        for places, piece in expansion.pieces(value) if self._schedule.fetches else whole:
            if piece is body.graph.gather([loaded], places) and not is_fixed:
                continue
            sink = moved(put, places)
            if not is_late and isinstance(piece.op, Map) and self._uses[piece] == 1:
                yield from self._run(expansion.by_iteration(piece, piece.op, sink))
                continue
            if is_late and not self._is_in_place(slot, piece):
                piece = self._run(expansion.settled(piece))
            elif is_late and expansion.width(piece):
                self._loops_in_place.add(slot)
            yield from self._run(expansion.each(piece, sink))

    def _whole_site(self, slot: int, value: Array) -> list[Node]:
        """A fixed-point site is encoded as a whole, or moved as it is.

        A staged site cannot be moved, and is left alone if no number of it changes. So a body that
        may be staged does the same when it is not.
        """
        slots, load = self._body.slots, value.op
        straight = Expansion(self._body.graph, loops=False)
        if self._is_short and not straight.run(straight.each(value, self._putter(slot))):
            return []
        if (
            self._is_short
            or not isinstance(load, arrays.Load)
            or not slots[load.slot].is_stored_as(slots[slot])
        ):
            filled = self._run(self._expansion.filled(value))
            return [self._node(Encode(slot, buffer_of(value)), filled)]
        codes = Codes(load.slot, load.offset, slots[slot].reals, slot)
        if not self._body.overlap.changing(value):
            return [self._node(Move(codes))]
        held = self._node(codes, type=f"typename Site::template Codes<{slot}>")
        return [self._node(Move(codes), held)]

    def _is_in_place(self, slot: int, piece: Array) -> bool:
        """Whether all that is needed of the slot is the very element that is being stored."""
        if any(slot in slots for other, slots in self._changed_by.items() if other != slot):
            return False
        if piece is not self._body.stored[slot]:
            return False
        own = {x for x in self._needed[slot] if slot in self._body.overlap.changing(x)}
        for array in self._needed[slot]:
            if own.intersection(array.inputs):
                if not array.is_elementwise or array.size != piece.size:
                    return False
                own.add(array)
        return True

    def _putter(self, slot: int) -> Sink:
        def put(elements: Elements) -> list[Node]:
            reals = [
                _Real(value, base, inputs, place)
                for at, number in elements
                for base, inputs, first in [self._expansion.position(at * len(number))]
                for place, value in enumerate(number, first)
            ]
            changed = [x for x in reals if x.inputs or x.value.op != Load(slot, 0, 0, x.place)]
            reals = reals if changed and self._body.slots[slot].is_fixed else changed
            runs = itertools.groupby(enumerate(reals), lambda x: (x[1].base, x[1].place - x[0]))
            return [self._put(slot, [real for _, real in run]) for _, run in runs]

        return put

    def _put(self, slot: int, run: list[_Real]) -> Node:
        put = Put(slot, run[0].base, range(run[0].place, run[-1].place + 1))
        return self._node(put, *(real.value for real in run), *run[0].inputs)

    # Hints for the order of the statements

    def _ranks(self) -> dict[Node, int]:
        """An array at a time, and of two inputs the costlier first, so that few values are held."""
        weights = weights_of(in_order(self._body.roots))
        order, pending, seen = dict[Array, int](), self._body.roots[::-1], set[Array]()
        while pending:
            if (array := pending[-1]) in seen:
                order.setdefault(pending.pop(), len(order))
            else:
                seen.add(array)
                unseen = (x for x in array.inputs[::-1] if x not in seen)
                pending += sorted(unseen, key=weights.__getitem__)
        return {node: order[x] for node, x in self._expansion.makers.items() if x in order}

    def _wide_additions(self) -> frozenset[Node]:
        """Put off, these would spill their terms. Narrow ones may wait, and let loads go first."""
        made = self._expansion.makers.items()
        return frozenset(
            node for node, x in made if node.op is op.ADD and x.size * x.parts >= _WIDE
        )
