"""The text of a program that fetches.

It works on `Wide` values, which have a lane for each of the sites that a thread takes at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import FLOATS, Level, Node, reachable
from latred.compiler.cpp.expressions import (
    braced,
    constant_expression,
    expression_of,
    literal,
    words_of,
)
from latred.compiler.cpp.positions import PositionText
from latred.compiler.operations import Operation
from latred.compiler.positions import Position, looked_up, values_of
from latred.compiler.scalars import nodes
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    Apart,
    Bring,
    Copy,
    Declare,
    Do,
    Fetch,
    Let,
    Meet,
    Once,
    Repeat,
    Statement,
    Statements,
    Summand,
    variable_of,
)
from latred.compiler.statements.room import Room
from latred.compiler.tables import Table


class _Run(NamedTuple):
    """The arguments of a fetch, and of the request for it."""

    what: str
    where: str
    variable: str


class FetchingText:
    """`tables` are the declarations that the `lines` need, at namespace scope."""

    def __init__(self, program: SiteProgram, statements: Statements, room: Room) -> None:
        self._program, self._positions = program, PositionText()
        self._constants: dict[Table, tuple[str, str]] = {}  # with each one's name and type
        self._reads = {key: number for number, key in enumerate(program.slot_reads)}
        body = self._lines(statements)
        buffers = (
            f"typename Site::template Buffer<{type}, {start}, {size}> {name}{{site}};"
            for (name, type, size), start in room.starts.items()
        )
        self.lines = ["using Lanes = typename Site::Lanes;", *buffers, *body]
        constants = (_table(table, *named) for table, named in self._constants.items())
        self.tables = [*self._positions.tables, *constants]

    def _lines(self, statements: Statements) -> list[str]:
        """No request is made across a statement that needs the trays itself."""
        lines, stretch = list[str](), list[str | _Run]()
        for statement in statements:
            stretch += self._statement(statement)
            if not isinstance(statement, Fetch) and _needs_trays(statement):
                lines, stretch = [*lines, *self._with_requests(stretch)], []
        return [*lines, *self._with_requests(stretch)]

    def _with_requests(self, stretch: list[str | _Run]) -> Iterator[str]:
        """Each run is asked for as soon as a tray is free."""
        trays, taken = self._program.schedule.trays, 0
        runs = enumerate(line for line in stretch if isinstance(line, _Run))
        requests = [
            f"site.template request<{x.what}>({x.where}, {k % trays});" for k, x in runs if trays
        ]
        for line in stretch:
            if isinstance(line, str):
                yield line
                continue
            yield from requests[: trays * (taken == 0)]
            later, tray = max(0, min(trays, len(requests) - taken) - 1), taken % (trays or 1)
            what, where, variable = line
            yield f"site.template fetch<{what}, {later}>({where}, {tray}, {variable});"
            yield from requests[taken + trays : taken + trays + 1]
            taken += 1

    def _statement(self, statement: Statement) -> Sequence[str | _Run]:
        match statement:
            case Let(variable, node, operands):
                return [f"const auto {variable} = {self._value(node, operands)};"]
            case Copy(variable, source, is_new):
                return [f"{'const auto ' * is_new}{variable} = {source};"]
            case Declare(variable, type, length):
                return [f"{_wide(type)} {variable}{'' if length is None else f'[{length}]'};"]
            case Fetch(variable=variable, slot=slot, reals=reals):
                alignment, position = self._where(statement.base, reals.start)
                where = f"{self._read(slot, statement.offset)}, {position}"
                run = _Run(f"{slot}, {len(reals)}, {alignment}", where, variable)
                return [f"{_wide(statement.type)} {variable}[{len(reals)}];", run]
            case Do(node, operands):
                return list(self._effect(node, operands))
            case Once(Do(node, operands)):
                return [f"if (site.leads()) {line}" for line in self._effect(node, operands)]
            case Meet():
                return ["site.meet();"]
            case Bring():
                return [self._brought(statement)]
            case Summand(number, source):
                return [f"site.template summand<{number}>({source});"]
            case Apart(body):
                return ["Lanes::run_apart([&] {", *(f"  {x}" for x in self._lines(body)), "});"]
            case Repeat(counter, body, in_any_order):
                lines, i = (
                    ["site.look_ahead();", *self._lines(body)],
                    self._positions.index(counter),
                )
                first = "site.first_iteration()" if in_any_order else "0"
                step = f"{i} += Site::team" if in_any_order else f"++{i}"
                header = f"for (int {i} = {first}; {i} < {counter.length}; {step})"
                return ["LATRED_NO_UNROLL", *braced(header, lines)]
        raise NotImplementedError(f"A site that fetches has no {statement}.")

    def _where(self, base: Position, first: int) -> tuple[str, str]:
        """A modulus and the remainder that a run's position always has, and that position."""
        modulus = math.gcd(16, int(np.gcd.reduce(values_of(base), None)))
        return f"{modulus}, {first % modulus}", self._positions.of(base + first)

    def _brought(self, copy: Bring) -> str:
        run = copy.run
        places = run.base + run.reals.start, copy.base + copy.first
        multiple = math.gcd(len(run.reals), *(np.gcd.reduce(values_of(x), None) for x in places))
        source, target = map(self._positions.of, places)
        where = f"{self._read(run.slot, run.offset)}, {source}, &{copy.buffer.name}[{target}]"
        return f"site.template bring<{run.slot}, {len(run.reals)}, {multiple}>({where});"

    def _read(self, slot: int, offset: Position) -> str:
        """Its number in the functor's list of reads."""
        numbers = [self._reads.get((slot, k), -1) for k in range(np.max(values_of(offset)) + 1)]
        return self._positions.of(looked_up(np.array(numbers), offset))

    def _codes(self, method: str, codes: nodes.Codes) -> str:
        read = self._read(codes.slot, codes.offset)
        return f"site.template {method}<{codes.target}, {codes.slot}>({read})"

    def _effect(self, node: Node, operands: Sequence[str]) -> Iterator[str]:
        listed, longest = ", ".join(operands), self._program.schedule.longest_run
        match own := node.op:
            case nodes.Put(slot, base, reals):
                for k in range(0, len(reals), longest):
                    run, (alignment, at) = operands[k : k + longest], self._where(base, reals[k])
                    what = f"{slot}, {len(run)}, {alignment}"
                    yield f"site.template put<{what}>({at}, {{{', '.join(run)}}});"
            case nodes.Write(buffer, base, real):
                yield f"{buffer.name}[{self._positions.of(base + real)}] = {listed};"
            case nodes.Encode(slot, buffer):
                yield f"site.template encode<{slot}>({buffer.name});"
            case nodes.Move(codes) if operands:
                yield f"site.template put_codes<{codes.target}>({listed});"
            case nodes.Move(codes):
                yield f"{self._codes('move', codes)};"
            case nodes.Matrices():
                buffers = f"{own.source.name}, {own.result.name}, {own.work.name}"
                matrices = f"site.template matrices<{own.order}, {own.parts}>()"
                function = own.function.cpp
                function = f"template {function}<{own.more_rows}>" if own.more_rows else function
                yield f"{matrices}.{function}({own.count}, {buffers});"
            case nodes.Tally(result, buffer):
                first = self._program.first_summand(result)
                yield f"site.template tally<{first}, {buffer.size}>({buffer.name});"
            case nodes.Deposit(result):
                yield f"site.template deposit<{self._program.reductions.index(result)}>({listed});"
            case _:
                raise NotImplementedError(f"{own} is no statement.")

    def _value(self, node: Node, operands: Sequence[str]) -> str:
        if node.level <= Level.UNIFORM:
            return f"Lanes::spread({node.type}({_uniform(node)}))"
        match own := node.op:
            case nodes.Buffered(buffer, base, real):
                return f"{buffer.name}[{self._positions.of(base + real)}]"
            case nodes.Entry(table, base, first):
                named = f"constants{len(self._constants)}", node.type
                name, _ = self._constants.setdefault(table, named)
                entry = f"{name}[{self._positions.of(base + first)}]"
                return f"Lanes::spread(bit_cast<{node.type}>({entry}))"
            case nodes.Coordinate(axis, steps):
                return f"site.coordinate({axis}, {steps})"
            case nodes.Codes():
                return self._codes("codes", own)
            case op.ADD if node.type in FLOATS and node in self._program.pinned:
                return f"LATRED_ADD({', '.join(operands)})"
        return _on_lanes(node, operands)


def _on_lanes(node: Node, operands: Sequence[str]) -> str:
    listed = ", ".join(operands)
    match own := node.op:
        case Operation() if own.operator and node.type in FLOATS:
            return own.operator.format(*operands)
        case op.CAST if node.inputs[0].type == node.type:
            return listed
        case op.CAST:
            return f"Lanes::template cast<{node.type}, {node.inputs[0].type}>({listed})"
        case op.FMA:
            return f"Lanes::fma({listed})"
        case op.WHERE:
            return f"Lanes::select({listed})"
        case op.AND | op.OR:
            return expression_of(node, operands)
        case op.NOT | Operation(compares=True):
            return f"Lanes::mask({expression_of(node, operands)})"
        case Operation(is_long=True):
            return f"Lanes::template apart<{node.type}, {own.cpp}>({listed})"
    parameters = [f"x{k}" for k in range(len(operands))]
    declared = ", ".join(f"auto {x}" for x in parameters)
    function = f"[]({declared}) {{ return {expression_of(node, parameters)}; }}"
    return f"Lanes::template each<{node.type}>({function}, {listed})"


def _needs_trays(statement: Statement) -> bool:
    if isinstance(statement, Repeat | Apart):
        return any(map(_needs_trays, statement.body))
    is_put = isinstance(statement, Do) and isinstance(statement.node.op, nodes.Put)
    return is_put or isinstance(statement, Fetch)


def _wide(type: str) -> str:
    return f"typename Lanes::template Wide<{type}>"


def _uniform(node: Node) -> str:
    """A uniform value is a member of the functor, and a constant is spelled out."""
    if node.level == Level.UNIFORM:
        return variable_of(node)
    if len(reachable([node])) <= 8:
        return expression_of(node, [f"({_uniform(x)})" for x in node.inputs])
    return constant_expression(node)


def _table(table: Table, name: str, type: str) -> str:
    entries = [literal(x, type) for x in table.values.tolist()]
    if type == "double" and not np.isfinite(table.values).all():  # which have no literal
        type, entries = "u64", [f"{x}ull" for x in words_of(table)]
    return f"LATRED_TABLE {type} {name}[] = {{{', '.join(entries)}}};"
