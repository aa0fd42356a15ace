"""The statements of a program that fetches: loops, buffers, and runs of loads from any site.

They work on `Wide` values, which have a lane for each of the sites that a thread takes at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.expansion import Buffer
from latred.compiler.ir import Level, Node, reachable
from latred.compiler.overlap import Access, Repeated
from latred.compiler.positions import (
    Counter,
    Position,
    formula,
    looked_up,
    split,
    values_of,
)
from latred.compiler.printer import braced, expression_of, literal
from latred.compiler.site_program import SiteProgram, varying_part

_PIECE = 1000  # statements in a function of their own: compile time grows with their square
_STRAIGHT = 3200  # statements that still go without
_WINDOW = 2000  # statements, within which a load is held in place of being fetched again
LONGEST_RUN = 24  # reals, that are fetched or stored at once
TRAYS = 2  # runs that may be on their way

# These are had again wherever they are needed, in place of being held.
_CHEAP = frozenset(("load", "buffered", "entry", "position", "coordinate"))
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LONG_FUNCTIONS = (
    "exp_times",
    "logarithm_of",
    "sine",
    "cosine",
    "angle_of",
    "floor_remainder",
    "floor_quotient",
)
_NAMED = ("counter", "carried", "filled")  # which need no statement


class _Fetch(NamedTuple):
    what: str
    where: str
    variable: str


def _with_requests(lines: list[str | _Fetch]) -> Iterator[str]:
    """Each run is asked for as soon as a tray is free, but not across a loop or a store."""

    def uses_trays(line: str | _Fetch) -> bool:
        return isinstance(line, str) and ("put<" in line or "request<" in line)

    for _, group in groupby(lines, uses_trays):
        stretch, taken = list(group), 0
        fetches = (line for line in stretch if isinstance(line, _Fetch))
        requests = [
            f"site.template request<{x.what}>({x.where}, {k % TRAYS});"
            for k, x in enumerate(fetches)
        ]
        for line in stretch:
            if isinstance(line, str):
                yield line
                continue
            yield from requests[: TRAYS * (taken == 0)]
            later, tray = min(TRAYS, len(requests) - taken) - 1, taken % TRAYS
            what, where, variable = line
            yield f"site.template fetch<{what}, {later}>({where}, {tray}, {variable});"
            yield from requests[taken + TRAYS : taken + TRAYS + 1]
            taken += 1


class LoopPrinter:
    """`tables` are the declarations that the `lines` need, at namespace scope."""

    def __init__(self, program: SiteProgram) -> None:
        self._program, self._counters = program, program.counters
        self._places: dict[tuple[int, ...], str] = {}
        self._constants: dict[Any, tuple[str, str]] = {}
        self._reads = {key: number for number, key in enumerate(program.slot_reads)}
        self._cheap = set[Node]()
        for node in program.nodes:
            is_light = node.operation in ("negate", "cast") and node.inputs[0] in self._cheap
            if node.operation in _CHEAP or is_light or node.level <= Level.UNIFORM:
                self._cheap.add(node)
        summands = [
            x for result, xs in program.terms.items() if result.operation == "sums" for x in xs
        ]
        self._summands = {node: k for k, node in enumerate(summands)}
        self._indices: dict[Counter, int] = {}
        self._serial = 0
        self._accesses: list[Access | Repeated] = []  # of the block that is being printed

        late = {x for slot in program.late for x in program.stores.get(slot, ())}
        # A late statement may store a bare load, which must be made before any of them.
        stored = (x for node in late if node.operation == "put" for x in node.inputs)
        self._cheap -= {x for x in stored if x.level > Level.UNIFORM and x.type != "int"}
        body = self._block(program.statements, set(), late)
        if turn := program.turn:
            self._accesses, i = [Repeated(turn, self._accesses, True)], self._index(turn)
            header = f"for (int {i} = site.first_turn(); {i} < {turn.turns}; {i} += Site::team)"
            body = ["LATRED_NO_UNROLL", *braced(header, ["site.look_ahead();", *body])]
        program.overlap.check_order(program.name, self._accesses)
        self.lines = ["using Lanes = typename Site::Lanes;", *self._buffers(), *body]
        self.tables = [
            f"LATRED_TABLE int {name}[] = {{{', '.join(map(str, values))}}};"
            for values, name in self._places.items()
        ]
        for table, (name, type) in self._constants.items():
            entries = ", ".join(literal(x, type) for x in table.values.tolist())
            if type == "double" and not np.isfinite(table.values).all():  # which have no literal
                bits = table.values.astype(float).view(np.uint64).tolist()
                type, entries = "u64", ", ".join(f"{x}ull" for x in bits)
            self.tables.append(f"LATRED_TABLE {type} {name}[] = {{{entries}}};")

    def _buffers(self) -> Iterator[str]:
        start = 0
        for buffer in self._program.buffers:
            type = f"typename Site::template Buffer<{buffer.type}, {start}, {buffer.size}>"
            yield f"{type} {self._named(buffer)}{{site}};"
            start += buffer.size

    def _named(self, buffer: Buffer) -> str:
        return f"b{buffer.number}" if buffer.number >= 0 else f"work{-buffer.number}"

    # The order of the statements

    def _needs(self, node: Node) -> Sequence[Node]:
        """What must be known before it. A loop needs all that is the same in each of its turns."""
        if node.operation != "loop":
            return node.inputs
        counter, inner, outer, pending = node.inputs[0].detail, set[Node](), [], list(node.inputs)
        while pending:
            if (x := pending.pop()) not in inner:
                inner.add(x)
                is_inside = (
                    counter in self._counters[x]
                    or not self._counters[x] <= self._counters[node]
                    or x in self._cheap
                )
                pending += x.inputs * is_inside
                outer += [x] * (not is_inside)
        return sorted(outer, key=lambda x: x.number)

    def _ordered(self, roots: Sequence[Node], known: set[Node], late: set[Node]) -> list[Node]:
        """The costly nodes of one block, an array at a time. Late statements come after all."""
        needs: dict[Node, Sequence[Node]] = {}
        pending = list(roots)
        while pending:
            if (node := pending.pop()) not in needs and node not in known:
                needs[node] = self._needs(node)
                pending += needs[node]
        ranks, own = self._program.ranks, dict[Node, int]()
        for node in sorted(needs, key=lambda x: x.number):
            own[node] = ranks.get(node, max((own.get(x, 0) for x in needs[node]), default=0))
        statements = [x for x in roots if x.type == "void"]
        early = [x for x in needs if x not in self._cheap and x not in statements]
        if not any(x in self._summands for x in statements):  # which must come in their order
            early += [x for x in statements if x.operation == "deposit"]
        held = sorted(
            (x for node in late & needs.keys() for x in needs[node] if x not in self._cheap),
            key=lambda x: x.number,
        )
        order, done = [], set(known)
        for root in [*sorted(early, key=lambda x: (own[x], x.number)), *held, *statements]:
            pending = [root]
            while pending:
                if missing := [x for x in needs.get(pending[-1], ()) if x not in done]:
                    pending += missing[::-1]
                elif (node := pending.pop()) not in done:
                    done.add(node)
                    order += [node] * (node not in self._cheap)
        return order

    def _block(
        self,
        roots: Sequence[Node],
        known: set[Node],
        late: set[Node],
        ending: Sequence[tuple[Node, Node]] = (),
    ) -> list[str]:
        """`ending` has the variables of a loop, and their values for the next turn."""
        order = self._ordered([*roots, *(value for _, value in ending)], known, late)
        known, loops = known | set(order), [node for node in order if node.operation == "loop"]
        variables = [
            f"{_wide(x.type)} v{x.number};"
            for loop in loops
            for x in loop.inputs[1 : 1 + loop.detail]
        ]
        size = len(order) if len(order) <= _STRAIGHT else _PIECE
        pieces = [order[k : k + size] for k in range(0, len(order), size or 1)] or [[]]
        if len(pieces) == 1:
            return variables + self._piece(order, known, ending, {})

        kept, declarations = self._kept(pieces, [value for _, value in ending])
        lines = []
        for piece in pieces:
            inside = self._piece(piece, known, ending if piece is pieces[-1] else (), kept)
            lines += ["Lanes::run_apart([&] {", *(f"  {line}" for line in inside), "});"]
        return variables + declarations + lines

    def _kept(
        self, pieces: list[list[Node]], last: list[Node]
    ) -> tuple[dict[Node, str], list[str]]:
        """Room for the values that a later piece needs. It is free again after their last."""
        ends = dict.fromkeys(self._held(last), len(pieces) - 1)
        for k, piece in reversed([*enumerate(pieces)]):
            for x in self._held([x for node in piece for x in self._needs(node)]):
                ends.setdefault(x, k)
        self._serial += 1
        kept, rooms = dict[Node, str](), dict[str, list[int]]()
        for k, piece in enumerate(pieces):
            free = {
                type: [n for n, end in enumerate(room) if end < k] for type, room in rooms.items()
            }
            for node in (x for x in piece if ends.get(x, k) > k and x.type not in ("void", "int")):
                room = rooms.setdefault(node.type, [])
                place = free[node.type].pop() if free.get(node.type) else len(room)
                room[place : place + 1] = [ends[node]]
                kept[node] = f"kept{self._serial}_{[*rooms].index(node.type)}[{place}]"
        return kept, [
            f"{_wide(type)} kept{self._serial}_{n}[{len(room)}];"
            for n, (type, room) in enumerate(rooms.items())
        ]

    def _held(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes, with cheap ones replaced by what they are made of."""
        return [
            y
            for x in nodes
            for y in (self._held(x.inputs) if x in self._cheap and x.level > Level.UNIFORM else [x])
        ]

    def _piece(
        self,
        order: list[Node],
        known: set[Node],
        ending: Sequence[tuple[Node, Node]],
        kept: dict[Node, str],
    ) -> list[str]:
        """Statements in a row, each after the cheap values that it needs."""
        needs = [self._operands(node) for node in order] + [[value for _, value in ending]]
        uses: dict[Node, list[int]] = {}  # the statements that need each load, the last first
        for k in reversed(range(len(needs))):
            for load in self._loads_in([*needs[k], *order[k : k + 1]]):
                uses.setdefault(load, []).append(k)
        siblings = {(_run_of(load), load.detail[2]): load for load in uses}
        names: dict[Node, tuple[str, int]] = {}  # of cheap values, with the time of their last use
        lines, own = list[str | _Fetch](), set(order)

        def name(node: Node, now: int) -> str:
            if node in self._cheap or (node in kept and node not in own):
                if now - names.get(node, ("", -2 * _WINDOW))[1] > _WINDOW:
                    make(node, now)
                names[node] = names[node][0], now
            return names[node][0] if node in names and node not in own else f"v{node.number}"

        def make(node: Node, now: int) -> None:
            self._serial += 1
            variable = f"c{self._serial}"
            if node.operation == "load" and node not in kept:
                return fetch(node, now, variable)
            text = kept.get(node) or self._expression(
                node, [name(x, now) for x in self._operands(node)]
            )
            lines.append(f"const auto {variable} = {text};")
            names[node] = variable, now
            return None

        def fetch(load: Node, now: int, variable: str) -> None:
            def is_due(k: int) -> bool:
                """Whether it is needed soon, and would not be held until then."""
                if (other := siblings.get((_run_of(load), k))) is None:
                    return False
                due = min((use for use in uses[other] if use >= now), default=math.inf)
                return names.get(other, ("", -2 * _WINDOW))[1] + _WINDOW < due <= now + _WINDOW

            slot, offset, wanted = load.detail
            first, end = wanted, wanted + 1
            while is_due(first - 1):
                first -= 1
            while is_due(end):
                end += 1
            # A long run is cut evenly, and not within a complex number.
            length = 2 * math.ceil((end - first) / math.ceil((end - first) / LONGEST_RUN) / 2)
            first += (wanted - first) // length * length
            end = min(end, first + length)
            alignment, position = self._where(varying_part(load), first)
            self._accesses.append(Access(slot, offset, varying_part(load), range(first, end)))
            lines.append(f"{_wide(load.type)} {variable}[{end - first}];")
            where = f"{self._read(slot, offset)}, {position}"
            lines.append(_Fetch(f"{slot}, {end - first}, {alignment}", where, variable))
            for k in range(first, end):
                names[siblings[_run_of(load), k]] = f"{variable}[{k - first}]", now

        for now, node in enumerate(order):
            if node.operation == "load":  # one that is held for a late statement
                self._serial += 1
                fetch(node, now, f"c{self._serial}")
                lines.append(f"const auto v{node.number} = {names[node][0]};")
            else:
                operands = [name(x, now) for x in needs[now]]
                if node.operation == "loop":
                    inherited = [
                        x for x in self._held(self._needs(node)) if x in kept and x not in own
                    ]
                    copies = [
                        f"const auto v{x.number} = {kept[x]};" for x in dict.fromkeys(inherited)
                    ]
                    lines += self._loop(node, operands, known, copies)
                else:
                    lines += self._statement(node, operands)
            lines += [f"{kept[node]} = v{node.number};"] if node in kept else []
        following = [name(value, len(order)) for _, value in ending]
        lines += [
            f"const auto next{x.number} = {text};"
            for (x, _), text in zip(ending, following, strict=True)
        ]
        return [*_with_requests(lines), *(f"v{x.number} = next{x.number};" for x, _ in ending)]

    def _operands(self, node: Node) -> Sequence[Node]:
        """The values that its own text names."""
        if node.operation == "loop":
            return node.inputs[1 + node.detail : 1 + 2 * node.detail]
        return (
            ()
            if node.level <= Level.UNIFORM
            else [x for x in node.inputs if x.type not in ("void", "int")]
        )

    def _loads_in(self, nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            if node.operation == "load":
                yield node
            elif node in self._cheap and node.operation in ("negate", "cast"):
                yield from self._loads_in(node.inputs)

    # Their text

    def _loop(
        self, loop: Node, starts: list[str], known: set[Node], copies: list[str]
    ) -> list[str]:
        counter, count = loop.inputs[0].detail, loop.detail
        carried, following = loop.inputs[1 : 1 + count], loop.inputs[1 + 2 * count : 1 + 3 * count]
        ending = list(zip(carried, following, strict=True))
        outer, self._accesses = self._accesses, []
        body = self._block(loop.inputs[1 + 3 * count :], known | {*carried}, set(), ending)
        outer.append(Repeated(counter, self._accesses))
        self._accesses = outer
        index, body = self._index(counter), ["site.look_ahead();", *copies, *body]
        return [
            *(f"v{x.number} = {start};" for x, start in zip(carried, starts, strict=True)),
            "LATRED_NO_UNROLL",
            *braced(f"for (int {index} = 0; {index} < {counter.turns}; ++{index})", body),
        ]

    def _index(self, counter: Counter) -> str:
        return f"i{self._indices.setdefault(counter, len(self._indices))}"

    def _position(self, position: Position) -> str:
        part, first = split(position)
        if part is None:
            return str(first)
        return f"{formula(part, list(map(self._index, part.counters)), self._places)} + {first}"

    def _where(self, base: Position, first: int) -> tuple[str, str]:
        """A modulus and the remainder that a run's position always has, and that position."""
        modulus = math.gcd(16, int(np.gcd.reduce(values_of(base), None)))
        return f"{modulus}, {first % modulus}", self._position(base + first)

    def _buffered(self, node: Node) -> str:
        buffer, first = node.detail
        return f"{self._named(buffer)}[{self._position(varying_part(node) + first)}]"

    def _read(self, slot: int, offset: Position) -> str:
        numbers = np.array(
            [self._reads.get((slot, k), -1) for k in range(np.max(values_of(offset)) + 1)]
        )
        return self._position(looked_up(numbers, offset))

    def _statement(self, node: Node, operands: list[str]) -> list[str]:
        operation, detail, listed = node.operation, node.detail, ", ".join(operands)
        self._accesses += _accesses_of(node)
        if operation == "put":
            slot, first, count = detail
            return [
                f"site.template put<{slot}, {len(run)}, {alignment}>({at}, {{{', '.join(run)}}});"
                for k in range(0, count, LONGEST_RUN)
                for run in [operands[k : k + LONGEST_RUN]]
                for alignment, at in [self._where(varying_part(node), first + k)]
            ]
        if operation == "write":
            return [f"{self._buffered(node)} = {listed};"]
        if operation == "encode":
            return [f"site.template encode<{detail}>({self._named(node.inputs[0].detail)});"]
        if operation == "move":
            return [f"site.template move<{detail[3]}, {detail[0]}>({self._read(*detail[:2])});"]
        if operation == "codes":
            codes = f"site.template codes<{detail[3]}, {detail[0]}>({self._read(*detail[:2])})"
            return [f"const auto v{node.number} = {codes};"]
        if operation == "put_codes":
            return [f"site.template put_codes<{detail}>({listed});"]
        if operation == "matrices":
            result, work, function, order, parts = detail
            source = node.inputs[0].detail
            count, buffers = (
                source.size // (order * order * parts),
                map(self._named, (source, result, work)),
            )
            matrices = f"Matrices<Lanes, Work, {order}, {parts}>"
            return [f"{matrices}::{function}({count}, {', '.join(buffers)});"]
        if node in self._summands:
            return [f"site.template summand<{self._summands[node]}>({listed});"]
        if operation == "deposit":
            return [
                f"site.template deposit<{self._program.reductions.index(detail[0])}>({listed});"
            ]
        if operation == "final":
            return [f"const auto v{node.number} = v{node.inputs[0].inputs[1 + detail].number};"]
        return (
            []
            if operation in _NAMED
            else [f"const auto v{node.number} = {self._expression(node, operands)};"]
        )

    def _expression(self, node: Node, operands: list[str]) -> str:
        operation, listed, is_float = (
            node.operation,
            ", ".join(operands),
            node.type in ("float", "double"),
        )
        if node.level <= Level.UNIFORM:
            return f"Lanes::spread({node.type}({_scalar(node)}))"
        if operation == "buffered":
            return self._buffered(node)
        if operation == "entry":
            table, first = node.detail
            name, _ = self._constants.setdefault(
                table, (f"constants{len(self._constants)}", node.type)
            )
            entry = f"{name}[{self._position(varying_part(node) + first)}]"
            return f"Lanes::spread(bit_cast<{node.type}>({entry}))"
        if operation == "coordinate":
            return "site.coordinate({}, {})".format(*node.detail)
        if is_float and node in self._program.pinned:
            return f"LATRED_ADD({listed})"
        if is_float and operation in _OPERATORS:
            return f" {_OPERATORS[operation]} ".join(operands)
        if is_float and operation == "negate":
            return f"-{listed}"
        if operation == "cast":
            source = node.inputs[0].type
            return (
                listed
                if source == node.type
                else f"Lanes::template cast<{node.type}, {source}>({listed})"
            )
        if operation in ("fma", "select"):
            return f"Lanes::{operation}({listed})"
        if operation in (*_COMPARISONS, "not"):
            return f"Lanes::mask({expression_of(node, operands)})"
        if operation in ("and", "or"):
            return expression_of(node, operands)
        if operation in _LONG_FUNCTIONS:
            return f"Lanes::template apart<{node.type}, {operation}>({listed})"
        parameters = [f"x{k}" for k in range(len(operands))]
        declared = ", ".join(f"auto {x}" for x in parameters)
        function = f"[]({declared}) {{ return {expression_of(node, parameters)}; }}"
        return f"Lanes::template each<{node.type}>({function}, {listed})"


def _accesses_of(node: Node) -> list[Access]:
    if node.operation == "put":
        slot, first, count = node.detail
        return [Access(slot, None, varying_part(node), range(first, first + count))]
    if node.operation == "encode":
        return [Access(node.detail, None, 0, range(node.inputs[0].detail.size))]
    if node.operation == "put_codes":
        return [Access(node.detail, None, 0, range(node.inputs[0].detail[2]))]
    if node.operation in ("move", "codes"):
        source, offset, reals, target = node.detail
        both = [Access(source, offset, 0, range(reals)), Access(target, None, 0, range(reals))]
        return both if node.operation == "move" else both[:1]
    return []


def _wide(type: str) -> str:
    return f"typename Lanes::template Wide<{type}>"


def _run_of(load: Node) -> tuple[object, ...]:
    return *load.detail[:2], varying_part(load)


def _scalar(node: Node) -> str:
    """A uniform value is a member of the functor, and a constant is spelled out."""
    if node.level == Level.UNIFORM:
        return f"v{node.number}"
    if len(reachable([node])) <= 8:
        return expression_of(node, [f"({_scalar(x)})" for x in node.inputs])
    steps = [f"const auto v{n.number} = {expression_of(n)};" for n in reachable([node])]
    return f"[] {{ {' '.join(steps)} return v{node.number}; }}()"
