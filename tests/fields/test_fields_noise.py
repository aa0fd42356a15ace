"""Random fields."""

import numpy as np
import pytest
from blas_reference import PRECISIONS, stored
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from latred import Lattice, SpinorField

SMALL, LARGE = Lattice((2, 3, 1, 2)), Lattice((8, 8, 8, 8))


def philox(counter, key):
    """Philox4x32-10, from the paper of Salmon, Moraes, Dror and Shaw."""
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


def draw(noise, device, lattice=LARGE, seed=1, **options):
    return SpinorField.random(lattice, seed, device=device, noise=noise, **options).to_numpy()


def test_the_reference_generator_gives_the_published_value():
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


@pytest.mark.parametrize("seed", [0, 7, 2**64 - 3])
def test_numbers_are_philox_of_the_site_and_component(device, seed):
    key = seed % 2**32, seed >> 32
    words = np.array([philox((site, 0, k, 0), key) for site, k in np.ndindex(24, 12)])
    first, second = ((words[:, 1::2] * 2**20 + words[:, ::2] // 2**12 + 0.5) / 2**52).T
    uniform = 2 * first - 1 + 1j * (2 * second - 1)
    angle = np.pi / 2 * (second - 0.5 + words[:, 2] % 4)
    gaussian = np.sqrt(-np.log(first)) * np.exp(1j * angle)
    assert_array_equal(draw("uniform", device, SMALL, seed, ls=2).ravel(), uniform)
    assert_allclose(draw("gaussian", device, SMALL, seed, ls=2).ravel(), gaussian, rtol=1e-14)


def test_gaussian_noise_is_normal_and_uncorrelated(device):
    z = draw("gaussian", device).ravel()
    for part in (z.real, z.imag):
        assert stats.kstest(part * np.sqrt(2), "norm").pvalue > 1e-3
    for centred in (z, z * z, abs(z) ** 2 - 1, z * np.roll(z, 1).conj(), z * np.roll(z, 12).conj()):
        assert abs(centred.mean()) < 5 / np.sqrt(z.size)


@pytest.mark.parametrize(("noise", "roots"), [("z2", {1, -1}), ("z4", {1, 1j, -1, -1j})])
def test_discrete_noise_takes_each_root_equally_often(device, noise, roots):
    values, counts = np.unique(draw(noise, device), return_counts=True)
    assert set(values) == roots
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_parity_field_is_that_half_of_the_full_one(device):
    full = SpinorField.random(SMALL, 3, device=device)
    assert stored(SpinorField.random(SMALL, 3, device=device, subset="odd")) == stored(full.odd)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_device_and_precision_rounds_the_same_field(device, precision):
    expected = SpinorField.random(SMALL, 4, device="cpu").to(precision)
    assert stored(SpinorField.random(SMALL, 4, precision, device)) == stored(expected)


def test_without_a_seed_each_field_is_new(device):
    assert (draw("gaussian", device, SMALL, None) != draw("gaussian", device, SMALL, None)).all()
