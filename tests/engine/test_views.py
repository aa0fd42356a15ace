"""Arrays in any memory layout give the answer of dense ones."""

import itertools

import numpy as np
import pytest
from blas_reference import decoded, dot, integers, n2
from common import bits, gaussian_integers, host, unaligned
from numpy.testing import assert_array_equal

import latred
from latred import blas
from latred.engine import prepared

pytestmark = pytest.mark.slow

SHAPE = (6, 5, 3)
CUTS = {
    "dense": lambda a: a[:90].reshape(SHAPE),
    "offset": lambda a: a[1:91].reshape(SHAPE),
    "strided": lambda a: a[:180:2].reshape(SHAPE),
    "reversed": lambda a: a[:90][::-1].reshape(SHAPE),
    "columns": lambda a: a[:120].reshape(6, 5, 4)[..., :3],
    "fortran": lambda a: a[:90].reshape(SHAPE[::-1]).T,
    "transposed": lambda a: a[:90].reshape(5, 6, 3).transpose(1, 0, 2),
}


def packed_column(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


@pytest.mark.parametrize(
    ("x_cut", "y_cut", "dtype"),
    [*itertools.product(CUTS, CUTS, [np.complex128]), *((cut, cut, np.complex64) for cut in CUTS)],
)
def test_an_output_view_updates_its_parent_and_nothing_else(xp, dtype, x_cut, y_cut):
    expected = integers(np.random.default_rng(0), (2, 200))
    parents = xp.array(expected, dtype)
    y = CUTS[y_cut](expected[1])
    y += 2 * CUTS[x_cut](expected[0])
    assert blas.axpy_norm(2.0, CUTS[x_cut](parents[0]), CUTS[y_cut](parents[1])) == n2(y)
    assert_array_equal(host(parents), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("form", [unaligned, packed_column, big_endian])
def test_representations_that_only_numpy_has(dtype, form):
    values = integers(np.random.default_rng(1), (2, 67))
    x0, y0 = values.real if dtype is np.float32 else values
    x, y = form(x0.astype(dtype)), form(y0.astype(dtype))
    for step in (1, 2):
        assert blas.axpy_norm(1.0, x, y) == n2(y0 + step * x0)
        assert_array_equal(y, y0 + step * x0)
    assert_array_equal(latred.as_field(y).to_numpy(), y)


@pytest.mark.parametrize("cut", CUTS)
def test_sites_are_those_of_the_view(xp, cut):
    views = [CUTS[cut](row) for row in xp.array(integers(np.random.default_rng(2), (2, 200)))]
    x, r = (latred.as_field(view, site_shape=3) for view in views)
    dense = [latred.as_field(view.copy(order="C"), site_shape=3) for view in views]
    assert blas.heavy_quark_residual_norm(x, r) == blas.heavy_quark_residual_norm(*dense)
    half = x.to("half")
    assert bits(half.codes()) == bits(dense[0].to("half").codes())
    blas.copy(r, half)
    assert_array_equal(host(views[1]), decoded(half))


def test_inputs_may_overlap_and_repeat(xp):
    values = integers(np.random.default_rng(3), (7, 7))
    a = xp.array(values)
    assert blas.c_dot_product(a, a.T) == dot(values, values.T)
    assert blas.c_dot_product(a[1:], a[:-1]) == dot(values[1:], values[:-1])
    assert blas.norm2(xp.broadcast_to(a[0], (4, 7))) == 4 * n2(values[0])


def test_interleaved_views_of_one_parent_do_not_overlap(xp):
    values = integers(np.random.default_rng(4), (10,))
    a = xp.array(values)
    blas.axpy(2.0, a.real, a.imag)
    blas.axpy(1.0, a[::2], a[1::2])
    blas.axpy(1.0, a[::3], a[::3])
    values.imag += 2 * values.real
    values[1::2] += values[::2]
    values[::3] *= 2
    assert_array_equal(host(a), values)


def test_a_batch_of_columns(xp):
    values = integers(np.random.default_rng(5), (9, 4))
    a = xp.array(values)
    norms = blas.axpy_norm([1, 2], [a[:, 0], a[:, 1]], [a[:, 2], a[:, 3]])
    values[:, 2:] += values[:, :2] * [1, 2]
    assert_array_equal(norms, [n2(values[:, 2]), n2(values[:, 3])])
    assert_array_equal(host(a), values)


def test_a_memory_mapped_file_is_updated(tmp_path):
    np.ones(67, ">c16").tofile(tmp_path / "field")
    mapped = np.memmap(tmp_path / "field", ">c16")
    blas.ax(2j, mapped)
    mapped.flush()
    assert (np.fromfile(tmp_path / "field", ">c16") == 2j).all()


REGULAR = {
    "upper spins": lambda a: a[..., :2, :],
    "one colour": lambda a: a[..., 1],
    "a box": lambda a: a[1:, 1:-1, ::-1, 1:],
    "permuted": lambda a: a.transpose(2, 0, 3, 1)[::2],
}


@pytest.mark.parametrize(("name", "dtype"), list(zip([*REGULAR] * 2, "DDDDFfFf", strict=True)))
def test_regular_strides_run_in_place(xp, name, dtype, monkeypatch):
    cut, values = REGULAR[name], gaussian_integers(0, 2, 7, 301, 4, 3)
    values = (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)
    x, y = xp.array(values[0]), xp.array(values[1])
    dense = xp.ascontiguousarray(cut(x))
    monkeypatch.setattr(prepared, "copied", None)
    for source in (cut(x), dense):
        expected = cut(values[1])
        expected += 2 * cut(values[0])
        assert blas.axpy_norm(2.0, source, cut(y)) == np.sum(
            abs(expected.astype(complex) ** 2).round()
        )
        assert_array_equal(host(y), values[1])
    assert_array_equal(latred.reduce(cut(x), axis=0), cut(values[0]).sum(0))
    assert latred.reduce(cut(x).real, "argmax") == cut(values[0]).real.argmax()


def test_views_with_sites_run_in_place(xp, monkeypatch):
    parent = xp.asarray(np.random.default_rng(0).normal(size=(1031, 4, 3, 2)) @ [1, 1j])
    view = latred.as_field(parent[:, 1:3], site_shape=(2, 3))
    dense, half, systems = view.copy(), view.to("half"), latred.Segments([1, 40], [30, 900])
    monkeypatch.setattr(prepared, "copied", None)
    outcomes = [
        (blas.axpy_cg_norm(0.3, half, y), blas.heavy_quark_residual_norm(y, y), systems.center(y))
        for y in (view, dense)
    ]
    assert outcomes[0] == outcomes[1]
    assert_array_equal(host(parent[:, 1:3]), host(dense.data))
