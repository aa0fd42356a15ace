"""Every solver against SciPy's direct solve, and each one's options."""

from functools import cache, partial

import numpy as np
import pytest
from common import bits, host
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg
from wilson_reference import wilson_matrix

import latred
from latred import Lattice, SpinorField, qcd, solvers

LATTICE, MASS = Lattice((4, 2, 2, 4)), 0.3
SHIFTS = [0.5, 0.0, 30.0, 0.01]

HERMITIAN = {
    "cg": solvers.cg,
    "cg-ahead": partial(solvers.cg, check_every=5),
    "pipelined": solvers.pipelined_cg,
    "mixed-single": solvers.mixed_cg,
    "mixed-half": partial(solvers.mixed_cg, precision="half"),
}
GENERAL = {"bicgstab": solvers.bicgstab, "gcr": partial(solvers.gcr, restart=12)}
ALL = HERMITIAN | GENERAL


@cache
def wilson(device):
    return qcd.Wilson(qcd.weak_field(LATTICE, 7, device=device), MASS)


@cache
def wilson_reference(normal):
    d = wilson_matrix(qcd.weak_field(LATTICE, 7, device="cpu").to_numpy(), MASS)
    return (d.conj().T @ d if normal else d).tocsc()


def source(device):
    return SpinorField.random(LATTICE, 3, device=device)


def solve_wilson(name, b, **options):
    d = wilson(b.device)
    return ALL[name](d.normal if name in HERMITIAN else d, b, **options)


@cache
def network(symmetric=True, n=303):
    """A random graph's Laplacian, shifted, with some one-way edges unless symmetric."""
    rng = np.random.default_rng(n)
    edges = sparse.coo_array((rng.uniform(0.1, 3, 2 * n), tuple(rng.integers(n, size=(2, 2 * n)))))
    edges.resize(n, n)
    edges = edges + edges.T * (1 if symmetric else 0.5)
    return sparse.csr_array(sparse.diags_array(edges.sum(axis=1) + 0.3) - edges)


def signed(n=303):
    return np.random.default_rng(1).normal(size=n)


def check(x, residual, matrix, b):
    expected = linalg.spsolve(matrix.tocsc(), b)
    assert_allclose(x, expected, rtol=0, atol=2e-8 * abs(expected).max())
    true = np.linalg.norm(b - matrix @ x) / np.linalg.norm(b)
    assert residual <= 1e-10
    assert residual == pytest.approx(true, rel=0, abs=1e-14)


@pytest.mark.parametrize("name", ALL)
def test_agrees_with_a_direct_solve_of_the_wilson_matrix(device, name):
    b = source(device)
    result = solve_wilson(name, b)
    assert (result.converged, result.status) == (True, "converged")
    assert (type(result.x), result.x.precision, result.x.device) == (SpinorField, "double", device)
    matrix = wilson_reference(name in HERMITIAN)
    check(result.x.to_numpy().ravel(), result.residual, matrix, b.to_numpy().ravel())
    assert bits(b.to_numpy()) == bits(source(device).to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_agrees_with_a_direct_solve_of_a_sparse_matrix(xp, name):
    matrix = network(name in HERMITIAN)
    b = latred.as_field(xp.asarray(signed().reshape(-1, 3)), site_shape=3)
    result = ALL[name](matrix, b)
    assert result.converged
    check(result.x.to_numpy().ravel(), result.residual, matrix, signed())


def test_multishift_agrees_with_direct_solves_of_the_wilson_matrix(device):
    b, matrix = source(device), wilson_reference(True)
    result = solvers.multishift_cg(wilson(device).normal, b, SHIFTS)
    assert result.converged
    assert result.residual == max(result.residuals)
    for shift, x, residual in zip(SHIFTS, result.x, result.residuals, strict=True):
        shifted = matrix + shift * sparse.eye_array(matrix.shape[0])
        check(x.to_numpy().ravel(), residual, shifted, b.to_numpy().ravel())
    assert result.iterations <= solve_wilson("cg", b).iterations + 2


@pytest.mark.parametrize("shifts", [SHIFTS, [2], [1.0, -0.2, 1.0, 1e12]])
def test_multishift_agrees_with_direct_solves_of_a_sparse_matrix(xp, shifts):
    result = solvers.multishift_cg(network(), xp.asarray(signed()), shifts)
    for shift, x, residual in zip(shifts, result.x, result.residuals, strict=True):
        check(host(x), residual, network() + float(shift) * sparse.eye_array(303), signed())


def test_cg_takes_as_many_iterations_as_scipy(xp):
    steps = []
    linalg.cg(network(), signed(), rtol=1e-10, callback=steps.append)
    assert abs(solvers.cg(network(), xp.asarray(signed())).iterations - len(steps)) <= 1


def test_cg_takes_the_known_iterations_on_the_sample_field(device, gauge_data):
    d = qcd.Wilson(qcd.read_ildg(gauge_data / "weak_field.lime", device), 0.1)
    for component, expected in (((0, 0), 158), ((3, 2), 149)):
        eta = SpinorField.point_source(d.lattice, component=component, device=device)
        d.dagger(b := eta.zeros_like(), eta)
        assert solvers.cg(d.normal, b).iterations == expected


def test_full_gcr_minimises_the_residual_as_gmres_does(xp):
    matrix, b, ours, theirs = network(False), signed(), [], []
    solvers.gcr(matrix, xp.asarray(b), restart=30, maxiter=30, callback=lambda _, r: ours.append(r))
    linalg.gmres(
        matrix, b, rtol=0, restart=30, maxiter=1, callback=theirs.append, callback_type="pr_norm"
    )
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("name", ["mixed-single", "mixed-half"])
def test_mixed_cg_does_its_work_in_the_low_precision(device, name):
    seen = []

    def normal(out, x):
        seen.append(x.precision)
        wilson(device).normal(out, x)

    result = ALL[name](normal, source(device))
    assert seen.count(name.removeprefix("mixed-")) == result.iterations
    assert 5 <= seen.count("double") <= 12
    assert result.iterations < 1.3 * solve_wilson("cg", source(device)).iterations


def test_mixed_cg_corrects_an_inexact_inner_operator(xp):
    inner = network() + 1e-4 * sparse.eye_array(303)
    result = solvers.mixed_cg(network(), xp.asarray(signed()), inner=inner.astype("f4"))
    check(host(result.x), result.residual, network(), signed())


def test_bicgstab_survives_a_point_source(device):
    b = SpinorField.point_source(LATTICE, device=device)
    result = solve_wilson("bicgstab", b)
    x = result.x.to_numpy().ravel()
    check(x, result.residual, wilson_reference(False), b.to_numpy().ravel())


@pytest.mark.parametrize("solver", [solvers.cg, solvers.gcr])
def test_a_preconditioner_saves_iterations(xp, solver):
    matrix, b = network(), xp.asarray(signed())
    inverse_diagonal = xp.asarray(1 / matrix.diagonal())
    for M in (
        sparse.diags_array(1 / matrix.diagonal()),
        lambda out, x: xp.multiply(inverse_diagonal, x, out=out),
    ):
        result = solver(matrix, b, M=M)
        check(host(result.x), result.residual, matrix, signed())
        assert result.iterations < 0.8 * solver(matrix, b).iterations


def test_gcr_takes_an_inner_solve_as_its_preconditioner(device):
    def inner_solve(out, r):
        out[...] = solvers.bicgstab(wilson(device), r, maxiter=4).x

    b = source(device)
    result = solve_wilson("gcr", b, M=inner_solve)
    x = result.x.to_numpy().ravel()
    check(x, result.residual, wilson_reference(False), b.to_numpy().ravel())
    assert result.iterations < solve_wilson("gcr", b).iterations / 3


def test_cg_stops_on_the_heavy_quark_residual(device):
    b = SpinorField.point_source(LATTICE, device=device)
    result = solve_wilson("cg", b, rtol=1, heavy_quark_tol=1e-6)
    x = result.x.to_numpy().ravel()
    r = b.to_numpy().ravel() - wilson_reference(True) @ x
    r_site, x_site = ((abs(v) ** 2).reshape(-1, 12).sum(axis=1) for v in (r, x))
    assert result.converged
    assert result.heavy_quark_residual == pytest.approx(np.sqrt(np.mean(r_site / x_site)))
    assert result.heavy_quark_residual <= 1e-6
    early = solve_wilson("cg", b, rtol=1, heavy_quark_tol=1e-6, maxiter=result.iterations - 1)
    assert (early.status, early.heavy_quark_residual > 1e-6) == ("maxiter", True)


@pytest.mark.parametrize("name", ALL)
def test_the_callback_sees_every_iteration(device, name):
    seen = []
    result = solve_wilson(name, source(device), callback=lambda *report: seen.append(report))
    assert [iteration for iteration, _ in seen] == list(range(1, result.iterations + 1))
    assert seen[-1][1] == pytest.approx(result.residual, rel=1e-2)
    assert bits(result.x.data) == bits(solve_wilson(name, source(device)).x.data)


@pytest.mark.parametrize("name", ALL)
def test_a_guess_is_used_and_left_alone(device, name):
    b = source(device)
    rough = solve_wilson(name, b, rtol=1e-7)
    before = bits(rough.x.data)
    result = solve_wilson(name, b, x0=rough.x)
    assert result.converged
    assert 0 < result.iterations < rough.iterations
    assert bits(rough.x.data) == before
    assert solve_wilson(name, b, x0=result.x).iterations == 0


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    ("lowest", "options", "status"),
    [
        (1, {"rtol": 1e-5}, "converged"),
        (1, {"maxiter": 1}, "maxiter"),
        (1, {"maxiter": 13}, "maxiter"),
        (1, {"rtol": 1e-18}, "breakdown"),
        (-1, {}, "breakdown"),
        (np.nan, {}, "nan"),
    ],
)
def test_check_every_changes_no_bit(xp, dtype, lowest, options, status):
    diagonal = xp.asarray(np.r_[lowest, np.linspace(1, 90, 302)].astype(dtype))
    b, outcomes = xp.asarray(signed().astype(dtype)), set()
    for check_every in (1, 2, 3, 8, 64, None):
        result = solvers.cg(
            lambda out, x: xp.multiply(diagonal, x, out=out), b, check_every=check_every, **options
        )
        assert result.status == status
        outcomes.add((bits(result.x), result.iterations, repr(result.residual)))
    assert len(outcomes) == 1


@pytest.mark.parametrize("check_every", [1, 4])
def test_a_cg_iteration_has_ten_accesses_and_allocates_no_vector(xp, check_every):
    diagonal, b, vectors = xp.linspace(1, 900, 303), xp.asarray(signed()), []

    def A(out, x):
        vectors.extend((out, x))
        xp.multiply(diagonal, x, out=out)

    def moved(iterations):
        with latred.profile() as profile:
            solvers.cg(A, b, maxiter=iterations, check_every=check_every)
        return sum(tally.bytes for tally in profile.values())

    assert moved(20) - moved(8) == 12 * 10 * b.nbytes
    assert len(set(map(id, vectors))) == 2 * 4  # p, Ap, x and r, in each of two solves


@pytest.mark.parametrize("name", [*ALL, "multishift"])
def test_cpu_and_gpu_agree_in_every_bit(cupy, name):
    def outcome(device):
        if name == "multishift":
            result = solvers.multishift_cg(wilson(device).normal, source(device), SHIFTS)
            return [bits(x.data) for x in result.x], result.iterations, result.residuals
        result = solve_wilson(name, source(device))
        return bits(result.x.data), result.iterations, result.residuals

    assert outcome("cpu") == outcome("cuda")
