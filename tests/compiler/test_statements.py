"""Statements come in an order that keeps every value, and the check of that order is sharp."""

from dataclasses import replace

import numpy as np
import pytest
from interpreter.calls import FETCHING, ROLLED, SHORT_MEMORY, STRAIGHT, WAYS, Call, Way
from interpreter.memory import Fault
from interpreter.reference import assert_as_numpy, fields

import latred
from latred import Lattice, blas
from latred.compiler.arithmetic.nodes import Level, Node
from latred.compiler.arrays import iterations, overlap
from latred.compiler.positions import Counter, varying
from latred.compiler.scalars import nodes, site_builder
from latred.compiler.statements import kinds
from latred.compiler.statements.check import check_order
from latred.compiler.statements.kinds import Apart, Copy, Do, Fetch, Let, Repeat


def flattened(statements):
    for statement in statements:
        yield statement
        yield from flattened(getattr(statement, "body", ()))


def among(statements, kind):
    return [x for x in flattened(statements) if isinstance(x, kind)]


def update_and_product(p, x, m):
    x += 0.5 * p
    p[...] = m @ p


def rotation(a, b, c):
    a[...], b[...], c[...] = b.copy(), c.T.copy(), a.copy()


def reversal(a, b, c):
    a[...] = a[::-1, ::-1]
    b[0] += a[1] * c[2]
    return blas.norm2(b), latred.sum(a[0])


def transposition(a, b, c):
    a[...] = a.T * b


def leapfrog(prev, cur, w):
    new = latred.shift(w, 0) + 2 * cur - prev
    prev[...] = cur
    cur[...] = new


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("precision", ["double", "half"])
@pytest.mark.parametrize("body", [update_and_product, rotation, reversal, transposition, leapfrog])
def test_no_store_overtakes_a_load(body, precision, way):
    arguments = fields((3, 3), (3, 3), (3, 3), precision=precision)
    assert_as_numpy(Call(body, *arguments, way=WAYS[way]).run(), body, *arguments)


def test_a_staged_site_lets_go_of_loads_and_takes_them_again():
    def body(x, y):
        y[...] = x[::-1] * x.sum()

    arguments = fields((200,), (200,), real=True)
    call = Call(body, *arguments)
    assert among(call.statements, kinds.ForgetLoads)
    assert not all(let.is_new for let in among(call.statements, Let))
    assert_as_numpy(call.run(), body, *arguments)


@pytest.mark.parametrize("longest", [2, 6, 24])
def test_neighbouring_reals_are_fetched_once_and_together(longest):
    way = Way(replace(FETCHING.schedule, longest_run=longest))
    fetches = among(Call(lambda x: x * x[::-1], *fields((12,)), way=way).statements, Fetch)
    assert sorted(real for fetch in fetches for real in fetch.reals) == [*range(24)]
    assert {len(fetch.reals) for fetch in fetches} == {longest}


def mixing(x, y):
    values = [x[0], x[1], y[0], y[1]]
    for a, step, kind in np.random.default_rng(1).integers(0, (4, 3, 3), (150, 3)).tolist():
        other = values[(a + 1 + step) % 4] if kind else 0.5
        values[a] = (np.multiply, np.add, np.subtract)[kind](values[a], other)
    return np.stack(values)


def test_a_long_body_is_cut_into_pieces_that_share_a_little_room():
    arguments = fields((2,), (2,), real=True)
    call = Call(mixing, *arguments, way=Way(FETCHING.schedule, SHORT_MEMORY))
    (room,) = among(call.statements, kinds.Declare)
    assert len(among(call.statements, Apart)) > 15
    assert room.length <= 12
    assert_as_numpy(call.run(), mixing, *arguments)


def test_pieces_hand_their_values_to_loops_and_loops_have_pieces():
    def body(x, m):
        first = m[0, 0] * m[1, 1]
        last = first * first * first * first - first
        return sum(first * m @ latred.shift(x[k], 0, k) * last for k in range(4))

    arguments = fields((4, 2, 2), (2, 2))
    call = Call(body, *arguments, way=WAYS["rolled in pieces"])
    assert any(among(piece.body, Repeat) for piece in among(call.statements, Apart))
    assert any(among(loop.body, Apart) for loop in among(call.statements, Repeat))
    assert_as_numpy(call.run(), body, *arguments)


# The check of the order, on statements made by hand. Slot 0 is stored, and slot 1 is not.

ROW, COLUMN = Counter(2), Counter(2)
HERE, THERE = 0, 1


def load(base, slot=0, offset=HERE, reals=1):
    return Fetch(
        variable="c", type="double", slot=slot, offset=offset, base=base, reals=range(reals)
    )


def store(base, reals=1):
    return Do(Node(0, nodes.Put(0, base, range(reals)), (), nodes.VOID, Level.ELEMENT), ["c[0]"])


def rows(*body, in_any_order=False):
    return Repeat(ROW, body, in_any_order)


def at(*places):
    return varying((ROW,), places)


ENTRY = ROW.position * 2 + COLUMN.position
TRANSPOSED = COLUMN.position * 2 + ROW.position
ORDERS = {
    "a load first": (True, [load(0), store(0)]),
    "a store first": (False, [store(0), load(0)]),
    "another real": (True, [store(0, reals=2), load(2, reals=2)]),
    "runs that meet": (False, [store(0, reals=3), load(2, reals=2)]),
    "another slot": (True, [store(0), load(0, slot=1)]),
    "another site": (True, [store(0), load(0, offset=THERE)]),
    "a second load": (False, [load(0), store(0), load(0)]),
    "a later piece": (False, [Apart([store(0)]), Apart([load(0)])]),
    "a staged store": (False, [kinds.Store(0, 3, "c"), load(3)]),
    "a loop in place": (True, [rows(load(at(0, 1)), store(at(0, 1)))]),
    "a loop that reads ahead": (True, [rows(load(at(1, 2)), store(at(0, 1)))]),
    "a loop that reads behind": (False, [rows(load(at(0, 1)), store(at(1, 2)))]),
    "a loop that reads one real": (False, [rows(load(0), store(at(0, 1)))]),
    "a loop that reads its last real": (True, [rows(load(1), store(at(0, 1)))]),
    "a loop that stores one real": (False, [rows(load(at(0, 1)), store(1))]),
    "a load after a loop": (False, [rows(store(at(0, 1))), load(1)]),
    "here at first": (True, [rows(load(0, offset=at(HERE, THERE)), store(0))]),
    "here at last": (False, [rows(load(0, offset=at(THERE, HERE)), store(0))]),
    "nested loops": (True, [rows(Repeat(COLUMN, [load(ENTRY), store(ENTRY)]))]),
    "a transposition": (False, [rows(Repeat(COLUMN, [load(TRANSPOSED), store(ENTRY)]))]),
    "side by side": (True, [rows(load(at(0, 1)), store(at(0, 1)), in_any_order=True)]),
    "ahead, side by side": (False, [rows(load(at(1, 2)), store(at(0, 1)), in_any_order=True)]),
    "behind, side by side": (False, [rows(load(at(0, 1)), store(at(1, 2)), in_any_order=True)]),
}


@pytest.mark.parametrize("name", ORDERS)
def test_the_check_knows_a_right_order_from_a_wrong_one(name):
    def body(x, y):
        x += latred.shift(y, 0)

    is_right, statements = ORDERS[name]
    program = Call(body, *fields((4,), (4,), real=True)).program
    if any(loop.in_any_order for loop in among(statements, Repeat)):
        program = replace(program, outer_loop=ROW)
    if is_right:
        check_order(program, statements)
    else:
        with pytest.raises(RuntimeError, match="load after a store"):
            check_order(program, statements)


def test_the_check_sees_a_store_to_a_half_through_the_full_field():
    def body(half, whole):
        half += whole[::-1]

    (x,) = fields((4,), real=True, lattice=Lattice((2, 2)))
    program = Call(body, x.view("even"), x).program
    check_order(program, [load(0, slot=1), store(0)])
    with pytest.raises(RuntimeError, match="load after a store"):
        check_order(program, [store(0), load(0, slot=1)])


def next_direction(half, U, m):
    half[...] = np.stack([m[mu] @ U[mu - 1] for mu in range(3)])


@pytest.mark.parametrize(
    ("body", "site", "fault"),
    [
        (update_and_product, (12, 12), (site_builder._Builder, "_lateness", lambda *_: 0)),
        (update_and_product, (12, 12), (overlap.Overlap, "changing", lambda *_: [])),
        (next_direction, (3, 6, 6), (iterations, "_within_iteration", lambda own, *_: own)),
    ],
)
def test_a_fault_in_an_earlier_level_stops_the_call_before_it_compiles(
    monkeypatch, body, site, fault
):
    monkeypatch.setattr(*fault)
    made = fields(site, site, site, lattice=Lattice((2, 2)))
    x, y, m = (field.described for field in made)
    with pytest.raises(RuntimeError, match="load after a store"):
        latred.fused(body)(*((x.even, x) if body is next_direction else (x, y)), m)


@pytest.mark.parametrize(
    ("dims", "axis", "steps", "cause"),
    [
        ((4, 5), "t", 2, "odd extent"),
        ((4, 6), "x", 1, "lacks the parity"),
    ],
)
def test_a_stored_half_has_no_values_at_the_other_parity(dims, axis, steps, cause):
    @latred.fused
    def body(half, whole, y, z):
        half[...] = 2 * y
        z[...] = latred.shift(half, axis, steps)

    x, y, z = (field.described for field in fields((), (), (), lattice=Lattice(dims)))
    with pytest.raises(ValueError, match=cause):
        body(x.even, x, y, z.even)


# The interpreter itself, without which the tests above would prove little


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda right: right[1:], "not in scope"),
        (lambda right: [Apart(right[:1]), *right[1:]], "not in scope"),
        (lambda right: [right[0], *right], "declared twice"),
        (lambda right: [kinds.Declare("x", "double"), Copy("y", "x")], "before it has a value"),
        (lambda right: [*right, Copy(right[1].variable, right[1].variable, False)], "constant"),
        (lambda right: [load(at(0, 1))], "outside its loop"),
        (lambda right: [load(4)], "not among the program's reads"),
        (lambda right: [x for x in right if not isinstance(x, Do)], "not written"),
    ],
)
def test_the_interpreter_refuses_what_cpp_would_not_run(spoil, message):
    call = Call(lambda x: np.linalg.det(x * x), *fields((2, 2), real=True))
    with pytest.raises(Fault, match=message):
        call.run(spoil(call.statements))


def test_the_interpreter_loads_what_was_stored():
    def body(x):
        x[...] = x[::-1]

    (x,) = fields((2,), real=True)
    call = Call(body, x, way=FETCHING)
    one_by_one = [Apart([load(1), store(0)]), Apart([load(0), store(1)])]
    assert np.array_equal(call.run(one_by_one).of(x), x.values[..., [1, 1]])
    in_any_order = [rows(load(at(1, 0)), store(at(0, 1)), in_any_order=True)]
    assert len({call.run(in_any_order, seed).of(x).tobytes() for seed in range(8)}) == 2


def test_the_ways_through_the_compiler_differ():
    calls = [Call(rotation, *fields(*[(3, 3)] * 3), way=x) for x in (STRAIGHT, FETCHING, ROLLED)]
    used = [[bool(among(x.statements, k)) for k in (kinds.Store, Fetch, Repeat)] for x in calls]
    assert used == [[True, False, False], [False, True, False], [False, True, True]]
