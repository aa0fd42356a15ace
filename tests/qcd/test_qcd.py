"""Gauge fields, the Wilson operator and the pion, against sparse matrices and Chroma."""

from functools import partial

import numpy as np
import pytest
import wilson_reference
from common import bits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from wilson_reference import forward_hop, wilson_matrix

from latred import Lattice, SpinorField, qcd, solvers

LATTICE = Lattice((6, 3, 2, 5))
WEIGHTS = (0.3, 0.5, 0.7, 1.1)
TOLERANCES = {"double": 1e-14, "single": 1e-6, "half": 2e-4, "quarter": 3e-2}


def rough_field(device, lattice=LATTICE):
    return qcd.weak_field(lattice, 1, device=device, strength=2.0)


@pytest.mark.parametrize("strength", [0.1, 2.0])
def test_a_weak_field_is_in_su3(device, strength):
    links = qcd.weak_field(LATTICE, 1, device=device, strength=strength).to_numpy()
    assert links.shape == (5, 2, 3, 6, 4, 3, 3)
    assert abs(links @ links.conj().mT - np.eye(3)).max() < 1e-13
    assert abs(np.linalg.det(links) - 1).max() < 1e-13


def test_a_weak_field_depends_on_its_seed_alone(device):
    gauge = qcd.weak_field(LATTICE, 1, device=device)
    assert bits(gauge.to_numpy()) == bits(qcd.weak_field(LATTICE, 1, device="cpu").to_numpy())
    assert (gauge.to_numpy() != qcd.weak_field(LATTICE, 2, device=device).to_numpy()).all()
    assert 0.9 < qcd.plaquette(gauge) < 0.99


@pytest.mark.slow_except("dims1")
@pytest.mark.parametrize("dims", [(2, 1, 1, 1), (6, 3, 2, 5)])
def test_the_plaquette_matches_numpy(device, dims):
    gauge = rough_field(device, Lattice(dims))
    expected = wilson_reference.plaquette(gauge.to_numpy())
    assert qcd.plaquette(gauge) == pytest.approx(expected, abs=1e-14)


def test_links_may_come_in_any_layout(device):
    links = rough_field("cpu").to_numpy().astype(np.complex64)
    gauge = qcd.gauge_field(LATTICE, np.asfortranarray(links).astype(">c8"), device=device)
    assert (gauge.precision, gauge.device) == ("double", device)
    assert_array_equal(gauge.to_numpy(), links)


@pytest.mark.slow_except("dims1-double", "dims1-single", "dims2-half")
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("dims", [(2, 1, 1, 1), (2, 2, 2, 2), (6, 3, 2, 5)])
def test_the_operator_matches_the_sparse_matrix(device, precision, dims):
    gauge = rough_field(device, Lattice(dims))
    D, matrix = qcd.Wilson(gauge, -0.2, WEIGHTS), wilson_matrix(gauge.to_numpy(), -0.2, WEIGHTS)
    x = SpinorField.random(gauge.lattice, 2, precision, device)
    out, before, adjoint = x.zeros_like(), x.to_numpy(), matrix.conj().T

    for apply, reference in ((D, matrix), (D.dagger, adjoint), (D.normal, adjoint @ matrix)):
        apply(out, x)
        expected = reference @ before.ravel()
        assert abs(out.to_numpy().ravel() - expected).max() < (
            TOLERANCES[precision] * abs(expected).max()
        )
    assert_array_equal(x.to_numpy(), before)


def test_the_operator_acts_on_each_slice_of_a_fifth_dimension(device):
    gauge, x = rough_field(device), SpinorField.random(LATTICE, 2, device=device, ls=3)
    matrix, out = wilson_matrix(gauge.to_numpy(), 0.1), x.zeros_like()
    qcd.Wilson(gauge, 0.1).normal(out, x)
    expected = matrix.conj().T @ (matrix @ x.to_numpy().reshape(3, -1).T)
    assert_allclose(out.to_numpy().reshape(3, -1).T, expected, atol=1e-12)


def test_a_list_gives_the_bits_of_each_member_alone(device):
    D = qcd.Wilson(rough_field(device), 0.1)
    xs = [SpinorField.random(LATTICE, seed, device=device) for seed in range(3)]
    outs, alone = [x.zeros_like() for x in xs], xs[0].zeros_like()
    for apply in D, D.dagger, D.normal:
        apply(outs, xs)
        for out, x in zip(outs, xs, strict=True):
            apply(alone, x)
            assert bits(out.to_numpy()) == bits(alone.to_numpy())


def test_hops_and_the_schur_complement_match_the_matrix_in_blocks(device):
    gauge = rough_field(device, Lattice((4, 2, 2, 4)))
    D, d = qcd.Wilson(gauge, 0.2, WEIGHTS), wilson_matrix(gauge.to_numpy(), 0.2, WEIGHTS)
    hopping, even = d - 2.8 * sparse.eye_array(768), np.indices((4, 2, 2, 4)).sum(0) % 2 == 0
    schur = 2.8 * sparse.eye_array(768) - hopping @ hopping / 2.8
    b = SpinorField.random(gauge.lattice, 2, device=device)
    on_even = (b.to_numpy() * even[..., None, None]).ravel()

    for apply, subset, matrix in [
        (D.hop, "odd", hopping),
        (partial(D.hop, dagger=True), "odd", hopping.conj().T),
        (D.schur, "even", schur),
        (D.schur.dagger, "even", schur.conj().T),
        (D.schur.normal, "even", schur.conj().T @ schur),
    ]:
        out = b.zeros_like()
        apply(getattr(out, subset), b.even)
        assert_allclose(out.to_numpy().ravel(), matrix @ on_even, atol=1e-13)

    x = D.schur.completed(solvers.bicgstab(D.schur, D.schur.reduced(b)).x, b)
    assert_allclose(d @ x.to_numpy().ravel(), b.to_numpy().ravel(), atol=1e-8)


def test_odd_extents_have_no_schur_complement():
    with pytest.raises(ValueError, match="odd extent"):
        _ = qcd.Wilson(rough_field("cpu"), 0.1).schur


def test_links_are_refreshed_in_every_precision(device):
    gauge = qcd.weak_field(LATTICE, 5, device=device)
    D, x = qcd.Wilson(gauge, 0.1), SpinorField.random(LATTICE, 2, "single", device)
    D(out := x.zeros_like(), x)
    gauge[...] = rough_field(device)
    D.set_links(gauge)
    D(out, x)
    expected = wilson_matrix(gauge.to_numpy(), 0.1) @ x.to_numpy().ravel()
    assert_allclose(out.to_numpy().ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_the_gpu_gives_the_cpus_bits(cupy, precision):
    def results(device):
        gauge, x = rough_field(device), SpinorField.random(LATTICE, 2, precision, device)
        out = x.zeros_like()
        qcd.Wilson(gauge, 0.1, WEIGHTS).normal(out, x)
        return qcd.plaquette(gauge), bits(out.to_numpy())

    assert results("cuda") == results("cpu")


def test_bad_arguments_are_refused_before_anything_is_written(device):
    gauge, x = rough_field(device), SpinorField.random(LATTICE, 2, device=device)
    D, before = qcd.Wilson(gauge, 0.1), x.to_numpy()
    elsewhere = SpinorField.zeros(Lattice((2, 2, 2, 2)), device=device)
    for error, words, call in [
        (ValueError, "full field", lambda: D(x.even, x.odd)),
        (ValueError, "4 spins", lambda: D(x, SpinorField.zeros(LATTICE, device=device, spin=1))),
        (ValueError, "different lattices", lambda: D.normal(x, elsewhere)),
        (TypeError, "no lattice", lambda: D(x, x.data)),
        (ValueError, "not a gauge field", lambda: qcd.Wilson(x, 0.1)),
        (TypeError, "not a gauge field", lambda: qcd.plaquette(before)),
        (ValueError, "mass", lambda: qcd.Wilson(gauge, 1j)),
        (ValueError, "weights", lambda: qcd.Wilson(gauge, 0.1, (1, 1, 1))),
        (ValueError, "links has shape", lambda: qcd.gauge_field(LATTICE, before)),
        (ValueError, "empty", lambda: qcd.pion_correlator([])),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert_array_equal(x.to_numpy(), before)


def test_the_correlator_adds_the_columns_on_each_time_slice(device):
    columns = [SpinorField.random(LATTICE, seed, device=device) for seed in range(3)]
    expected = sum((abs(column.to_numpy()) ** 2).reshape(5, -1).sum(axis=1) for column in columns)
    assert_allclose(qcd.pion_correlator(iter(columns)), expected, rtol=1e-14)


def test_chromas_published_pion_is_reproduced(device, gauge_data):
    # From tests/chroma/hadron/propagator/prec_wilson.out.xml of Chroma, a single-precision run.
    published = [
        *(0.749881669999327, 0.127559084732057, 0.0488181675046557, 0.0261707085282163),
        *(0.0205313421547321, 0.0261869827813914, 0.0488589470882021, 0.127618665495695),
    ]
    kappa, anisotropy, width, steps = 0.135, 0.95 / 2.464, 2.0, 5
    gauge = qcd.read_ildg(gauge_data / "weak_field.lime", device=device)
    D = qcd.Wilson(gauge, 1 / (2 * kappa) - 4, weights=(anisotropy,) * 3 + (1,))

    hops = sum(forward_hop(gauge.to_numpy(), mu, np.eye(4)) for mu in range(3))
    laplacian = hops + hops.conj().T - 6 * sparse.eye_array(hops.shape[0])
    sources = np.eye(hops.shape[0], 12)
    for _ in range(steps):
        sources = sources + width**2 / (4 * steps) * (laplacian @ sources)
    assert np.linalg.norm(sources) ** 2 == pytest.approx(6.63399911108962, rel=2e-6)

    def solution(column):
        source = SpinorField.from_numpy(D.lattice, column.reshape(8, 4, 4, 4, 4, 3), device=device)
        b = source.zeros_like()
        D.dagger(b, source)
        return solvers.cg(D.normal, b).x

    assert_allclose(qcd.pion_correlator(map(solution, sources.T)), published, rtol=2e-6)
