import numpy as np
import pytest
from common import bits, gaussian_integers, host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Lattice, SpinorField, block
from latred.backends import binaries

LATTICE = Lattice((2, 3, 5, 7))
SHAPES = [(1, 1), (16, 1), (1, 9), (3, 5), (8, 8), (17, 33), (70, 2)]
# The largest error of storing a component, relative to its site's largest.
ROUNDING = {"double": 2e-15, "single": 1e-6, "half": 2e-5, "quarter": 4e-3}
PAIRS = [(p, p) for p in ROUNDING] + [("half", "single"), ("single", "double")]


def exact_set(seed, count, device):
    values = gaussian_integers(seed, count, *LATTICE.dims[::-1], 1, 3)
    return [SpinorField.from_numpy(LATTICE, a, device=device) for a in values]


def random_set(seed, count, precision, device, **site):
    site = site or {"spin": 1}
    return [SpinorField.random(LATTICE, seed + k, precision, device, **site) for k in range(count)]


def columns(fields):
    return np.array([field.to_numpy().ravel() for field in fields], complex).T


def assert_stored(fields, expected):
    error = 2**0.5 * ROUNDING[fields[0].precision] * abs(expected).max()
    assert_allclose(columns(fields), expected, rtol=0, atol=error)


@pytest.mark.parametrize(("n", "m"), SHAPES)
@pytest.mark.parametrize("name", ["axpy", "caxpy", "axpyz", "caxpyz"])
def test_updates(device, name, n, m):
    x, y, z = exact_set(1, n, device), exact_set(2, m, device), exact_set(3, m, device)
    X, Y, A = columns(x), columns(y), gaussian_integers(4, n, m)
    A = A if name[0] == "c" else A.real
    outputs = [y, z] if name[-1] == "z" else [y]

    getattr(block, name)(A, x, *outputs)

    assert_array_equal(columns(outputs[-1]), Y + X @ A)
    assert_array_equal(columns(x), X)
    if len(outputs) == 2:
        assert_array_equal(columns(y), Y)


@pytest.mark.parametrize("n", [1, 5, 19])
@pytest.mark.parametrize(("suffix", "triangle"), [("_u", np.triu), ("_l", np.tril)])
@pytest.mark.parametrize("name", ["axpy", "caxpy", "axpyz", "caxpyz"])
def test_a_triangular_update_ignores_the_other_entries(device, name, suffix, triangle, n):
    x, y, z = (exact_set(seed, n, device) for seed in range(3))
    X, Y, A = columns(x), columns(y), gaussian_integers(4, n, n)
    A = A if name[0] == "c" else A.real
    outputs = [y, z] if name[-1] == "z" else [y]

    getattr(block, name + suffix)(np.where(triangle(np.ones((n, n))), A, np.nan), x, *outputs)

    assert_array_equal(columns(outputs[-1]), Y + X @ triangle(A))


@pytest.mark.parametrize(("n", "m"), SHAPES)
def test_products(device, n, m):
    x, y = exact_set(1, n, device), exact_set(2, m, device)
    expected = columns(x).conj().T @ columns(y)
    assert_array_equal(block.c_dot_product(x, y), expected, strict=True)
    assert_array_equal(block.re_dot_product(x, y), expected.real, strict=True)


@pytest.mark.parametrize("n", [1, 5, 41])
@pytest.mark.parametrize("product", [block.h_dot_product, block.h_dot_product_anorm])
def test_a_hermitian_product_mirrors_the_upper_triangle(device, product, n):
    x, y = exact_set(1, n, device), exact_set(2, n, device)
    G = columns(x).conj().T @ columns(y)
    assert_array_equal(product(x, y), np.triu(G) + np.triu(G, 1).conj().T)
    assert_array_equal(product(x, x), columns(x).conj().T @ columns(x))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (5, 5), (9, 4), (67, 67)])
def test_rotate(device, n, m):
    fields, Q = exact_set(1, n, device), gaussian_integers(2, n, m)
    X = columns(fields)
    block.rotate(fields, Q)
    assert_array_equal(columns(fields), np.hstack([X @ Q, X[:, m:]]))


@pytest.mark.parametrize("n", [1, 3, 70])
def test_axpy_bzpcx(device, n):
    x, y, (z,) = exact_set(1, n, device), exact_set(2, n, device), exact_set(3, 1, device)
    X, Y, Z = columns(x), columns(y), columns([z])
    a, b, c = gaussian_integers(4, 3, n).real
    block.axpy_bzpcx(a, x, y, list(b), z, c)
    assert_array_equal(columns([*x, *y, z]), np.hstack([b * Z + c * X, Y + a * X, Z]))


@pytest.mark.parametrize("n", [1, 3, 70])
def test_caxpy_bxpz(device, n):
    x, (y, z) = exact_set(1, n, device), exact_set(2, 2, device)
    A = gaussian_integers(3, n, 2)
    expected = columns([y, z]) + columns(x) @ A
    block.caxpy_bxpz(A[:, 0], x, y, list(A[:, 1]), z)
    assert_array_equal(columns([y, z]), expected)


@pytest.mark.slow_except("double-double")
@pytest.mark.parametrize(("low", "high"), PAIRS)
def test_every_precision(device, low, high):
    x, y = random_set(0, 5, low, device), random_set(10, 3, high, device)
    X, Y, A = columns(x), columns(y), gaussian_integers(1, 5, 3) / 7
    assert_allclose(block.c_dot_product(x, y), X.conj().T @ Y, rtol=1e-12)
    block.caxpy(A, x, y)
    assert_stored(y, Y + X @ A)

    (z,) = random_set(20, 1, low, device)
    expected = columns([y[0], z]) + X @ A[:, :2]
    block.caxpy_bxpz(A[:, 0], x, y[0], A[:, 1], z)
    assert_stored(y[:1], expected[:, :1])
    assert_stored([z], expected[:, 1:])
    if low == high:
        block.rotate(x, A)
        assert_stored(x[:3], X @ A)


@pytest.mark.slow
@pytest.mark.parametrize(("low", "high"), [("single", "double"), ("half", "double")])
def test_a_more_precise_basis_projects_a_vector(device, low, high):
    x, y = random_set(0, 5, high, device), random_set(10, 2, low, device)
    X, Y = columns(x), columns(y)
    products = block.c_dot_product(x, y)
    assert_allclose(products, X.conj().T @ Y, rtol=1e-12)
    block.caxpy(-products / len(X), x, y)
    assert_stored(y, Y - X @ products / len(X))


@pytest.mark.parametrize(("spin", "color"), [(4, 3), (2, 24)])
def test_wider_sites(device, spin, color):
    x = random_set(0, 35, "double", device, spin=spin, color=color, subset="odd")
    assert_allclose(block.c_dot_product(x, x[:34]), columns(x).conj().T @ columns(x[:34]), 1e-11)


@pytest.mark.parametrize("size", [0, 1, 33, 100_003])
def test_plain_real_arrays_and_views(xp, size):
    X, Y = gaussian_integers(1, size, 4).real, gaussian_integers(2, 3, size).real
    A = gaussian_integers(3, 4, 3).real
    x, y = xp.asarray(X), xp.array(Y)
    assert_array_equal(block.re_dot_product(list(x.T), list(y)), X.T @ Y.T)
    assert_array_equal(block.c_dot_product(list(x.T), list(y)), X.T @ Y.T + 0j, strict=True)
    block.axpy(A, list(x.T), list(y))
    assert_array_equal(host(y).T, Y.T + X @ A)
    expected = X + host(y).T @ A.T
    block.caxpy(A.T + 0j, list(y), list(x.T))
    assert_array_equal(host(x), expected)


def test_the_matrix_may_come_in_any_form(device, xp):
    x, A = exact_set(1, 3, device), gaussian_integers(2, 3, 2).real
    forms = [A.tolist(), A.ravel(), A.astype(int), A.astype(">f4"), np.asfortranarray(A)]
    for form in [*forms, xp.asarray(A.T.copy()).T, xp.asarray(A.astype(np.complex64))]:
        y = [x[0].zeros_like() for _ in range(2)]
        block.caxpy(form, x, y)
        assert_array_equal(columns(y), columns(x) @ A)


def test_a_repeated_call_uses_its_own_matrix(device):
    x, y = exact_set(1, 2, device), exact_set(2, 2, device)
    X, Y, matrices = columns(x), columns(y), gaussian_integers(3, 4, 2, 2)
    for A in matrices:
        block.caxpy(A, x, y)
    assert_array_equal(columns(y), Y + X @ matrices.sum(0))


def test_fields_that_may_be_the_same(device):
    x, y = exact_set(1, 3, device), exact_set(2, 3, device)
    X, Y, A = columns(x), columns(y), gaussian_integers(3, 3, 3)
    block.caxpyz(A, [x[0], x[1], x[0]], y, y)
    assert_array_equal(columns(y), Y + X[:, [0, 1, 0]] @ A)
    block.caxpy(A[:, :1], x, x[1])  # no other output needs x[1]
    assert_array_equal(columns([x[1]]), X[:, 1:2] + X @ A[:, :1])


def test_empty_sets(device):
    y, z = exact_set(1, 2, device), exact_set(2, 2, device)
    Y = columns(y)
    assert block.c_dot_product([], y).shape == (0, 2)
    block.caxpy(np.zeros((2, 0)), y, [])
    block.caxpy(np.zeros((0, 2)), [], y)
    block.caxpyz(np.zeros((0, 2)), [], y, z)
    block.caxpy_bxpz([], [], y[0], [], y[1])
    block.axpy_bzpcx([], [], [], [], y[0], [])
    block.rotate([], np.zeros((0, 0)))
    assert_array_equal(columns(y + z), np.hstack([Y, Y]))


def test_an_entry_does_not_depend_on_the_fields_beside_it(device):
    x, y = random_set(0, 37, "double", device), random_set(50, 9, "double", device)
    G = block.c_dot_product(x, y)
    assert bits(G[35:, 2:5]) == bits(block.c_dot_product(x[35:], y[2:5]))
    assert bits(G[7, 8]) == bits(block.c_dot_product(x[7], y[8]))


def test_a_new_length_needs_no_new_kernel(device, monkeypatch):
    x, y = exact_set(1, 40, device), exact_set(2, 40, device)

    def use(n, m):
        A, ones = np.full((n, m), 1j / 64), np.ones(n)
        block.c_dot_product(x[:n], y[:m])
        block.re_dot_product(x[:n], y[:m])
        block.h_dot_product(x[:n], y[:n])
        block.caxpy(A, x[:n], y[:m])
        block.caxpy_u(np.eye(n) * 1j, x[:n], y[:n])
        block.rotate(x[:n], np.eye(n) * 1j)
        block.axpy_bzpcx(ones, x[:n], y[:n], 0, y[-1], ones)
        block.caxpy_bxpz(A[:, 0], x[:n], y[0], A[:, 0], y[1])

    use(3, 2)
    use(39, 39)  # large enough for threads, whose pool is compiled too
    loaded, load = [], binaries.load
    monkeypatch.setattr(binaries, "load", lambda *args: loaded.append(args) or load(*args))
    for n in range(1, 39):
        use(n, 1 + 7 * n % 39)
    assert not loaded


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: block.axpy(np.ones((1, 4)), x, y), ValueError, r"shape \(2, 2\)"),
        (lambda x, y: block.axpy(1j * ONES, x, y), TypeError, "matrix is complex"),
        (lambda x, y: block.axpy("A", x, y), TypeError, "matrix is a str"),
        (lambda x, y: block.axpy_u(ONES[:1], x[:1], y), ValueError, "N = M"),
        (lambda x, y: block.axpyz(ONES, x, y, y[:1]), ValueError, "z has 1"),
        (lambda x, y: block.axpy(ONES, x, x), ValueError, "overlaps"),
        (lambda x, y: block.axpy(ONES, x, [y[0], y[0]]), ValueError, "overlaps"),
        (lambda x, y: block.axpyz(ONES, x, y, y[::-1]), ValueError, "overlaps"),
        (lambda x, y: block.axpy(ONES, x, [y[0], y[1].even]), ValueError, r"y\[1\] has shape"),
        (lambda x, y: block.axpy(ONES, x, [y[0].to("single"), *y[1:]]), TypeError, "precision"),
        (lambda x, y: block.axpy(ONES, [x[0], x[1].to("single")], y), TypeError, r"x\[1\]"),
        (lambda x, y: block.axpyz(ONES, [f.to("single") for f in x], y, y), TypeError, "same"),
        (lambda x, y: block.rotate([x[0], x[0]], ONES), ValueError, "overlaps"),
        (lambda x, y: block.rotate(x, np.ones((2, 3))), ValueError, "M ≤ 2"),
        (lambda x, y: block.h_dot_product(x, y[:1]), ValueError, "equal numbers"),
        (lambda x, y: block.c_dot_product(x, [1.0]), TypeError, r"y\[0\] is a float"),
        (lambda x, y: block.axpy_bzpcx([1] * 3, x, y, 1, y[0].copy(), 1), ValueError, "a has"),
        (lambda x, y: block.axpy_bzpcx(1, x, y, 1, x[0], 1), ValueError, "overlaps"),
        (lambda x, y: block.caxpy_bxpz([1] * 3, x, y[0], 1, y[1]), ValueError, "alpha has"),
        (lambda x, y: block.caxpy_bxpz(1, x, y[0], "1", y[1]), TypeError, "beta is a str"),
        (lambda x, y: block.caxpy_bxpz(1, x, y[0], 1, y[0]), ValueError, "overlaps"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(device, call, error, message):
    x, y = exact_set(1, 2, device), exact_set(2, 2, device)
    before = columns(x + y)
    with pytest.raises(error, match=rf"^block\..*{message}"):
        call(x, y)
    assert_array_equal(columns(x + y), before)


@pytest.mark.parametrize(("spin", "color"), [(1, 3), (4, 3), (2, 6)])
@pytest.mark.parametrize(("low", "high"), PAIRS)
def test_cpu_and_gpu_give_the_same_bits(cupy, low, high, spin, color):
    A = np.random.default_rng(1).normal(size=(35, 35, 2)) @ [1, 1j]

    def outcome(device):
        x = random_set(0, 35, low, device, spin=spin, color=color)
        y = random_set(50, 35, high, device, spin=spin, color=color)
        found = [block.h_dot_product(x, y), block.re_dot_product(x[:9], y[:1])]
        found += [block.c_dot_product(x[:n], y[:m]) for n, m in [*SHAPES, (4, 4), (32, 32)]]
        block.caxpy(A[:, :11], x, y[:11])
        block.axpy_l(A.real, x, y)
        block.rotate(x, A[:, :20])
        return [bits(value) for value in (*found, columns(x), columns(y))]

    assert outcome("cuda") == outcome("cpu")


def test_devices_cannot_be_mixed(cupy):
    with pytest.raises(ValueError, match="is on cuda"):
        block.c_dot_product([np.ones(3)], [latred.as_field(cupy.ones(3))])
    with pytest.raises(ValueError, match="the matrix is on cuda"):
        block.axpy(cupy.ones((1, 1)), [np.ones(3)], [np.ones(3)])
