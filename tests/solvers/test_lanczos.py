"""Low modes, against LAPACK and ARPACK."""

import pickle

import numpy as np
import pytest
from common import bits, host, wide
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import eigsh
from wilson_reference import wilson_matrix

from latred import Lattice, SpinorField, qcd, solvers
from latred.backends.cpu.host import symmetric_eigenpairs


def check(pairs, matrix, expected, tolerance=1e-9):
    v = np.stack([(wide(v) if hasattr(v, "to_numpy") else host(v)).ravel() for v in pairs.vectors])
    size = abs(matrix).max() or 1
    assert pairs.converged
    assert_allclose(pairs.values, expected, rtol=0, atol=tolerance * size)
    assert_allclose(v.conj() @ v.T, np.eye(len(v)), atol=tolerance)
    true = np.linalg.norm((matrix @ v.T - v.T * pairs.values) / size, axis=0)
    assert_allclose(pairs.residuals / size, true, rtol=1e-3, atol=1e-13)


def hermitian(values, seed=0):
    n = len(values)
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(n, n, 2)) @ [1, 1j]).Q
    matrix = q * values @ q.conj().T
    return (matrix + matrix.conj().T) / 2


@pytest.mark.slow_except("lat.sample.l4444.ildg")
@pytest.mark.parametrize("name", ["weak_field.lime", "lat.sample.l4444.ildg"])
def test_the_lowest_modes_of_a_real_gauge_field(device, gauge_data, name):
    gauge = qcd.read_ildg(gauge_data / name, device)
    like = SpinorField.zeros(gauge.lattice, device=device)

    pairs = solvers.lanczos(qcd.Wilson(gauge, 0.1).normal, like, 16)

    d = wilson_matrix(gauge.to_numpy(), 0.1)
    matrix = d.conj().T @ d
    start = np.random.default_rng(0).normal(size=d.shape[0])
    expected = np.sort(eigsh(matrix, 24, which="SA", ncv=80, tol=1e-11, v0=start)[0])[:16]
    check(pairs, matrix, expected)
    assert_allclose(pairs.values, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("values", "k"),
    [
        ([1] * 5 + [2] * 3 + [*range(3, 60)], 9),
        ([0] * 4 + [*range(1, 70)], 3),
        ([-50, -50, -3, *range(60)], 4),
        ([1, 1 + 1e-7, 1 + 2e-7, *range(2, 60)], 3),
        ([3] * 40, 6),
        ([0] * 10, 2),
        ([2, 1, 1], 3),
        ([7], 1),
    ],
)
def test_repeated_and_close_eigenvalues_are_all_found(xp, values, k):
    matrix = hermitian(np.array(values, float))
    check(solvers.lanczos(matrix, xp.zeros(len(values)), k), matrix, np.sort(values)[:k])


@pytest.mark.slow
@given(st.integers(0, 99), st.floats(0, 5), st.integers(1, 8))
def test_far_outliers_spoil_no_orthogonality(seed, decades, k):
    rng = np.random.default_rng(seed)
    outliers = rng.choice([-1, 1], 3) * 10 ** rng.uniform(0, decades, 3)
    matrix = sparse.diags_array(values := np.r_[np.linspace(0, 1, 300), outliers]).tocsr()
    check(solvers.lanczos(matrix, np.zeros(303), k, seed=seed), matrix, np.sort(values)[:k])


@pytest.mark.slow_except("727")
@pytest.mark.parametrize("seed", [0, 1, 2, 197, 264, 277, 381, 401, 484, 717, 727, 782, 879])
def test_exactly_repeated_eigenvalues_are_found_at_any_tolerance(seed):
    """Sequences nearly close again and again, and loosely locked vectors leak into later ones."""
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 120)
    with_outliers = [rng.normal(size=n), np.r_[rng.random(n), -(10 ** rng.uniform(0, 3, 2))]]
    distinct = [np.arange(1.0, n + 1), *with_outliers, 10 ** rng.uniform(-2, 0, n)][seed % 4]
    values = np.repeat(distinct, rng.integers(1, 13, len(distinct)))
    k, rtol = min(len(values), rng.integers(1, 25)), [1e-10, 1e-6, 1e-4, 1e-13, 1e-2][seed % 5]
    matrix = sparse.diags_array(values).tocsr()
    pairs = solvers.lanczos(matrix, np.zeros(len(values)), k, rtol, 50000, seed=seed)
    check(pairs, matrix, np.sort(values)[:k], rtol)


def test_the_free_fields_lowest_modes(device):
    gauge = qcd.weak_field(Lattice((4, 4, 4, 4)), device=device, strength=0)
    like = SpinorField.zeros(gauge.lattice, device=device)
    pairs = solvers.lanczos(qcd.Wilson(gauge, 0.1).normal, like, 12)
    assert pairs.converged is True
    assert_allclose(pairs.values, (1.1 - np.cos(np.pi / 4)) ** 2 + np.sin(np.pi / 4) ** 2)


@pytest.mark.parametrize("scale", [1e-120, 1.0, 1e120])
def test_a_small_basis_restarts_at_any_scale(scale):
    matrix = scale * sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    seen = set()

    def A(out, x):
        seen.update((out.ctypes.data, x.ctypes.data))
        out[...] = matrix @ x

    pairs = solvers.lanczos(A, np.full(100, np.nan), 3, basis_size=16, maxiter=5000)
    check(pairs, matrix.tocsr(), scale * 4 * np.sin(np.pi * np.arange(1, 4) / 202) ** 2)
    assert len(seen) <= 18


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "rtol"), [("single", 1e-5), ("half", 3e-3)])
def test_low_precision_claims_only_what_it_reaches(device, precision, rtol):
    gauge = qcd.weak_field(Lattice((2, 2, 2, 2)), 1, device=device, strength=2.0)
    d, A = wilson_matrix(gauge.to_numpy(), 0.1).toarray(), qcd.Wilson(gauge, 0.1).normal
    like, matrix = SpinorField.zeros(gauge.lattice, precision, device), d.conj().T @ d
    pairs = solvers.lanczos(A, like, 3, rtol)
    check(pairs, matrix, np.linalg.eigvalsh(matrix)[:3], rtol)
    assert {v.precision for v in pairs.vectors} == {precision}
    assert not solvers.lanczos(A, like, 3).converged


def test_the_gpu_gives_the_cpus_bits(cupy):
    def modes(device):
        gauge = qcd.weak_field(Lattice((4, 2, 2, 4)), 1, device=device)
        like = SpinorField.zeros(gauge.lattice, device=device, subset="even")
        pairs = solvers.lanczos(qcd.Wilson(gauge, 0.1).schur.normal, like, 4)
        return bits(pairs.values), bits(pairs.residuals), [bits(wide(v)) for v in pairs.vectors]

    assert modes("cuda") == modes("cpu")


def test_it_says_when_it_has_not_converged():
    matrix, like = np.diag(np.geomspace(1e-6, 1, 200)), np.zeros(200)
    pairs = solvers.lanczos(matrix, like, 4, maxiter=30)
    assert (pairs.converged, pairs.iterations, len(pairs.vectors)) == (False, 30, 4)
    assert pairs.residuals.max() > 1e-6
    assert not solvers.lanczos(matrix + np.triu(np.ones((200, 200)), 1), like, 4).converged
    assert not solvers.lanczos(matrix * np.nan, like, 4).converged


def test_bad_arguments_are_named():
    for error, words, k, options in [
        (ValueError, "k is 0", 0, {}),
        (TypeError, "k is a float", 2.0, {}),
        (ValueError, "only 5 eigenvalues", 6, {}),
        (ValueError, "basis_size", 2, {"basis_size": 2}),
        (ValueError, "limit of 4096", 10**9, {}),
    ]:
        with pytest.raises(error, match=words):
            solvers.lanczos(np.eye(5), np.zeros(5), k, **options)


@given(st.integers(1, 40), st.integers(0, 999), st.integers(-250, 250), st.floats(0, 1))
def test_the_small_eigenproblem_agrees_with_lapack(n, seed, exponent, filled):
    rng = np.random.default_rng(seed)
    half = rng.integers(-3, 4, (n, n)) * (rng.random((n, n)) < filled)
    matrix = (half + half.T).astype(float)
    values, vectors = symmetric_eigenpairs(matrix * 10.0**exponent)
    values /= 10.0**exponent
    assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-12)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-12)
    assert_allclose(vectors.T @ vectors, np.eye(n), atol=1e-13)


@given(st.integers(1, 5), st.integers(2, 14), st.integers(0, 999))
def test_the_small_eigenproblem_takes_repeated_eigenvalues(distinct, copies, seed):
    rng = np.random.default_rng(seed)
    expected = np.repeat(np.sort(rng.normal(size=distinct)), copies)
    q = np.linalg.qr(rng.normal(size=(len(expected),) * 2)).Q
    matrix = q * expected @ q.T
    values, vectors = symmetric_eigenpairs((matrix + matrix.T) / 2)
    assert_allclose(values, expected, atol=1e-13)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-13)


CLUSTER = np.linspace(1, 2, 299)


@pytest.mark.parametrize("outliers", [[1e7], [1e9], [-1e9], [1e8, 3e8, -1e4]])
def test_an_outlier_does_not_loosen_the_tolerance(outliers):
    values = np.append(CLUSTER, outliers)
    pairs = solvers.lanczos(sparse.diags_array(values), np.ones(len(values)), 2)
    assert (pairs.converged, pairs.status) == (True, "converged")
    assert_allclose(pairs.values, np.sort(values)[:2], rtol=1e-6)


@pytest.mark.parametrize("outlier", [1e11, 1e13, -1e13, 1e16, 1e20, 1e25])
@pytest.mark.parametrize("rest", [CLUSTER, [1, 2]], ids=["many", "two"])
def test_values_that_drown_in_an_outliers_rounding_have_not_converged(rest, outlier):
    values = np.append(rest, outlier)
    pairs = solvers.lanczos(sparse.diags_array(values), np.ones(len(values)), 2)
    is_right = np.allclose(pairs.values, np.sort(values)[:2], rtol=2e-5, atol=0)
    assert pairs.status == "breakdown" or (pairs.converged and is_right)


@pytest.mark.parametrize("far", [1e9, 1e13, 1e18])
def test_a_far_half_of_the_spectrum_hides_no_low_values(far):
    values = np.append(CLUSTER[::10], far * CLUSTER[::10])
    pairs = solvers.lanczos(np.diag(values), np.ones(60), 2)
    assert not pairs.converged or np.allclose(pairs.values, values[:2], rtol=2e-5, atol=0)


@pytest.mark.parametrize(
    "values", [[*CLUSTER[::5], 1e100], [1, 2, 1e100], [0, 1, 2, 1e50], [1, 2, 1e40, 2e40]]
)
def test_values_that_an_outlier_rounds_away_are_not_taken_for_zero_modes(values):
    assert solvers.lanczos(np.diag(values), np.ones(len(values)), 2).status == "breakdown"


@pytest.mark.slow
def test_vectors_that_an_outliers_rounding_has_mixed_have_not_converged():
    values = np.array([1.05, 1.28, 1.78, 1.8e7], np.float32)
    for seed in range(100):
        pairs = solvers.lanczos(np.diag(values), values, 3, 1e-5, seed=seed)
        assert not pairs.converged or np.allclose(pairs.values, values[:3], rtol=5e-3)


def test_atol_sets_the_tolerance_beside_an_outlier():
    pairs = solvers.lanczos(np.diag([*CLUSTER, 1e12]), np.ones(300), 3, rtol=0, atol=2e-3)
    assert pairs.converged
    assert pairs.values == pytest.approx(CLUSTER[:3], abs=1e-3)


@pytest.mark.parametrize("form", [np.diag, hermitian])
@pytest.mark.parametrize(
    "values",
    [
        np.arange(99.0) // 3,
        [0.0] * 30 + [1] * 30,
        [0.0] + [5] * 30,
        [0.0, 0, 1],
        [0.0] * 50 + [1],
        [-1.0] + [0] * 50 + [3, 3, 40],
        [1e-14, 1e-13, *CLUSTER],
        [1e-12] * 3 + [*CLUSTER[::5]],
        [-1, -1e-13, 1e-13, *CLUSTER[::5]],
    ],
)
def test_values_at_and_near_zero_converge(form, values):
    matrix = form(np.array(values))
    check(solvers.lanczos(matrix, np.ones(len(values)), 2), matrix, values[:2])


def test_the_status_gives_the_cause_and_survives_a_pickle():
    matrix, like = np.diag(CLUSTER), np.zeros(299)
    for status, A, options in [
        ("converged", matrix, {}),
        ("maxiter", matrix, {"maxiter": 30}),
        ("breakdown", matrix, {"rtol": 1e-18}),
        ("nan", matrix * np.nan, {}),
    ]:
        pairs = solvers.lanczos(A, like, 2, **options)
        assert pickle.loads(pickle.dumps(pairs)).status == pairs.status == status
        del vars(pairs)["status"]  # as version 0.1 stored it
        assert pickle.loads(pickle.dumps(pairs)).status == status.replace("maxiter", "breakdown")
