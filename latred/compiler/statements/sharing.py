"""The statements of a site that a team of threads shares.

All of them run what lies outside the shared loops, but only one stores or deposits there. They meet
wherever one could otherwise touch what another has yet to read or write.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from latred.compiler.scalars import nodes
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.check import accesses_of
from latred.compiler.statements.kinds import (
    Apart,
    Bring,
    Do,
    Fetch,
    Meet,
    Once,
    Repeat,
    Statement,
    Statements,
)
from latred.compiler.statements.room import Use, room_of, uses_of

_BY_ALL = nodes.Matrices, nodes.Encode, nodes.Tally  # which share out their own work


class _Touched(NamedTuple):
    """Since the last meeting: buffers, and the stored slots that were loaded from."""

    uses: frozenset[Use] = frozenset()
    loaded: frozenset[int] = frozenset()

    def joined(self, other: _Touched) -> _Touched:
        return _Touched(self.uses | other.uses, self.loaded | other.loaded)


def for_a_team(program: SiteProgram, statements: Statements) -> Statements:
    statements, touched = _Meetings(program, statements).block(statements, _Touched())
    return [*statements, *[Meet()] * bool(touched.uses)]  # before the next site takes the buffers


class _Meetings:
    def __init__(self, program: SiteProgram, statements: Statements) -> None:
        self._overlap, self._room = program.overlap, room_of(program, statements)

    def block(self, statements: Statements, touched: _Touched) -> tuple[Statements, _Touched]:
        made = list[Statement]()
        for statement in statements:
            match statement:
                case Apart(body):
                    body, touched = self.block(body, touched)
                    made.append(Apart(body))
                case Repeat(body=body, in_any_order=False):
                    body, touched = self._in_turn(body, touched)
                    made.append(replace(statement, body=body))
                case _:
                    own, stored = self._touched_by(statement)
                    if stored & touched.loaded or self._clash(touched.uses, own.uses):
                        made, touched = [*made, Meet()], _Touched()
                    made.append(_as_shared(statement))
                    touched = touched.joined(own)
        return made, touched

    def _in_turn(self, body: Statements, before: _Touched) -> tuple[Statements, _Touched]:
        """An iteration follows the last one as well as what came before the loop."""
        while True:
            made, after = self.block(body, before)
            if before == (before := before.joined(after)):
                return made, after

    def _touched_by(self, statement: Statement) -> tuple[_Touched, set[int]]:
        """And the slots that it stores to."""
        accesses = [x for inner in _within(statement) for x in accesses_of(inner)]
        loads = {x.slot for x in accesses if x.offset is not None}
        loaded = frozenset(slot for x in loads for slot in self._overlap.stores_under(x))
        stored = {x.slot for x in accesses if x.offset is None}
        return _Touched(frozenset(uses_of(statement)), loaded), stored

    def _clash(self, earlier: frozenset[Use], later: frozenset[Use]) -> bool:
        """The writes that fill one buffer each go to another place."""
        return any(
            a != b and (a.writes or b.writes) and self._room.overlap(a.buffer, b.buffer)
            for a in earlier
            for b in later
        )


def _within(statement: Statement) -> Iterator[Statement]:
    yield statement
    if isinstance(statement, Repeat | Apart):
        yield from (x for inner in statement.body for x in _within(inner))


def _as_shared(statement: Statement) -> Statement:
    match statement:
        case Do(node, operands) if not isinstance(node.op, _BY_ALL):
            is_copy = isinstance(node.op, nodes.Move) and not operands
            return statement if is_copy else Once(statement)
        case Repeat(body=[Fetch() as run, Do(first), *_] as body) if _only_copies(run, body[1:]):
            assert isinstance(first.op, nodes.Write)
            return replace(
                statement, body=[Bring(run, first.op.buffer, first.op.base, first.op.real)]
            )
    return statement


def _only_copies(run: Fetch, rest: Statements) -> bool:
    """Whether they write each real of the run to a buffer, in a row."""
    writes = [(x.node.op, *x.operands) if isinstance(x, Do) else () for x in rest]
    if not isinstance(first := writes[0][0], nodes.Write):
        return False
    places = range(len(run.reals))
    return writes == [(replace(first, real=first.real + k), f"{run.variable}[{k}]") for k in places]
