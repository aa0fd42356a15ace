"""A fusion agrees with NumPy on views, kinds of array and outside names, or says that it cannot."""

import sys
import warnings
from operator import attrgetter

import numpy as np
import pytest
from common import gaussian_integers, host
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField, blas
from latred.compiler.trace.symbols import FUNCTIONS
from latred.fusions import planning
from latred.workspace import scope

TAKES = {
    "einsum": [
        lambda a: np.einsum("ii->i", a),
        lambda a: np.einsum("ij->ji", a),
        lambda a: np.einsum("...", a),
        lambda a: np.einsum("ij->i", a),
    ],
    "conj": [lambda a: a.conj(), np.conj, lambda a: +a],
    "real": [lambda a: a.real, lambda a: a.real.ravel(), lambda a: a.real.reshape(-1)],
    "imag": [lambda a: np.imag(a)],
    "reshape": [lambda a: np.reshape(a, -1), lambda a: a.T.reshape(-1)],
    "ravel": [np.ravel, lambda a: a.T.ravel(), lambda a: a.flatten()],
    "index": [lambda a: a[0], lambda a: a[[0]], lambda a: a[0, 0], lambda a: a[0, 0, ...]],
    "swapaxes": [lambda a: np.swapaxes(a, 0, 1)],
    "moveaxis": [lambda a: np.moveaxis(a, 0, 1)],
    "expand_dims": [lambda a: np.expand_dims(a, 0)],
    "roll": [lambda a: np.roll(a, 0)],
    "sum": [lambda a: a.sum(())],
    "mean": [lambda a: a.mean(())],
    "power": [lambda a: a**1],
    "where": [lambda a: np.where(True, a, a)],
    "stack": [lambda a: np.stack([a])],
    "concatenate": [lambda a: np.concatenate([a])],
    **{f: [lambda a, f=f: getattr(np, f)(a, a)] for f in ("matmul", "dot", "vdot", "outer")},
    **{f: [getattr(np, f)] for f in ("copy", "zeros_like", "ones_like", "trace", "squeeze")},
    **{f: [lambda a, f=f: getattr(np, f)(a, a)] for f in ("kron", "tensordot")},
    **{f: [lambda a, f=f: getattr(np, f)(a.real, ())] for f in ("max", "min", "amax", "amin")},
    **{f: [lambda a, f=f: getattr(np, f)(a, ())] for f in ("prod", "any", "all")},
    **{f: [getattr(np, f)] for f in ("flip", "diag", "cumsum", "vstack", "hstack")},
    **{f: [lambda a, f=f: getattr(np, f)(a.real)] for f in ("round", "around", "argmax", "argmin")},
    "full_like": [lambda a: np.full_like(a, 2)],
    "empty_like": [lambda a: np.zeros_like(np.empty_like(a))],
    "linalg.trace": [np.linalg.trace],
    "linalg.multi_dot": [lambda a: np.linalg.multi_dot([a, a, a])],
    "clip": [lambda a: np.clip(a.real, None, None), lambda a: a.real.clip(0)],
    "block": [lambda a: np.block([[a]]), np.block],
    "linalg.solve": [lambda a: np.linalg.solve(np.eye(2), a)],
    "linalg.matrix_power": [lambda a, n=n: np.linalg.matrix_power(a, n) for n in (0, 1, 2)],
    "cross": [lambda a: np.cross(a.ravel()[:3], a.ravel()[1:])],
    **{f: [lambda a, f=f: attrgetter(f)(np)(a) != 7] for f in ("angle", "linalg.inv")},
    **{f: [lambda a, f=f: attrgetter(f)(np)(a) != 7] for f in ("linalg.det", "linalg.norm")},
    **{f: [getattr(np, f)] for f in ("transpose", "matrix_transpose", "diagonal")},
}


def test_every_traced_function_is_tried():
    assert FUNCTIONS.keys() <= TAKES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, True])
def test_a_value_follows_later_stores_just_if_numpys_is_a_view(xp, real):
    takes = [take for group in TAKES.values() for take in group]

    def body(y, seen):
        taken = [take(y) for take in takes]
        y *= 3
        seen[...] = np.stack([np.sum(value) for value in taken])

    y, seen = gaussian_integers(0, 1, 2, 2), np.zeros((1, len(takes)), complex)
    y = y.real.copy() if real else y
    fields = [latred.as_field(xp.array(a), site_shape=a.shape[1:]) for a in (y, seen)]
    latred.fused(body)(*fields)
    body(y[0], seen[0])
    assert_array_equal(host(fields[1].data), seen)


def test_a_store_goes_through_a_view(xp):
    @latred.fused
    def add_to_diagonal(m: latred.Real, y):
        np.einsum("ii->i", y)[...] += m
        y *= 2

    add_to_diagonal(1.0, y := latred.as_field(xp.zeros((3, 2, 2)), site_shape=(2, 2)))
    assert_array_equal(host(y.data), [2 * np.eye(2)] * 3)


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_conjugate_of_a_real_array_is_that_array(xp, dtype):
    def reads(x, y):
        before = x.conj()
        x += 1
        y[...] = before

    def stores(x, y):
        x.conj()[...] = 5
        y[...] = x

    for body in (reads, stores):
        expected = np.ones(3, dtype), np.zeros(3, dtype)
        found = list(map(xp.array, expected))
        body(*expected), latred.fused(body)(*found)
        assert_array_equal(list(map(host, found)), expected)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_or_a_hiding_mask_is_refused():
    x, M = latred.as_field(np.ones((1, 2, 2)), site_shape=(2, 2)), np.matrix([[1, 2], [3, 4]])
    for body in (lambda x: M * x, lambda x: x * M, lambda x: x**M):
        with pytest.raises(TypeError, match=r"numpy\.matrix"):
            latred.fused(lambda x: latred.sum(body(x)))(x)  # noqa: B023
    assert latred.fused(lambda x: latred.sum(M @ x + M))(x).tolist() == [[4, 5], [10, 11]]

    hiding = np.ma.array([1, 2], mask=[0, 1])
    for call in (
        lambda: latred.Slices("t", hiding[None]),
        lambda: latred.Slices("t", [hiding]),
        lambda: latred.fused(lambda x: latred.sum(x @ [hiding, hiding]))(x),
        lambda: LatticeField.point_source(Lattice((4, 4)), hiding),
    ):
        with pytest.raises(TypeError, match="mask"):
            call()
    assert latred.Slices("t", np.ma.array([[1, 2]])) == latred.Slices("t", [(1, 2)])


def test_a_forward_mode_gradient_is_refused(torch, device):
    forward, ones = torch.autograd.forward_ad, torch.ones(3, dtype=torch.float64, device=device)
    with forward.dual_level():
        dual = forward.make_dual(ones.clone(), ones)
        for args in ((2, dual), (dual[:1], ones)):
            with pytest.raises(ValueError, match="forward-mode gradient"):
                blas.ax(*args)
        assert blas.norm2(dual.detach()) == 3


def test_a_large_constant_is_told_its_limit():
    x = latred.as_field(np.ones((1, 2)), site_shape=2)
    with pytest.raises(TypeError, match="may have 65536 elements, but this has 65537"):
        latred.fused(lambda x: latred.sum(x[0] * np.ones(65537)))(x)


def test_only_a_kernel_that_is_built_warns_of_its_compile_time(monkeypatch, tmp_path):
    monkeypatch.setattr(planning, "_NODES_IN_A_SECOND", 0.01)
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path))
    fusion = latred.fused(lambda x: blas.norm2(x * 1.2345))
    with pytest.warns(UserWarning, match="to compile"):
        fusion(np.ones(3))
    latred.backends.cpu.backend._kernel.cache_clear()
    with scope(), warnings.catch_warnings(action="error"):
        fusion(np.ones(3))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_only_a_type_checker_imports():
    @latred.fused
    def scaled(a: Real, x: Unknown) -> Neither:  # noqa: F821
        return blas.norm2(a * x)

    def operator(out: Unknown, x: Unknown):  # noqa: F821
        out[...] = x

    assert scaled(2.0, np.ones(3)) == 12
    assert latred.solvers.cg(operator, np.ones(3)).converged
