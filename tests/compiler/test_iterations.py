"""A body that is one loop over directions may run them in any order, if none needs another."""

import directions
import numpy as np
import pytest
from interpreter.calls import EAGER_LOOPS, ROLLED, Call, Way
from interpreter.reference import assert_as_numpy, fields

import latred
from latred import Lattice, blas

LATTICE = Lattice((2, 3, 1, 2), order="lexicographic")


@pytest.mark.parametrize(
    ("body", "site", "is_independent"),
    [
        (directions.own_direction, (4, 3, 3), True),
        (directions.own_direction, (6, 2, 2), True),
        (directions.own_direction, (2, 8, 8), True),
        (directions.old_value_stored_elsewhere, (4, 2, 2), True),
        (directions.another_directions_old_value, (4, 2, 2), False),
        (directions.another_directions_new_value, (4, 3, 3), False),
        (directions.one_directions_old_value, (4, 2, 2), False),
        (directions.much_in_common, (4, 2, 2), False),
    ],
)
def test_directions_run_in_any_order_unless_one_needs_another(body, site, is_independent):
    def function(out, X, U):
        body(out, X, U, latred.shift, site[0])

    arguments = fields(site, site, site, lattice=LATTICE)
    call = Call(function, *arguments, way=ROLLED)
    assert bool(call.rolled.outer_loop) == is_independent
    assert any(getattr(x, "in_any_order", False) for x in call.statements) == is_independent
    for outcome in call.run_graph(call.rolled), *(call.run(seed=seed) for seed in range(2)):
        assert_as_numpy(outcome, function, *arguments)


def after_each(X, U, follow):
    return np.stack([follow(directions.path(U, mu, latred.shift), X[mu], U[mu]) for mu in range(4)])


def after_all(X, U, follow):
    return follow(np.stack([directions.path(U, mu, latred.shift) for mu in range(4)]), X, U)


@pytest.mark.parametrize(
    "follow",
    [
        lambda f, x, u: -f,
        lambda f, x, u: x - 2 * f.conj().mT,
        lambda f, x, u: np.linalg.inv(f + 999 * np.eye(2)) @ u,
        lambda f, x, u: np.array([[1, 1j], [0, 2]]) @ f @ x,
    ],
)
@pytest.mark.parametrize("written", [after_each, after_all])
def test_what_follows_a_stack_joins_its_loop(written, follow):
    def body(out, X, U):
        out[...] = written(X, U, lambda f, x, u: f)
        X[...] = written(X, U, follow)

    arguments = fields(*[(4, 2, 2)] * 3, lattice=LATTICE)
    call = Call(body, *arguments, way=ROLLED)
    assert call.program.outer_loop.length == 4
    assert_as_numpy(call.run(), body, *arguments, rtol=1e-12)


def test_a_stack_of_two_values_that_share_a_third_is_one_loop():
    def body(out, U):
        forces = [-(directions.path(U, mu, latred.shift) @ U[mu]) for mu in range(4)]
        out[...] = np.stack([np.stack([f, f @ U[mu]]) for mu, f in enumerate(forces)])

    arguments = fields((4, 2, 2, 2), (4, 2, 2), lattice=LATTICE)
    call = Call(body, *arguments, way=ROLLED)
    assert call.program.outer_loop.length == 4
    assert_as_numpy(call.run(), body, *arguments)


def test_fused_multiply_adds_do_not_cost_a_body_its_loops():
    def body(U):
        return sum(U[mu] @ latred.shift(U[mu], mu, k) for mu in range(4) for k in range(1, 6))

    calls = (Call(body, *fields((4, 3, 3), lattice=LATTICE), fma=fma) for fma in (False, True))
    assert [call.program.schedule.has_loops for call in calls] == [True, True]


def squares(out, U):
    out[...] = np.stack([U[mu] @ latred.shift(U[mu], mu) for mu in range(4)])


def squares_and_a_sum(out, U):
    squares(out, U)
    return blas.norm2(out)


@pytest.mark.parametrize(
    ("body", "precision", "is_independent"),
    [(squares, "single", True), (squares, "half", False), (squares_and_a_sum, "single", False)],
)
def test_a_sum_or_a_fixed_point_store_needs_the_whole_site(body, precision, is_independent):
    arguments = fields((4, 2, 2), (4, 2, 2), lattice=LATTICE, precision=precision)
    call = Call(body, *arguments, way=Way(None, EAGER_LOOPS))
    assert bool(call.program.outer_loop) == is_independent
    assert_as_numpy(call.run(), body, *arguments)
