"""A site that threads share: what each does, where they meet, and how much room they need."""

from dataclasses import replace

import numpy as np
import pytest
from interpreter.calls import SHARED, Call
from interpreter.memory import Fault
from interpreter.reference import LATTICE, assert_as_numpy, fields

import latred
from latred.compiler.scalars import nodes
from latred.compiler.statements.kinds import Meet, Repeat
from latred.compiler.statements.room import room_of


def chain(a, b):
    for k in range(3):
        a[...] = np.tanh(a.real / 99) @ latred.shift(b, k % 2).conj().T
    return latred.sum(a[0]), latred.sum(np.trace(a))


def without_a_meeting(statements):
    """In each way that one can be left out, but for the last, which is for the next site's sake."""
    for k, statement in enumerate(statements[:-1] if statements[-1] == Meet() else statements):
        if statement == Meet():
            yield [*statements[:k], *statements[k + 1 :]]
        elif isinstance(statement, Repeat) and not statement.in_any_order:
            for body in without_a_meeting(statement.body):
                yield [*statements[:k], replace(statement, body=body), *statements[k + 1 :]]


def test_threads_meet_only_where_they_must():
    def body(a, b):
        a[...] = (a @ b) @ a.T

    arguments = fields((6, 6), (6, 6))
    call = Call(body, *arguments, way=SHARED)
    assert_as_numpy(call.run(), body, *arguments)
    assert call.statements[-1] == Meet()
    others = list(without_a_meeting(call.statements))
    assert len(others) == 3
    for statements in others:
        with pytest.raises(Fault, match="no meeting"):
            call.run(statements)


def test_buffers_take_the_places_of_those_that_are_done_with():
    arguments = fields((8, 8), (8, 8))
    call = Call(chain, *arguments, way=SHARED)
    assert_as_numpy(call.run(), chain, *arguments, rtol=1e-10)
    assert room_of(call.program, call.statements).words < 0.6 * call.program.buffered_reals


@pytest.mark.parametrize(
    ("shapes", "turns"),
    [
        ([(12, 12), (12, 12)], 36),
        ([(48, 48), (48,)], 48),
        ([(7, 7), (7, 7)], 49),
        ([(32, 32)] * 2, 64),
    ],
)
def test_a_thread_takes_a_patch_of_a_product_where_that_saves_loads(shapes, turns):
    program = Call(lambda a, b: a @ b, *fields(*shapes), way=SHARED).program
    loops = [loop for loop in program.find(nodes.Loop).values() if loop.is_shared]
    assert loops[-1].counter.length == turns


@pytest.mark.parametrize(
    ("part", "elements", "rows"),
    [(np.trace, 12, 12), (lambda m: m[2:5, ::2], 18, 3), (lambda m: m[[0, 3, 3], [1, 1, 7]], 3, 2)],
)
def test_only_the_elements_that_are_needed_are_computed(part, elements, rows):
    def body(a, b):
        return part(a @ b)

    arguments = fields((12, 12), (12, 12))
    call = Call(body, *arguments, way=SHARED)
    assert_as_numpy(call.run(), body, *arguments)
    assert elements * 94 <= call.flops / LATTICE.volume <= elements * 98
    assert len(call.program.loaded(0)) == rows * 24
