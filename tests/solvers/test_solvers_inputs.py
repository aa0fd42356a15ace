"""The arrays, matrices and operators that users bring, and SciPy in the other direction."""

import numpy as np
import pytest
from common import bits, host
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg
from wilson_reference import wilson_matrix

import latred
from latred import Lattice, SpinorField, qcd, solvers

N = 30
MATRIX = np.diag(np.linspace(2.5, 9, N)) - np.eye(N, k=1) - np.eye(N, k=-1)
HERMITIAN = MATRIX + 0.3j * (np.eye(N, k=2) - np.eye(N, k=-2))
B = np.random.default_rng(2).integers(-9, 10, N).astype(float)
X = np.linalg.solve(MATRIX, B)
LATTICE = Lattice((4, 2, 2, 4))


class OnlyProduct:
    def __init__(self, matrix):
        self.matrix = matrix

    def __matmul__(self, x):
        return self.matrix @ x


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        lambda matrix: matrix.astype(matrix.dtype.newbyteorder()),
        lambda matrix: matrix.view(np.matrix),
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        linalg.aslinearoperator,
    ],
)
@pytest.mark.parametrize("matrix", [MATRIX, HERMITIAN], ids=["real", "complex"])
def test_every_form_of_matrix_with_a_real_b(xp, form, matrix):
    x = solvers.cg(form(matrix), xp.asarray(B)).x
    assert (type(x), x.dtype) == (xp.ndarray, matrix.dtype)
    assert_allclose(host(x), np.linalg.solve(matrix, B), atol=1e-8)


@pytest.mark.parametrize("solver", [solvers.cg, solvers.mixed_cg, solvers.bicgstab, solvers.gcr])
def test_cupy_matrices(cupy, solver):
    cupy_sparse = pytest.importorskip("cupyx.scipy.sparse")
    cupy_linalg = pytest.importorskip("cupyx.scipy.sparse.linalg")
    csr = cupy_sparse.csr_matrix(sparse.csr_matrix(MATRIX))
    for A in (csr, cupy.asarray(MATRIX), cupy_linalg.aslinearoperator(csr)):
        assert_allclose(solver(A, cupy.asarray(B)).x.get(), X, atol=1e-8)
    with pytest.raises(ValueError, match="A is on a GPU, but b is on cpu"):
        solver(csr, B)


def test_an_object_with_only_a_product(xp):
    assert_allclose(
        host(solvers.cg(OnlyProduct(xp.asarray(MATRIX)), xp.asarray(B)).x), X, atol=1e-8
    )
    with pytest.raises(TypeError, match="Pass a complex b"):
        solvers.cg(OnlyProduct(xp.asarray(HERMITIAN)), xp.asarray(B))


@pytest.mark.parametrize(
    "form",
    [
        lambda b: b.astype("i2"),
        lambda b: b.astype("f4"),
        lambda b: b.astype(">f8"),
        lambda b: np.repeat(b, 2)[::2],
        lambda b: b[::-1].copy()[::-1],
        lambda b: np.frombuffer(b.tobytes()),
        lambda b: b.reshape(N, 1),
        lambda b: np.asfortranarray(b.reshape(5, 6)),
        lambda b: b.tolist(),
    ],
)
def test_every_form_of_array_gives_the_bits_of_a_clean_one(form):
    b, x0 = form(B), form(B[::-1].copy())
    x = solvers.cg(MATRIX, b, x0).x
    assert (type(x), x.shape, x.dtype) == (np.ndarray, np.shape(b), float)
    assert bits(x) == bits(solvers.cg(MATRIX, B, B[::-1].copy()).x)
    assert (np.ravel(b) == B).all()
    assert (np.ravel(x0) == B[::-1]).all()


def test_single_precision_stays_single(xp):
    result = solvers.cg(MATRIX.astype("f4"), xp.asarray(B.astype("f4")), rtol=1e-6)
    assert (result.converged, result.x.dtype) == (True, "f4")
    assert_allclose(host(result.x), X, atol=1e-4)


def test_a_complex_guess_or_b_makes_x_complex(xp):
    x = solvers.cg(MATRIX, xp.asarray(B), xp.asarray(1j * B)).x
    assert_allclose(host(x), X + 0j, atol=1e-8, strict=True)
    assert_allclose(host(solvers.cg(MATRIX, xp.asarray(1j * B), xp.ones(N)).x), 1j * X, atol=1e-8)


def test_a_callable_gets_arrays_of_the_shape_of_b(xp):
    matrix, seen = xp.asarray(MATRIX), set()

    def A(out, x):
        seen.update((type(v), v.shape, v.dtype.name) for v in (out, x))
        out[...] = (matrix @ x.ravel()).reshape(5, 6)

    x = solvers.mixed_cg(A, xp.asarray(B.reshape(5, 6))).x
    assert seen == {(xp.ndarray, (5, 6), "float64"), (xp.ndarray, (5, 6), "float32")}
    assert_allclose(host(x).ravel(), X, atol=1e-8)


@pytest.mark.parametrize("solver", [solvers.cg, solvers.mixed_cg, solvers.gcr])
def test_torch_tensors(device, solver):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    matrix, b = torch.tensor(MATRIX, device=device), torch.tensor(B, device=device)

    def function(out, x):
        out.copy_(matrix @ x.double())

    for A in (matrix, function, sparse.csr_array(MATRIX)):
        x = solver(A, b).x
        assert (type(x), x.device, x.dtype) == (torch.Tensor, b.device, b.dtype)
        assert_allclose(x.cpu().numpy(), X, atol=1e-8)
    assert_allclose(solver(matrix, 1j * b).x.cpu().numpy(), 1j * X, atol=1e-8)


def test_a_matrix_that_requires_a_gradient_is_refused():
    torch = pytest.importorskip("torch")
    matrix, b = torch.tensor(MATRIX, requires_grad=True), torch.tensor(B)
    with pytest.raises(ValueError, match="A requires a gradient"):
        solvers.cg(matrix, b)
    with torch.no_grad():
        assert_allclose(solvers.cg(matrix, b).x.numpy(), X, atol=1e-8)


def test_loaded_numbers_serve_as_options():
    def solves(number):
        common = {"rtol": number(1e-6), "atol": number(1e-9), "maxiter": number(500)}
        return [
            solvers.cg(MATRIX, B, check_every=number(2), **common).x,
            solvers.gcr(MATRIX, B, restart=number(5), **common).x,
            solvers.mixed_cg(MATRIX, B, delta=number(0.2), **common).x,
            solvers.batch_cg(MATRIX, [B], **common)[0].x,
            *solvers.multishift_cg(MATRIX, B, [number(0), number(0.5)], **common).x,
            *solvers.lanczos(
                MATRIX, B, number(1), seed=number(3), basis_size=number(9), **common
            ).vectors,
        ]

    np.testing.assert_array_equal(solves(np.array), solves(lambda value: value))
    with pytest.raises(TypeError, match="maxiter is a float"):
        solvers.cg(MATRIX, B, maxiter=np.array(2.5))


@pytest.mark.parametrize("solver", [solvers.cg, solvers.mixed_cg])
def test_pyquda_fermions(solver):
    pyquda = pytest.importorskip("pyquda_comm")
    fields = pytest.importorskip("pyquda_comm.field")
    if not pyquda.isGridInitialized():
        pyquda.initGrid()
    if not pyquda.isDeviceInitialized():
        pyquda.initDevice("numpy")
    b = fields.LatticeFermion(fields.LatticeInfo([4, 4, 4, 4]))
    rng = np.random.default_rng(0)
    b.data[...], weights = rng.normal(size=b.data.shape), rng.uniform(1, 4, b.data.shape)

    def A(out, x):
        assert type(out) is type(x) is fields.LatticeFermion
        out.data[...] = weights * x.data

    x = solver(A, b).x
    assert type(x) is fields.LatticeFermion
    assert_allclose(x.data, b.data / weights, atol=1e-7)


@pytest.mark.parametrize("ls", [None, 3])
@pytest.mark.parametrize("subset", ["full", "odd"])
def test_a_matrix_acts_on_a_spinor_field_in_to_numpy_order(device, subset, ls):
    b = SpinorField.random(LATTICE, 1, device=device, subset=subset, ls=ls)
    values = b.to_numpy().ravel()
    diagonal = np.linspace(1, 5, values.size)
    for weights in (diagonal, diagonal[values != 0]):  # over all sites, and the field's own
        x = solvers.cg(sparse.diags_array(weights), b).x
        assert (x.subset, x.ls) == (subset, ls)
        assert_allclose(x.to_numpy().ravel(), values / diagonal, atol=1e-8)


def test_scipy_solves_with_a_field_operator(device):
    gauge = qcd.weak_field(LATTICE, 7, device=device)
    d, matrix = qcd.Wilson(gauge, 0.3), wilson_matrix(gauge.to_numpy(), 0.3)
    like = SpinorField.random(LATTICE, 1, device=device)
    b = like.to_numpy().ravel()
    operator = solvers.as_linear_operator(d, like, adjoint=d.dagger)

    assert (operator.shape, operator.dtype) == (matrix.shape, complex)
    columns = np.stack([b.real, b.imag], axis=1)
    assert_allclose(operator @ columns, matrix @ columns, atol=1e-13)
    assert_allclose(operator.H @ b, matrix.conj().T @ b, atol=1e-13)
    x, info = linalg.gmres(operator, b, rtol=1e-10)
    assert info == 0
    assert_allclose(x, linalg.spsolve(matrix.tocsc(), b), atol=1e-7)
    assert bits(like.to_numpy()) == bits(b)

    half = solvers.as_linear_operator(d, like.to("half"))
    assert_allclose(half @ b, matrix @ b, atol=3e-3)


def test_a_real_linear_operator_takes_complex_vectors_and_returns_fresh_arrays(xp):
    matrix = xp.asarray(MATRIX)
    operator = solvers.as_linear_operator(lambda out, x: xp.dot(matrix, x, out=out), xp.zeros(N))
    first, second = operator @ B, operator @ (X + 1j * B)
    assert_allclose(first, MATRIX @ B, atol=1e-13)
    assert_allclose(second, MATRIX @ (X + 1j * B), atol=1e-13)


def test_a_linear_operator_for_cupy(cupy):
    gauge = qcd.weak_field(LATTICE, 7, device="cuda")
    like = SpinorField.random(LATTICE, 1, device="cuda")
    operator = solvers.as_linear_operator(qcd.Wilson(gauge, 0.3), like, library="cupy")
    b = like.to_numpy().ravel()
    expected = wilson_matrix(gauge.to_numpy(), 0.3) @ b
    assert_allclose((operator @ cupy.asarray(b)).get(), expected, atol=1e-13)


def test_a_linear_operator_for_cupy_needs_a_gpu_field():
    with pytest.raises(ValueError, match="as_linear_operator: library"):
        solvers.as_linear_operator(latred.blas.copy, B, library="cupy")
