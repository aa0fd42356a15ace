"""The check of each finished program: no load follows a store that may have changed it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.arithmetic.nodes import Node
from latred.compiler.positions import Counter, Position, aligned, counters_of
from latred.compiler.scalars.nodes import Codes, Encode, Load, Move, Put
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    Apart,
    Do,
    Fetch,
    Let,
    Repeat,
    Statement,
    Statements,
    Store,
)


class Access(NamedTuple):
    """Some reals of a site, counted from `base`. A load has the number of its `offset`."""

    slot: int
    offset: Position | None
    base: Position
    reals: range


class _Timed(NamedTuple):
    """An access, with its time in the first iteration, and what each later one adds to that."""

    access: Access
    start: int
    periods: dict[Counter, int]


def check_order(program: SiteProgram, statements: Statements) -> None:
    """Iterations that may run in any order are safe if they are so both forwards and backwards."""
    sizes = program.overlap.stored_reals
    for is_backwards in (False, True)[
        : 1 + bool(program.outer_loop or program.schedule.shared_bytes)
    ]:
        first_stores = {slot: np.full(size, np.inf) for slot, size in sizes.items()}
        last_loads = {slot: np.full(size, -np.inf) for slot, size in sizes.items()}
        for timed in _timed(statements, is_backwards)[0]:
            if timed.access.offset is None:
                np.minimum.at(first_stores[timed.access.slot], *_times(timed))
                continue
            for slot in program.overlap.stores_under(timed.access.slot):
                np.maximum.at(last_loads[slot], *_times(timed))
        if any((last_loads[slot] > first_stores[slot]).any() for slot in sizes):
            raise RuntimeError(
                f"{program.name}: latred has put a load after a store that may change it, and will "
                "not run that. Nothing was written. Store to a second field, and please report "
                "this body."
            )


def _timed(statements: Statements, is_backwards: bool) -> tuple[list[_Timed], int]:
    """The accesses, each of which takes one unit of time, and how long they all take."""
    found, now = list[_Timed](), 0
    for statement in statements:
        if isinstance(statement, Repeat | Apart):
            inner, period = _timed(statement.body, is_backwards)
            counter = statement.counter if isinstance(statement, Repeat) else Counter(1)
            start, now = now, now + counter.length * period
            if is_backwards and isinstance(statement, Repeat) and statement.in_any_order:
                start, period = now - period, -period
            found += [
                _Timed(x.access, start + x.start, x.periods | {counter: period}) for x in inner
            ]
        for access in accesses_of(statement):
            found.append(_Timed(access, now, {}))
            now += 1
    return found, now


def accesses_of(statement: Statement) -> Iterator[Access]:
    match statement:
        case Fetch():
            yield Access(statement.slot, statement.offset, statement.base, statement.reals)
        case Store(slot, real):
            yield Access(slot, None, 0, range(real, real + 1))
        case Let(node=node) | Do(node=node):
            yield from _of_node(node)


def _of_node(node: Node) -> Iterator[Access]:
    match node.op:
        case Load(slot, offset, base, real):
            yield Access(slot, offset, base, range(real, real + 1))
        case Codes(slot, offset, reals):
            yield Access(slot, offset, 0, range(reals))
        case Put(slot, base, run):
            yield Access(slot, None, base, run)
        case Encode(slot, buffer):
            yield Access(slot, None, 0, range(buffer.size))
        case Move(codes):
            if not node.inputs:
                yield Access(codes.slot, codes.offset, 0, range(codes.reals))
            yield Access(codes.target, None, 0, range(codes.reals))


def _times(timed: _Timed) -> tuple[Any, Any]:
    """The reals that it touches at the site itself, and when: a store first, and a load last."""
    access, start, periods = timed
    offset, choose = (0, min) if access.offset is None else (access.offset, max)
    named = {*counters_of(access.base), *counters_of(offset)}
    start += sum(choose(0, p * (c.length - 1)) for c, p in periods.items() if c not in named)
    _, (offsets, bases, *counts) = aligned(offset, access.base, *(c.position for c in named))
    later = (periods[counter] * count for counter, count in zip(named, counts, strict=True))
    times = np.full(bases.shape, float(start)) + sum(later)
    return np.add.outer(bases[offsets == 0], access.reals), times[offsets == 0][:, None]
