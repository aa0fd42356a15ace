"""The graph shares what is equal, moves shifts down to the loads, and rolls up what repeats."""

import numpy as np
import pytest
from interpreter.calls import ROLLED, USUAL, Call
from interpreter.reference import assert_as_numpy, fields

import latred
from latred import Lattice
from latred.compiler import operations as op
from latred.compiler.arrays import nodes
from latred.compiler.arrays.nodes import cost_of, in_order

LINKS = (4, 2, 2)
FOUR_AXES = Lattice((2, 3, 1, 2), order="lexicographic")


def traced(body, *sites, way=USUAL, **options):
    """A call whose graph has NumPy's values, with its loops and without."""
    arguments = fields(*sites, **options)
    call = Call(body, *arguments, way=way)
    for graph in {call.body, call.rolled}:
        assert_as_numpy(call.run_graph(graph), body, *arguments)
    return call


def ops_of(body, kind):
    return [array.op for array in in_order(body.roots) if isinstance(array.op, kind)]


def test_equal_arrays_are_made_once():
    call = traced(lambda x, y: (x @ y + x @ y, x @ y, y @ x), (2, 2), (2, 2))
    assert len(ops_of(call.body, nodes.Contract)) == len(ops_of(call.body, nodes.Load)) == 2


def test_sums_in_another_order_stay_apart():
    call = traced(lambda x: ((x[0] + x[1]) + x[2], x[0] + (x[1] + x[2])), (3,))
    assert ops_of(call.body, op.Operation) == [op.ADD] * 4


def test_gathers_of_gathers_are_one():
    def body(x, y):
        return np.stack([x.T.copy()[::-1], np.roll(y, 1, 0)]).copy()[:, 1]

    (array,) = traced(body, (2, 2), (2, 2)).body.stored.values()
    assert array.fixed_places.tolist() == [0, 2, 4, 5]
    assert [x.op for x in array.inputs] == [nodes.Load(0, 0), nodes.Load(1, 0)]


def test_a_gather_that_moves_nothing_or_leaves_a_source_out_drops_it():
    call = traced(lambda x, y: np.stack([x.T.copy().T, np.exp(y)])[0], (2, 3), (2, 3))
    assert [array.op for array in in_order(call.body.roots)] == [nodes.Load(0, 0)]


def test_a_shift_moves_the_loads_and_coordinates_under_it():
    def body(x, y):
        return latred.shift(x * latred.shift(y, 0, -3) + latred.coordinate(1), 1, 2)

    graph = traced(body, (2,), (2,)).body
    loads = {(x.slot, graph.graph.offsets[x.offset][:2]) for x in ops_of(graph, nodes.Load)}
    assert loads == {(0, (0, 2)), (1, (-3, 2))}
    assert ops_of(graph, nodes.Coordinate) == [nodes.Coordinate(1, 2)]


def test_ways_to_one_site_share_their_arrays():
    def body(x):
        there_and_back = latred.shift(latred.shift(x * x, 0), 0, -1)
        around = latred.shift(latred.shift(x, 0), 1) - latred.shift(latred.shift(x, 1), 0)
        return there_and_back + x * x + around

    graph = traced(body, (2,)).body
    assert len(ops_of(graph, nodes.Load)) == 2
    assert ops_of(graph, op.Operation).count(op.MULTIPLY) == 1


def test_zeros_of_a_constant_give_no_terms():
    sparse = np.array([[0, 1j, 2], [0, 0, 0], [0, -1, 0]])
    (contraction,) = ops_of(traced(lambda x: sparse @ x, (3, 5)).body, nodes.Contract)
    assert contraction.terms.terms == 3 * 5


def hop(U, mu):
    return U[mu] @ latred.shift(U[mu - 1], mu)


def chained(U):
    product = U[0]
    for mu in range(4):
        product = product @ latred.shift(U[1], mu)
    return product


@pytest.mark.parametrize(
    ("body", "maps", "folds"),
    [
        (lambda U: sum(hop(U, mu) for mu in range(4)), [], [4]),
        (lambda U: hop(U, 0) + hop(U, 1) + hop(U, 2), [], [3]),
        (lambda U: np.stack([hop(U, mu) for mu in range(4)])[::-1].T, [4], []),
        (lambda U: np.stack([(mu + 2) * hop(U, mu) for mu in range(3)]).T, [3], []),
        (chained, [], [4]),
        (lambda U: hop(U, 0) * U[1].T, [], []),
    ],
)
def test_what_repeats_becomes_a_loop(body, maps, folds):
    call = traced(body, LINKS, lattice=FOUR_AXES, way=ROLLED)
    assert [x.counter.length for x in ops_of(call.rolled, nodes.Map)] == maps
    assert [x.counter.length for x in ops_of(call.rolled, nodes.Fold)] == folds
    assert (cost_of(call.rolled.roots) < cost_of(call.body.roots) / 2) == bool(maps or folds)


def staples(U):
    def staple(mu, nu):
        return U[nu] @ latred.shift(U[mu], nu) @ latred.shift(U[nu], mu).conj().mT

    return np.stack([sum(staple(mu, nu) for nu in range(4) if nu != mu) for mu in range(4)])


def test_staples_are_two_nested_loops_once_they_are_long():
    graph = traced(staples, (4, 6, 6), lattice=FOUR_AXES).rolled
    assert graph.outer_loop.length == 4
    assert [x.counter.length for x in ops_of(graph, nodes.Fold)] == [3]
    assert len(ops_of(graph, nodes.Contract)) == 2


def test_a_short_body_is_left_as_it_is():
    call = traced(lambda U: sum(hop(U, mu) for mu in range(4)), LINKS, lattice=FOUR_AXES)
    assert call.rolled is call.body


def test_a_costly_value_that_is_needed_beside_a_loop_stays_outside():
    def body(U):
        square = U[0] @ U[1].T
        return sum(hop(U, mu) @ square for mu in range(4)), square

    call = traced(body, LINKS, lattice=FOUR_AXES, way=ROLLED)
    products = [x for x in in_order(call.rolled.roots) if isinstance(x.op, nodes.Contract)]
    assert sorted(len(x.counters) for x in products) == [0, 1, 1]


@pytest.mark.parametrize("order", [3, 6])
def test_the_parity_that_a_shift_does_not_reach_is_not_computed(order):
    def body(half, whole, m, z):
        half[...] = m @ half @ m
        z[...] = whole + latred.shift(whole, 0)

    x, m, z = fields(*[(order, order)] * 3, lattice=Lattice((4, 2)))
    outcome = Call(body, x.view("even"), x, m, z.view("even")).run()
    is_even = (np.indices((2, 4, 1, 1)).sum(0) % 2) == 0
    new = np.where(is_even, m.values @ x.values @ m.values, x.values)
    assert np.array_equal(outcome.of(x), new)
    assert np.array_equal(outcome.of(z), np.where(is_even, new + np.roll(new, -1, 1), z.values))
