"""A store to a local array casts as NumPy does, whether that holds a mask, integers or floats."""

import numpy as np
import pytest
from common import host
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField

VALUES = np.array([[-2.75, 0.5, 3.0], [0.0, -0.25, 1.5], [2.5, 4.75, -1.0], [-0.5, 0.0, 0.0]])


def whole(x):
    return 2 * (x > 0) - 1


LOCALS = [
    lambda x: x > 0,
    lambda x: ~np.isnan(x) & (x < 1),
    lambda x: (x > 0) + (x < -1),
    lambda x: abs(x > 0) * (x < 3),
    lambda x: np.where(x > 0, x > 1, True),
    lambda x: np.zeros_like(x > 0),
    whole,
    lambda x: np.ones_like(whole(x)),
    lambda x: np.where(x > 0, 3, -2),
    lambda x: (x > 0) ** 2 + whole(x) ** 0,
    lambda x: np.sign(whole(x)) % 3 // 1,
    lambda x: (-1) ** (1 * (x > 0)),
    lambda x: np.clip(whole(x), 0, 5),
    lambda x: np.clip(whole(x), 0.0, 5),
    lambda x: np.where(x > 0, 3, -2.0),
    lambda x: (-1.0) ** whole(x),
    lambda x: whole(x) ** 2.0,
    lambda x: whole(x) / 1,
    lambda x: np.exp(0 * whole(x)),
    lambda x: np.rint(whole(x)),
    lambda x: x**0,
    np.floor,
    np.zeros_like,
]
WITHIN_SITES = [
    lambda x: (x > 0)[::-1].copy(),
    lambda x: np.eye(3, dtype=bool) @ (x > 0),
    lambda x: np.eye(3, dtype=int) @ (x > 0),
    lambda x: np.eye(3) @ whole(x),
    lambda x: np.stack([x > 0, x > 1]).any(0),
    lambda x: np.stack([x > 0, x > 1]).max(0),
    lambda x: np.stack([x > 0, x > 1]).sum(0),
    lambda x: np.stack([x > 0, x > 1]).prod(0),
    lambda x: np.stack([x > 0, x > 1]).mean(0),
    lambda x: np.stack([x > 0, whole(x)])[0].copy(),
    lambda x: np.stack([whole(x), x])[0].copy(),
    lambda x: np.linalg.norm(np.stack([whole(x)]), 1, axis=0),
    lambda x: np.linalg.matrix_power(np.outer(whole(x), whole(x)), 0)[0],
]


def as_in_numpy(xp, body, outputs, dtype=float):
    """The body stores to each of so many arrays like x."""
    x = VALUES.astype(dtype)
    expected = np.zeros((outputs, *x.shape), dtype)
    for site, row in enumerate(x):
        body(row, *expected[:, site])
    arrays = [xp.array(x), *(xp.zeros_like(xp.array(x)) for _ in range(outputs))]
    latred.fused(body)(*(latred.as_field(a, site_shape=3) for a in arrays))
    found = np.array([host(a) for a in arrays[1:]])
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.slow
@pytest.mark.parametrize("local", LOCALS, ids=range(len(LOCALS)))
def test_a_whole_store(xp, local):
    def body(x, before, once, twice):
        before[...] = (a := local(x)) + 0
        a[...] = x
        once[...] = a
        (b := a.copy())[...] = -1.5 * x
        twice[...] = b + a

    as_in_numpy(xp, body, 3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_stores_to_some_elements(xp, dtype):
    makers = LOCALS + WITHIN_SITES

    def body(x, y):
        for k, local in enumerate(makers):
            a = local(x)
            a[0] = x[1] - 0.5
            a[1:][:1] = [-2.5]
            y[k] = a + a

    x, expected = VALUES.astype(dtype), np.zeros((len(VALUES), len(makers), 3), dtype)
    y = latred.as_field(xp.array(expected), site_shape=expected.shape[1:])
    latred.fused(body)(latred.as_field(xp.array(x), site_shape=3), y)
    for site in zip(x, expected, strict=True):
        body(*site)
    assert_array_equal(host(y.data), expected)


def test_a_mask_is_still_one_after_a_store(xp):
    def body(x, either, logic, product):
        m = x > 0
        m += x > 1
        m += x > 2
        either[...] = m
        m[0] = x[1]
        m[1:] |= x[:2] < 0
        logic[...] = ~m & (x != 0) | m[::-1]
        product[...] = np.outer(m, m) @ m

    as_in_numpy(xp, body, 3)


def test_an_update_that_numpy_refuses_cuts_nothing_off(xp):
    @latred.fused
    def halved(x, y):
        count = 1 * (x > 0)
        count += x > 1
        count[:2] /= 2
        count += 0.25
        y[...] = count

    x, y = (latred.as_field(xp.array(VALUES), site_shape=3) for _ in range(2))
    halved(x, y)
    assert_array_equal(host(y.data), (1 * (VALUES > 0) + (VALUES > 1)) / [2, 2, 1] + 0.25)


def test_coordinates_and_tables_of_integers_are_integers(device):
    @latred.fused
    def stored(x):
        k = latred.coordinate(0)
        arrays = np.stack([k, k]), latred.take([[1, 2]], k), latred.take([[1.0, 2.0]], k)
        arrays += (latred.shift(arrays[0], 0),)
        for a in arrays:
            a[0] = x + k / 2
        return np.stack([a[0] for a in arrays])

    x = LatticeField.zeros(Lattice((4, 2)), real=True, device=device)
    expected = [[k // 2, k // 2, k / 2, k // 2] for k in range(4)]
    assert_array_equal(stored(x).to_numpy(), [expected] * 2)
