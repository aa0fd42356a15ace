"""Masks and integers mix with each other and with floats, in every kind of loop over sites."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField, shift
from latred.compiler.arrays import body as bodies

FLAGS, LARGE = np.array([True, False, True]), np.array([1, 2**63, 3], np.uint64)


def expressions(x, n, c):
    """x is real and has three elements, n is an integer, and c a coefficient."""
    a, b, u = x > 0, n % 2 == 0, c > 1
    masks = [~a, ~b, ~u, ~~a, a & ~b, ~a | u, ~(a & FLAGS), a + b, a * ~u, abs(~a), ~a == b]
    masks += [np.where(~b, a, ~u), np.maximum(~a, b), a < ~b, np.isnan(n), n - 2 < LARGE]
    masks += [a @ np.tri(3, dtype=bool), np.dot(a, ~a | b), np.floor(a) + np.ceil(a)]
    yield from masks
    yield np.stack([a[0], x[1], n]) + a
    for m in (~a, ~b & u):
        yield from (1 * m, m * x, np.where(m, n, 2.5), m - n, m / 2, np.where(x, m, n))
    yield from (~a @ np.ones((3, 3), int) * 1, (~a).sum() + x, (~a) ** 2, np.square(~b) // 1)
    yield from (n // -2, -n % 3, abs(n - 2), np.minimum(n, 1), (-1) ** n, np.sqrt(n * n), n * FLAGS)
    yield from (x // 2, x % (n + 1), np.where(n, x, c), (LARGE + a) > 2, LARGE * b / LARGE)


@pytest.mark.slow_except("single-0-False")
@pytest.mark.parametrize(
    ("precision", "steps", "has_loops"),
    [("single", 0, False), ("double", 1, False), ("single", 1, True)],
)
def test_each_expression_has_numpys_value(device, monkeypatch, precision, steps, has_loops):
    monkeypatch.setattr(bodies, "_STRAIGHT_COST", 0 if has_loops else 10**9)

    @latred.fused
    def body(x, c: latred.Real):
        found = expressions(shift(x, 0) if steps else x, latred.coordinate(0), c)
        return np.stack([value + np.zeros(3) for value in found])

    values = np.random.default_rng(0).integers(-3, 4, (5, 3)).astype(float)
    found = body(LatticeField.from_numpy(Lattice((5,)), values, precision, device), 2.0).to_numpy()
    for site, x in enumerate(np.roll(values, -steps, 0)):
        for k, value in enumerate(expressions(x, np.int64(site), np.float64(2))):
            assert_array_equal(found[site, k], value + np.zeros(3), f"expression {k}")
