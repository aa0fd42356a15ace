"""Solves that cannot succeed, extreme right-hand sides, and bad arguments."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from common import bits, host
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from latred import solvers
from latred.solvers import scalars

N = 61
MATRIX = np.diag(np.linspace(2.1, 9, N)) - np.eye(N, k=1) - np.eye(N, k=-1)
B = np.random.default_rng(5).normal(size=N)


def multishift(A, b, **options):
    result = solvers.multishift_cg(A, b, [0.0, 0.5], **options)
    return replace(result, x=result.x[0])


CG_KIND = [
    solvers.cg,
    partial(solvers.cg, check_every=4),
    solvers.pipelined_cg,
    solvers.mixed_cg,
    multishift,
]
ALL = [*CG_KIND, solvers.bicgstab, solvers.gcr]
every_solver = pytest.mark.parametrize(
    "solver", ALL, ids=["cg", "cg-ahead", "pipelined", "mixed", "multishift", "bicgstab", "gcr"]
)


def true_residual(x):
    return np.linalg.norm(B - MATRIX @ host(x)) / np.linalg.norm(B)


@every_solver
@pytest.mark.parametrize("n", [0, N])
def test_a_zero_right_hand_side_gives_zero(xp, solver, n):
    options = {} if solver is multishift else {"x0": xp.ones(n)}
    result = solver(MATRIX[:n, :n], xp.zeros(n), **options)
    assert (result.status, result.iterations, result.residual) == ("converged", 0, 0.0)
    assert bits(result.x) == bits(np.zeros(n))


@every_solver
@pytest.mark.parametrize("maxiter", [0, 5])
def test_running_out_of_iterations_is_reported(xp, solver, maxiter):
    result = solver(MATRIX, xp.asarray(B), maxiter=maxiter)
    assert (result.converged, result.status, result.iterations) == (False, "maxiter", maxiter)
    assert result.residual == pytest.approx(true_residual(result.x))
    assert result.residual == 1 if maxiter == 0 else result.residual < 0.1


@every_solver
def test_an_exact_first_step_is_not_a_breakdown(xp, solver):
    result = solver(2 * np.eye(N), xp.ones(N))
    assert (result.status, result.iterations) == ("converged", 1)
    assert_allclose(host(result.x), 0.5, rtol=1e-15)


@every_solver
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["b", "A", "later"])
def test_nan_and_infinity_are_reported(xp, solver, bad, where):
    b, matrix, calls = xp.array(B), xp.asarray(MATRIX), []
    b[7] = bad if where == "b" else 1

    def A(out, x):
        calls.append(None)
        with np.errstate(invalid="ignore"):
            out[...] = matrix @ x
        if where == "A" or len(calls) > 3:
            out[7] = bad

    result = solver(A, b)
    assert (result.converged, result.status) == (False, "nan")
    assert result.iterations <= 3
    assert not np.isfinite(result.residual)


@pytest.mark.parametrize("solver", CG_KIND)
def test_cg_on_an_indefinite_matrix_breaks_down(xp, solver):
    result = solver(np.diag([1.0, -1.0]), xp.ones(2))
    assert (result.status, result.iterations, result.residual) == ("breakdown", 0, 1.0)
    assert bits(result.x) == bits(np.zeros(2))


def test_an_indefinite_preconditioner_is_a_breakdown(xp):
    assert solvers.cg(MATRIX, xp.asarray(B), M=-np.eye(N)).status == "breakdown"


@every_solver
@pytest.mark.parametrize("matrix", [np.zeros((2, 2)), np.array([[4.0, -2.0], [-2.0, 1.0]])])
def test_no_way_forward_is_a_breakdown(xp, solver, matrix):
    result = solver(matrix, xp.asarray([1.0, 2.0]))
    assert (result.converged, result.status) == (False, "breakdown")
    assert np.isfinite(host(result.x)).all()


@every_solver
def test_a_system_with_no_solution_does_not_converge(xp, solver):
    result = solver(np.diag(np.arange(5.0)), xp.ones(5))
    assert not result.converged
    assert not result.residual < 0.44  # the first component, 1/√5, is out of reach


@every_solver
def test_a_tolerance_below_rounding_ends_soon(xp, solver):
    result = solver(MATRIX, xp.asarray(B), rtol=1e-19, maxiter=10**6)
    assert (result.converged, result.status) == (False, "breakdown")
    assert result.iterations < 500
    assert 1e-19 < result.residual < 1e-15


@every_solver
def test_a_false_convergence_is_caught_and_mended(xp, solver):
    matrix, calls = xp.asarray(MATRIX), []

    def A(out, x):
        calls.append(None)
        out[...] = matrix @ x * (1.001 if len(calls) == 2 else 1)

    result = solver(A, xp.asarray(B))
    assert result.converged
    assert true_residual(result.x) <= 1e-10


@every_solver
@pytest.mark.parametrize("exponent", [-1000, -664, -100, 100, 664, 1020])
def test_the_size_of_b_changes_only_the_exponents(xp, solver, exponent):
    plain, b = solver(MATRIX, xp.asarray(B)), xp.asarray(np.ldexp(B, exponent))
    result = solver(MATRIX, b)
    assert (result.status, result.iterations) == ("converged", plain.iterations)
    assert bits(result.x) == bits(np.ldexp(host(plain.x), exponent))
    assert bits(b) == bits(np.ldexp(B, exponent))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_guess_beside_an_extreme_b(xp, size):
    b = xp.asarray(B * size)
    result = solvers.cg(MATRIX, b, xp.ones(N))
    assert true_residual(host(result.x) / size) <= 1e-10
    assert solvers.cg(MATRIX, b, result.x).iterations == 0


def test_a_solution_out_of_range_is_not_called_converged(xp):
    assert solvers.cg(1e-20 * MATRIX, xp.asarray(1e300 * B)).status == "nan"
    assert not solvers.cg(1e20 * MATRIX, xp.asarray(1e-300 * B)).converged


@pytest.mark.parametrize(
    ("solver", "changes", "error", "message"),
    [
        (solvers.cg, {"A": "D"}, TypeError, "cg: A is a str"),
        (solvers.cg, {"A": MATRIX[1:]}, ValueError, r"cg: A has shape \(60, 61\)"),
        (solvers.cg, {"b": np.ones((N, 2))}, ValueError, "one right-hand side"),
        (solvers.cg, {"b": None}, TypeError, "cg: b"),
        (solvers.cg, {"b": B.astype("f2")}, TypeError, "cg: b.*float16"),
        (solvers.cg, {"x0": B[1:]}, ValueError, "cg: x0 has shape"),
        (solvers.cg, {"rtol": -1}, ValueError, "cg: rtol"),
        (solvers.cg, {"rtol": np.nan}, ValueError, "cg: rtol"),
        (solvers.cg, {"rtol": "tight"}, TypeError, "cg: rtol"),
        (solvers.cg, {"maxiter": -1}, ValueError, "cg: maxiter"),
        (solvers.cg, {"maxiter": 2.5}, TypeError, "cg: maxiter"),
        (solvers.cg, {"check_every": 0}, ValueError, "cg: check_every"),
        (solvers.cg, {"heavy_quark_tol": 1e-6}, ValueError, "site_shape"),
        (solvers.cg, {"M": np.eye(3)}, ValueError, "cg: M has shape"),
        (solvers.bicgstab, {"callback": 3}, TypeError, "bicgstab: callback"),
        (solvers.gcr, {"restart": 0}, ValueError, "gcr: restart"),
        (solvers.mixed_cg, {"precision": "float"}, ValueError, "mixed_cg: precision"),
        (solvers.mixed_cg, {"precision": "half"}, ValueError, "site_shape"),
        (solvers.mixed_cg, {"delta": 1}, ValueError, "mixed_cg: delta"),
        (solvers.multishift_cg, {"shifts": []}, ValueError, "multishift_cg: shifts"),
        (solvers.multishift_cg, {"shifts": [np.nan]}, ValueError, "multishift_cg: shifts"),
        (solvers.multishift_cg, {"shifts": [1j]}, TypeError, "multishift_cg: shifts"),
    ],
)
def test_bad_arguments_are_refused(solver, changes, error, message):
    with pytest.raises(error, match=message):
        solver(**{"A": MATRIX, "b": B} | changes)


parts = st.floats(1e-6, 1e6) | st.floats(-1e6, -1e-6)


@given(parts, parts, parts, parts, st.sampled_from([2.0**-900, 1.0, 2.0**900]))
def test_complex_division_matches_fractions(a, b, c, d, scale):
    quotient = scalars.over(complex(a * scale, b * scale), complex(c * scale, d * scale))
    a, b, c, d = map(Fraction, (a, b, c, d))
    exact = complex((a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d))
    assert abs(quotient - exact) <= 1e-15 * abs(exact)


@every_solver
@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (lambda out, x: 2 * x, "first argument unchanged"),
        (lambda x, out: out.__setitem__(..., 2 * x), "first argument unchanged"),
        (lambda x: 2 * x, "two arguments"),
    ],
    ids=["returns", "swapped", "one argument"],
)
def test_a_function_that_does_not_set_out_is_refused(solver, operator, cause, xp):
    with pytest.raises(TypeError, match=f"A .*{cause}"):
        solver(operator, xp.asarray(B))


def test_a_function_may_find_its_result_in_out_already(xp):
    def double(out, x):
        out[...] = 2 * x

    result = solvers.cg(double, xp.asarray(B), x0=xp.asarray(B / 2))
    assert (result.status, result.iterations) == ("converged", 0)
