"""Functions of a site's matrices and angles, against SciPy, NumPy and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
from common import bits, gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Lattice, LatticeField

PRECISIONS = {"double": 2.0**-52, "single": 2.0**-23}
inverse_and_determinant = latred.fused(lambda m: (np.linalg.inv(m), np.linalg.det(m)))


def field(array, device, precision="double"):
    lattice = Lattice((len(array),), order="lexicographic")
    return LatticeField.from_numpy(lattice, array, precision, device)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


def exact_exponential(matrix):
    """Its series, in integers with 200 binary places."""
    one = 1 << 200
    a = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]).astype(float)
    a = np.array([[int(Fraction(x) * one) for x in row] for row in a], object)
    total = term = np.eye(len(a), dtype=int).astype(object) * one
    for k in range(1, 80):
        total = total + (term := term @ a // (k * one))
    total, n = (total / one).astype(float), len(matrix)
    return total[:n, :n] + 1j * total[n:, :n]


def antihermitian(n):
    """Of norms up to 10, with eigenvalues that are apart, close and equal."""
    rng, matrices = np.random.default_rng(n), [np.zeros((n, n))]
    for norm in (1e-9, 0.01, 0.7, 1, 3, 10):
        for gap in (1, 1e-7, 0):
            values = np.append(1 - gap * rng.random(n - 1), -rng.random())
            values *= norm / abs(values).max()
            q = np.linalg.qr(noise(rng.integers(99), n, n)).Q
            m = q * (1j * values) @ q.conj().T
            matrices.append((m - m.conj().T) / 2)
    return np.array(matrices)


@pytest.mark.parametrize(
    ("n", "precision"), [(3, "double"), (3, "single"), (2, "double"), (6, "double")]
)
def test_the_exponential_of_antihermitian_matrices(device, n, precision):
    m = field(antihermitian(n), device, precision)
    found = latred.expm(m).to_numpy()
    for given, ours in zip(m.to_numpy().astype(complex), found, strict=True):
        error = np.linalg.norm(ours - exact_exponential(given), 2)
        assert error <= 3 * PRECISIONS[precision] * max(1, np.linalg.norm(given, 2))
    assert bits(found) == bits(latred.expm(m.to(device="cpu")).to_numpy())


@pytest.mark.slow_except("real")
@pytest.mark.parametrize("part", [np.real, np.asarray])
def test_the_exponential_of_any_matrices(device, part):
    m = part(noise(1, 11, 2, 4, 4)) * np.geomspace(1e-3, 8, 11)[:, None, None, None]
    m[3, 0], m[4, 1] = np.eye(4, k=1), np.diag([np.inf, 0, 0, 0])
    found, finite = latred.expm(field(m, device)).to_numpy(), np.isfinite(m).all((-1, -2))
    expected = scipy.linalg.expm(m[finite])
    assert (abs(found[finite] - expected).max((1, 2)) < 1e-13 * abs(expected).max((1, 2))).all()
    assert np.isnan(found[~finite]).all()


@pytest.mark.slow_except("double-1-asarray")
@pytest.mark.parametrize(
    ("n", "part"), [(1, np.asarray), (3, np.asarray), (4, np.real), (12, np.asarray)]
)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_inverses_and_determinants(device, n, part, precision):
    m = part(noise(n, 21, n, n)).copy()
    m[0], m[1, 0, 0] = np.eye(n)[::-1], 1e-20 if n > 1 else 1  # which need pivots
    m[2, -1] = m[2, 0] + 1e-4 * m[2, -1]
    given = field(m, device, precision)
    m = given.to_numpy().astype(m.dtype)
    inverse, determinant = (x.to_numpy() for x in inverse_and_determinant(given))
    bound, expected = 4 * n * PRECISIONS[precision] * np.linalg.cond(m), scipy.linalg.inv(m)
    assert (abs(inverse - expected).max((1, 2)) <= bound * abs(expected).max((1, 2))).all()
    assert (abs(determinant / scipy.linalg.det(m) - 1) <= bound).all()
    on_cpu = inverse_and_determinant(given.to(device="cpu"))
    assert [bits(inverse), bits(determinant)] == [bits(x.to_numpy()) for x in on_cpu]


def test_a_singular_site_spoils_only_itself(device):
    m = np.array(
        [np.zeros((3, 3)), np.ones((3, 3)) * (1 + 3j), 1e200j * np.eye(3), 1e-200j * np.eye(3)]
    )
    inverse, determinant = (x.to_numpy() for x in inverse_and_determinant(field(m, device)))
    assert not np.isfinite(inverse[:2]).all((1, 2)).any()
    assert_array_equal(determinant[:2], 0)
    assert_allclose(inverse[2:], [-1e-200j * np.eye(3), -1e200j * np.eye(3)], rtol=1e-15)


def check_entries(function, device, precision, cases):
    """Each entry of the result, however small; and the CPU's bits, beside other sites."""
    given, expected = map(np.array, zip(*cases, strict=True))
    m = field(given, device, precision)
    found, limits = function(m).to_numpy(), np.finfo(m.dtype)
    assert_allclose(found, expected, rtol=600 * limits.eps, atol=limits.tiny)
    assert bits(found[::-1]) == bits(function(field(given[::-1], "cpu", precision)).to_numpy())


def badly_scaled(big):
    """Matrices of order 3 with their exponentials, from formulas or from well-scaled ones."""
    e, a, root = np.e, noise(1, 3, 3), big**0.5
    scales = np.array([root, 1, 1 / root])
    yield a * scales[:, None] / scales, exact_exponential(a) * scales[:, None] / scales
    for diagonal in ([-big, 1, 0], [1j * big, -1j * root, 2 + 1j], [-big, -big, -big]):
        yield np.diag(diagonal), np.diag(np.exp(diagonal))
    yield [[1, big, 0], [0, -1, 0], [0, 0, 0]], [[e, big * np.sinh(1), 0], [0, 1 / e, 0], [0, 0, 1]]
    chain = np.diag([big, 1 / big], 1)
    yield chain - np.eye(3), (np.eye(3) + chain + chain @ chain / 2) / e
    decay = [[-big, 0, 0], [big, -1, 0], [0, 1, 0]]
    fed = big / (big - 1) / e
    yield decay, [[0, 0, 0], [fed, 1 / e, 0], [1 - fed, 1 - 1 / e, 1]]
    block = scipy.linalg.block_diag
    yield block(-big, a[1:, 1:]), block(0, exact_exponential(a[1:, 1:]))
    yield block(-big * np.array([[2, 1], [1, 2]]), 1), np.diag([0, 0, e])
    yield -big * (np.eye(3) + 1), np.zeros((3, 3))
    yield a / big, sum(np.linalg.matrix_power(a / big, k) / math.factorial(k) for k in range(6))


@pytest.mark.parametrize(("precision", "largest"), [("double", 1000), ("single", 120)])
def test_the_exponential_of_badly_scaled_matrices(device, precision, largest):
    cases = [
        [np.asarray(m, complex)[order][:, order] for m in pair]
        for exponent in (14, 26, 66, largest)
        for pair in badly_scaled(2.0**exponent)
        for order in ([0, 1, 2], [1, 2, 0])
    ]
    check_entries(latred.expm, device, precision, cases)


def test_the_exponential_of_larger_badly_scaled_matrices(device):
    a, scales = noise(2, 6, 6), 10.0 ** np.arange(-125, 150, 50)
    shift = np.eye(6, k=1) + 0j
    cases = [
        (m * scales[:, None] / scales, exact_exponential(m) * scales[:, None] / scales)
        for m in (a, np.tril(a), shift.T - np.eye(6))
    ]
    check_entries(latred.expm, device, "double", cases)


def test_an_exponential_that_overflows_spoils_only_its_own_entries(device):
    m = np.array([[np.diag([1e300, 1, -1e20, 0]), np.diag([800.0, 1, -1e3, 0])]])
    for found in latred.expm(field(m, device)).to_numpy()[0]:
        assert_allclose(found, np.diag([np.inf, np.e, 0, 1]), rtol=1e-15)


@pytest.mark.slow_except("double-1000-3-asarray", "double-1000-4-real")
@pytest.mark.parametrize(("n", "part"), [(3, np.asarray), (4, np.real), (12, np.asarray)])
@pytest.mark.parametrize(("precision", "most"), [("double", 1000), ("single", 120)])
def test_inverses_and_determinants_whose_steps_leave_the_range(device, n, part, precision, most):
    a, ones = part(noise(n, n, n)) / 8 + np.eye(n), np.ones(n)
    uneven = 2.0 ** np.array([most] * (n // 2) + [0] * (n % 2) + [-most] * (n // 2))
    inverses, determinants = [], []
    for m, rows, columns in [
        (np.diag(a.diagonal()), uneven, ones),
        (np.diag(a.diagonal()), uneven[::-1], ones),
        (np.diag(a.diagonal()), uneven**0.225, ones),
        (a, uneven, ones),
        (a, ones, uneven[::-1]),
        (a, uneven**0.5, uneven**-0.5),
        (a, ones, ones),
    ]:
        scaled = m * rows[:, None] * columns
        inverses.append((scaled, scipy.linalg.inv(m) / columns[:, None] / rows))
        determinants.append((scaled, scipy.linalg.det(m)))
    singular = a * 2.0**most
    singular[-1] = 0
    determinants.append((singular, 0))
    check_entries(lambda m: inverse_and_determinant(m)[0], device, precision, inverses)
    check_entries(lambda m: inverse_and_determinant(m)[1], device, precision, determinants)


@pytest.mark.slow_except("<lambda>3")
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.cross(a[0], b[1]) + np.cross(a, b[0], axisa=0),
        lambda a, b: np.kron(a[:2], b[0]) + np.kron(SIGNS, b)[:2, :9],
        lambda a, b: np.tensordot(a, b, 1) + np.tensordot(a, b) * np.tensordot(a, b, ([0], [1])),
        lambda a, b: np.linalg.norm(a) + np.linalg.norm(b, axis=0, keepdims=True),
    ],
)
def test_products_and_norms_have_numpys_meaning(device, function):
    a, b = gaussian_integers(1, 5, 3, 3), gaussian_integers(2, 5, 3, 3)
    found = latred.fused(function)(field(a, device), field(b, device)).to_numpy()
    assert_allclose(found, list(map(function, a, b)), rtol=1e-15)


SIGNS = np.array([[1, -1, 1j]])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_angles(device, precision):
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-30, 1e30]
    rng, (ys, xs) = np.random.default_rng(1), np.reshape(np.meshgrid(special, special), (2, -1))
    near_one = np.append(1 - 2.0 ** -np.arange(1, 54), [1, 0, 1.5])
    arrays = [
        np.append(v, rng.normal(size=2000) * 3.0 ** rng.integers(-4, 4, 2000)) for v in (ys, xs)
    ]
    arrays.append(np.concatenate([near_one, -near_one, rng.uniform(-1, 1, 2081 - 112)]))
    given = [field(array, device, precision) for array in arrays]
    angles = latred.fused(
        lambda y, x, c: (np.arctan2(y, x), np.arccos(c), np.angle(c - 2j * c * c))
    )
    found = [value.to_numpy() for value in angles(*given)]
    y, x, c = (value.to_numpy() for value in given)
    with np.errstate(invalid="ignore"):
        long = np.longdouble
        expected = np.arctan2(long(y), x), np.arccos(long(c)), np.arctan2(long(0 - 2 * c * c), c)
    for ours, exact in zip(found[:2], expected, strict=False):
        assert_allclose(ours, exact.astype(ours.dtype), rtol=2 * PRECISIONS[precision])
    assert_allclose(found[2][c != 0], expected[2][c != 0], rtol=2 * PRECISIONS[precision])
    is_number = ~np.isnan(expected[0])
    assert_array_equal(np.signbit(found[0][is_number]), np.signbit(y[is_number]))
    on_cpu = angles(*(value.to(device="cpu") for value in given))
    assert list(map(bits, found)) == [bits(value.to_numpy()) for value in on_cpu]
