"""exp, log, sin and cos, against decimal arithmetic of some hundreds of digits."""

import math
from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest
from common import bits, host
from numpy.testing import assert_array_equal

import latred


@latred.fused
def all_four(x, exp, log, sin, cos):
    exp[...], log[...], sin[...], cos[...] = np.exp(x), np.log(x), np.sin(x), np.cos(x)


@latred.fused
def complex_exp(z):
    z[...] = np.exp(z)


def evaluate(xp, x):
    results = [xp.empty_like(xp.asarray(x)) for _ in range(4)]
    all_four(xp.asarray(x), *results)
    return np.stack(list(map(host, results)))


@cache
def pi():
    """By the iteration of Gauss and Legendre."""
    with localcontext(prec=420):
        a, b, t = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
        for k in range(10):
            a, b, t = (a + b) / 2, (a * b).sqrt(), t - 2**k * ((a - b) / 2) ** 2
        return (a + b) ** 2 / (4 * t)


def sine(x, quarter_turns=0):
    with localcontext(prec=420):
        angle = (Decimal(x) + quarter_turns * pi() / 2).remainder_near(2 * pi())
    with localcontext(prec=70):
        term = total = +angle
        for k in range(2, 100, 2):
            term *= -angle * angle / (k * (k + 1))
            total += term
        return total


def ulps(found, exact):
    limits = np.finfo(found.dtype)
    if abs(exact) > Decimal(float(limits.max)):
        return 0 if found == math.copysign(math.inf, exact) else math.inf
    unit = np.spacing(min(found.dtype.type(abs(exact)), np.nextafter(limits.max, 0)))
    return abs(Decimal(float(found)) - exact) / Decimal(float(unit))


def arguments(dtype):
    """Over the whole range, and where each function is hardest."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp - 1)
    values = [
        np.ldexp(rng.uniform(1, 2, exponents.size), exponents)
        * rng.choice([-1, 1], exponents.size),
        rng.uniform(-4, 4, 500),
        rng.uniform(-1.06, 1.01, 300) * np.log(limits.max),
        1 + rng.normal(size=100) * 2.0 ** rng.integers(-50, -2, 100),
        np.pi / 4 * np.concatenate([np.arange(1, 60), rng.integers(1, 2**40, 100)]),
        [limits.max, min(float(limits.max), 6381956970095103 * 2.0**797)],  # nearest to a kπ/2
    ]
    return np.concatenate(values).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_is_within_an_ulp(xp, dtype):
    x = arguments(dtype)
    results = evaluate(xp, x)
    for value, (exp, log, sin, cos) in zip(x.tolist(), results.T, strict=True):
        assert ulps(exp, Decimal(max(-9e3, min(value, 9e3))).exp()) < 1, value
        assert ulps(log, Decimal(value).ln()) < 1 if value > 0 else np.isnan(log), value
        assert ulps(sin, sine(value)) < 1, value
        assert ulps(cos, sine(value, 1)) < 1, value


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_special_values(xp, dtype):
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = np.stack([np.exp(x), np.log(x), np.sin(x), np.cos(x)])
    found = evaluate(xp, x)
    assert_array_equal(found, expected)
    assert np.signbit(found[2, :2]).tolist() == [False, True]


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_both_parts_of_a_complex_exponential(xp, dtype):
    rng, top = np.random.default_rng(1), float(np.log(np.finfo(dtype).max))
    re = np.concatenate([rng.uniform(-3, 3, 1500), rng.uniform(-1.1, 1.01, 500) * top, [top + 1]])
    im = np.concatenate([rng.normal(size=2000) * 10.0 ** rng.integers(-6, 9, 2000), [1.5]])
    z = (re + 1j * im).astype(dtype)
    complex_exp(found := xp.array(z))
    for value, result in zip(z.tolist(), host(found), strict=True):
        size = Decimal(value.real).exp()
        assert ulps(result.real, size * sine(value.imag, 1)) < 2, value
        assert ulps(result.imag, size * sine(value.imag)) < 2, value
    complex_exp(ends := xp.array([0, np.inf, -np.inf, 1e30], dtype))
    assert ends.tolist() == [1, np.inf, 0, np.inf]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_gpu_has_the_bits_of_the_cpu(cupy, dtype):
    x = np.concatenate([arguments(dtype), np.random.default_rng(2).normal(0, 30, 10**6)])
    found, expected = (np.nan_to_num(evaluate(xp, x.astype(dtype))) for xp in (cupy, np))
    assert bits(found) == bits(expected)
