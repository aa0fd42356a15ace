"""Reductions that store nothing take shortcuts on the CPU. Those may change no bit."""

import math
from fractions import Fraction

import numpy as np
import pytest
from common import bits, host
from hypothesis import given
from hypothesis import strategies as st

import latred
from latred import blas

pytestmark = pytest.mark.slow

LENGTHS = [1, 15, 16, 17, 130, 4097, 16384, 16385, 70001]  # around a step, a span and a unit


@latred.fused
def copying_sum(x, copy):
    """It stores, so it cannot look at a term twice, and takes the bins."""
    copy[...] = x
    return latred.sum(x)


def binned(terms):
    return copying_sum(terms, terms.copy())


def shaped_terms(rng, length, kind):
    normal = rng.normal(size=length)
    if kind == "rising":
        return np.ldexp(normal, np.linspace(-60, 60, length).astype(int))
    if kind == "falling":
        return np.ldexp(normal, np.linspace(60, -60, length).astype(int))
    if kind == "spiky":
        return np.ldexp(normal, 50 * (rng.random(length) < 1e-3))
    if kind == "sparse":
        return normal * (rng.random(length) < 0.01)
    if kind == "cancelling":
        normal[length // 2 : length // 2 * 2] = -normal[: length // 2]
        return normal + np.ldexp(rng.normal(size=length), -int(rng.integers(10, 90)))
    return normal


KINDS = ["normal", "rising", "falling", "spiky", "sparse", "cancelling"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", KINDS)
def test_a_sum_has_the_bits_of_the_bins(xp, dtype, kind):
    rng = np.random.default_rng(KINDS.index(kind))
    scales = (-1040, -520, -400, 0, 380, 900) if dtype is np.float64 else (-130, 0, 50)
    for length in LENGTHS:
        for scale in scales:
            terms = np.ldexp(shaped_terms(rng, length, kind), scale).astype(dtype)
            found = latred.reduce(xp.asarray(terms), "sum")
            assert bits(found) == bits(binned(xp.asarray(terms)))
            assert abs(found - math.fsum(terms)) <= math.ldexp(abs(terms).max(), -79) * length + (
                math.ulp(found)
            )


@pytest.mark.parametrize("length", LENGTHS[2:])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sums_at_and_beside_a_midpoint(xp, length, dtype):
    """One array serves throughout, so that misses make the prepared call rest and resume."""
    rng, array = np.random.default_rng(length), xp.zeros(length, dtype)
    for nudge in rng.permutation([0, 0, 2.0**-30, -(2.0**-30), 2.0**-10, 0.25] * 6):
        terms = rng.integers(-1000, 1000, length).astype(dtype)
        terms[rng.permutation(length)[:3]] = 2.0**52 + 2.0**40, 0.5, nudge
        array[:] = xp.asarray(terms)
        whole = int(terms[terms % 1 == 0].astype(np.int64).sum())
        exact = whole + sum(Fraction(float(t)) for t in terms[terms % 1 != 0])
        assert latred.reduce(array, "sum") == float(exact)


@pytest.mark.parametrize("threads", [1, 3])
def test_only_some_segments_cancel(xp, threads, monkeypatch):
    monkeypatch.setenv("LATRED_THREADS", str(threads))
    rng = np.random.default_rng(5)
    lengths = [0, 3, 40000, 17, 50002, 16384, 0, 33000, 500] * 2
    parts = [rng.integers(-(2**40), 2**40, n) * 2.0**-20 for n in lengths]
    for part in parts[2::3]:
        part[len(part) // 2 :] = -part[: len(part) // 2]
    segments = latred.Segments(np.cumsum(lengths) - lengths, lengths)
    array = xp.asarray(np.concatenate(parts))
    for _ in range(4):
        assert list(host(segments.reduce(array, "sum"))) == list(map(math.fsum, parts))


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_one_part_of_a_product_cancels(xp, dtype):
    rng = np.random.default_rng(6)
    for length in LENGTHS:
        x = (rng.integers(-(2**11), 2**11, (length, 2)) @ [1, 1j]).astype(dtype)
        weights = rng.integers(1, 2**11, length)
        exact = int(weights @ (x.real.astype(int) ** 2 + x.imag.astype(int) ** 2))
        u, v = xp.asarray(x), xp.asarray((x * weights).astype(dtype))
        for _ in range(3):
            assert bits(blas.c_dot_product(u, v)) == bits(complex(exact, 0))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, np.int64])
def test_extremes_are_numpys(xp, dtype):
    @given(
        st.sampled_from([*LENGTHS, 300001]),
        st.sampled_from([1, 3, 10**6]),
        st.sampled_from(["shuffled", "rising", "falling"]),
        st.integers(0, 1000),
    )
    def check(length, distinct, order, seed):
        values = np.random.default_rng(seed).integers(distinct, size=length) - distinct // 2
        if order != "shuffled":
            values = np.sort(values)[:: 1 if order == "rising" else -1]
        array = xp.asarray(values.astype(dtype))
        assert latred.reduce(array, "max") == values.max()
        assert latred.reduce(array, "argmin") == values.argmin()

    check()


@pytest.mark.parametrize("place", [0, 129, 20000, 69990, 70000])
def test_one_value_among_many_decides(xp, place):
    def among(usual, special):
        values = np.full(70001, usual)
        values[place] = special
        return xp.asarray(values)

    assert bits(latred.reduce(among(-0.0, 0.0), "max")) == bits(0.0)
    assert latred.reduce(among(-math.inf, -1e308), "max") == -1e308
    assert math.isnan(latred.reduce(among(math.inf, math.nan), "max"))
    assert latred.reduce(among(5e-324, 0.0), "argmin") == place
    assert latred.reduce(among(-math.inf, math.nan), "argmin") == place
