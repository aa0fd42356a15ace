"""Every blas operation in double precision, against exact arithmetic."""

import inspect
import itertools
import math
import pydoc

import numpy as np
import pytest
from blas_reference import (
    COEFFICIENTS,
    CONTRACTS,
    STAGGERED,
    as_tuple,
    decoded,
    integers,
    make_field,
    normals,
)
from common import allocating_less_than, bits, host
from numpy.testing import assert_array_equal

import latred
from latred import blas

# Primes, and one past a CPU tile, a GPU tile and a CPU work unit.
SIZES = (0, 1, 2, 31, 65, 1025, 4099, 16385)
INEXACT = {"norm1", "heavy_quark_residual_norm", "xpy_heavy_quark_residual_norm"}


def assert_exact(contract, arrays, fields, coefficients=COEFFICIENTS):
    expected = contract.expect(arrays, coefficients)
    results = contract.run(fields, coefficients)
    assert results == (pytest.approx(expected, rel=1e-14) if contract.name in INEXACT else expected)
    assert list(map(type, as_tuple(results))) == list(map(type, as_tuple(expected)))
    for name, field in fields.items():
        assert_array_equal(decoded(latred.as_field(field)), arrays[name])


def test_every_operation_has_a_contract():
    assert sorted(CONTRACTS) == sorted(blas.__all__)


@pytest.mark.slow_except("axpy_norm", "c_dot_product", "caxpy", "copy", "max_abs", "norm2")
@pytest.mark.parametrize("name", CONTRACTS)
def test_elements_and_results_are_exact_on_integers(device, name):
    contract = CONTRACTS[name]
    for size in SIZES:
        rng = np.random.default_rng(size)
        arrays = {field: integers(rng, (size, 1)) for field in contract.fields}
        fields = {field: make_field(a, "double", device) for field, a in arrays.items()}
        assert_exact(contract, arrays, fields)


@pytest.mark.parametrize("name", [name for name in CONTRACTS if "heavy" not in name][2::4])
def test_plain_real_arrays_of_any_shape(xp, name):
    contract, rng = CONTRACTS[name], np.random.default_rng(0)
    coefficients = {label: value.real for label, value in COEFFICIENTS.items()}
    for shape in [(0, 3), (1,), (5, 13), (3, 7, 67)]:
        arrays = {field: integers(rng, shape).real.copy() for field in contract.fields}
        plain = {field: xp.array(array, np.float32) for field, array in arrays.items()}
        assert_exact(contract, arrays, plain, coefficients)


@pytest.mark.slow_except("axpy_cg_norm")
@pytest.mark.parametrize(
    "name", ["axpy_cg_norm", "caxpy_xmaz", "axpy_zpbx", "cabxpyz_ax_norm", "triple_cg_update"]
)
def test_a_field_passed_twice_sees_the_earlier_steps(device, name):
    contract, rng = CONTRACTS[name], np.random.default_rng(1)
    for first, second in itertools.combinations(contract.fields, 2):
        arrays = {field: integers(rng, (67, 1)) for field in contract.fields}
        fields = {field: make_field(a, "double", device) for field, a in arrays.items()}
        arrays[second], fields[second] = arrays[first], fields[first].data
        assert_exact(contract, arrays, fields)


def test_a_repeated_call_takes_new_coefficients_and_values(xp):
    x, y = xp.ones(70, complex), xp.zeros(70, complex)
    total = 0
    for alpha in (1, 2.0, 3j, np.float32(4), np.complex64(5j), True, np.array(2j), [7], np.int8(3)):
        blas.caxpy(alpha, x, y)
        total += np.sum(alpha) * host(x)
        x += 1
        assert_array_equal(host(y), total)


def test_zero_dimensional_arrays(xp):
    x, y = xp.array(1 + 2j), xp.array(3 - 1j)
    assert blas.axpy_norm(2, x, y) == 34
    assert complex(y) == 5 + 3j


def test_zero_and_copy_do_not_read_their_output(xp):
    x, y = xp.full(67, complex(np.nan, np.inf)), xp.full(67, complex(np.nan, np.inf))
    blas.zero(x)
    blas.copy(y, x)
    assert bits(y) == bytes(67 * 16)


@pytest.mark.parametrize("scale", [5e-324, 1e-310, 1e-200, 1e-140, 1.0, 1e140, 1e200, 3e307])
def test_norm_neither_overflows_nor_underflows(xp, scale):
    values = np.array([3, -4j, 1e-30, 0]) * scale
    expected = math.hypot(*values.view(float))
    x = xp.asarray(values)
    assert blas.norm(x) == pytest.approx(expected, rel=4e-16, abs=0)
    blas.norm(x, out=(out := xp.zeros(1)))
    assert blas.norm([xp.ones(4, complex), x]).tolist() == [2, float(out[0])] == [2, blas.norm(x)]


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e200])
def test_norm1_takes_moduli_without_overflow(xp, scale):
    x = xp.asarray(np.array([3 + 4j, -12 + 5j]) * scale)
    assert blas.norm1(x) == pytest.approx(18 * scale, rel=1e-15, abs=0)


def test_max_deviation_ties_zeros_and_order(xp):
    def deviation(x, y):
        return blas.max_deviation(xp.array(x, complex), xp.array(y, complex))

    assert deviation([1, 2j], [1, 2j]) == (0, 0)
    assert deviation([0, 0], [0, 0]) == (0, 0)
    assert deviation([3, 1], [0, 1]) == (3, np.inf)
    assert deviation([102, 1.0], [100, 0.001]) == (2, 0.02)
    assert deviation([10, 6j, 18], [8, 4j, 16]) == deviation([18, 6j, 10], [16, 4j, 8]) == (2, 0.5)


@pytest.mark.parametrize(
    "name", ["norm", "norm1", "max_abs", "max_deviation", "heavy_quark_residual_norm"]
)
@pytest.mark.parametrize("place", [0, 64, 1024])
def test_nan_reaches_the_result(device, name, place):
    contract = CONTRACTS[name]
    for poisoned in contract.fields:
        arrays = {field: np.zeros((1025, 1), complex) for field in contract.fields}
        arrays[poisoned][place] = complex(0, np.nan)
        fields = {field: make_field(a, "double", device) for field, a in arrays.items()}
        assert math.isnan(as_tuple(contract.run(fields))[-1])


def test_heavy_quark_counts_a_zero_site_as_one_and_each_held_site_once(device):
    lattice = latred.Lattice((2, 2, 2, 2))
    x = latred.SpinorField.zeros(lattice, device=device, spin=1, subset="odd", ls=2)
    r = x.copy()
    x.data[0], r.data[0] = 2, 1j
    assert blas.heavy_quark_residual_norm(x, r) == (8 * 3 * 4, 8 * 3, (0.25 + 1) / 2)


def test_an_inner_product_is_exactly_hermitian(xp):
    x, y = xp.asarray(normals(np.random.default_rng(2), (2, 1031)))
    assert blas.c_dot_product(x, y) == blas.c_dot_product(y, x).conjugate()
    assert blas.c_dot_product(x, y).real == blas.re_dot_product(x, y)
    assert blas.c_dot_product(x, x) == blas.norm2(x)


def test_results_left_on_the_device_drive_a_minimal_residual_step(xp):
    x0, y0, z0 = normals(np.random.default_rng(3), (3, 131))
    x, y, z = map(xp.array, (x0, y0, z0))
    out = xp.zeros(1, complex), xp.zeros(1)
    assert blas.c_dot_product_norm_a(z, x, out=out) is out
    blas.caxpy_xmaz_mr(1.0, x, y, z, *out)
    alpha = np.vdot(z0, x0) / np.vdot(z0, z0)
    np.testing.assert_allclose(host(y), y0 + alpha * x0, atol=1e-14)
    np.testing.assert_allclose(host(x), x0 - alpha * z0, atol=1e-14)

    before = bits(x), bits(y)
    blas.caxpy_xmaz_mr(1.0, x, y, 0 * z, 0j, 0.0)
    assert (bits(x), bits(y)) == before


@pytest.mark.parametrize("name", CONTRACTS)
def test_signature_help_and_traffic(name):
    contract, operation = CONTRACTS[name], getattr(blas, name)
    parameters = contract.parameters + ["out"] * bool(contract.returns)
    assert list(inspect.signature(operation).parameters) == parameters
    manual = pydoc.render_doc(operation, renderer=pydoc.plaintext)
    assert f"{name}(" in manual
    assert operation.__doc__.splitlines()[0] in manual

    shape = (5, *STAGGERED)
    fields = {
        field: make_field(np.ones(shape, complex), "double", "cpu") for field in contract.fields
    }
    assert operation.bytes(*contract.arguments(fields)) == contract.passes * 5 * 48


def test_arguments_can_be_named(xp):
    x, y = xp.ones(3, complex), xp.ones(3, complex)
    assert blas.axpy_norm(y=y, x=x, a=2) == 27


@pytest.mark.slow_except("copy", "max_abs", "zero")
@pytest.mark.parametrize("name", CONTRACTS)
def test_dense_input_allocates_nothing_of_its_size(device, xp, name):
    contract = CONTRACTS[name]

    def fields_of(sites):
        values = np.ones((sites, 1), complex)
        return {field: make_field(values, "double", device) for field in contract.fields}

    contract.run(fields_of(1 << 18))  # compiles, and sets up the stream's scratch memory
    fields = fields_of(1 << 18)
    allowance = (16 << 18) // 8
    pool = None if xp is np else xp.cuda.MemoryPool()
    with allocating_less_than(allowance):
        if pool is None:
            contract.run(fields)
        else:
            with xp.cuda.using_allocator(pool.malloc):
                contract.run(fields)
            assert pool.total_bytes() < allowance


def test_vdot_is_numpys_in_its_value_and_its_type(xp):
    x, y = integers(np.random.default_rng(0), (2, 67))
    for a, b, kind in (x, y.astype(np.complex64), complex), (x.real.astype("f"), y.real, float):
        found = blas.vdot(xp.asarray(a), xp.asarray(b))
        assert (found, type(found)) == (np.vdot(a, b), kind)
    gradient = latred.vjp(blas.vdot)(xp.asarray(x), xp.asarray(y), 1 + 2j)
    assert_array_equal(host(gradient), (1 - 2j) * y)


@pytest.mark.parametrize(
    ("usual", "ours"), [("dot", "vdot"), ("nrm2", "norm"), ("scal", "ax"), ("asum", "norm1")]
)
def test_a_usual_name_points_to_ours(usual, ours):
    with pytest.raises(AttributeError, match=rf"Use blas\.{ours}\("):
        getattr(blas, usual)
