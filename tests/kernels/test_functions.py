"""The functions of kernels/common/functions.h, against mpmath, and NumPy for special values."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from common import bits, host
from numpy.testing import assert_array_equal

import latred
from latred import Real

ROUNDED = {
    np.tanh: mpmath.tanh,
    np.sinh: mpmath.sinh,
    np.cosh: mpmath.cosh,
    np.tan: mpmath.tan,
    np.arctan: mpmath.atan,
    np.arcsin: mpmath.asin,
    np.log1p: mpmath.log1p,
    np.expm1: mpmath.expm1,
}
EXACT = np.sign, np.floor, np.ceil, np.rint

pytestmark = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@pytest.fixture(autouse=True)
def long_and_quiet_references():
    with mpmath.workprec(120), np.errstate(all="ignore"):
        yield


@latred.fused
def functions(x, tanh, sinh, cosh, tan, arctan, arcsin, log1p, expm1):
    tanh[...], sinh[...], cosh[...], tan[...] = np.tanh(x), np.sinh(x), np.cosh(x), np.tan(x)
    arctan[...], arcsin[...] = np.arctan(x), np.arcsin(x)
    log1p[...], expm1[...] = np.log1p(x), np.expm1(x)


@latred.fused
def exact_functions(x, low, high, sign, floor, ceil, rint, clip):
    sign[...], floor[...], ceil[...], rint[...] = np.sign(x), np.floor(x), np.ceil(x), np.rint(x)
    clip[...] = np.clip(x, low, high)


@latred.fused
def powers(a: Real, x, y, to_field, to_coefficient, to_fraction, to_whole, of_constant):
    to_field[...], to_coefficient[...] = x**y, x**a
    to_fraction[...], to_whole[...], of_constant[...] = x**-1.7, x**101, 2.5**x


def evaluate(xp, fusion, count, *inputs):
    """The `count` arrays that the fusion stores, after its inputs."""
    inputs = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
    results = [xp.empty_like(inputs[-1]) for _ in range(count)]
    fusion(*inputs, *results)
    return np.stack(list(map(host, results)))


def powers_and_operands(xp, a, x, y):
    """Each result of `powers`, with its base and its exponent as arrays."""
    operands = (x, y), (x, a), (x, -1.7), (x, 101), (2.5, x)
    for found, pair in zip(evaluate(xp, powers, 5, a, x, y), operands, strict=True):
        yield found, *(np.full_like(x, operand) for operand in pair)


def exact_power(base, exponent):
    """Past 2⁷⁰ every exponent gives 0, 1 or infinity alike, and mpmath grows slow."""
    return mpmath.power(base, max(-(2**70), min(exponent, 2**70)))


def assert_identical(found, expected):
    """Zeros have a sign, and NaN has none."""
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def ulps(found, exact):
    limits = np.finfo(found.dtype)
    if np.isinf(found) and exact * int(np.sign(found)) > float(limits.max):
        return 0
    unit = mpmath.ldexp(1, max(mpmath.frexp(exact)[1] - 1, limits.minexp) - limits.nmant)
    return abs(float(found) - exact) / unit


def assert_within_an_ulp(found, ufunc, reference, *operands):
    """NumPy settles what is NaN, the signs, and what comes of a zero or an infinity."""
    expected = ufunc(*operands)
    is_number = ~np.isnan(expected)
    assert_array_equal(np.isnan(found), ~is_number, ufunc.__name__)
    assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    is_plain = is_number & np.all([np.isfinite(x) & (x != 0) for x in operands], axis=0)
    assert_identical(found[~is_plain], expected[~is_plain])
    for result, *values in zip(*(x[is_plain] for x in (found, *operands)), strict=True):
        exact = reference(*(mpmath.mpf(float(value)) for value in values))
        assert ulps(result, exact) < 1, (ufunc.__name__, values)


def special_values(dtype):
    limits = np.finfo(dtype)
    last_odd = 2.0 ** (limits.nmant + 1) - 1
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1 - limits.epsneg, 1, 1 + limits.eps]
    sizes += [1.5, 2, 2.5, 3, last_odd / 2, last_odd, last_odd + 1, limits.max, np.inf, np.nan]
    return np.outer([1, -1], sizes).astype(dtype).ravel()


def every_exponent(rng, dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp - 1)
    return np.ldexp(rng.uniform(1, 2, exponents.size), exponents)


def near_one(rng, dtype, count):
    return 1 + rng.uniform(-1, 1, count) * 2.0 ** rng.integers(-np.finfo(dtype).nmant, 0, count)


def arguments(dtype):
    """Over the whole range, and where each function is hardest."""
    rng, top = np.random.default_rng(0), math.log(np.finfo(dtype).max)
    edges = np.array([top, top + math.log(2), 0.5], dtype)  # of overflow, and of arcsin's series
    sizes = [
        every_exponent(rng, dtype),
        rng.uniform(0, 1, 300),
        rng.uniform(0, 4, 200),
        rng.uniform(0, 40, 100),
        rng.uniform(0, 1.01 * top, 100),
        near_one(rng, dtype, 200),
        np.pi / 4 * np.concatenate([np.arange(1, 60), rng.integers(1, 2**40, 100)]),
    ]
    hardest = [edges + k * np.spacing(edges) for k in (-1, 0, 1)]
    hardest.append([6381956970095103 * 2.0**797, 16367173 * 2.0**72])  # nearest to a kπ/2
    sizes, hardest = np.concatenate(sizes), np.concatenate(hardest)
    values = sizes * rng.choice([-1, 1], sizes.size), hardest, -hardest, special_values(dtype)
    return np.concatenate(values).astype(dtype)


def bases_and_exponents(dtype):
    """The exponents take each base anywhere from below the subnormals to past overflow."""
    rng, limits = np.random.default_rng(1), np.finfo(dtype)
    sizes = every_exponent(rng, dtype)[::4], near_one(rng, dtype, 300), rng.uniform(0.5, 2, 300)
    x = np.concatenate([*sizes, rng.uniform(0, 1.01, 100) * math.log(limits.max, 2.5)])
    x = x.astype(dtype)
    y = rng.uniform(limits.minexp - limits.nmant - 3, limits.maxexp + 3, x.size) / np.log2(x)
    is_negative = rng.random(x.size) < 0.3
    return np.where(is_negative, -x, x), np.where(is_negative, np.rint(y), y).astype(dtype)


@pytest.mark.slow_except("float32")
def test_each_function_is_within_an_ulp(xp, dtype):
    x = arguments(dtype)
    results = evaluate(xp, functions, 8, x)
    for found, (ufunc, reference) in zip(results, ROUNDED.items(), strict=True):
        assert_within_an_ulp(found, ufunc, reference, x)


def test_exact_functions_are_numpys(xp, dtype):
    x = np.concatenate([arguments(dtype), np.arange(-5, 5, 0.25, dtype)])
    low, high = np.random.default_rng(2).choice([-np.inf, -2, 0.25, 3, np.inf, np.nan], (2, x.size))
    low, high = low.astype(dtype), high.astype(dtype)
    expected = np.stack([*(ufunc(x) for ufunc in EXACT), np.clip(x, low, high)])
    assert_identical(evaluate(xp, exact_functions, 5, x, low, high), expected)


def test_each_form_of_power_is_within_an_ulp(xp, dtype):
    for found, *operands in powers_and_operands(xp, 0.3, *bases_and_exponents(dtype)):
        assert_within_an_ulp(found, np.power, exact_power, *operands)


def test_powers_of_special_values(xp, dtype):
    values = special_values(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    assert_within_an_ulp(evaluate(xp, powers, 5, 1.0, x, y)[0], np.power, exact_power, x, y)
    for a in (0.0, -3.0, 2.0, 1.5, np.inf, -np.inf, np.nan):
        for found, *operands in powers_and_operands(xp, a, values, values):
            assert_within_an_ulp(found, np.power, exact_power, *operands)


def test_a_power_that_can_be_represented_is_exact(xp, dtype):
    limits = np.finfo(dtype)
    lowest, room = limits.minexp - limits.nmant, 2 ** (limits.nmant + 1)
    whole = [(n, k) for n in range(-99, 100, 2) for k in range(1, 35) if abs(n) ** k < room]
    cases = [(2, k, Fraction(2) ** k) for k in range(lowest, limits.maxexp)]
    cases += [(2.0**k, -1, Fraction(2) ** -k) for k in range(limits.minexp, limits.maxexp)]
    cases += [(10, k, 10**k) for k in range(23) if 5**k < room]
    for scale in (1, 2):
        cases += [(scale * n, k, (scale * n) ** k) for n, k in whole]
    for root in (2, 4):
        cases += [(n**root, k / root, n**k) for n, k in whole if n > 0 and n**root < room]
    for n, k in whole:  # among the subnormals
        base = n * Fraction(2) ** -(-lowest // k)
        cases.append((base, k, base**k))
    x, y, expected = np.array(cases, np.float64).astype(dtype).T.copy()
    assert_identical(evaluate(xp, powers, 5, 1.0, x, y)[0], expected)


def test_a_gpu_has_the_bits_of_the_cpu(cupy, dtype):
    rng = np.random.default_rng(3)
    more = (rng.normal(size=(2, 10**6)) * rng.choice([0.5, 30], (2, 10**6))).astype(dtype)
    x = np.concatenate([arguments(dtype), more[0]])
    bases, exponents = np.concatenate([bases_and_exponents(dtype), more], axis=1)
    for call in (functions, 8, x), (powers, 5, 0.3, bases, exponents):
        found, expected = (evaluate(xp, *call) for xp in (cupy, np))
        assert_array_equal(np.isnan(found), np.isnan(expected))
        assert bits(found[~np.isnan(found)]) == bits(expected[~np.isnan(found)])
