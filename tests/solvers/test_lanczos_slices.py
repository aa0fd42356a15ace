"""Each slice's own low modes, against LAPACK."""

import numpy as np
import pytest
from common import bits
from numpy.testing import assert_allclose
from scipy.linalg import eigvalsh

import latred
from benchmarks.bodies import stencils
from latred import Lattice, LatticeField, Slices, SpinorField, qcd, solvers

pytestmark = pytest.mark.slow

LATTICE = Lattice((4, 3, 3, 4))


def laplacians(links):
    """Each slice's as a dense matrix, on (z, y, x, colour)."""
    size = links[0, ..., 0, 0, :].size
    units = np.eye(size).reshape(size, 1, *links.shape[1:4], 3, 1)
    result = 6 * units
    for mu in range(3):
        U, axis = links[..., mu, :, :], 4 - mu
        result = result - U @ np.roll(units, -1, axis) - np.roll(U.conj().mT @ units, 1, axis)
    return result.reshape(size, -1, size).transpose(1, 2, 0)


def modes(links, k, device, **options):
    U = qcd.gauge_field(Lattice(links.shape[3::-1]), links, device)
    like = SpinorField.zeros(U.lattice, device=device, spin=1)
    return solvers.lanczos(
        lambda out, x: stencils.laplace(out, U, x), like, k, over=Slices("t"), **options
    )


def check(pairs, links, k):
    matrices = laplacians(links)
    v = np.stack([v.to_numpy().reshape(len(links), -1) for v in pairs.vectors], -1)
    assert pairs.converged is True
    assert_allclose(pairs.values, [eigvalsh(m)[:k] for m in matrices], rtol=0, atol=1e-9)
    assert_allclose(v.conj().mT @ v, np.tile(np.eye(k), (len(v), 1, 1)), atol=1e-9)
    true = np.linalg.norm(matrices @ v - v * pairs.values[:, None], axis=1)
    assert_allclose(pairs.residuals, true, rtol=1e-3, atol=1e-13)


def test_each_slice_has_its_own_pairs_with_the_same_bits_on_any_device(device):
    links = qcd.weak_field(LATTICE, 1, "cpu", 0.4).to_numpy()
    check(pairs := modes(links, 6, device), links, 6)
    on_cpu = modes(links, 6, "cpu")
    assert bits(pairs.vectors[5].to_numpy()) == bits(on_cpu.vectors[5].to_numpy())


def test_some_slices_may_have_repeated_eigenvalues_and_close_early(device):
    links = qcd.weak_field(LATTICE, 1, "cpu", 0.4).to_numpy()
    links[1], links[2] = np.eye(3), 0
    check(modes(links, 5, device), links, 5)


def test_all_of_a_small_slices_modes(device):
    links = qcd.weak_field(Lattice((2, 1, 1, 3)), 1, "cpu", 0.4).to_numpy()
    check(modes(links, 6, device), links, 6)
    with pytest.raises(ValueError, match="only 6 eigenvalues on a slice"):
        modes(links, 7, device)


@latred.fused
def diagonal(out, entries, x):
    out[...] = entries * x


@pytest.mark.parametrize(
    ("precision", "rtol", "scales"),
    [("single", 1e-5, [1, 1e9, 1e-9, 1e-20]), ("double", 1e-10, [1e-100, 1, 1e20, 0])],
)
def test_slices_may_have_very_different_scales(device, precision, rtol, scales):
    values = np.outer(scales, np.linspace(1, 2, 60))
    entries = LatticeField.from_numpy(Lattice((60, 4)), values, precision, device)
    pairs = solvers.lanczos(
        lambda out, x: diagonal(out, entries, x), entries, 3, rtol, over=Slices(1)
    )
    assert pairs.status == "converged"
    assert_allclose(pairs.values, values[:, :3], rtol=rtol)


def test_slices_may_have_a_low_rank_or_repeated_values(device):
    bulk = np.linspace(1, 2, 57)
    values = np.array([[0] * 59 + [1], [0] * 58 + [2, 3], [1e-12] * 3 + [*bulk], [0] * 3 + [*bulk]])
    entries = LatticeField.from_numpy(Lattice((60, 4)), values, "double", device)
    pairs = solvers.lanczos(lambda out, x: diagonal(out, entries, x), entries, 2, over=Slices(1))
    assert pairs.status == "converged"
    assert_allclose(pairs.values, values[:, :2], atol=1e-14)


def test_too_few_steps_do_not_converge(device):
    pairs = modes(qcd.weak_field(LATTICE, 1, "cpu", 0.4).to_numpy(), 3, device, maxiter=9)
    assert (pairs.converged, pairs.values.shape, pairs.residuals.shape) == (False, (4, 3), (4, 3))


def test_other_regions_and_plain_arrays_are_refused():
    with pytest.raises(TypeError, match="no lattice"):
        solvers.lanczos(np.eye(4), np.zeros(4), 1, over=Slices())
    with pytest.raises(TypeError, match="no momenta"):
        solvers.lanczos(np.eye(4), np.zeros(4), 1, over="t")
