"""Ways in which reduction libraries have failed their users, each tried on every family.

Those of streams, graphs, tuning, caches and MPI are in the files of those names.
"""

import math
import os

import numpy as np
import pytest
from children import run
from common import bits, host, unaligned
from numpy.testing import assert_allclose, assert_array_equal
from reducers import ARGMAX

import latred
from latred import Lattice, Segments, SpinorField, blas, block, reduce, timeslice

pytestmark = pytest.mark.slow


@latred.fused
def fused_dot(x, y):
    return blas.re_dot_product(-x, -y)


@latred.fused
def fused_xpy(x, y):
    y += x


def as_spinor(v):
    """One time slice whose real parts are v, and then zeros."""
    padded = np.zeros(2 * v.size + 2, np.result_type(v.dtype, np.complex64))
    padded[: v.size] = host(v)
    data = latred.as_field(padded.reshape(2, 1, 1, 1, -1, 1, 1)).to(device=device_of(v)).data
    return SpinorField(Lattice((padded.size, 1, 1, 1)), data)


def device_of(array):
    return latred.as_field(array).device


def whole(v):
    return Segments([0], [len(v)])


# Each family's way to Σ x·y for two real vectors.
DOTS = {
    "blas": blas.re_dot_product,
    "batch": lambda x, y: blas.re_dot_product([y, x], [x, y])[1],
    "fusion": fused_dot,
    "block": lambda x, y: block.re_dot_product([x], [y])[0, 0],
    "timeslice": lambda x, y: timeslice.re_dot_product(as_spinor(x), as_spinor(y))[0],
}
SUMS = {
    **{name: lambda v, dot=dot: dot(v, (v == v).astype(v.dtype)) for name, dot in DOTS.items()},
    "reduce": lambda v: reduce(v, "sum"),
    "columns": lambda v: reduce(v[:, None].repeat(2, 1), "sum", axis=0)[1],
    "transform_reduce": lambda v: latred.transform_reduce([v], lambda x: x)[0],
    "Segments": lambda v: whole(v).reduce(v)[0],
}
# Each family's way to y += x.
ADDS = {
    "blas": lambda x, y: blas.axpy(1, x, y),
    "batch": lambda x, y: blas.axpy(1, [x], [y]),
    "fusion": fused_xpy,
    "block": lambda x, y: block.axpy([[1]], [x], [y]),
}


def each(ways):
    return pytest.mark.parametrize("way", ways.values(), ids=ways)


@each(SUMS)
def test_cancellation_loses_nothing(xp, way):
    for order in ([0, 1, 2, 3], [1, 3, 0, 2], [2, 1, 3, 0]):
        assert way(xp.asarray(np.array([1e16, 1, -1e16, 1])[order])) == 2


def test_a_long_dot_is_the_same_on_any_threads():
    script = """
        import numpy as np, latred
        x, y = np.random.default_rng(0).normal(size=(2, 10**6))
        print(latred.blas.re_dot_product(x, y).hex())
        print(latred.block.re_dot_product(x, y).item().hex())
        print(latred.reduce(x * y).hex(), latred.Segments([0], [10**6]).reduce(x * y).item().hex())
    """
    x, y = np.random.default_rng(0).normal(size=(2, 10**6))
    expected = [math.fsum(x * y).hex()] * 4
    assert run(script, LATRED_THREADS=1) == run(script, LATRED_THREADS=3) == expected


@each(SUMS)
def test_no_result_is_taken_for_an_unfinished_one(xp, way):
    for terms, expected in [
        ([-np.inf, 1], -np.inf),
        ([np.inf, -np.inf], np.nan),
        ([np.nan, 1], np.nan),
        ([0.0, 0.0], 0),
        ([np.inf, 1], np.inf),
        ([2.0, 1], 3),
    ]:
        with np.errstate(invalid="ignore"):
            assert_array_equal(way(xp.asarray(terms)), expected)


@each(SUMS)
def test_a_sum_covers_the_whole_range(xp, way):
    assert way(xp.asarray([8e307, 8e307, 8e307, -8e307, -8e307])) == 8e307
    assert way(xp.asarray([5e-324] * 3)) == 1.5e-323
    assert way(xp.asarray(np.full(4, 1e-45, np.float32))) == 4 * 2.0**-149


@each(SUMS)
def test_an_empty_sum_is_zero(xp, way):
    assert bits(float(way(xp.zeros(0)))) == bits(0.0)


@each(DOTS)
def test_single_precision_is_summed_in_double(xp, way):
    x = xp.asarray(np.float32([4096] + [1] * 1001))
    assert way(x, x) == 16778217
    huge = xp.asarray(np.float32([3e20, 4e20]))
    assert way(huge, huge) == pytest.approx(25e40, rel=1e-6)


def test_columns_do_not_stall_at_2_to_the_24(xp):
    ones = xp.ones((2**24 + 1000, 2), np.float32)
    assert_array_equal(reduce(ones, "sum", axis=0), [16778216, 16778216])
    assert_array_equal(whole(ones).reduce(ones), [[16778216, 16778216]])


def test_norms_neither_overflow_nor_underflow(xp):
    assert blas.norm(xp.full(4, 1e200)) == 2e200
    assert blas.norm(xp.full(4, 1e-200)) == 2e-200
    assert blas.norm(xp.asarray(np.float32([3e20, 4e20]))) == pytest.approx(5e20, rel=1e-7)


@pytest.mark.parametrize(("dtype", "scale"), [("c16", 1e200), ("c16", 1e-200), ("c8", 1e20)])
def test_moduli_neither_overflow_nor_underflow(xp, dtype, scale):
    z = xp.asarray(np.array([(3 + 4j) * scale], dtype))
    assert_allclose([blas.norm1(z), latred.transform_reduce(z, abs)], 5 * scale, rtol=1e-6)


@pytest.mark.parametrize("largest", [0, 1e-36])
def test_zero_and_tiny_sites_in_half_storage(device, largest):
    lattice = Lattice((2, 1, 1, 2))
    a = np.zeros((2, 1, 1, 2, 1, 3))
    a[..., 0] = largest
    x = SpinorField.from_numpy(lattice, a, "half", device)
    for update in (*ADDS.values(), lambda x, y: timeslice.axpby([1, 1], x, 1, y)):
        y = x.zeros_like()
        update(x, y)
        assert_allclose(y.to_numpy(), a, rtol=0, atol=largest, equal_nan=False)


def test_indices_pass_2_to_the_31(xp):
    # On the CPU these pages are never written, so they take no memory.
    size, place = 2**31 + 8, 2**31 + 3
    try:
        a = xp.zeros(size, np.float32)
    except MemoryError:
        pytest.skip("needs 8 GiB of address space")
    a[place] = 1
    assert reduce(a, "argmax") == 2147483651
    assert blas.norm2(a) == 1
    assert Segments([place - 2], [5]).reduce(a, "argmax") == 2
    Segments([place], [2]).center(a)
    assert_array_equal(host(a[place - 1 :]), [0, 0.5, -0.5, 0, 0, 0])


def test_every_family_passes_2_to_the_31(cupy):
    """These passes are too slow for a small CPU, and some write."""
    size, place = 2**31 + 8, 2**31 + 3
    if cupy.cuda.runtime.memGetInfo()[0] < 5 * 4 * size:
        pytest.skip("needs 40 GiB of free GPU memory")
    a = cupy.zeros(size, np.float32)
    a[place] = 1
    assert_array_equal(reduce(a.reshape(-1, 8), "sum", axis=0), np.eye(8)[3])
    assert reduce(a, ARGMAX)["offset"] == whole(a).reduce(a, "argmax")[0] == place
    assert block.re_dot_product(a, a) == fused_dot(a, a) == 1
    block.rotate([a], [[2]])
    assert blas.axpy_norm(1, a, a) == 16
    lattice = Lattice((2, 1, 1, 2))
    x = SpinorField(lattice, a.view(np.complex64).reshape(2, 2, 1, 1, 1, 1, -1))
    assert_array_equal(timeslice.norm2(x), [0, 16])
    del a, x
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(("terms", "first"), [([5, "inf", "nan", 8, 9], 2), ([5, "nan", "inf"], 1)])
@pytest.mark.parametrize("padding", [0, 100_000])
def test_nan_wins_and_the_first_one_has_the_index(xp, terms, first, padding):
    a = xp.asarray(np.array([*terms, *[0] * padding, "nan"], float))
    for op in ("max", "min"):
        for way in (
            reduce,
            lambda v, op: reduce(v[:, None].repeat(2, 1), op, axis=0)[1],
            lambda v, op: whole(v).reduce(v, op)[0],
        ):
            assert np.isnan(way(a, op))
            assert way(a, "arg" + op) == first
    assert np.isnan(reduce(a, "max", init=np.inf))
    assert np.isnan(blas.max_abs(a))
    assert np.isnan(blas.max_deviation(a, xp.zeros_like(a))[0])


def test_nan_stays_within_its_own_result(xp):
    a = xp.ones((3, 40))
    a[1, 7] = np.nan
    expected = [40, np.nan, 40]
    assert_array_equal(blas.norm2(list(a)), expected)
    assert_array_equal(block.re_dot_product(list(a), a[0])[:, 0], expected)
    assert_array_equal(reduce(a.T, "sum", axis=0), expected)
    assert_array_equal(Segments([0, 40, 80], [40] * 3).reduce(a.ravel()), expected)


def test_views_are_read_as_they_are(xp):
    columns = xp.arange(10).astype(np.complex64).reshape(2, 5)[:, :4]
    tail = xp.arange(10, dtype=np.float32)[1:]
    for view, expected in ((columns, 188), (tail, 285)):
        assert blas.norm2(view) == fused_dot(view, view) == expected
        assert block.re_dot_product(view, view) == expected
        assert latred.transform_reduce(view, lambda z: (z * z.conj()).real) == expected
    assert_array_equal(whole(columns).reduce(columns), [[5, 7, 9, 11]])


@each(ADDS)
def test_an_output_view_updates_its_parent(xp, way):
    parent = xp.zeros(10)
    way(xp.arange(5.0), parent[::2])
    way(xp.ones(9), parent[1:])
    assert_array_equal(host(parent), [0, 1, 2, 1, 3, 1, 4, 1, 5, 1])


def test_a_strided_spinor_updates_its_parent(xp):
    parent = xp.ones((2, 2, 1, 1, 1, 1, 6), complex)
    x = SpinorField(Lattice((2, 1, 1, 2)), parent[..., ::2])
    timeslice.ax([2, 3], x)
    timeslice.swap(0, x, x.zeros_like())
    assert_array_equal(timeslice.norm2(x), [0, 54])
    assert_array_equal(host(parent)[1].reshape(2, 6), [[0, 1] * 3, [3, 1] * 3])


@pytest.mark.parametrize(
    "form", [unaligned, lambda a: a.astype(">f8"), lambda a: a[::-1].copy()[::-1]]
)
def test_representation_does_not_matter(form):
    a = np.random.default_rng(1).normal(size=301)
    for way in SUMS.values():
        assert way(form(a)) == math.fsum(a)
    for way in ADDS.values():
        y = form(a)
        way(form(a), y)
        assert_array_equal(y, 2 * a)
    v = form(a)
    whole(v).center(v)
    assert_array_equal(v, a - math.fsum(a) / 301)


@each(ADDS)
def test_partial_overlap_is_refused(xp, way):
    b, square = xp.ones(6), xp.arange(10000.0).reshape(100, 100)
    for x, y in ((b[:-1], b[1:]), (square.T, square), (b[::-1], b)):
        with pytest.raises(ValueError, match="overlaps"):
            way(x, y)
    assert (b.sum(), square.sum()) == (6, 49995000)


def test_time_slices_that_partly_overlap_are_refused(xp):
    parent = xp.ones(5, complex)
    x, y = (
        SpinorField(Lattice((2, 1, 1, 2)), part.reshape(2, 2, 1, 1, 1, 1, 1))
        for part in (parent[:-1], parent[1:])
    )
    for call in (lambda: timeslice.axpby(1, x, 1, y), lambda: timeslice.swap(0, x, y)):
        with pytest.raises(ValueError, match="overlaps"):
            call()
    assert_array_equal(host(parent), 1)


@pytest.mark.parametrize(
    "call",
    [
        *(lambda y, way=way: way(y.copy(), y) for way in ADDS.values()),
        lambda y: block.rotate([y], [[2]]),
        lambda y: block.axpyz(1, y.copy(), y.copy(), y),
        lambda y: block.caxpy_bxpz(1, y.copy(), y.copy(), 1, y),
        lambda y: timeslice.ax(2, y),
        lambda y: timeslice.swap(0, y.zeros_like(), y),
        lambda y: timeslice.copy(0, "from_3d", y.zeros_like(), y),
        lambda y: whole(y.data).normalize(y),
        lambda y: whole(y.data).center(y),
        lambda y: whole(y.data).conjugate_gradient(y.copy(), y.copy(), y),
        lambda y: reduce(np.ones((3, 2), complex), "sum", 0, out=y.data.ravel()),
    ],
)
def test_a_read_only_output_is_refused_even_after_a_writable_one(call):
    a, lattice = np.ones((2, 1, 1, 1, 1, 1, 1), complex), Lattice((2, 1, 1, 1))
    call(SpinorField(lattice, a))
    a[...], a.flags.writeable = 1, False
    with pytest.raises(ValueError, match="read-only"):
        call(SpinorField(lattice, a))
    assert_array_equal(a, 1)


def test_wide_reductions(xp):
    a = np.random.default_rng(1).integers(-9, 10, (3, 2**16 + 3)).astype(float)
    assert_array_equal(reduce(xp.asarray(a), "sum", axis=0), a.sum(0))
    rows = list(xp.asarray(a.T[:300].copy()))
    assert_array_equal(blas.norm2(rows), (a[:, :300] ** 2).sum(0))
    assert_array_equal(block.re_dot_product(rows, rows), a.T[:300] @ a[:, :300])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads_again():
    script = """
        import os, signal, numpy as np, latred
        x = np.ones(10**6)

        def report():
            print(latred.blas.norm2(x), latred.reduce(x), latred.block.re_dot_product(x, x).item(),
                  latred.Segments([0], [x.size]).reduce(x).item(), flush=True)

        report()
        if os.fork() == 0:
            signal.alarm(120)
            report()
            os._exit(0)
        os.wait()
        report()
    """
    assert run(script, LATRED_THREADS=2) == ["1000000.0"] * 12


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's list of threads")
def test_short_input_starts_no_threads():
    script = """
        import os, numpy as np, latred
        before = len(os.listdir("/proc/self/task"))
        for x in np.ones(16000), np.ones(10**6):
            latred.blas.re_dot_product(x, x.copy()), latred.reduce(x)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run(script, LATRED_THREADS=4) == ["0", "3"]
