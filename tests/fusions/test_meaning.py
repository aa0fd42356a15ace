"""A body means what it does without @fused, or is refused."""

import copy
import random
import warnings

import numpy as np
import pytest
from common import gaussian_integers, host
from numpy.testing import assert_array_equal

import latred
from latred import blas

M = np.array([[0, 1j, 2], [-1, 0, 0], [1 + 1j, 0, -1j]])

# On 3×3 sites of small integers, so that every value is exact.
VALUES = [
    "{a} + {b}", "{a} - 2 * {b}", "{a}.T", "{a}.conj()", "M @ {a}", "{a} @ M.T", "{a}[::-1]",
    "{a}[[2, 0, 0]]", "{a}.reshape(9)[::-1].reshape(3, 3)", "{a}.T.reshape(3, 3)", "{a}.real + 0j",
    "{a}.flatten().reshape(3, 3) + {b}.trace() + {a}[:2].mean(0) + np.power(x0, 2)",
    "{a} + {b}[1]", "{a} + {b}[:, 2:]", "{a} + np.trace({b})", "{a} + {b}.sum(0)", "{a}[...]",
    "{a} - {b}.sum(-1, keepdims=True)", "np.stack([{a}[0], {b}[:, 1], M[2]], 1)", "{a}.copy()",
    "np.where({a}.real > r, {b}, M)", "np.einsum('ij,kj->ik', {a}, np.eye(3)) + r", "-{a}",
    "np.concatenate([{a}[:1], {b}[1:]])", "np.roll({a}, 1, 1)", "copy.copy({a})", "x0 @ {a}",
    "np.einsum('ii', {a}) * M", "np.outer({a}[0], x0[1])", "np.dot({a}, x0) + np.vdot(M, {b})",
    "np.stack([row + len(row) for row in {a}])", "({a}.real > 0) + ({b}.imag > 0) + {a}",
]  # fmt: skip
STORES = [
    "{a}[...] = {b}", "{a} += {b}", "{a}[1:] = {b}[:2]", "{a}[:, 0] -= {b}[2]", "{a} @= M",
    "{a}.T[0] = r", "{a}[0, 0], {b}[1, 2] = {b}[1, 2], {a}[0, 0]", "{a}[M == 0] = 1j",
    "{a}[0][1:] *= 2", "x.reshape(-1)[4] = 7",
]  # fmt: skip


def random_body(seed):
    choose, names = random.Random(seed), ["x", "y"]
    lines = ["def body(x, y, r, total=latred.sum):", "x0 = np.where(x.real > 0, 1 + 0j, -1j)"]
    for k in range(9):
        pair = {"a": choose.choice(names), "b": choose.choice(names)}
        if k % 3 == 2:
            lines.append(choose.choice(STORES).format(**pair))
        else:  # the seeds take all the values in turn
            lines.append(f"v{k} = " + VALUES[(6 * seed + len(names)) % len(VALUES)].format(**pair))
            names.append(f"v{k}")
    lines.append(f"return total(np.stack([{', '.join(names[2:])}]))")
    scope = {"np": np, "latred": latred, "copy": copy, "M": M}
    exec("\n    ".join(lines), scope)
    return scope["body"], "\n".join(lines)


@pytest.mark.slow_except("11")
@pytest.mark.filterwarnings("ignore:.*neither stored nor summed")
@pytest.mark.parametrize("seed", range(12))
def test_random_bodies_agree_with_numpy_site_by_site(xp, seed):
    body, text = random_body(seed)
    x, y = gaussian_integers(seed, 2, 37, 3, 3)
    r = gaussian_integers(seed, 37).real
    arrays = [xp.array(a) for a in (x, y, r)]
    fields = [latred.as_field(a, site_shape=a.shape[1:]) for a in arrays]
    if seed % 4 == 3:  # one field under two names
        y, arrays[1], fields[1] = x, arrays[0], fields[0]

    found = latred.fused(lambda x, y, r: body(x, y, r))(*fields)

    expected = sum(body(*site, total=np.copy) for site in zip(x, y, r, strict=True))
    for ours, theirs in zip([found, *arrays], [expected, x, y, r], strict=True):
        assert_array_equal(host(ours), theirs, text)


def powers_in_place(x, y):
    y **= 2
    t = u = x + 1
    t **= 3
    x[...] = u


def parts_are_views(x, y):
    re, copied, also = y.real, copy.copy(y), np.real(y)
    y += x
    x[...] = re + 100 * copied + 10_000 * also


def masks(x, y):
    a, b = x > 0, y > 0
    same = a
    same &= x < 5
    x[...] = (a + b) + 2 * (a * b + b) + 4 * (abs(a) + True) + 8 * (a**2 + b**2)
    y[...] = np.maximum(a, b) + np.where(a, b, a)


@pytest.mark.parametrize("body", [powers_in_place, parts_are_views, masks])
def test_elementwise_bodies_agree_with_numpy(xp, body):
    expected = gaussian_integers(1, 2, 50).real.copy()
    x, y = xp.array(expected)
    latred.fused(body)(x, y)
    body(*expected)
    assert_array_equal([host(x), host(y)], expected)


def test_unsigned_integers_compare_as_numbers(xp):
    values = np.array([0, 5, 2**63 + 1, 2**64 - 1], np.uint64)

    def transform(v):
        return 1 * (v > -1) + 10 * (v <= -3) + 100 * (v == 2**63 + 1) + 1000 * (v != -1)

    assert latred.transform_reduce(xp.asarray(values), transform, "sum") == transform(values).sum()


@pytest.mark.parametrize(
    "statement",
    ["y.data = x", "y.flat = x", "y.shape = ()", "y.real = x", "y.imag[...] = x",
     "y ^= x", "y <<= 1", "y &= x > 0", "y.fill(1)", "np.copyto(y, x)", "y @= x",
     "np.add(x, y, out=y)", "np.add.at(y, 0, x)", "y[x > 0] = 1", "y[0] = 1", "del y[...]"],
)  # fmt: skip
def test_other_ways_to_store_are_refused(statement):
    scope = {"np": np, "blas": blas}
    exec(f"def body(x, y):\n    {statement}\n    return blas.norm2(y)", scope)
    y = np.full(3, 5.0)
    with pytest.raises((TypeError, AttributeError)):
        latred.fused(scope["body"])(np.ones(3), y)
    assert y.tolist() == [5, 5, 5]


def test_a_power_in_place_is_a_store(xp):
    @latred.fused
    def raised(x, y):
        y **= x

    raised(xp.arange(3.0), y := xp.full(3, 2.0))
    assert y.tolist() == [1, 2, 4]


def test_a_forgotten_store_is_warned_of():
    @latred.fused
    def step(a: latred.Real, x, p):
        x = x + a * p
        return blas.norm2(p)

    with pytest.warns(UserWarning, match=r"y \+= value") as caught:
        step.bytes(1.0, np.ones(3), np.ones(3))
    assert caught[0].filename == __file__


def test_an_ignored_result_is_not_warned_of():
    @latred.fused
    def step(a: latred.Real, x, p):
        blas.axpy_norm(a, p, x), blas.norm(p), x.real, a * a

    with warnings.catch_warnings(action="error"):
        assert step.bytes(1.0, np.ones(3), np.ones(3)) == 72


def test_many_sums_on_large_fields(cupy):
    @latred.fused
    def gram(a, b, c, d, e, f):
        return [blas.c_dot_product(x, y) for x in (a, b, c) for y in (a, b, c, d, e, f)]

    rows = gaussian_integers(0, 6, 300_001)
    assert gram(*cupy.asarray(rows)) == tuple((rows[:3].conj() @ rows.T).ravel())


@pytest.mark.slow
def test_a_long_body_says_how_long_it_will_compile():
    @latred.fused
    def long(x, y):
        for k in np.random.default_rng(1).integers(0, 2, 9000):
            y[...] = y * (x + y) if k else x - y * y * x

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"some \d+ s"):
        long(*np.ones((2, 4), complex))
