"""A remembered call must never be taken for one that differs from it."""

import gc
import weakref

import numpy as np
import pytest
from common import host
from numpy.testing import assert_array_equal

import latred
from latred import blas, block


def integers(xp, shape, seed=0):
    return xp.asarray(np.random.default_rng(seed).integers(-9, 10, shape).astype(float))


def test_rows_at_ever_new_addresses_are_each_updated(xp):
    x, y = integers(xp, (5000, 7), 1), integers(xp, (5000, 7), 2)
    expected = host(y) + 2 * host(x)
    norms = [blas.axpy_norm(2.0, x[k], y[k]) for k in range(len(x))]
    assert_array_equal(host(y), expected)
    assert_array_equal(norms, (expected**2).sum(axis=1))


def test_calls_of_one_kind_can_alternate(xp):
    x, out = integers(xp, (3, 8)), xp.zeros(3)
    for k in [0, 1, 2, 0, 2, 1]:
        out[...] = 0
        blas.norm2(x[k], out=out[k : k + 1])
        assert_array_equal(host(out), np.eye(3)[k] * (host(x)[k] ** 2).sum())


def test_half_fields_of_one_kind_keep_their_own_scales(device):
    lattice = latred.Lattice((2, 2, 2, 2))
    fields = [k * latred.SpinorField.random(lattice, k, "half", device) for k in (1, 20, 300)]
    for field in [*fields, fields[0].odd, fields[1].even, fields[2].odd]:
        expected = np.sum(abs(field.to_numpy().astype(complex)) ** 2)
        assert blas.norm2(field) == pytest.approx(expected, rel=1e-14)


def test_a_good_call_does_not_excuse_a_bad_one(xp):
    memory = integers(xp, 32)
    blas.axpy(1.0, memory[:8], memory[8:16])
    before = host(memory).copy()
    with pytest.raises(ValueError, match="overlaps"):
        blas.axpy(1.0, memory[:8], memory[4:12])
    with pytest.raises(TypeError, match="complex"):
        blas.axpy(1j, memory[:8], memory[8:16])
    assert_array_equal(host(memory), before)
    blas.axpy(1.0, memory[:8], memory[:8])
    assert_array_equal(host(memory)[:8], 2 * before[:8])


def test_an_output_that_turns_read_only_is_refused():
    x, y = np.ones(4), np.ones(4)
    blas.axpy(1.0, x, y)
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        blas.axpy(1.0, x, y)


def test_a_remembered_call_keeps_no_array_alive():
    x, y = np.ones(100), np.ones(100)
    blas.axpy_norm(1.0, x, y)
    block.axpy(np.ones((1, 1)), [x], [y])
    block.re_dot_product([x], [y])
    references = weakref.ref(x), weakref.ref(y)
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
