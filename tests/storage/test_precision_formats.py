"""Half and quarter storage against a NumPy encoder, and conversions between precisions."""

import itertools

import numpy as np
import pytest
from blas_reference import (
    LARGEST_CODE,
    PRECISIONS,
    SITE_SHAPES,
    STAGGERED,
    WILSON,
    decoded,
    make_field,
    normals,
    site_peaks,
    stored,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import latred
from latred import blas

each_format = pytest.mark.parametrize("precision", LARGEST_CODE)


def encode(values, precision):
    """The codes and scales of sites, with every step in float32."""
    largest = np.float32(LARGEST_CODE[precision])
    with np.errstate(all="ignore"):
        narrow = values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
        reals = narrow.view(np.float32).reshape(len(values), -1)
        peaks = abs(reals).max(axis=1)
        scales = peaks * (np.float32(1) / largest)
        scales[scales < np.finfo(np.float32).tiny] = 0
        scales[~np.isfinite(peaks)] = np.nan
        codes = np.where(scales[:, None] > 0, np.rint(reals * (largest / peaks)[:, None]), 0)
    return codes.astype(np.int16 if precision == "half" else np.int8), scales


def assert_encodes(values, precision, device):
    field = make_field(values, precision, device)
    codes, scales = encode(values, precision)
    assert_array_equal(field.codes(), codes, strict=True)
    assert_array_equal(field.scales(), scales, strict=True)
    assert_array_equal(field.to_numpy(), decoded(field))
    return field


@each_format
@pytest.mark.parametrize("site", [*SITE_SHAPES, (1,), (4, 4, 3, 3)])
def test_codes_and_scales_over_the_whole_exponent_range(device, precision, site):
    rng = np.random.default_rng(0)
    sizes = np.exp2(rng.uniform(-150, 124, (1031,) + (1,) * len(site)))
    assert_encodes(normals(rng, (1031, *site)) * sizes, precision, device)


@each_format
def test_any_finite_site_encodes_within_half_a_step(device, precision):
    numbers = st.floats(-(2.0**127), 2.0**127, width=32)

    @given(
        arrays(np.float32, st.tuples(st.integers(1, 70), st.just(1), st.just(6)), elements=numbers)
    )
    def check(reals):
        values, largest = reals.view(np.complex64).astype(complex), LARGEST_CODE[precision]
        field = assert_encodes(values, precision, device)
        peaks = site_peaks(values)
        bound = np.where(peaks > largest * 1.2e-38, peaks * (0.5 / largest + 2.0**-22), peaks)
        assert (site_peaks(decoded(field) - values) <= bound).all()
        assert abs(field.codes().astype(int)).max() <= largest

    check()


@each_format
def test_ties_round_to_even(device, precision):
    site = np.array([LARGEST_CODE[precision], 0.5, 1.5, 2.5, -0.5, -3.5]).view(complex)
    field = make_field(site.reshape(1, *STAGGERED), precision, device)
    assert field.codes().tolist() == [[LARGEST_CODE[precision], 0, 2, 2, 0, -4]]


@each_format
def test_zero_tiny_and_non_finite_sites(device, precision):
    values = np.ones((7, *STAGGERED), complex)
    values[0], values[1] = 0, 1e-37
    values[2:5, 0, 1] = np.nan, np.inf, complex(0, -np.inf)
    field = assert_encodes(values, precision, device)
    result = field.to_numpy()
    assert not result[:2].any()
    assert np.isnan(result[2:5]).all()
    assert_array_equal(result[5:], values[5:])
    assert np.isnan(blas.norm2(field))


@each_format
def test_real_fields_have_the_same_format(device, precision):
    assert_encodes(np.random.default_rng(1).normal(size=(67, 5)), precision, device)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(PRECISIONS, repeat=2)))
def test_conversion_between_any_two_precisions(device, source, target):
    x = make_field(normals(np.random.default_rng(2), (67, *STAGGERED)), source, device)
    converted, copied = x.to(target), x.zeros_like(target)
    blas.copy(copied, x)
    assert (converted.precision, converted.device) == (target, device)
    assert stored(converted) == stored(copied)
    if source == target:
        assert stored(converted) == stored(x)
    elif target in LARGEST_CODE:
        assert stored(converted) == tuple(a.tobytes() for a in encode(decoded(x), target))
    else:
        assert_array_equal(converted.to_numpy(), decoded(x).astype(converted.dtype))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("site", SITE_SHAPES)
def test_a_move_between_devices_keeps_every_bit(cupy, precision, site):
    x = make_field(normals(np.random.default_rng(3), (67, *site)), precision, "cpu")
    there = x.to(device="cuda")
    assert there.device == "cuda"
    assert stored(x) == stored(there) == stored(there.to(device="cpu"))
    assert stored(x.to("half", "cuda")) == stored(there.to("half", "cpu"))


def test_bytes_a_site(device):
    lattice = latred.Lattice((2, 2, 2, 2))
    for (spin, color), sizes in {WILSON: (28, 52, 96, 192), STAGGERED: (10, 16, 24, 48)}.items():
        for precision, size in zip(PRECISIONS, sizes, strict=True):
            field = latred.SpinorField.zeros(lattice, precision, device, spin, color)
            assert field.nbytes == 16 * size
            assert blas.axpy.bytes(1.0, field.even, field.odd) == 3 * 8 * size
