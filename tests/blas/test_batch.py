"""Lists of fields: member k gets the bits of the single call."""

import numpy as np
import pytest
from blas_reference import (
    COEFFICIENTS,
    CONTRACTS,
    STAGGERED,
    as_tuple,
    make_field,
    normals,
    stored,
)
from common import bits, host
from numpy.testing import assert_array_equal

import latred
from latred import blas


def assert_batch_equals_single_calls(contract, precisions, site, members, sites, device):
    rng = np.random.default_rng(members)
    batch = {
        name: [make_field(v, precision, device) for v in normals(rng, (members, sites, *site))]
        for name, precision in precisions.items()
    }
    singles = {name: [field.copy() for field in fields] for name, fields in batch.items()}
    each = {label: value * rng.uniform(1, 2, members) for label, value in COEFFICIENTS.items()}

    results = as_tuple(contract.run(batch, each))

    for k in range(members):
        fields = {name: column[k] for name, column in singles.items()}
        expected = as_tuple(contract.run(fields, {label: v[k] for label, v in each.items()}))
        assert [bits(column[k]) for column in results] == list(map(bits, expected))
        assert [stored(batch[name][k]) for name in fields] == list(map(stored, fields.values()))
    assert all(column.shape == (members,) for column in results)


@pytest.mark.slow_except("max_deviation", "mxpy")
@pytest.mark.parametrize("name", [*list(CONTRACTS)[::5], "heavy_quark_residual_norm"])
def test_a_coefficient_for_each_member(device, name):
    contract = CONTRACTS[name]
    precisions = contract.mix("double", "double")
    assert_batch_equals_single_calls(contract, precisions, (1,), 3, 1031, device)


@pytest.mark.parametrize("name", CONTRACTS)
def test_every_operation_on_the_gpu(cupy, name):
    contract = CONTRACTS[name]
    precisions = contract.mix("double", "double")
    assert_batch_equals_single_calls(contract, precisions, (1,), 5, 1031, "cuda")


@pytest.mark.parametrize(("members", "sites"), [(1, 5), (2, 0), (2, 16385), (17, 65), (131, 3)])
@pytest.mark.parametrize(("low", "high"), [("double", "double"), ("half", "single")])
def test_any_number_of_members(device, members, sites, low, high):
    contract = CONTRACTS["axpy_cg_norm"]
    precisions = contract.mix(low, high)
    assert_batch_equals_single_calls(contract, precisions, STAGGERED, members, sites, device)


def test_an_empty_batch():
    dots, norms = blas.c_dot_product_norm_a([], [])
    assert (dots.shape, dots.dtype, norms.shape, norms.dtype) == ((0,), complex, (0,), float)
    assert blas.axpy(1.0, [], []) is None


def test_shared_coefficients_and_inputs(xp):
    x, ys = xp.ones(5, complex), list(xp.zeros((3, 5), complex))
    assert_array_equal(blas.axpy_norm(2.0, x, ys), [20, 20, 20])
    assert_array_equal(blas.axpy_norm([1], [x, x, x], tuple(ys)), [45, 45, 45])
    assert_array_equal(blas.axpy_norm([-1, -2, -3], x, ys), [20, 5, 0])
    assert_array_equal(blas.axpy_norm([-2, 0, 3], x, ys), [0, 5, 45])


def test_members_may_alias_in_different_ways(xp):
    x, y, z, w = xp.arange(1.0, 5.0)[:, None] * xp.ones(5, complex)
    assert_array_equal(blas.axpy_norm([1, 2, 3], [x, z, x], [y, z, w]), [45, 405, 245])


def test_a_result_is_not_overwritten_by_the_next_call(xp):
    xs = list(xp.ones((2, 5), complex))
    first = blas.norm2(xs)
    xs[0] *= 2
    assert_array_equal([first, blas.norm2(xs)], [[5, 5], [20, 5]])


@pytest.mark.parametrize("members", [3, 70])
def test_a_users_fusion_with_results_and_coefficients_on_the_device(xp, members):
    @latred.fused
    def normalize(norm2: latred.Real, x):
        x /= np.sqrt(norm2)

    block = xp.arange(1.0, members + 1)[:, None] * xp.ones(16)
    norms = xp.zeros(members)
    blas.norm2(list(block), out=norms)
    normalize(norms, list(block))
    assert_array_equal(host(norms), 16 * np.arange(1, members + 1) ** 2)
    assert (host(block) == 0.25).all()
