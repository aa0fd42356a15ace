import math

import numpy as np
import pytest
from common import bits, host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import reduce, transform_reduce

OPS = ["sum", "min", "max", "argmin", "argmax"]


def integers(shape, dtype=float):
    """Few distinct values, so that there are ties and sums are exact."""
    return np.random.default_rng(1).integers(-50, 50, shape).astype(dtype)


def by_numpy(a, op, axis=None):
    wide = a.astype(float) if op == "sum" and a.dtype == np.float32 else a
    return getattr(wide, op)(axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("op", OPS)
def test_whole_arrays_match_numpy(xp, op, dtype):
    for size in (1, 2, 33, 257, 4099, 300_007):
        a = integers(size, dtype)
        result = reduce(xp.asarray(a), op)
        assert result == by_numpy(a, op)
        assert type(result) is (int if "arg" in op or dtype is np.int32 else float)


@pytest.mark.parametrize("op", OPS)
def test_axis_0_keeps_the_other_axes_at_any_width(xp, op):
    for shape in [(1, 1), (1, 7), (4099, 3), (70_001, 2), (37, 4, 3), (5, 4097), (3, 70_001)]:
        a = integers(shape)
        assert_array_equal(reduce(xp.asarray(a), op, axis=0), by_numpy(a, op, 0), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_is_correctly_rounded_in_any_order(xp, dtype):
    rng = np.random.default_rng(2)
    a = (rng.normal(size=100_003) * 10 ** rng.uniform(-2, 2, 100_003)).astype(dtype)
    for order in (a, rng.permutation(a)):
        assert reduce(xp.asarray(order), "sum") == math.fsum(a.tolist())


def test_complex_arrays_have_a_sum_but_no_order(xp):
    a = integers((1031, 3, 2)) @ [1, 1j]
    assert reduce(xp.asarray(a), "sum") == a.sum()
    assert_array_equal(reduce(xp.asarray(a), "sum", axis=0), a.sum(0))
    for op in OPS[1:]:
        with pytest.raises(TypeError, match=r"reduce.*complex"):
            reduce(xp.asarray(a), op)


@pytest.mark.slow_except("int64")
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_integers_are_exact_up_to_their_limits(xp, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = np.array([high - 1, low + 1, high, low, high, low, 3], dtype)
    for op in OPS:
        assert reduce(xp.asarray(a), op) == getattr(a, op)()


def test_booleans_are_counted(xp):
    a = integers(1001) > 10
    assert reduce(xp.asarray(a), "sum") == np.count_nonzero(a)


def test_the_two_zeros_are_ordered_but_tie_for_an_index(xp):
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        a = xp.asarray(zeros)
        assert bits(reduce(a, "max")) == bits(0.0)
        assert bits(reduce(a, "min")) == bits(-0.0)
        assert reduce(a, "argmax") == reduce(a, "argmin") == 0


def test_an_array_of_infinities_has_extremes(xp):
    low, high = xp.full(70, -np.inf), xp.full(70, np.inf)
    assert (reduce(low, "max"), reduce(high, "min")) == (-np.inf, np.inf)
    assert reduce(low, "argmax") == reduce(high, "argmin") == 0


@pytest.mark.slow_except("sum")
@pytest.mark.parametrize("op", OPS)
def test_views_are_indexed_as_numpy_indexes_them(xp, op):
    a = integers((41, 30))
    for view in (lambda v: v.T, lambda v: v[::-2, 1::3], lambda v: v[3], lambda v: v[2, 2, ...]):
        assert reduce(view(xp.asarray(a)), op) == by_numpy(view(a), op)
    assert_array_equal(reduce(xp.asarray(a).T, op, axis=0), by_numpy(a.T, op, 0))
    assert reduce(a.astype(">f8"), op) == by_numpy(a, op)


@pytest.mark.parametrize("precision", ["double", "half"])
def test_axis_0_of_a_field_runs_over_its_sites(device, precision):
    x = latred.SpinorField.random(latred.Lattice((2, 3, 1, 5)), 1, precision, device)
    expected = x.to_numpy().astype(complex).sum((0, 1, 2, 3))
    assert_allclose(reduce(x, "sum", axis=0), expected, atol=1e-13)


def test_empty_input(xp):
    assert reduce(xp.zeros(0), "sum") == 0
    assert_array_equal(reduce(xp.zeros((0, 3)), "sum", axis=0), np.zeros(3), strict=True)
    assert reduce(xp.zeros((3, 0)), "max", axis=0).shape == (0,)
    assert reduce(xp.zeros(0), "max", init=-4) == -4
    assert transform_reduce([], abs).shape == (0,)
    for op in OPS[1:]:
        for axis in (None, 0):
            with pytest.raises(ValueError, match=f"reduce: the {op} of no elements"):
                reduce(xp.zeros((0, 3)), op, axis)
        with pytest.raises(ValueError, match="no elements"):
            transform_reduce([xp.zeros(0)], abs, op)


def test_init_is_applied_once(xp):
    a = xp.arange(100_000.0)
    assert reduce(a, "sum", init=0.5) == 4999950000.5
    assert [reduce(a, "min", init=init) for init in (-1, 7)] == [-1, 0]
    assert [reduce(a, "max", init=init) for init in (-1, 1e6)] == [99999, 1e6]
    assert_array_equal(transform_reduce([a, -a], None, init=10), [4999950010, -4999949990])
    out = xp.zeros(1)
    assert reduce(a, "sum", init=2, out=out) is out
    assert host(out) == 4999950002


def test_init_keeps_integers_exact(xp):
    a = xp.asarray([2**62 + 1, 5], np.int64)
    assert reduce(a, "sum", init=1) == 2**62 + 7
    assert reduce(xp.asarray([2**64 - 1], np.uint64), "max", init=0) == 2**64 - 1
    assert reduce(xp.zeros(0, np.uint64), "min", init=3) == 3


@pytest.mark.parametrize(
    ("transform", "op"),
    [
        (lambda z: z.real**2 + z.imag**2, "sum"),
        (lambda z: abs(z), "max"),
        (lambda z: np.maximum(abs(z.real), abs(z.imag)), "min"),
        (lambda z: np.minimum(abs(z.real), abs(z.imag)), "argmax"),
        (lambda z: z * z.conj() - 2j * z, "sum"),
    ],
)
def test_transforms_give_a_result_for_each_of_any_number_of_arrays(xp, transform, op):
    for count in (1, 9, 150):
        arrays = integers((count, 131, 2)) @ [1, 1j]
        result = transform_reduce(list(xp.asarray(arrays)), transform, op)
        assert_allclose(result, getattr(transform(arrays), op)(1), rtol=4e-16)


def test_a_transform_sees_the_present_value_of_what_it_refers_to(xp):
    a, factors = integers(99, np.int32), []

    def scaled(v):
        return factors[-1] * v

    for factor in (3, 0.5):
        factors.append(factor)
        assert transform_reduce(xp.asarray(a), scaled) == factor * a.sum()


def test_a_transform_cannot_change_its_array(xp):
    def doubled(v):
        v *= 2
        return v

    a = xp.ones(5)
    assert transform_reduce(a, doubled) == 10
    assert_array_equal(host(a), 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: reduce(a, "mean"), ValueError, "reduce: op is 'mean'"),
        (lambda a: reduce(a, "sum", axis=1), ValueError, "reduce: axis is 1"),
        (lambda a: reduce(a, "argmax", init=0), TypeError, "init goes only with"),
        (lambda a: reduce(a, "max", init=1j), TypeError, "init is 1j"),
        (lambda a: reduce(a, "sum", init="1"), TypeError, "init is '1'"),
        (lambda a: reduce([1.0], "sum"), TypeError, "array is a list"),
        (lambda a: reduce(a.astype("f2"), "sum"), TypeError, "float16"),
        (lambda a: reduce(a, "sum", out=a[0, :1].astype(int)), TypeError, "out has type int64"),
        (lambda a: reduce(a, "sum", out=a[0, :1].astype("f4")), TypeError, "out has type float32"),
        (lambda a: reduce(a, "sum", 0, out=a[:, 0].copy()), ValueError, "out has shape"),
        (lambda a: reduce(a, "sum", 0, out=a[0]), ValueError, "overlaps"),
        (lambda a: transform_reduce([a], "sum"), TypeError, "transform is 'sum'"),
        (lambda a: transform_reduce([a, a[1:]], abs), ValueError, "shape"),
        (lambda a: transform_reduce([a], lambda v: 1), TypeError, "must return a value"),
        (lambda a: transform_reduce([a], np.cbrt), TypeError, "numpy.cbrt"),
        (lambda a: transform_reduce([a], lambda v: max(v, 0)), TypeError, "numpy.where"),
    ],
)
def test_bad_input_is_refused(xp, call, error, message):
    a = xp.ones((4, 3))
    with pytest.raises(error, match=message):
        call(a)
    assert_array_equal(host(a), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", OPS)
def test_cpu_and_gpu_give_the_same_bits(cupy, op, dtype):
    rng = np.random.default_rng(3)
    a = (rng.normal(size=(50_021, 7)) * 10 ** rng.uniform(-44, 30, (50_021, 7))).astype(dtype)
    for axis in (None, 0):
        assert bits(reduce(cupy.asarray(a), op, axis)) == bits(reduce(a, op, axis))
    results = [transform_reduce(list(v.T), lambda x: abs(x) / 3, op) for v in (a, cupy.asarray(a))]
    assert bits(results[0]) == bits(results[1])
