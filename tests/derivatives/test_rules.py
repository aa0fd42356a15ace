"""Each rule, against PyTorch's autograd of the same line."""

import numpy as np
import pytest
import scipy.linalg
from common import slow_after
from numpy.testing import assert_allclose

import latred
from latred import Lattice, LatticeField, fused, vjp
from latred.compiler import operations
from latred.compiler.derivatives import rules, sweep

LINE = Lattice((8,), order="lexicographic")
MATRIX = np.arange(9.0).reshape(3, 3) * (0.25 - 0.5j)


def test_each_operation_has_a_rule_or_a_reason():
    lacking = set(operations.TABLE) - {*rules.RULES, *rules.WITHOUT_RULE, *sweep.LINEAR}
    assert not {row.name for row in lacking}
    functions = {x for x in vars(operations).values() if isinstance(x, operations.MatrixFunction)}
    assert functions == set(rules.MATRICES)


def assert_agree(torch, device, line, *arrays, error=1e-12):
    """The line takes the library, and one site of x and of y."""
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    result = torch.stack([line(torch, *site) for site in zip(*tensors, strict=True)])
    weights = random(7, result.shape[1:], result.is_complex())
    expected = torch.autograd.grad(result, tensors, torch.tensor(weights))
    fields = [LatticeField.from_numpy(LINE, x, device=device) for x in (*arrays, weights)]
    found = vjp(fused(lambda x, y: line(np, x, y)), ("x", "y"))(*fields)
    for gradient, right in zip(found, expected, strict=True):
        right = right.resolve_conj().numpy()
        assert gradient.to_numpy().dtype == right.dtype
        assert_allclose(gradient.to_numpy(), right, 0, error * np.nanmax([1, *abs(right).flat]))


def random(seed, shape, is_complex):
    parts = np.random.default_rng(seed).uniform(-0.9, 0.9, (2, 8, *shape))
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def side_by_side(lines):
    """Many lines in one kernel, each on a row of its own."""
    return lambda xp, x, y: xp.stack([line(xp, x[k], y[k]) for k, line in enumerate(lines)])


NAMES = "exp expm1 log1p sin cos tan arcsin arccos arctan sinh cosh tanh abs square sign floor"
ON_REALS = [
    *(lambda xp, x, y, name=name: getattr(xp, name)(x) * y for name in NAMES.split()),
    lambda xp, x, y: xp.log(x * x + 0.1) - xp.sqrt(1 + y),
    lambda xp, x, y: xp.arctan2(x, y),
    lambda xp, x, y: (1 + x) ** y + (1 + y) ** 1.5 + x**3 + (2 + y) ** -2,
    lambda xp, x, y: x / (y + 2) + 1 / (2 + x) + x / 3,
    lambda xp, x, y: xp.maximum(x, y) + 3 * xp.minimum(x, y),
    lambda xp, x, y: xp.clip(x, -0.25, 0.5) * y,
    lambda xp, x, y: xp.where(x > y, x * x, 3 * y),
    lambda xp, x, y: (5 * x) % (2 + y),
]


@pytest.mark.parametrize("values", ["generic", "ties and zeros"])
def test_functions_of_reals(torch, device, values):
    x, y = (random(seed, (len(ON_REALS),), False) for seed in (1, 2))
    if values != "generic":
        x[:5], y[:5] = np.array([[0, 0, 0.5, -0.25, 0.3], [0, 0.5, 0, 0.1, 0.3]])[..., None]
    line = side_by_side(ON_REALS)
    assert_agree(torch, device, line, x, y)


ON_COMPLEX = [
    lambda xp, x, y: x * y - x.conj() * 2j + x * x,
    lambda xp, x, y: x / (y + 2) + 1j / (2 + x) + y / (1 + 2j),
    lambda xp, x, y: xp.exp(x) * y.real - y.imag,
    lambda xp, x, y: abs(x) * y + abs(y) ** 2,
    lambda xp, x, y: xp.angle(x) * y,
    lambda xp, x, y: xp.where(x.real > 0, -x, y**3),
]


@pytest.mark.parametrize("is_complex", [True, False])
def test_functions_of_complex_numbers(torch, device, is_complex):
    lines = ON_COMPLEX if is_complex else ON_COMPLEX[:2]
    x, y = random(1, (len(lines),), True), random(2, (len(lines),), is_complex)
    x[0] = 0
    line = side_by_side(lines)
    assert_agree(torch, device, line, x, y)


def local_stores(xp, x, y):
    t = x * 1
    t[0] = y[1] * x[2]
    t[:, 1] += y[0]
    u = xp.zeros_like(x)
    u[1:, ::2] = t[:2, 1:]
    return t + u @ y


ON_MATRICES = {
    "products": lambda xp, x, y: x @ y.conj().T @ x @ xp.asarray(MATRIX) + (y @ x).T * x,
    "stores": local_stores,
    "views": lambda xp, x, y: xp.concatenate([x[[0, 0, 2]], xp.roll(y, 1, 1), y[:1]]).reshape(3, 7),
    "broadcasts": lambda xp, x, y: x[0, 1] * y + x[:, :1] * y[1] + xp.outer(x[0], y[1]) + x[2],
    "sums": lambda xp, x, y: x.sum(0) * y.mean(1) + xp.trace(x @ y) * xp.diagonal(y) + x.sum(),
    "three operands": lambda xp, x, y: xp.einsum("ab,cb,ca->c", x, y.conj(), x),
    "repeated labels": lambda xp, x, y: xp.einsum("aa,ab->b", x, y) + xp.einsum("ab,cd->a", x, y),
    "vectors": lambda xp, x, y: x @ y[0] + y[1] @ x + xp.vdot(x[0], y[2]) * x[1],
    "kron": lambda xp, x, y: xp.kron(x[:2], y),
    "norm": lambda xp, x, y: y / xp.linalg.norm(x),
    "prod": lambda xp, x, y: xp.prod(x - x[0, 0], 1) * xp.prod(y),
    "extremes": lambda xp, x, y: xp.amax(x.real, 0) * xp.amin(abs(y)),
    "inverse": lambda xp, x, y: xp.linalg.inv(x + 3 * xp.eye(3)) @ y,
    "solve": lambda xp, x, y: xp.linalg.solve(x + 3 * xp.eye(3), y[:, :2]),
    "determinants": lambda xp, x, y: xp.linalg.det(x) * xp.linalg.det(y[:2, 1:]),
    "a larger determinant": lambda xp, x, y: xp.linalg.det(xp.kron(x[:2, :2] * 1, y)),
    "power": lambda xp, x, y: xp.linalg.matrix_power(x, 5) + y,
}


@pytest.mark.parametrize("name", slow_after(2, list(ON_MATRICES)))
def test_site_algebra(torch, device, name):
    x, y, line = random(1, (3, 3), True), random(2, (3, 3), True), ON_MATRICES[name]
    assert_agree(torch, device, line, x, y, error=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stores", "repeated labels", "inverse", "broadcasts"])
def test_real_site_algebra(torch, device, name):
    x, y, line = random(1, (3, 3), False), random(2, (3, 3), False), ON_MATRICES[name]
    assert_agree(torch, device, line, x, y)


def gradient_of(device, line, x, cotangent):
    fields = (LatticeField.from_numpy(LINE, a, device=device) for a in (x, cotangent))
    return vjp(fused(lambda x: line(x)))(*fields).to_numpy()


@pytest.mark.slow_except("3-True")
@pytest.mark.parametrize(("order", "is_complex"), [(3, True), (3, False), (2, True), (4, False)])
def test_the_exponential_at_any_size_and_at_equal_eigenvalues(device, order, is_complex):
    x, c = (random(seed, (order, order), is_complex) for seed in (1, 2))
    x[0], x[1], x[2] = 0, 0.7 * np.eye(order), np.eye(order) + np.eye(order, k=1)
    x[3], x[4] = 1e-9 * x[3], 8 * x[4]
    x[5], c[6], c[7] = 30 * (x[5] - x[5].conj().T), 1e30 * c[6], 1e-30 * c[7]
    for found, a, e in zip(gradient_of(device, latred.expm, x, c), x, c, strict=True):
        expected = scipy.linalg.expm_frechet(a.conj().T, e, compute_expm=False)
        assert_allclose(found, expected, 0, 1e-12 * abs(expected).max())


def test_a_singular_matrix_has_its_cofactors(device):
    x = np.broadcast_to(np.arange(1.0, 10).reshape(3, 3), (8, 3, 3))
    found = gradient_of(device, np.linalg.det, x, np.ones(8))
    assert (found == [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]]).all()
