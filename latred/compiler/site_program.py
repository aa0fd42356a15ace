"""The program of a body that sees sites: its statements, and what they read and write."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.expansion import (
    MAX_OPERATIONS,
    Elements,
    Expansion,
    Sink,
    Steps,
    TooLong,
    check_length,
    moved,
)
from latred.compiler.graph import Array, in_order, use_counts
from latred.compiler.ir import FLOPS, Level, Node, Program, reachable
from latred.compiler.overlap import Overlap
from latred.compiler.positions import Counter, Position, aligned
from latred.compiler.rolling import cost_of, rolled
from latred.compiler.site_lowering import MAX_READS, SiteLowering, SlotSites
from latred.compiler.turns import as_turns
from latred.geometry.halo import Offset
from latred.lazy import lazy
from latred.storage.precision import MAX_SITE_REALS

_STRAIGHT_COST = 3000  # operations, past which loops are worth their price
_TERMS_AT_ONCE = 12
_WIDE = 24  # reals
MAX_BUFFERED_REALS = 1 << 20


class SlotRead(NamedTuple):
    slot: int
    offset: Offset
    reals: frozenset[int]


@dataclass(frozen=True, eq=False)
class SiteProgram(Program):
    """`stores` has each slot's statements, in the order in which the slots are stored, and `terms`
    those of each reduction's node.

    The kernel stages the sites of a short body that stays at its site. Any other `fetches` what
    it reads, a run at a time, and may have loops and buffers.
    """

    terms: Mapping[Node, Sequence[Node]] = field(default_factory=dict)
    counts: Mapping[Node, int] = field(default_factory=dict)  # the terms that a site gives each
    offsets: Sequence[Offset] = ()
    fetches: bool = False
    ranks: Mapping[Node, int] = field(default_factory=dict)  # in which order to compute them
    late: frozenset[int] = frozenset()  # the slots that are stored only once all else is known
    turn: Counter | None = None  # if the statements are one turn of a loop, which no other needs
    pinned: frozenset[Node] = frozenset()  # additions that a GPU must not put off
    name: str = ""
    overlap: Overlap = Overlap((), ())  # noqa: RUF009

    @lazy
    def statements(self) -> list[Node]:
        return [node for group in (*self.terms.values(), *self.stores.values()) for node in group]

    @lazy
    def nodes(self) -> list[Node]:
        return reachable([*self.statements, *(x for output in self.outputs for x in output.parts)])

    @lazy
    def counters(self) -> dict[Node, frozenset[Counter]]:
        """Those of the loops that each node must lie in."""
        found: dict[Node, frozenset[Counter]] = {}
        for node in self.nodes:
            inner = frozenset[Counter]().union(*(found[x] for x in node.inputs))
            if node.operation in ("counter", "loop"):
                inner = (
                    inner | {node.detail}
                    if node.operation == "counter"
                    else inner - {node.inputs[0].detail}
                )
            found[node] = inner
        return found

    @lazy
    def summands(self) -> int:
        """The real sums of the results that are arrays. With momenta, all results are."""
        return sum(count for node, count in self.counts.items() if node.operation == "sums")

    @property
    def term_types(self) -> list[str]:
        return super().term_types + ["double"] * self.summands

    def record_bytes(self, of_sum: int) -> int:
        return super().record_bytes(of_sum) + of_sum * self.summands

    @lazy
    def slot_reads(self) -> dict[tuple[int, int], SlotRead]:
        """By slot and the number of the offset."""
        firsts: dict[tuple[int, Position, Position], list[int]] = {}
        for node in self.find("load") + self.find("move") + self.find("codes"):
            slot, offset, first = node.detail[:3]
            reals = [first] if node.operation == "load" else range(first)
            firsts.setdefault((slot, offset, varying_part(node)), []).extend(reals)
        found: dict[tuple[int, int], set[int]] = {}
        for (slot, offset, base), reals_ in firsts.items():
            offsets, bases = aligned(offset, base)[1]
            for number in np.unique(offsets).tolist():
                places = np.unique(bases[offsets == number])[:, None] + reals_
                found.setdefault((slot, number), set()).update(places.ravel().tolist())
        return {k: SlotRead(k[0], self.offsets[k[1]], frozenset(found[k])) for k in sorted(found)}

    @lazy
    def has_varying_offsets(self) -> bool:
        return any(not isinstance(load.detail[1], int) for load in self.find("load"))

    @lazy
    def reads(self) -> frozenset[int]:
        return frozenset(slot for slot, _ in self.slot_reads)

    @lazy
    def _stored(self) -> dict[int, set[int]]:
        found = {slot: set[int]() for slot in self.stores}
        for node in self.find("put"):
            slot, first, count = node.detail
            bases = np.unique(aligned(varying_part(node))[1][0])
            found[slot].update((bases[:, None] + range(first, first + count)).ravel().tolist())
        for node in self.find("encode"):
            found[node.detail].update(range(node.inputs[0].detail.size))
        for node in self.find("move") + self.find("codes"):
            found[node.detail[3]].update(range(node.detail[2]))
        return found

    def stored(self, slot: int) -> list[int]:
        return sorted(self._stored.get(slot, ()))

    def loaded(self, slot: int) -> list[int]:
        """The reals of a slot's site that any site reads."""
        return sorted(set().union(*(r.reals for r in self.slot_reads.values() if r.slot == slot)))

    @lazy
    def buffers(self) -> list[Any]:
        work = (node.detail[1] for node in self.find("matrices"))
        return [*(node.detail for node in self.find("filled")), *work]

    @lazy
    def site_flops(self) -> int:
        def flops(node: Node) -> int:
            if node.operation == "matrices":
                return _matrix_flops(node)
            is_counted = Level.UNIFORM < node.level < Level.RESULT and node.type in (
                "float",
                "double",
            )
            return FLOPS.get(node.operation, 0) * is_counted

        turns = (math.prod(c.turns for c in self.counters[node]) for node in self.nodes)
        return sum(n * flops(node) for n, node in zip(turns, self.nodes, strict=True)) + sum(
            self.counts.values()
        )


def varying_part(node: Node) -> Position:
    """Of the position that a node reads or writes."""
    return next((x.detail for x in node.inputs if x.operation == "position"), 0)


def _matrix_flops(node: Node) -> int:
    """Without the squarings of an exponential, whose number depends on the values."""
    *_, function, order, parts = node.detail
    products = {"exponential": 9, "inverse": 1.5, "determinant": 1 / 3}[function]
    return int(products * 2 * parts * order * node.inputs[0].detail.size)


def site_program(
    name: str,
    lowering: SiteLowering,
    slots: Sequence[SlotSites],
    values: Mapping[int, Array],
    shell: Program,
) -> SiteProgram:
    """Spell out the value of each slot that is stored, and the terms of the outputs' reductions."""
    graph, outputs = lowering.graph, shell.outputs
    results = [x for x in reachable(p for o in outputs for p in o.parts) if x.operation == "reduce"]
    results += [part for output in outputs for part in output.parts if part.operation == "sums"]
    results = list(dict.fromkeys(results))
    roots = [*(lowering.terms[node] for node in results), *values.values()]
    arrays = in_order(roots)
    is_long = cost_of(roots) > _STRAIGHT_COST or any(
        x.size * x.parts > MAX_SITE_REALS for x in arrays
    )
    fetches = is_long or lowering.has_shift or any(slot.halves for slot in slots)
    fetches = fetches or any(x.operation == "matrices" for x in arrays)
    roots = rolled(graph, roots) if is_long else roots
    stored = dict(zip(values, roots[len(results) :], strict=True))
    overlap = Overlap(slots, stored)
    turn, is_plain = None, not any(slots[k].is_fixed for k in stored)
    if is_plain and not results and (found_turns := as_turns(graph, stored, overlap)):
        turn, stored = found_turns
        roots = list(stored.values())
    try:
        check_length(roots)
        builder = _Builder(lowering, slots, roots, stored, overlap, fetches, is_long, turn)
        terms = {node: builder.terms(node, x) for node, x in zip(results, roots, strict=False)}
        stores = {slot: found for slot in values if (found := tuple(builder.stores(slot)))}
        if fetches:
            stores = {slot: stores[slot] for slot in sorted(stores, key=builder.lateness)}
    except TooLong:
        raise ValueError(
            f"{name}: a fusion may take {MAX_OPERATIONS} operations a site, beside those that "
            "repeat. Split it."
        ) from None
    counts = {node: x.size * x.parts for node, x in zip(results, roots, strict=False)}
    program = SiteProgram(
        *(shell.work, shell.parts, True, shell.coefficients, stores, outputs, shell.has_momenta),
        *(terms, counts, graph.offsets, fetches, builder.ranks(roots), frozenset(builder.late)),
        *(turn, builder.wide_additions(), name, overlap),
    )
    if len(program.slot_reads) > MAX_READS:
        raise ValueError(f"{name}: a fusion may read {MAX_READS} sites from each. Split it.")
    if sum(buffer.size for buffer in program.buffers) > MAX_BUFFERED_REALS:
        raise ValueError(f"{name}: a fusion may keep {MAX_BUFFERED_REALS} reals a site. Split it.")
    return program


class _Builder:
    def __init__(
        self,
        lowering: SiteLowering,
        slots: Sequence[SlotSites],
        roots: list[Array],
        values: dict[int, Array],
        overlap: Overlap,
        fetches: bool,
        loops: bool,
        turn: Counter | None,
    ) -> None:
        self._graph, self._slots, self._values, self._fetches = (
            lowering.graph,
            slots,
            values,
            fetches,
        )
        self._expansion, self._node = Expansion(self._graph, loops), lowering.graph.scalar.node
        self._uses, self._turn = use_counts(roots), turn
        self._needed = {slot: in_order([value]) for slot, value in values.items()}
        self._overlap = overlap
        # For each slot's value, the slots whose stores would change it.
        self._changed_by = {
            slot: {other for array in needed for other in overlap.changing(array)}
            for slot, needed in self._needed.items()
        }
        self.late = set[int]().union(*self._changed_by.values())
        self._in_place = set[int]()

    def lateness(self, slot: int) -> int:
        """A loop that works in place still loads as it stores, so it is the first to be late."""
        return (slot in self.late) + (slot in self.late - self._in_place)

    def terms(self, result: Node, array: Array) -> list[Node]:
        def deposit(elements: Elements) -> list[Node]:
            nodes = [part for _, number in elements for part in number]
            step = _TERMS_AT_ONCE if result.operation == "reduce" else 1
            return [
                self._node(
                    "deposit",
                    *nodes[k : k + step],
                    type="void",
                    level=Level.ELEMENT,
                    detail=(result, elements[0][0], k),
                )
                for k in range(0, len(nodes), step)
            ]

        def spelled_out() -> Steps[list[Node]]:
            elements = Elements()
            for k in range(array.size):
                elements.append((k, (yield array, k)))
            return deposit(elements)

        is_array = result.operation == "sums"  # each of whose sums has registers of its own
        return self._expansion.run(
            spelled_out() if is_array else self._expansion.each(array, deposit)
        )

    def stores(self, number: int) -> list[Node]:
        slot, value, expansion = self._slots[number], self._values[number], self._expansion
        traits: dict[str, Any] = {"type": "void", "level": Level.ELEMENT}
        if self._turn:
            sink = moved(
                self._putter(number), np.arange(value.size), self._turn.position * value.size
            )
            value = expansion.run(expansion.settled(value)) if number in self.late else value
            return expansion.run(expansion.each(value, sink))
        loaded = self._graph.load(number, value.size, slot.parts)
        if value is loaded:
            return []
        if slot.is_fixed and self._fetches:  # the site is encoded as a whole, or moved as it is
            if value.operation == "load" and self._slots[value.detail.slot][:4] == slot[:4]:
                detail = *value.detail, slot.reals, number
                if not self._overlap.changing(value):
                    return [self._node("move", **traits, detail=detail)]
                type = f"typename Site::template Codes<{number}>"
                codes = self._node("codes", type=type, level=Level.ELEMENT, detail=detail)
                return [self._node("put_codes", codes, **traits, detail=number)]
            return [
                self._node(
                    "encode", expansion.run(expansion.filled(value)), **traits, detail=number
                )
            ]

        pieces, statements = [(np.arange(value.size), value)], []
        if value.operation == "gather" and len(value.inputs) > 1 and not slot.is_fixed:
            pieces = expansion.pieces(value) if self._fetches else pieces
        for places, piece in pieces:
            if piece is self._graph.gather([loaded], places) and not slot.is_fixed:
                continue
            sink = moved(self._putter(number), places)
            if number not in self.late and piece.operation == "map" and self._uses[piece] == 1:
                statements += expansion.run(expansion.turn_by_turn(piece, sink))
                continue
            if number in self.late and self._is_in_place(number, piece):
                self._in_place.update([number] * bool(expansion.width(piece)))
            elif number in self.late:
                piece = expansion.run(expansion.settled(piece))
            statements += expansion.run(expansion.each(piece, sink))
        return statements

    def _is_in_place(self, number: int, piece: Array) -> bool:
        """Whether all that is needed of the slot is the very element that is being stored."""
        if any(number in slots for other, slots in self._changed_by.items() if other != number):
            return False
        if piece is not self._values[number]:
            return False
        own = {x for x in self._needed[number] if number in self._overlap.changing(x)}
        for array in self._needed[number]:
            if own.intersection(array.inputs):
                if not array.is_elementwise or array.size != piece.size:
                    return False
                own.add(array)
        return True

    def _putter(self, slot: int) -> Sink:
        def put(elements: Elements) -> list[Node]:
            reals = []
            for at, number in elements:
                inputs, first = self._expansion.position(at * len(number))
                reals += [(inputs, first + p, x) for p, x in enumerate(number)]
            changed = [
                (i, k, x)
                for i, k, x in reals
                if i or x.operation != "load" or x.detail != (slot, 0, k)
            ]
            reals = reals if changed and self._slots[slot].is_fixed else changed
            statements = []
            for (inputs, _), run in itertools.groupby(
                enumerate(reals), lambda r: (r[1][0], r[1][1] - r[0])
            ):
                _, (first, *_), nodes = zip(*(real for _, real in run), strict=True)
                traits: dict[str, Any] = {"type": "void", "level": Level.ELEMENT}
                statements.append(
                    self._node("put", *nodes, *inputs, **traits, detail=(slot, first, len(nodes)))
                )
            return statements

        return put

    def ranks(self, roots: list[Array]) -> dict[Node, int]:
        """An array at a time, and of two inputs the costlier first, so that few values are held."""
        weights: dict[Array, int] = {}
        for array in in_order(roots):
            weights[array] = min(1 << 60, array.cost + sum(weights[x] for x in array.inputs))
        order, pending, seen = dict[Array, int](), roots[::-1], set[Array]()
        while pending:
            if (array := pending[-1]) in seen:
                order.setdefault(pending.pop(), len(order))
            else:
                seen.add(array)
                pending += sorted(
                    (x for x in array.inputs[::-1] if x not in seen), key=weights.__getitem__
                )
        makers = self._expansion.makers
        nodes = self._graph.scalar.made
        return {nodes[k]: order[array] for k, array in makers.items() if array in order}

    def wide_additions(self) -> frozenset[Node]:
        """Put off, these would spill their terms. Narrow ones may wait, and let loads go first."""
        nodes, makers = self._graph.scalar.made, self._expansion.makers
        wide = (nodes[k] for k, array in makers.items() if array.size * array.parts >= _WIDE)
        return frozenset(node for node in wide if node.operation == "add")
