"""The tape has what a body did, in order, and nothing that depends on the process."""

import numpy as np
import pytest
from interpreter.calls import Call
from interpreter.reference import assert_as_numpy, fields

import latred
from latred import blas
from latred.compiler import operations as op
from latred.compiler.trace import steps
from latred.compiler.trace.digests import meaning_digest, program_digest
from latred.compiler.trace.offsets import Recall, needed_offsets
from latred.compiler.trace.steps import Step


def tape_of(body, *sites, fma=False):
    return Call(body, *fields(*sites), fma=fma).trace


def steps_of(tape, kind):
    return [step.op for step in tape.steps if isinstance(step.op, kind)]


def spelled_out(tape, number):
    own, inputs = tape.steps[number]
    name = own.name if isinstance(own, op.Operation) else type(own).__name__
    members = [] if isinstance(own, op.Operation) else map(str, vars(own).values())
    return f"{name}({', '.join([*members, *(spelled_out(tape, k) for k in inputs)])})"


def test_steps_follow_the_lines_and_their_parentheses():
    def body(a: latred.Real, x, y):
        y += a * (x - 2)

    tape = Call(body, 0.5, *fields((2,), (2,))).trace
    assert spelled_out(tape, -1) == (
        "Store(2, add(Read(2), multiply(Coefficient(0), subtract(Read(1), Constant(2)))))"
    )
    assert tape.written == (False, True)
    assert all(k < number for number, step in enumerate(tape.steps) for k in step.inputs)


def test_a_tape_knows_which_results_are_fields():
    tape = tape_of(lambda x: (blas.norm2(x), 2 * x, latred.sum(x)), (2,))
    assert (tape.are_fields, tape.returns_tuple) == ((False, True, False), True)
    assert [value.shape for value in tape.returned_values] == [(2,)]


def test_only_a_body_that_looks_into_sites_is_traced_for_their_shapes():
    assert not Call(lambda x: blas.norm2(np.exp(x)), *fields((2,))).sees_sites
    assert Call(lambda x: blas.norm2(x[0]), *fields((2,))).sees_sites


def test_views_of_views_are_one_gather():
    tape = tape_of(lambda x: x.T[::-1][1:, 0], (2, 3))
    assert [gather.places.tolist() for gather in steps_of(tape, steps.Gather)] == [[1, 0]]


def through_a_view(x, y):
    row = x[0]
    x *= 2
    row += y[1]
    y[...] = x


def through_a_copy(x, y):
    rows = x[[0, 1]]
    x *= 2
    rows += 1
    y[...] = rows


def through_a_transposed_local(x, y):
    local = x.copy()
    local.T[0] = y[1]
    y[...] = local.T.reshape(4)[::-1].reshape(2, 2)


@pytest.mark.parametrize("body", [through_a_view, through_a_copy, through_a_transposed_local])
@pytest.mark.parametrize("is_one_field", [False, True])
def test_views_and_copies_are_numpys(body, is_one_field):
    x, y = fields((2, 2), (2, 2))
    arguments = x, x if is_one_field else y
    call = Call(body, *arguments)
    assert_as_numpy(call.run_graph(call.body), body, *arguments)


@pytest.mark.parametrize("fma", [False, True])
def test_an_einsum_keeps_its_subscripts_and_constants(fma):
    gamma = np.array([[0, 1j], [2, 0]])
    tape = tape_of(lambda x, U: np.einsum("st,ab,tb->sa", gamma, U, x), (2, 3), (3, 3), fma=fma)
    (einsum,) = steps_of(tape, steps.Einsum)
    assert (einsum.subscripts, einsum.fuses) == ("st,ab,tb->sa", fma)
    assert einsum.operands[0].tolist() == gamma.tolist()
    assert einsum.operands[1:] == ((3, 3), (2, 3))


def test_a_step_that_fails_leaves_the_tape_usable():
    def body(x, y):
        try:
            return x + y
        except ValueError:
            return x + y[:2]

    arguments = fields((2,), (3,))
    assert_as_numpy(Call(body, *arguments).run(), body, *arguments)


@pytest.mark.parametrize("digest", [program_digest, meaning_digest])
def test_digests_tell_bodies_apart(digest):
    bodies = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x + y,
        lambda x, y: (x + y, x),
        lambda x, y: x + 1,
        lambda x, y: x + 1 + 2.0**-52,
        lambda x, y: x + (1 + 2.0**-52),
        lambda x, y: x + np.array([1, 2]),
        lambda x, y: x + np.array([2, 1]),
        lambda x, y: x[::-1],
        lambda x, y: x.T,
        lambda x, y: x @ y,
        lambda x, y: np.einsum("ij,kj->ik", x, y),
        lambda x, y: np.linalg.inv(x),
        lambda x, y: latred.expm(x),
        lambda x, y: x.real.max(0),
        lambda x, y: x.real.min(0),
        lambda x, y: latred.shift(x, 0),
        lambda x, y: latred.shift(x, 1),
        lambda x, y: latred.shift(x, 1, -1),
        lambda x, y: latred.take(np.arange(2000), x.real),
        lambda x, y: latred.take(np.arange(2000) + (np.arange(2000) == 1000), x.real),
    ]
    first, again = ([digest(tape_of(x, (2, 2), (2, 2))) for x in bodies] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(bodies)


def test_the_meaning_ignores_what_may_differ_between_ranks():
    x, y = fields((2,), (2,))
    calls = [
        Call(lambda x, y: x[0] * 2 + y[1], x, y),
        Call(lambda x, y: x[0] * 2 + y[1], x, x),
        Call(lambda x, y: x[0] * np.float32(2) + y[1], x, y),
    ]
    assert len({meaning_digest(call.trace) for call in calls}) == 1
    assert program_digest(calls[0].trace) != program_digest(calls[2].trace)


def test_a_digest_without_numbers_finds_bodies_that_differ_only_in_them():
    tapes = [tape_of(f, (2,)) for f in (lambda x: 2 * x, lambda x: 3.5 * x, lambda x: 2 + x)]
    first, second, third = (program_digest(tape, with_numbers=False) for tape in tapes)
    assert first == second != third


def offsets_of(tape, ends, recalls):
    needed = needed_offsets(tape, ends, recalls)
    return {number: sorted(x[:2] for x in offsets) for number, offsets in needed}


def test_offsets_add_up_under_shifts():
    tape = [
        Step(steps.Read(0), ()),
        Step(steps.Shift(0, 1), (0,)),
        Step(op.ADD, (0, 1)),
        Step(steps.Shift(1, -2), (2,)),
        Step(steps.Read(1), ()),
        Step(steps.Scatter(), (4, 3)),  # which needs nothing of what it replaces
        Step(steps.Shift(0, 5), (0,)),
    ]
    assert offsets_of(tape, [5], {}) == {
        5: [(0, 0)],
        3: [(0, 0)],
        2: [(0, -2)],
        1: [(0, -2)],
        0: [(0, -2), (1, -2)],
    }


@pytest.mark.parametrize(("is_of_half", "offsets"), [(False, [(1, 0), (2, 0)]), (True, [(2, 0)])])
def test_a_read_needs_the_store_before_it_at_the_sites_that_were_stored(is_of_half, offsets):
    tape = [
        Step(steps.Read(0), ()),
        Step(steps.Store(1), (0,)),
        Step(steps.Read(2), ()),
        Step(steps.Shift(0, 1), (2,)),
        Step(steps.Shift(0, 2), (2,)),
    ]
    assert offsets_of(tape, [3, 4], {2: Recall(1, is_of_half)})[0] == offsets
