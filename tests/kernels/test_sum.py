"""The accumulator, against exact rational sums."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from blas_reference import normals
from common import bits
from hypothesis import given
from hypothesis import strategies as st

import latred
from latred import blas

LARGEST = np.finfo(float).max


@pytest.fixture(params=["reduce", "blas"])
def total(request, xp):
    def total(terms):
        array = xp.array(terms, float)
        if request.param == "reduce":
            return latred.reduce(array, "sum")
        return blas.re_dot_product(array, xp.ones_like(array))

    return total


def rounded(fraction):
    try:
        return float(fraction)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf


def assert_within_bound(result, terms):
    """The result is the rounding of a number within n·2⁻⁸⁰·max|term|, twice over, of the sum."""
    exact = sum(map(Fraction, terms), Fraction())
    slack = len(terms) * Fraction(max(map(abs, terms), default=0)) / 2**79
    assert rounded(exact - slack) <= result <= rounded(exact + slack)


def test_any_finite_terms_in_any_order(total):
    @given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=80), st.randoms())
    def check(terms, random):
        result = total(terms)
        assert_within_bound(result, terms)
        random.shuffle(terms)
        assert bits(total(terms)) == bits(result)

    check()


def test_terms_within_a_window_at_any_exponent_are_rounded_once(total):
    rng = np.random.default_rng(0)
    for exponent in range(-1074, 948, 7):
        terms = np.ldexp(rng.integers(-(2**52), 2**52, 70), exponent + rng.integers(0, 24, 70))
        assert total(terms) == rounded(sum(map(Fraction, terms)))


def test_heavy_cancellation_shuffled_and_spread_over_work_units(total):
    rng = np.random.default_rng(1)
    for exponent in range(-1050, 1000, 97):
        large = np.ldexp(rng.normal(size=300), rng.integers(exponent - 130, exponent, 300))
        terms = np.concatenate([large, -large, large[:50] * 2.0**-60])
        result = total(terms)
        assert_within_bound(result, terms)
        for length in (650, 4099, 70001):
            spread = np.zeros(length)
            spread[rng.permutation(length)[:650]] = terms
            assert bits(total(spread)) == bits(result)
        assert bits(total(terms[np.argsort(abs(terms))])) == bits(result)


@pytest.mark.parametrize("gap", [1, 20000])
def test_order_does_not_matter_at_the_edges_of_bins(total, gap):
    for exponent, small in itertools.product(range(60, 101), (48, 3 * 2.0**-17)):
        results = set()
        for order in itertools.permutations([small, 2.0**exponent, -(2.0**exponent)]):
            terms = np.zeros(3 * gap)
            terms[::gap] = order
            results.add(total(terms))
        assert len(results) == 1


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], 0.0),
        ([0.0] * 5000, 0.0),
        ([5e-324] * 3, 1.5e-323),
        ([1e16, 1, -1e16, 1], 2.0),
        ([1, 2.0**-53], 1.0),
        ([1 + 2.0**-52, 2.0**-53], 1 + 2.0**-51),
        ([1, 2.0**-53, 2.0**-75], 1 + 2.0**-52),
        ([-1, -(2.0**-53), -(2.0**-75)], -1 - 2.0**-52),
        ([LARGEST, LARGEST, -LARGEST], LARGEST),
        ([LARGEST, 2.0**969], LARGEST),
        ([LARGEST, 2.0**970], math.inf),
        ([-LARGEST] * 2, -math.inf),
    ],
)
def test_the_one_rounding_is_to_nearest_even(total, terms, expected):
    assert bits(total(terms)) == bits(expected)


@pytest.mark.parametrize("length", [2, 65, 40001])
def test_infinities_and_nan(total, length):
    for first, last in itertools.product([1.0, math.inf, -math.inf, math.nan], repeat=2):
        terms = np.zeros(length)
        terms[0], terms[-1] = first, last
        np.testing.assert_equal(total(terms), first + last)
    assert total([-LARGEST] * length + [math.inf]) == math.inf


@pytest.mark.parametrize("sign", [1, -1])
def test_many_terms_that_each_fill_a_bin(total, sign):
    count = 2**17 + 1
    for exponent in [*range(41), -1022, 960]:  # every place within a bin
        term = sign * math.ldexp(2 - 2.0**-52, exponent)
        assert total(np.full(count, term)) == float(count * Fraction(term))


def test_a_count_beyond_64_bits(xp):
    count, term = 2**24 + 2**20, np.float32(32 - 2.0**-19)  # just under the limit of its bin
    assert latred.reduce(xp.full(count, term), "sum") == float(count * Fraction(float(term)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_fused_sums_do_not_change_with_the_order_of_elements(xp, dtype):
    rng = np.random.default_rng(2)
    x, y = (normals(rng, (2, 50021)) * 10 ** rng.uniform(-10, 10, (2, 50021))).astype(dtype)
    outcomes = set()
    for order in (np.arange(len(x)), rng.permutation(len(x)), np.argsort(abs(y))):
        u, v = xp.asarray(x[order]), xp.asarray(y[order])
        outcomes.add((blas.c_dot_product(u, v), blas.axpy_norm(0.3, u, v)))
    assert len(outcomes) == 1


def test_float32_products_are_formed_and_summed_in_float64(xp):
    x, y = np.random.default_rng(3).normal(size=(2, 4099)).astype(np.float32)
    result = blas.re_dot_product(xp.asarray(x), xp.asarray(y))
    assert_within_bound(result, x.astype(float) * y.astype(float))


def test_the_gpu_sums_to_the_bits_of_the_cpu(cupy):
    rng = np.random.default_rng(4)
    for exponent in range(-1060, 1020, 53):
        terms = np.ldexp(rng.normal(size=50021), rng.integers(exponent - 150, exponent, 50021))
        assert bits(latred.reduce(cupy.asarray(terms), "sum")) == bits(latred.reduce(terms, "sum"))
