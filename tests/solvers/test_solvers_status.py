"""`converged` and `residual` are true of the returned x, by a float64 reference."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from common import host, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from wilson_reference import wilson_matrix

from latred import Lattice, SpinorField, as_field, qcd, solvers

pytestmark = pytest.mark.slow

N = 96
SOLVERS = {
    "cg": solvers.cg,
    "batch_cg": lambda A, b, **options: solvers.batch_cg(A, [b], **options)[0],
    "pipelined_cg": solvers.pipelined_cg,
    "mixed_cg": partial(solvers.mixed_cg, precision="half"),
    "multishift_cg": partial(solvers.multishift_cg, shifts=[0.0]),
    "bicgstab": solvers.bicgstab,
    "gcr": solvers.gcr,
}
each_solver = pytest.mark.parametrize("name", SOLVERS)


def chain(diagonal=2.5):
    return sparse.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(N, N)).tocsr()


def normals(seed=0):
    return np.random.default_rng(seed).normal(size=N)


def field(values, precision, device):
    """Half fields have Wilson sites, whose kernels other tests compile too."""
    sites = values.reshape(-1, 4, 3) * (0.6 + 0.8j if precision == "half" else 1)
    return as_field(sites, site_shape=(4, 3)).to(precision, device)


def solution(result):
    return result.x[0] if isinstance(result.x, list) else result.x


def true_residual(matrix, result, b):
    x, b = wide(solution(result)).ravel(), wide(b).ravel()
    scale = abs(b).max()
    return np.linalg.norm((b - matrix @ x) / scale) / np.linalg.norm(b / scale)


@each_solver
@pytest.mark.parametrize("precision", ["double", "single", "half"])
def test_the_status_is_true_at_any_scale(device, name, precision):
    @settings(max_examples=12)
    @given(
        st.integers(0, 99),
        st.integers(-12, 12),
        st.integers(-15, 15),
        st.sampled_from([1e-1, 1e-3, 1e-5, 1e-7, 1e-10]),
        st.sampled_from([2.05, 4.0, 1000.0]),
    )
    def check(seed, size_of_A, size_of_b, rtol, diagonal):
        matrix = chain(diagonal) * 10.0**size_of_A
        b = field(normals(seed) * 10.0**size_of_b, precision, device)
        result = SOLVERS[name](matrix, b, rtol=rtol, maxiter=400)
        true = true_residual(matrix, result, b)
        assert result.residual == pytest.approx(true, rel=1e-3, abs=1e-14)
        assert result.converged == (result.residual <= rtol)
        within_reach = rtol >= {"double": 0, "single": 1e-3, "half": 1e-1}[precision]
        assert result.converged or not within_reach

    check()


@each_solver
def test_rounding_of_the_product_hides_no_residual(device, name):
    matrix, b = sparse.diags_array(np.linspace(1, 1.001, N)), field(normals(), "single", device)
    result = SOLVERS[name](matrix, b, rtol=1e-10)
    assert not result.converged
    assert result.residual == pytest.approx(true_residual(matrix, result, b), rel=1e-6)
    assert 1e-8 < result.residual < 1e-7


@pytest.mark.parametrize("precision", ["single", "half"])
def test_the_wilson_operator_is_checked_in_double(device, precision):
    gauge = qcd.weak_field(Lattice((2, 2, 2, 2)), 1, device=device)
    b = SpinorField.random(gauge.lattice, 2, precision, device)
    result = solvers.bicgstab(qcd.Wilson(gauge, 100.0), b, rtol=1e-10)
    true = true_residual(wilson_matrix(gauge.to_numpy(), 100.0), result, b)
    assert not result.converged
    assert result.residual == pytest.approx(true, rel=1e-6)


@pytest.mark.parametrize(("precision", "floor"), [("single", 1e-7), ("half", 5e-5)])
def test_a_function_sees_only_the_precision_of_b(device, precision, floor):
    seen = set()

    def identity(out, x):
        seen.update({out.precision, x.precision})
        out[...] = x

    b = field(normals(), precision, device)
    assert solvers.cg(identity, b, rtol=1e-3).converged
    result = solvers.cg(identity, b, rtol=1e-10)
    assert (result.converged, seen) == (False, {precision})
    assert result.residual > floor

    assert solvers.cg(solvers.in_any_precision(identity), b, rtol=1e-10).converged
    assert seen == {precision, "double"}


@pytest.mark.parametrize("precision", ["single", "half"])
@pytest.mark.parametrize(
    ("size_of_A", "size_of_b"), [(1e-16, 1e-9), (1e16, 1e9), (1e-45, 1), (1e45, 1), (1, 1e-60)]
)
def test_mixed_cg_works_in_any_units(device, precision, size_of_A, size_of_b):
    matrix, b = chain() * size_of_A, field(normals() * size_of_b, "double", device)
    result = solvers.mixed_cg(matrix, b, precision=precision)
    assert result.converged
    assert true_residual(matrix, result, b) <= 1.001e-10
    assert result.iterations <= solvers.cg(matrix, b).iterations + 6


@pytest.mark.parametrize("solver", [solvers.bicgstab, solvers.gcr])
@pytest.mark.parametrize(
    ("matrix", "b"),
    [
        ([[1, 0], [0, -1]], [1, 1]),
        ([[0, 1], [-1, 0]], [1, 2]),
        ([[0, 1], [1, 0]], [1, 0]),
        (np.diag([1, -1, 2, -2, 3, -3]), [1] * 6),
    ],
)
def test_a_residual_orthogonal_to_its_image_is_no_breakdown(xp, solver, matrix, b):
    matrix, b = np.array(matrix, float), np.array(b, float)
    result = solver(matrix, xp.asarray(b))
    assert result.converged
    assert_allclose(host(result.x), np.linalg.solve(matrix, b), atol=1e-9)


def test_a_restart_too_short_for_a_cyclic_shift_says_so():
    shift, b = np.roll(np.eye(8), 1, axis=0), np.eye(8)[0]
    assert solvers.gcr(shift, b, restart=8).converged
    result = solvers.gcr(shift, b, restart=4)
    assert (result.converged, result.residual) == (False, 1.0)


@each_solver
@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_the_looser_of_atol_and_rtol_decides(name, scale):
    b = field(normals() * scale, "double", "cpu")
    solve, atol = partial(SOLVERS[name], chain(), b), 1e-4 * scale * np.linalg.norm(normals())
    by_rtol = solve(rtol=1e-4)
    for result in solve(rtol=0, atol=atol), solve(rtol=1e-4, atol=atol / 1000):
        assert (result.converged, result.iterations) == (True, by_rtol.iterations)
    assert solve(atol=1e5 * atol).iterations == 0
    with pytest.raises(ValueError, match="atol is -1"):
        solve(atol=-1)


@each_solver
def test_an_object_with_matvec_and_shape_is_a_matrix(name):
    matrix, b = chain(), field(normals(), "double", "cpu")
    result = SOLVERS[name](SimpleNamespace(shape=(N, N), matvec=matrix.__matmul__), b)
    assert true_residual(matrix, result, b) <= 1.001e-10


@pytest.mark.parametrize(("of_b", "of_x0"), [((N, 1), (N,)), ((N,), (N, 1))])
def test_a_column_goes_with_a_flat_vector(xp, of_b, of_x0):
    exact = np.linalg.solve(chain().toarray(), normals())
    b, x0 = xp.asarray(normals().reshape(of_b)), xp.asarray(exact.reshape(of_x0))
    result = solvers.cg(chain(), b, x0)
    assert (result.iterations, result.x.shape) == (0, of_b)
    assert (host(result.x).ravel() == exact).all()
