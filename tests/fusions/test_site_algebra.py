"""Inside a fusion, a field is the NumPy array of one site."""

import math

import numpy as np
import pytest
from common import bits, captured, gaussian_integers, host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies.sites import G1, G5, add_g5, g5_dot, meson, site_dot, spin_pairs
from latred import Lattice, LatticeField, SpinorField, blas

LATTICE = Lattice((6, 5, 3, 7))
SITES = LATTICE.dims[::-1]


def integers(seed, site, device, lattice=LATTICE, real=False, ls=None, **options):
    """A field, and its values."""
    values = gaussian_integers(seed, *[ls] * bool(ls), *lattice.dims[::-1], *site)
    values = values.real if real else values
    return LatticeField.from_numpy(lattice, values, device=device, ls=ls, **options), values


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_contractions_of_a_lattice_calculation(device, precision):
    (x, a), (y, b) = (integers(seed, (4, 3), device, precision=precision) for seed in (1, 2))
    assert g5_dot(x, y) == np.vdot(a, G5 @ b)
    pairs = (a.conj() @ b.swapaxes(-1, -2)).sum((0, 1, 2, 3))
    assert_array_equal(spin_pairs(x, y), pairs, strict=True)
    c = LatticeField.zeros(LATTICE, precision=precision, device=device)
    site_dot(x, y, c)
    assert_array_equal(c.to_numpy(), (a.conj() * b).sum((-1, -2)))
    add_g5(2.0, x, y)
    assert_array_equal(y.to_numpy(), b + 2 * G5 @ a)


@pytest.mark.slow
def test_a_trace_on_a_propagator(device):
    s, values = integers(1, (4, 4, 3, 3), device)
    matrices = values.transpose(0, 1, 2, 3, 4, 6, 5, 7).reshape(-1, 12, 12)
    left, right = (np.kron(gamma, np.eye(3)) for gamma in (G1, G5))
    products = left @ matrices @ right @ matrices.conj().swapaxes(1, 2)
    assert meson(s) == np.trace(products, axis1=1, axis2=2).sum()
    assert_array_equal(latred.sum(s), values.sum((0, 1, 2, 3)))


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "half", "quarter"])
def test_a_blas_sum_has_the_terms_that_it_has_alone(device, precision):
    @latred.fused
    def same_again(x, y):
        x, y = x.T.T, np.eye(4) @ y
        return blas.c_dot_product(x, y), blas.norm(y), blas.max_deviation(x, y)

    x, y = (SpinorField.random(LATTICE, seed, precision, device) for seed in (1, 2))
    assert same_again(x, y) == (blas.c_dot_product(x, y), blas.norm(y), *blas.max_deviation(x, y))


def test_sums_within_a_site_go_in_order_and_in_working_precision(device):
    @latred.fused
    def sums(x, y):
        y[...] = np.stack([x.sum(), (np.array([0.1, 0.2, 0.7]) @ x)[1], np.einsum("ij->", x.T)])
        return latred.sum(x)

    options = {"real": True, "precision": "single", "device": device}
    x = LatticeField.random(LATTICE, 1, (3, 2), **options)
    y, a = LatticeField.zeros(LATTICE, 3, **options), x.to_numpy().reshape(-1, 3, 2)
    totals = sums(x, y)
    weighted = a[..., 1] * np.float32([0.1, 0.2, 0.7])
    rows = a.reshape(-1, 6), weighted, a.swapaxes(1, 2).reshape(-1, 6)
    expected = np.stack([np.cumsum(terms, 1)[:, -1] for terms in rows], 1)
    assert_array_equal(y.to_numpy().reshape(-1, 3), expected, strict=True)
    assert totals.ravel().tolist() == [math.fsum(column) for column in rows[0].T.tolist()]


def test_a_constant_zero_drops_even_a_nan(xp):
    @latred.fused
    def upper(x):
        return latred.sum(np.diag([1j, 2, 0]) @ x)

    x = latred.as_field(xp.array([[1, 2, np.nan]] * 5), site_shape=3)
    assert upper(x).tolist() == [5j, 20, 0]


@pytest.mark.parametrize("precision", ["single", "half"])
def test_a_store_to_some_components_leaves_the_others(device, precision):
    @latred.fused
    def project(x, y):
        y[2:, ::2] = x[:2, :2]
        y[0, 0], y[1, 1] = y[1, 1], y[0, 0]

    x, y = (SpinorField.random(LATTICE, seed, precision, device) for seed in (1, 2))
    expected = y.to_numpy()
    expected[..., 2:, ::2] = x.to_numpy()[..., :2, :2]
    expected[..., [0, 1], [0, 1]] = expected[..., [1, 0], [1, 0]]
    project(x, y)
    assert_array_equal(
        y.to_numpy(), SpinorField.from_numpy(LATTICE, expected, precision).to_numpy()
    )


def test_only_what_is_touched_is_counted():
    @latred.fused
    def lower(x, y):
        y[3] = x[0] + x[1]

    x, y = (SpinorField.zeros(LATTICE, device="cpu") for _ in range(2))
    assert (lower.flops(x, y), lower.bytes(x, y)) == (6 * x.sites, 9 * 16 * x.sites)
    assert g5_dot.flops(x, y) == blas.c_dot_product.flops(x, y)
    assert g5_dot.bytes(x, y) == 2 * x.nbytes


@latred.fused
def weighted(w, x, y):
    y += w * x
    return blas.norm2(w), blas.norm2(y)


@pytest.mark.parametrize("order", ["even-odd", "lexicographic"])
def test_fields_broadcast_and_each_sum_counts_its_own(device, order):
    lattice = Lattice((6, 5, 3), order=order)
    w, weights = integers(1, (3,), device, lattice, real=True)
    (x, a), (y, b) = (integers(seed, (2, 3), device, lattice, ls=5) for seed in (2, 3))
    expected = b + weights[..., None, :] * a
    assert weighted(w, x, y) == ((weights**2).sum(), np.vdot(expected, expected).real)
    assert_array_equal(y.to_numpy(), expected)


def test_plain_arrays_mix_real_with_complex(xp):
    y = xp.ones(37, complex)
    assert weighted(xp.full(37, 2.0), y * 1j, y) == (4 * 37, 5 * 37)
    assert latred.sum(y) == 37 + 74j


def test_a_direct_call_still_refuses_to_broadcast():
    x, w = SpinorField.zeros(LATTICE), SpinorField.zeros(LATTICE, spin=1)
    for call in (lambda: blas.axpy(1.0, w, x), lambda: x + w):
        with pytest.raises(ValueError, match=r"\(\d, 3\) and \(\d, 3\)"):
            call()


@pytest.mark.parametrize(
    ("dims", "subset"), [((6, 5, 3, 7), "odd"), ((15, 16), "full"), ((10,), "full")]
)
def test_coordinates(device, dims, subset):
    @latred.fused
    def mark(x):
        first, t, s = map(latred.coordinate, (0, "t", "s"))
        x[...] = np.stack([first, t, s, (-1) ** (first + t), (t - 3) // 2])

    lattice = Lattice(dims)
    x = LatticeField.zeros(lattice, 5, True, device=device, subset=subset, ls=3)
    mark(x)
    s, *places = np.indices((3, *dims[::-1]))
    first, t = places[-1], places[0]
    expected = np.stack([first, t, s, (-1) ** (first + t), (t - 3) // 2], -1)
    is_held = (sum(places) % 2 == 1) | (subset == "full")
    assert_array_equal(x.to_numpy(), expected * is_held[..., None])


def test_batches_out_views_and_aliases(device, xp):
    (x, a), (y, b) = (integers(seed, (4, 3), device) for seed in (1, 2))
    expected = np.stack([np.einsum("tzyxac,tzyxbc->ab", a.conj(), c) for c in (a, b)])
    assert_array_equal(spin_pairs(x, [x, y]), expected)
    out = xp.zeros((4, 4), complex)
    assert spin_pairs(x, y.data, out=out) is out
    assert_array_equal(host(out), expected[1])
    with pytest.raises(ValueError, match=r"shape \(4, 4\)"):
        spin_pairs(x, y, out=out[0])
    view = LatticeField(LATTICE, y.data[..., ::-1, ::2])
    add_g5(1.0, view, view)
    b[..., :2, ::2], b[..., 2:, ::2] = 0, 2 * b[..., 2:, ::2]
    assert_array_equal(y.to_numpy(), b)


def test_large_fields_and_graphs_give_the_bits_of_the_cpu(cupy):
    lattice = Lattice((30, 30, 31, 9))
    x, y = (SpinorField.random(lattice, seed, device="cuda") for seed in (1, 2))
    expected = [f(x.to(device="cpu"), y.to(device="cpu")) for f in (spin_pairs, g5_dot)]
    for _ in range(3):  # every other launch runs backwards
        assert bits(spin_pairs(x, y)) == bits(expected[0])
    assert g5_dot(x, y) == g5_dot(x, y) == expected[1]
    out = cupy.zeros((4, 4), complex)
    replay = captured(cupy, lambda: spin_pairs(x, y, out=out))
    replay(), replay()
    assert bits(out) == bits(expected[0])


def test_a_sum_of_large_sites_with_special_values(xp):
    values = np.random.default_rng(0).normal(size=(9001, 70)) * 10.0 ** np.arange(-280, 280, 8)
    values[5, 3], values[9000, 69] = np.inf, np.nan
    found = latred.sum(latred.as_field(xp.asarray(values), site_shape=70))
    assert_allclose(found, [math.fsum(column) for column in values.T.tolist()], rtol=1e-15)
    assert not latred.sum(latred.as_field(xp.zeros((0, 70)), site_shape=70)).any()


def store_too_much(x, c):
    c[...] = x


def store_complex(x, c):
    c[...] = x[0, 0]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x, c: latred.sum(x + x.T), ValueError, r"\(4, 3\) and \(3, 4\).*`x \+ x.T`"),
        (lambda x, c: latred.sum(x @ x), ValueError, r"\(4, 3\) and \(4, 3\).*`x @ x`"),
        (lambda x, c: latred.sum(x[4]), ValueError, r"\(4, 3\).*`x\[4\]`"),
        (lambda x, c: latred.sum(x[c]), TypeError, r"`x\[c\]`"),
        (lambda x, c: latred.sum(np.linalg.det(x)), ValueError, r"square.*`np.linalg.det\(x\)`"),
        (lambda x, c: latred.sum(np.linalg.svd(x)), TypeError, "linalg.svd"),
        (lambda x, c: latred.sum(c * latred.coordinate("s")), ValueError, "fifth"),
        (lambda x, c: latred.sum(c * latred.coordinate(7)), ValueError, "axis is 7"),
        (lambda x, c: latred.sum(np.einsum("ab,cd,ef,gh,ij,kl,mn", *[x] * 7)), ValueError, "two"),
        (store_too_much, ValueError, r"\(4, 3\) cannot be stored in one of \(\).*`c\[...\]`"),
        (store_complex, TypeError, "complex value is stored in c"),
    ],
)
def test_errors_name_the_expression_and_the_shapes(body, error, message):
    with pytest.raises(error, match=message):
        latred.fused(body)(SpinorField.zeros(LATTICE), LatticeField.zeros(LATTICE, real=True))


def test_fields_must_have_the_same_sites():
    x, five = SpinorField.zeros(LATTICE), SpinorField.zeros(LATTICE, ls=2)
    others = [SpinorField.zeros(Lattice(LATTICE.dims, order="lexicographic")), x.data[0]]
    for other in others:
        with pytest.raises(ValueError, match="sites"):
            g5_dot(x, other)
    with pytest.raises(ValueError, match="fifth dimension"):
        add_g5(1.0, five, x)
    with pytest.raises(TypeError, match="inside"):
        latred.coordinate(0)
