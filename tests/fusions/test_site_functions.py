"""Reductions within a site, blocks, powers and systems of matrices, and `latred.take`."""

import math

import mpmath
import numpy as np
import pytest
from common import bits, gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Lattice, LatticeField, Real, blas, coordinate, shift, take

LATTICE = Lattice((3, 7))


def field(device, values, precision="double"):
    return LatticeField.from_numpy(LATTICE, values, precision, device)


def at_each_site(function, *arrays):
    found = [function(*(array[site] for array in arrays)) for site in np.ndindex(7, 3)]
    return np.reshape(found, (7, 3, -1))


def in_a_row(*values):
    return np.concatenate([np.ravel(value) + 0.0 for value in values])


def reductions(x):
    re, mask = x.real, x.imag > 3
    return in_a_row(
        *(f(re, axis) for f in (np.max, np.amin) for axis in (None, 0, (0, -1))),
        *(f(mask, axis=-1, keepdims=True) for f in (np.any, np.all, np.max, np.prod)),
        x[:, :2].any(1),
        np.all(x),
        re.min(1) * re.max(),
        np.prod(x[:2, :3], 0),
        np.sign(re + 0.5).prod(),
        *(f(x[:0], 0) for f in (np.prod, np.any, np.all)),
    )


@pytest.mark.slow_except("site0")
@pytest.mark.parametrize("site", [(2, 3), (70, 16)])
def test_reductions_within_a_site(device, site):
    values = gaussian_integers(1, 7, 3, *site)
    values[0, 0, 1, 2], values[1, 1] = np.nan, 0
    found = latred.fused(reductions)(field(device, values))
    assert_array_equal(found.to_numpy(), at_each_site(reductions, values))
    assert (latred.fused(reductions).source(field(device, values)).count("\n")) < 3000


def blocks_and_powers(a, b):
    blocks = np.block([[a, np.eye(2)], [b.T, np.ones((1, 2))]]), np.block([1, b[0], a[0]])
    return in_a_row(*blocks, *(np.linalg.matrix_power(np.stack([a, a.T]), n) for n in range(7)))


def test_blocks_and_powers_of_matrices(device):
    arrays = gaussian_integers(1, 7, 3, 2, 2), gaussian_integers(2, 7, 3, 2, 1).real
    found = latred.fused(blocks_and_powers)(*(field(device, array) for array in arrays))
    assert_array_equal(found.to_numpy(), at_each_site(blocks_and_powers, *arrays))


@pytest.mark.slow
@pytest.mark.parametrize(("order", "precision"), [(3, "double"), (6, "single")])
def test_systems_are_solved_as_numpy_solves_them(device, order, precision):
    def systems(a, b):
        solve, constant = np.linalg.solve, np.eye(order)[::-1] + np.tri(order) / 4
        stacked = solve(np.stack([a.real, a.imag]), b[:, 0].real)
        return in_a_row(solve(a, b), stacked, solve(constant, b), np.linalg.matrix_power(a, -2))

    rng = np.random.default_rng(1)
    arrays = [rng.normal(size=(7, 3, order, n, 2)) @ [1, 1j] for n in (order, 5)]
    arrays[0] += (4 + 4j) * np.roll(np.eye(order), 1, 0)
    arrays[0][..., 0, 0] = 0  # which takes pivoting
    fields = [field(device, array, precision) for array in arrays]
    found = latred.fused(systems)(*fields)
    expected = at_each_site(systems, *(x.to_numpy().astype(complex) for x in fields))
    epsilon = np.finfo(found.dtype).eps
    assert_allclose(found.to_numpy(), expected, atol=200 * epsilon * abs(expected).max())
    on_cpu = latred.fused(systems)(*(x.to(device="cpu") for x in fields))
    assert bits(found.to_numpy()) == bits(on_cpu.to_numpy())


def test_an_ill_conditioned_system_leaves_a_residual_of_rounding(device):
    hilbert = 1 / (1 + np.add.outer(range(9), range(9)))
    scales = 10.0 ** np.linspace(-280, 280, 21).reshape(7, 3, 1, 1)
    a, b = hilbert * scales, (hilbert * scales).sum(-1)
    x = latred.fused(lambda a, b: np.linalg.solve(a, b))(field(device, a), field(device, b))
    for site in np.ndindex(7, 3):
        with mpmath.workprec(200):
            residual = mpmath.matrix(a[site]) * mpmath.matrix(x.to_numpy()[site])
            residual -= mpmath.matrix(b[site])
        assert mpmath.norm(residual) < 8 * 2.0**-52 * b[site].max()


TABLES = [
    np.array([0.1, np.inf, -0.0, 2.5, np.nan]),
    gaussian_integers(1, 4, 2, 2),
    np.array([[-(2**40), 3], [5, 7], [9, 1]]),
    np.array([True, False]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "steps"), [("double", 0), ("single", 1)])
def test_take_gives_a_row_for_each_sites_index(device, precision, steps):
    def rows(take, t, t0, labels):
        indices = t, 2 - 3 * t, t - t0, t0, labels, t > 2, -1
        return in_a_row(*(take(table, index) for table in TABLES for index in indices))

    @latred.fused
    def body(t0: Real, labels):
        t = shift(coordinate("t"), "t") if steps else coordinate("t")
        return rows(take, t, t0, labels)

    labels = gaussian_integers(1, 7, 3, 2).real
    times = np.roll(np.indices((7, 3))[0], -steps, 0)
    found = body(9.0, field(device, labels, precision)).to_numpy()

    def reference(t, labels):
        return rows(lambda a, k: np.take(a, np.asarray(k, int), 0, mode="wrap"), t, 9, labels)

    assert_array_equal(found, at_each_site(reference, times, labels).astype(found.dtype))


def test_take_outside_a_fusion_and_at_an_index_that_is_not_whole(device):
    labels = np.resize([0, -1, 0.5, math.inf, math.nan, 2.0**70, -1e-30], (7, 3))
    expected = np.resize([1, 3, math.nan, math.nan, math.nan, 2, math.nan], (7, 3))
    assert_array_equal(take([1, 2, 3], field(device, labels)).to_numpy(), expected)


@pytest.mark.slow
def test_take_in_a_loop_over_a_large_site_raises_no_precision(device):
    table = np.random.default_rng(1).normal(size=(16, 40))

    @latred.fused
    def body(x, labels):
        x *= take(table, labels)
        return blas.max_abs(x)

    values, labels = np.full((7, 3, 60, 40), 1 / 3, "f4"), gaussian_integers(2, 7, 3, 60).real
    body(x := field(device, values, "single"), field(device, labels, "single"))
    assert_array_equal(x.to_numpy(), values * table.astype("f4")[labels.astype(int)])


def test_integers_go_through_the_real_functions(device):
    def functions(t, x):
        exact = np.sign(t - 2), np.floor(t), np.ceil(-t), np.rint(t), np.clip(t, 1, 4), 2**t % 5
        powers = t**t, np.power(2.0, -t), np.power(np.float64(3), t), x ** np.array([2, -1])
        return in_a_row(*exact, *powers, np.tanh(t * 0), x.clip(max=1), np.clip(0.5, x, 9))

    x = np.resize([0.25, 2, -4], (7, 3))
    found = latred.fused(lambda x: functions(coordinate("t"), x))(field(device, x))
    assert_array_equal(found.to_numpy(), at_each_site(functions, np.indices((7, 3))[0], x))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (np.max, "needs real values"),
        (np.tanh, "needs real values"),
        (lambda x: x**1.5, "constant integer"),
        (lambda x: 2**x, "constant integer"),
        (lambda x: x.real[:0].max(), "zero-size"),
        (lambda x: x.any(2), "axis 2"),
        (lambda x: np.block([[x, x[:1]]]), "dimension"),
        (lambda x: np.linalg.solve(x, x), "square"),
        (lambda x: np.linalg.solve(x[:, :2], x[0]), "as many rows"),
        (lambda x: np.linalg.matrix_power(x, 2), "square"),
        (lambda x: np.linalg.matrix_power(x[:, :2], 0.5), "constant integer"),
        (lambda x: take(x, coordinate(0)), "constant array"),
        (lambda x: take([], coordinate(0)), "some rows"),
        (lambda x: take([1.0], x), "needs real values"),
    ],
)
def test_what_has_no_meaning_is_refused(body, message):
    with pytest.raises((TypeError, ValueError), match=message):
        latred.fused(lambda x: body(x))(LatticeField.zeros(LATTICE, (2, 3), device="cpu"))


@pytest.mark.parametrize("site", [(3, 4), pytest.param((9, 11), marks=pytest.mark.slow)])
def test_running_sums_indices_rounding_and_piles(device, site):
    def lines(a):
        row, square = a[1], a[:3, :3]
        results = [
            *(np.cumsum(a), a.cumsum(0), np.cumsum(a > 0, -1)),
            *(np.argmax(a), a.argmin(), np.argmax(a, 0), np.argmin(a, -1), np.argmax(a > 0, 1)),
            *(np.round(a / 8), (a / 8).round(1), np.around(7 * a, -1)),
            *(np.diag(row), np.diag(row, -1), np.diag(a, 1), np.flip(a), np.flip(a, 0)),
            *(np.vstack([row, a]), np.hstack([a, a[:, :1]]), np.hstack([row, 5.0])),
            np.linalg.multi_dot([square[0], square, square.T, a[:3]]),
            np.linalg.trace(np.stack([square, 2 * square])),
            np.full_like(a, row[0]),
        ]
        return np.concatenate([np.ravel(1.0 * x) for x in results])

    a = np.random.default_rng(5).integers(-6, 7, (7, 3, *site)).astype(float)
    a[0, 0, -1, 2:] = np.nan
    found = latred.fused(lines)(LatticeField.from_numpy(LATTICE, a, device=device))
    expected = [[lines(one) for one in row] for row in a]
    assert_array_equal(found.to_numpy(), expected)


def test_an_empty_value_cannot_be_returned():
    x = LatticeField.zeros(LATTICE, 3, device="cpu")
    with pytest.raises(ValueError, match=r"the shape \(0,\), which is empty"):
        latred.fused(lambda x: x[:0])(x)
