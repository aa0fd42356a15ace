"""The caller's own prepared call."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from common import captured, host
from numpy.testing import assert_array_equal

import latred
from latred import blas


def test_it_runs_on_the_callers_memory_with_the_last_coefficients(xp):
    x, y = xp.ones(5), xp.zeros(5)
    arg = blas.axpby.reduce_arg(2.0, x, 1.0, y)
    assert not host(y).any()
    for coefficients, expected in [((), 2), ((1.0, -1.0), -1), ((), 2), ((3, np.float32(2)), 7)]:
        assert arg.launch(*coefficients) is None
        assert_array_equal(host(y), expected)


def test_results_come_as_from_the_call_and_lie_in_complete(xp):
    x, y = xp.full(100_000, 1j), xp.zeros(100_000, complex)
    arg = blas.axpy_cg_norm.reduce_arg(1.0, x, y)
    assert (arg.launch(), arg.launch(2.0)) == ((1e5, 1e5), (9e5, 6e5))
    blas.norm2(x)
    assert arg.complete.item() == (9e5, 6e5)
    assert arg.partial.size


def test_it_is_never_rebound_and_keeps_its_fields_alive(xp):
    x = latred.as_field(xp.full(8, 2.0))
    arg, memory = blas.norm2.reduce_arg(x), weakref.ref(x.data)
    del x
    gc.collect()
    assert blas.norm2(latred.as_field(xp.ones(8))) == 8
    assert (arg.launch(), arg.X is memory()) == (32, True)
    del arg
    gc.collect()
    assert memory() is None


def test_views_are_read_and_written_at_each_launch(xp):
    parent = xp.ones((4, 3))
    arg = blas.axpy_norm.reduce_arg(1.0, parent[::-1, 0], parent[:, 1])
    assert xp.shares_memory(arg.Y, parent)
    parent[:, 0] = 2
    assert (arg.launch(), arg.launch()) == (36, 100)
    assert_array_equal(host(parent), [[2, 5, 1]] * 4)


def test_coefficients_of_any_kind_may_follow_each_other(xp):
    ys, resident, listed = [xp.zeros(2), xp.zeros(2)], xp.ones(2), np.array([1.0, 2.0])
    arg = blas.axpy_norm.reduce_arg(listed, xp.ones(2), ys)
    steps = [(), (1.0,), (resident,), (2 * resident,), (), ([-7, -8],), ()]
    totals = [[1, 2], [2, 3], [3, 4], [5, 6], [7, 8], [0, 0], [-7, -8]]
    for coefficients, total in zip(steps, totals, strict=True):
        assert_array_equal(arg.launch(*coefficients), 2 * np.square(total))


def test_bad_coefficients_change_nothing(xp):
    y = xp.zeros(2)
    arg = blas.caxpy.reduce_arg(1 + 0j, xp.ones(2), y)
    for bad in [(1, 2), (1j,), ("1",), ([1, 2],), (np.ma.masked,)]:
        with pytest.raises((TypeError, ValueError), match="caxpy: "):
            arg.launch(*bad)
    arg.launch()
    assert_array_equal(host(y), 1)


def test_out_and_profiles(xp):
    out = xp.zeros(1)
    arg = blas.norm2.reduce_arg(xp.ones(7), out=out)
    with latred.profile() as profile:
        assert arg.launch() is out
    arg.launch()
    assert (out.item(), profile["norm2"].calls, profile["norm2"].bytes) == (7, 1, 56)


def test_threads_may_share_one(xp):
    @latred.fused
    def scaled_norm(a: latred.Real, x):
        return blas.norm2(a * x)

    arg = scaled_norm.reduce_arg(1.0, xp.ones(100_000))
    with ThreadPoolExecutor(4) as pool:
        assert pool.submit(arg.launch).result() == 1e5  # a thread's first use of its device
        assert list(pool.map(arg.launch, range(60))) == [1e5 * k * k for k in range(60)]


def test_a_launch_can_be_captured(cupy):
    y, out = cupy.zeros(9), cupy.zeros(1)
    replay = captured(cupy, blas.axpy_norm.reduce_arg(1.0, cupy.ones(9), y, out=out).launch)
    replay(), replay()
    assert out.item() == 36


def test_an_array_of_coefficients_is_read_at_each_launch(xp):
    a, x, y = xp.zeros(1), xp.ones(4), xp.zeros(4)
    norm, update = blas.norm2.reduce_arg(x, out=a), blas.axpy.reduce_arg(a, x, y)
    norm.launch(), update.launch()
    assert_array_equal(host(y), 4)
    on_host = np.zeros(())
    update.launch(on_host)
    on_host[...] = 3
    update.launch()
    assert_array_equal(host(y), 7)
