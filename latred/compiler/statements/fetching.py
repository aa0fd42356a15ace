"""The statements of a program that fetches: loops, buffers, and runs of loads from any site.

Costly values are computed once, an array at a time. Cheap ones are had again wherever they are
needed, in place of being held.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Level, Node
from latred.compiler.scalars import nodes
from latred.compiler.scalars.nodes import INDEX, VOID, Load, Loop, is_value
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    Apart,
    Copy,
    Declare,
    Do,
    Fetch,
    Let,
    Repeat,
    Statement,
    Statements,
    Summand,
    variable_of,
)

_PIECE = 1000  # statements in a function of their own
_STRAIGHT = 3200  # statements that still go without
_WINDOW = 2000  # statements, within which a load is held in place of being fetched again

_CHEAP = Load, nodes.Buffered, nodes.Entry, nodes.Varies, nodes.Coordinate
_LIGHT = op.NEGATIVE, op.CAST  # which are cheap if their operand is
_NAMED = nodes.Count, nodes.Variable, nodes.Filled  # which need no statement


def fetching_statements(program: SiteProgram) -> Statements:
    late = {x for slot in program.late for x in program.stores.get(slot, ())}
    body = _Order(program, late).block(program.statements, set(), late)
    return [Repeat(program.outer_loop, body, in_any_order=True)] if program.outer_loop else body


class _Order:
    def __init__(self, program: SiteProgram, late: set[Node]) -> None:
        self.program, self.cheap, self.serials = program, set[Node](), itertools.count(1)
        for node in program.nodes:
            is_light = node.op in _LIGHT and node.inputs[0] in self.cheap
            if isinstance(node.op, _CHEAP) or is_light or node.level <= Level.UNIFORM:
                self.cheap.add(node)
        # A late statement may store a bare load, which must be made before any of them.
        stored = (x for node in late if isinstance(node.op, nodes.Put) for x in node.inputs)
        self.cheap -= {x for x in stored if x.level > Level.UNIFORM and x.type != INDEX}
        summands = (x for result in program.array_sums for x in program.terms[result])
        singly = (x for x in summands if isinstance(x.op, nodes.Deposit))
        self.summands = {node: k for k, node in enumerate(singly)}

    def needs(self, node: Node) -> Sequence[Node]:
        """What must be known before it. A loop needs all that is the same in each iteration."""
        if not isinstance(node.op, Loop):
            return node.inputs
        counters, inner, outer, pending = self.program.counters, set[Node](), [], list(node.inputs)
        while pending:
            if (x := pending.pop()) not in inner:
                inner.add(x)
                is_inside = node.op.counter in counters[x] or not counters[x] <= counters[node]
                if is_inside or x in self.cheap:
                    pending += x.inputs
                else:
                    outer.append(x)
        return sorted(outer, key=lambda x: x.number)

    def held(self, wanted: Sequence[Node]) -> list[Node]:
        """The nodes, with cheap ones replaced by what they are made of."""
        return [
            y
            for x in wanted
            for y in (self.held(x.inputs) if x in self.cheap and x.level > Level.UNIFORM else [x])
        ]

    def block(
        self,
        roots: Sequence[Node],
        known: set[Node],
        late: set[Node],
        nexts: Mapping[Node, Node] = {},
    ) -> list[Statement]:
        """`nexts` has the variables of a loop, and their values for the next iteration."""
        order = self._costly([*roots, *nexts.values()], known, late)
        known, loops = known | set(order), [x.op for x in order if isinstance(x.op, Loop)]
        variables = [Declare(variable_of(x), x.type) for loop in loops for x in loop.variables]
        if len(order) <= _STRAIGHT:
            return [*variables, *_Piece(self, order, known, nexts, {}).statements]
        pieces = [order[k : k + _PIECE] for k in range(0, len(order), _PIECE)]
        kept, rooms = self._kept(pieces, list(nexts.values()))
        made = (_Piece(self, x, known, nexts if x is pieces[-1] else {}, kept) for x in pieces)
        return [*variables, *rooms, *(Apart(piece.statements) for piece in made)]

    def _costly(self, roots: Sequence[Node], known: set[Node], late: set[Node]) -> list[Node]:
        """The costly nodes of one block, an array at a time. Late statements come after all."""
        needs: dict[Node, Sequence[Node]] = {}
        pending = list(roots)
        while pending:
            if (node := pending.pop()) not in needs and node not in known:
                needs[node] = self.needs(node)
                pending += needs[node]
        ranks, own = self.program.ranks, dict[Node, int]()
        for node in sorted(needs, key=lambda x: x.number):
            own[node] = ranks.get(node, max((own.get(x, 0) for x in needs[node]), default=0))
        statements = dict.fromkeys(x for x in roots if x.type == VOID)
        early = [x for x in needs if x not in self.cheap and x not in statements]
        if not any(x in self.summands for x in statements):  # which must come in their order
            early += [x for x in statements if isinstance(x.op, nodes.Deposit)]
        early.sort(key=lambda x: (own[x], x.number))
        held = (x for node in late & needs.keys() for x in needs[node] if x not in self.cheap)
        order, done = [], set(known)
        for root in [*early, *sorted(held, key=lambda x: x.number), *statements]:
            pending = [root]
            while pending:
                if missing := [x for x in needs.get(pending[-1], ()) if x not in done]:
                    pending += missing[::-1]
                elif (node := pending.pop()) not in done:
                    done.add(node)
                    order += [node] * (node not in self.cheap)
        return order

    def _kept(
        self, pieces: list[list[Node]], last: list[Node]
    ) -> tuple[dict[Node, str], list[Declare]]:
        """Room for the values that a later piece needs. It is free again after their last."""
        ends = dict.fromkeys(self.held(last), len(pieces) - 1)
        for k, piece in reversed([*enumerate(pieces)]):
            for x in self.held([x for node in piece for x in self.needs(node)]):
                ends.setdefault(x, k)
        name, kept, rooms = f"kept{next(self.serials)}", dict[Node, str](), dict[str, list[int]]()
        for k, piece in enumerate(pieces):
            free = {t: [n for n, end in enumerate(room) if end < k] for t, room in rooms.items()}
            for node in (x for x in piece if ends.get(x, k) > k and is_value(x)):
                room = rooms.setdefault(node.type, [])
                place = free[node.type].pop() if free.get(node.type) else len(room)
                room[place : place + 1] = [ends[node]]
                kept[node] = f"{name}_{[*rooms].index(node.type)}[{place}]"
        return kept, [Declare(f"{name}_{n}", t, len(rooms[t])) for n, t in enumerate(rooms)]


class _Piece:
    """Costly nodes in a row, each after the cheap values that it needs."""

    def __init__(
        self,
        order: _Order,
        costly: list[Node],
        known: set[Node],
        nexts: Mapping[Node, Node],
        kept: Mapping[Node, str],
    ) -> None:
        self._order, self._own, self._known, self._kept = order, set(costly), known, kept
        self._names: dict[Node, str] = {}  # of cheap values
        self._last_uses: dict[Node, int] = {}
        self._uses: dict[Node, list[int]] = {}  # the times at which each load is needed
        for now, needed in enumerate([*([*_operands(x), x] for x in costly), [*nexts.values()]]):
            for load in self._loads_in(needed):
                self._uses.setdefault(load, []).append(now)
        self._loads = {load.op: load for load in self._uses}
        self.statements: list[Statement] = []

        for self._now, node in enumerate(costly):
            self._compute(node)
            if node in kept:
                self.statements.append(Copy(kept[node], variable_of(node), is_new=False))
        self._now = len(costly)
        following = {x: self._name(value) for x, value in nexts.items()}
        self.statements += [Copy(f"next{x.number}", source) for x, source in following.items()]
        self.statements += [Copy(variable_of(x), f"next{x.number}", is_new=False) for x in nexts]

    def _loads_in(self, needed: Sequence[Node]) -> Iterator[Node]:
        for node in needed:
            if isinstance(node.op, Load):
                yield node
            elif node in self._order.cheap and node.op in _LIGHT:
                yield from self._loads_in(node.inputs)

    def _compute(self, node: Node) -> None:
        if isinstance(node.op, Load):  # one that is held for a late statement
            self._fetch(node.op)
            self.statements.append(Copy(variable_of(node), self._names[node]))
            return
        operands = [self._name(x) for x in _operands(node)]
        if isinstance(node.op, Loop):
            self._repeat(node, node.op, operands)
        elif isinstance(node.op, nodes.Final):
            self.statements.append(Copy(variable_of(node), variable_of(node.op.variable)))
        elif node in self._order.summands:
            self.statements.append(Summand(self._order.summands[node], *operands))
        elif not isinstance(node.op, _NAMED):
            is_let = is_value(node)
            made = Let(variable_of(node), node, operands) if is_let else Do(node, operands)
            self.statements.append(made)

    def _repeat(self, node: Node, loop: Loop, starts: list[str]) -> None:
        needed = dict.fromkeys(self._order.held(self._order.needs(node)))
        inherited = (x for x in needed if x in self._kept and x not in self._own)
        copies = [Copy(variable_of(x), self._kept[x]) for x in inherited]
        nexts = dict(zip(loop.variables, loop.nexts, strict=True))
        body = self._order.block(loop.statements, self._known | {*loop.variables}, set(), nexts)
        for variable, start in zip(loop.variables, starts, strict=True):
            self.statements.append(Copy(variable_of(variable), start, is_new=False))
        self.statements.append(Repeat(loop.counter, [*copies, *body], loop.is_shared))

    # Cheap values

    def _expiry(self, node: Node) -> int:
        """The last time at which it is still held."""
        return self._last_uses.get(node, -2 * _WINDOW) + _WINDOW

    def _name(self, node: Node) -> str:
        if node in self._order.cheap or (node in self._kept and node not in self._own):
            if self._expiry(node) < self._now:
                self._make(node)
            self._last_uses[node] = self._now
        is_named = node in self._names and node not in self._own
        return self._names[node] if is_named else variable_of(node)

    def _make(self, node: Node) -> None:
        if isinstance(node.op, Load) and node not in self._kept:
            self._fetch(node.op)
            return
        variable = f"c{next(self._order.serials)}"
        if node in self._kept:
            self.statements.append(Copy(variable, self._kept[node]))
        else:
            operands = [self._name(x) for x in _operands(node)]
            self.statements.append(Let(variable, node, operands))
        self._names[node] = variable

    def _fetch(self, wanted: Load) -> None:
        """Together with those of its neighbours that are needed soon."""

        def beside(real: int) -> Load:
            return Load(wanted.slot, wanted.offset, wanted.base, real)

        first, end = wanted.real, wanted.real + 1
        while self._is_due(beside(first - 1)):
            first -= 1
        while self._is_due(beside(end)):
            end += 1
        # A long run is cut evenly, and not within a complex number.
        runs = math.ceil((end - first) / self._order.program.schedule.longest_run)
        length = 2 * math.ceil((end - first) / runs / 2)
        first += (wanted.real - first) // length * length
        fetch = Fetch(
            variable=f"c{next(self._order.serials)}",
            type=self._loads[wanted].type,
            slot=wanted.slot,
            offset=wanted.offset,
            base=wanted.base,
            reals=range(first, min(end, first + length)),
        )
        self.statements.append(fetch)
        for k, load in enumerate(self._loads[beside(real)] for real in fetch.reals):
            self._names[load], self._last_uses[load] = f"{fetch.variable}[{k}]", self._now

    def _is_due(self, load: Load) -> bool:
        """Whether it is needed soon, and would not be held until then."""
        if (node := self._loads.get(load)) is None:
            return False
        due = next((use for use in self._uses[node] if use >= self._now), math.inf)
        return self._expiry(node) < due <= self._now + _WINDOW


def _operands(node: Node) -> Sequence[Node]:
    """The values that its own statement names."""
    if isinstance(node.op, Loop):
        return node.op.starts
    return () if node.level <= Level.UNIFORM else [x for x in node.inputs if is_value(x)]
