"""Where each of a site's buffers lies, in words of eight bytes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from latred.compiler.scalars import nodes
from latred.compiler.scalars.nodes import Buffer, bytes_of
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    Apart,
    Bring,
    Do,
    Let,
    Once,
    Repeat,
    Statement,
    Statements,
)


class Room(NamedTuple):
    starts: dict[Buffer, int]
    words: int

    def overlap(self, a: Buffer, b: Buffer) -> bool:
        starts = self.starts
        return starts[a] < starts[b] + _words(b) and starts[b] < starts[a] + _words(a)


class Use(NamedTuple):
    buffer: Buffer
    writes: bool


def room_of(program: SiteProgram, statements: Statements) -> Room:
    """Shared memory is scarce, so there a buffer takes the place of those that are done with."""
    if not program.schedule.shared_bytes:
        *starts, end = itertools.accumulate((x.size for x in program.buffers), initial=0)
        return Room(dict(zip(program.buffers, starts, strict=True)), end)
    lives, places, alive = _lives(statements), dict[Buffer, int](), list[Buffer]()
    for buffer in sorted(lives, key=lambda x: (lives[x].start, -x.size)):
        alive, start = [x for x in alive if lives[x].stop > lives[buffer].start], 0
        for other in sorted(alive, key=places.__getitem__):
            if places[other] < start + _words(buffer):
                start = places[other] + _words(other)
        places[buffer] = start
        alive.append(buffer)
    return Room(places, max((start + _words(x) for x, start in places.items()), default=0))


def _words(buffer: Buffer) -> int:
    """It starts on a multiple of 16 bytes."""
    return -(-buffer.size * bytes_of(buffer.type) // 16) * 2


def _lives(statements: Statements) -> dict[Buffer, range]:
    """The times from each buffer's first use to its last. Each step takes one."""
    lives, loops, clock = dict[Buffer, range](), list[range](), itertools.count()

    def follow(block: Statements) -> None:
        for statement in block:
            start = next(clock)
            match statement:
                case Apart(body):
                    follow(body)
                case Repeat(body=body, in_any_order=False):
                    follow(body)
                    loops.append(range(start, next(clock)))
                case _:
                    for buffer, _ in uses_of(statement):
                        lives[buffer] = range(
                            lives[buffer].start if buffer in lives else start, start + 1
                        )

    follow(statements)
    # What is used both in a loop and outside it must last through all the iterations.
    for loop, (buffer, life) in itertools.product(loops, lives.items()):
        if (life[0] in loop) != (life[-1] in loop):
            now = lives[buffer]
            lives[buffer] = range(min(now.start, loop.start), max(now.stop, loop.stop))
    return lives


def uses_of(statement: Statement) -> Iterator[Use]:
    match statement:
        case Repeat(body=body) | Apart(body):
            yield from (use for inner in body for use in uses_of(inner))
        case Once(effect):
            yield from uses_of(effect)
        case Bring(buffer=buffer):
            yield Use(buffer, writes=True)
        case Let(node=node) | Do(node=node):
            match op := node.op:
                case nodes.Buffered() | nodes.Encode() | nodes.Tally() | nodes.Write():
                    yield Use(op.buffer, isinstance(op, nodes.Write))
                case nodes.Matrices():
                    yield from (Use(op.source, False), Use(op.result, True), Use(op.work, True))
