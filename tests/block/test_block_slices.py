"""Block updates with a matrix for each slice."""

import numpy as np
import pytest
from common import bits, gaussian_integers, integer_fields
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, Slices, SpinorField, block

pytestmark = pytest.mark.slow

LATTICE = Lattice((4, 3, 2, 5))


def stacked(fields):
    return np.array([field.to_numpy() for field in fields])


def combined(A, X, axis):
    """X is (N, s, t, z, y, x, *site), and may lack s."""
    letters = "stzyx"[-(X.ndim - 3) :]
    return np.einsum(f"{axis}nm,n{letters}ab->m{letters}ab", A, X)


@pytest.mark.parametrize(
    ("axis", "order", "sites"),
    [
        ("t", "even-odd", {}),
        ("x", "even-odd", {}),
        ("x", "even-odd", {"subset": "odd"}),
        ("x", "lexicographic", {}),
        ("y", "even-odd", {"subset": "even"}),
        ("s", "even-odd", {"ls": 3}),
        ("z", "even-odd", {"ls": 3}),
    ],
)
def test_each_slice_has_its_matrix(device, xp, axis, order, sites):
    fields = integer_fields(device, 12, Lattice(LATTICE.dims, order=order), (1, 3), **sites)
    x, y, over = fields[:9], fields[9:], Slices(axis)
    X, Y = stacked(x), stacked(y)
    A = gaussian_integers(0, dict(zip("xyzts", (*LATTICE.dims, 3), strict=True))[axis], 9, 9)
    block.caxpy.over(over)(xp.asarray(A[..., :3]), x, y)
    assert_array_equal(stacked(y), Y + combined(A[..., :3], X, axis))
    block.rotate.over(over)(x, Q=A[..., :8])
    assert_array_equal(stacked(x), [*combined(A[..., :8], X, axis), X[8]])


def test_triangles_outputs_and_two_columns(device):
    fields, A = integer_fields(device, 9, LATTICE, (1, 3)), gaussian_integers(0, 5, 3, 3)
    x, y, z = fields[:3], fields[3:6], fields[6:]
    X, Y = stacked(x), stacked(y)
    block.axpyz_u.over(Slices())(A.real, x, y, z)
    assert_array_equal(stacked(z), Y + combined(np.triu(A.real), X, "t"))
    block.caxpy_bxpz.over(Slices())(A[..., 0], x, y[0], A[..., 1], y[1])
    assert_array_equal(stacked(y[:2]), Y[:2] + combined(A[..., :2], X, "t"))


@pytest.mark.parametrize("precision", ["double", "single", "half"])
def test_a_slice_gets_the_bits_of_its_matrix_alone(device, precision):
    A = np.random.default_rng(0).normal(size=(5, 3, 2, 2)) @ [1, 1j]

    def result(update, matrix):
        fields = [SpinorField.random(LATTICE, seed, precision, device) for seed in range(5)]
        update(matrix, fields[:3], fields[3:])
        return stacked(fields[3:])

    found = result(block.caxpy.over(Slices("t")), A)
    for t in range(5):
        assert bits(found[:, t]) == bits(result(block.caxpy, A[t])[:, t])


def test_what_does_not_fit_is_refused_before_any_write(device):
    x = integer_fields(device, 2, LATTICE, (1, 3))
    before, over = stacked(x), Slices("t")
    for shape in ((2, 2), (4, 2, 2), (5, 2, 3)):
        with pytest.raises(ValueError, match=r"one for each slice.*\(5, 2, M\)"):
            block.rotate.over(over)(x, np.ones(shape))
    with pytest.raises(TypeError, match="no lattice"):
        block.rotate.over(over)([field.data for field in x], np.ones((5, 2, 2)))
    for region in (Slices("t", [(1, 0, 0)]), latred.Aggregates(LATTICE, (2, 1, 1, 1))):
        with pytest.raises(TypeError, match="no momenta"):
            block.caxpy.over(region)
    assert_array_equal(stacked(x), before)
