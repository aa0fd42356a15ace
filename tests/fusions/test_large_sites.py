"""Sites that a GPU's threads share. Small integers make every value exact."""

import numpy as np
import pytest
import scipy.linalg
from common import bits, gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies.stencils import dagger, rolled
from latred import Aggregates, Lattice, LatticeField, Slices, blas, shift

LATTICE = Lattice((6, 5, 1, 3))  # which fills no block
SITES = (0, 1, 2, 3)


def arrays(*sites, lattice=LATTICE):
    return [gaussian_integers(k, *lattice.dims[::-1], *site) for k, site in enumerate(sites)]


def fields(device, values, precision="double", layout="sites", lattice=LATTICE):
    made = (LatticeField.from_numpy(lattice, x, precision, device) for x in values)
    return [x.to(layout=layout) for x in made]


def coarse(A, x, shift=shift):
    there = [x, *(shift(x, k // 2, (1, -1)[k % 2]) for k in range(8))]
    return sum((A[..., k, :, :] @ y[..., None])[..., 0] for k, y in enumerate(there))


@latred.fused(fma=True)
def coarse_and_sums(out, A, x):
    out[...] = coarse(A, x)
    return blas.c_dot_product(x, out), latred.sum(out), blas.max_abs(out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "precision", "layout"),
    [
        (24, "single", "sites"),
        (48, "double", "sites"),
        (17, "single", "sites"),
        (16, "double", "planes"),
    ],
)
def test_a_coarse_operator_with_its_sums(device, n, precision, layout):
    _, A, x = values = arrays((n,), (9, n, n), (n,))
    out, *others = fields(device, values, precision, layout)
    expected = coarse(A, x, rolled)
    dot, total, peak = coarse_and_sums(out, *others)
    assert_array_equal(out.to_numpy(), expected)
    assert_array_equal(total, expected.sum(SITES))
    assert (dot, peak) == (np.vdot(x, expected), abs(expected.view(float)).max())


@pytest.mark.slow
def test_regions_batches_and_a_parity(device):
    _, A, x = values = arrays((12,), (9, 12, 12), (12,))
    out, matrices, vectors = fields(device, values)
    terms = (x.conj() * (expected := coarse(A, x, rolled))).sum(-1)
    for axis, others in (("t", (1, 2, 3)), ("x", (0, 1, 2))):
        assert_array_equal(
            coarse_and_sums.over(Slices(axis))(out, matrices, vectors)[0], terms.sum(others)
        )

    outs = [out.zeros_like(), out.zeros_like()]
    dots = coarse_and_sums([out.even for out in outs], matrices, [vectors, 2 * vectors])[0]
    is_even = np.indices(terms.shape).sum(0) % 2 == 0
    assert_array_equal(dots, terms[is_even].sum() * np.array([1, 4]))
    assert_array_equal(outs[1].to_numpy(), 2 * expected * is_even[..., None])

    squares = latred.fused(lambda A: blas.norm2(A[0] @ A[1]))
    found = squares.over(Aggregates(LATTICE, (2, 5, 1, 1)))(matrices).to_numpy()
    each = (abs((A[..., 0, :, :] @ A[..., 1, :, :]).view(float)) ** 2).sum((1, 2, 4, 5))
    assert_array_equal(found.reshape(3, 3), each.reshape(3, 3, 2).sum(-1))


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 70])
def test_sums_with_momenta(device, count):
    a, b = values = arrays((12, 12), (12, 12))
    momenta = [(k % 6, k // 6, 0) for k in range(count)]
    body = latred.fused(lambda a, b: (latred.sum(np.trace(a @ b)), latred.sum((a @ b)[:3])))
    found = body.over(Slices("t", momenta))(*fields(device, values))
    for ours, terms in zip(found, (np.trace(a @ b, 0, -2, -1), (a @ b)[..., :3, :]), strict=True):
        spectrum = np.fft.fftn(terms[:, 0], axes=(1, 2))
        assert_allclose(ours, [spectrum[:, y % 5, x] for x, y, _ in momenta], rtol=0, atol=1e-9)


@pytest.mark.slow_except("12-12-12")
@pytest.mark.parametrize(
    ("n", "k", "m"), [(12, 12, 12), (7, 9, 11), (32, 32, 32), (2, 100, 3), (130, 130, 130)]
)
def test_products_in_place(device, n, k, m):
    """The last has more buffers than a GPU has shared memory."""

    def body(c, a, b):
        c[...] = dagger(a) @ b - c[..., ::-1, :]
        a[...] = b @ dagger(c)

    lattice = Lattice((2, 3))
    expected = arrays((n, m), (k, n), (k, m), lattice=lattice)
    latred.fused(body)(*(found := fields(device, expected, lattice=lattice)))
    body(*expected)
    for field, array in zip(found, expected, strict=True):
        assert_array_equal(field.to_numpy(), array)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["half", "quarter"])
def test_fixed_point_sites_are_encoded_and_moved(device, precision):
    @latred.fused
    def body(out, moved, a, b):
        out[...], moved[...] = a @ shift(b, 1), shift(a, 0)

    out, moved, a, b = fields(device, arrays(*[(12, 12)] * 4), precision)
    body(out, moved, a, b)
    expected = a.to_numpy().astype(complex) @ rolled(b.to_numpy(), 1)
    step = abs(expected.view(float)).max() / {"half": 32767, "quarter": 127}[precision]
    assert_allclose(out.to_numpy(), expected, rtol=0, atol=0.75 * step)
    assert bits(moved.to_numpy()) == bits(rolled(a.to_numpy(), 0))


def test_a_part_that_a_product_leaves_out_may_be_stored(device):
    lower = np.array([[0, 0, 1, 1j], [0, 0, 2, -1]])

    @latred.fused
    def body(x):
        x[:2] += lower @ shift(x, 1)

    (x,) = fields(device, values := arrays((4, 36)))
    body(x)
    values[0][..., :2, :] += lower @ rolled(values[0], 1)
    assert_array_equal(x.to_numpy(), values[0])
    assert body.bytes(x) == x.nbytes * 3 // 2


@latred.fused
def matrix_functions(a, b):
    return (
        np.linalg.inv(a),
        np.linalg.det(a),
        np.linalg.solve(a, b),
        latred.expm(b[..., : len(a[0])]),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "precision", "is_real"),
    [(6, "double", False), (5, "single", True), (14, "double", False)],
)
def test_matrix_functions_with_a_badly_scaled_site(device, n, precision, is_real):
    noise = np.random.default_rng(n).normal(size=(3, 1, 5, 6, 2, n, 2 * n + 2, 2)) @ [1, 1j]
    noise = (noise.real if is_real else noise).astype(
        "fd"[precision == "double"] if is_real else complex
    )
    a, b = noise[..., :n] + 3 * np.eye(n)[::-1], noise[..., n:]  # whose pivots need swaps
    a[0, 0, 0, 0, 0, :2] *= np.array([[2.0**40], [2.0**-40]]) ** (1 + 14 * (precision == "double"))
    found = [x.to_numpy() for x in matrix_functions(*fields(device, [a, b], precision))]

    wide = a.astype(complex), b.astype(complex)
    expected = np.linalg.inv(wide[0]), np.linalg.det(wide[0]), np.linalg.solve(*wide)
    tolerance = 1e-10 if precision == "double" else 1e-2
    for ours, theirs in zip(found, (*expected, scipy.linalg.expm(wide[1][..., :n])), strict=True):
        assert_allclose(ours[1:], theirs[1:], rtol=tolerance, atol=tolerance)
    scales = abs(a[0, 0, 0, 0, 0]).max(1).astype(float)
    balanced = wide[0][0, 0, 0, 0, 0] / scales[:, None]
    assert_allclose(
        found[0][0, 0, 0, 0, 0] * scales, np.linalg.inv(balanced), rtol=tolerance, atol=tolerance
    )
    on_cpu = matrix_functions(*fields("cpu", [a, b], precision))
    assert list(map(bits, found)) == [bits(x.to_numpy()) for x in on_cpu]
