"""Every blas operation in each precision, mix of precisions and site shape."""

import numpy as np
import pytest
from blas_reference import (
    COARSE,
    COEFFICIENTS,
    CONTRACTS,
    PRECISIONS,
    SITE_SHAPES,
    STAGGERED,
    WILSON,
    as_tuple,
    assert_within_rounding,
    decoded,
    make_field,
    n2,
    normals,
    stored,
)
from common import bits

from latred import blas

QUDA_TOLERANCES = {"double": 1e-12, "single": 1e-6, "half": 1e-4, "quarter": 1e-2}


def case(name, low, high, site):
    return pytest.param(name, low, high, site, id=f"{name}-{low}-{high}-{site[0]}x{site[1]}")


def sample():
    """Each operation in half and in one other form. Together they meet every mix and site shape.

    One of the two is, where it can be, the form that tests/release compiles anyway.
    """
    mixed = 0
    for name, contract in CONTRACTS.items():
        k = sorted(blas.__all__, key=lambda x: x == "vdot").index(name)
        pinned, wide = PRECISIONS[2 - k % 3], (WILSON, COARSE)[k // 3 % 2]
        yield case(name, "half", "half", STAGGERED if pinned == "half" else wide)
        if contract.mixes:
            yield case(name, *contract.mixes[mixed % 6], SITE_SHAPES[k // 6 % 3])
            mixed += 1
        elif pinned == "half":
            yield case(name, *[("single", "quarter")[k // 3 % 2]] * 2, wide)
        else:
            yield case(name, pinned, pinned, STAGGERED)


def sweep():
    for name, contract in CONTRACTS.items():
        for precision in PRECISIONS:
            by_site = precision in ("half", "quarter") or "heavy" in name
            for site in SITE_SHAPES if by_site else SITE_SHAPES[:1]:
                yield case(name, precision, precision, site)
        for k, (low, high) in enumerate(contract.mixes):
            yield case(name, low, high, SITE_SHAPES[(k + len(name)) % 3])


def fields_of(arrays, precisions, device):
    return {name: make_field(array, precisions[name], device) for name, array in arrays.items()}


def assert_quda_tolerance(contract, low, high, site, device):
    """QUDA's own score: relative errors of norms and results, against unrounded positive input."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.random((2048, *site, 2)) @ np.array([1, 1j]) for name in contract.fields}
    fields = fields_of(arrays, contract.mix(low, high), device)
    if contract.name == "max_deviation":  # ρ jumps with the rounding of the inputs and of x − y
        working = np.complex128 if high == "double" else np.complex64
        arrays = {name: decoded(field).astype(working) for name, field in fields.items()}
    coefficients = COEFFICIENTS | {"a": np.pi, "b": np.e, "alpha": np.pi + np.e * 1j}

    expected = as_tuple(contract.expect(arrays, coefficients))
    pairs = list(zip(as_tuple(contract.run(fields, coefficients)), expected, strict=True))
    pairs += [(n2(decoded(fields[name])), n2(arrays[name])) for name in contract.written]
    score = sum(
        abs(found - wanted) / (abs(wanted) or 1) for found, wanted in pairs if found != wanted
    )
    assert score <= max(QUDA_TOLERANCES[low], QUDA_TOLERANCES[high])


def assert_accurate(contract, low, high, site, device):
    for sites in (0, 1, 31, 65, 1025):
        rng = np.random.default_rng(sites)
        arrays = {name: normals(rng, (sites, *site)) for name in contract.fields}
        assert_within_rounding(contract, fields_of(arrays, contract.mix(low, high), device))
    assert_quda_tolerance(contract, low, high, site, device)


@pytest.mark.slow_except(
    "axpy_norm-quarter-quarter-1x3", "max_abs-single-single-1x3", "norm2-quarter-quarter-1x3"
)
@pytest.mark.parametrize(("name", "low", "high", "site"), list(sample()))
def test_errors_stay_within_the_rounding_to_storage(device, name, low, high, site):
    assert_accurate(CONTRACTS[name], low, high, site, device)


@pytest.mark.slow_except("copy", "re_dot_product", "zero")
@pytest.mark.parametrize("name", CONTRACTS)
def test_double_meets_qudas_tolerance(device, name):
    assert_quda_tolerance(CONTRACTS[name], "double", "double", (1,), device)


@pytest.mark.parametrize(("name", "low", "high", "site"), list(sweep()))
def test_the_gpu_is_accurate_and_has_the_bits_of_the_cpu(cupy, name, low, high, site):
    contract, rng = CONTRACTS[name], np.random.default_rng(1)
    assert_accurate(contract, low, high, site, "cuda")
    coefficients = {label: value * np.pi for label, value in COEFFICIENTS.items()}
    # Ordinary sites among zero, barely encodable and subnormal ones; and then only the small ones.
    for sizes in ([1, 1e6, 1e-20, 1e-34, 1e-36, 1e-40, 0], [1e-33, 1e-38], [1e-40]):
        scales = rng.choice(sizes, (1031, 1, 1))
        arrays = {field: scales * normals(rng, (1031, *site)) for field in contract.fields}
        outcomes = []
        for device in ("cpu", "cuda"):
            fields = fields_of(arrays, contract.mix(low, high), device)
            results = as_tuple(contract.run(fields, coefficients))
            outcomes.append((list(map(bits, results)), list(map(stored, fields.values()))))
        assert outcomes[0] == outcomes[1]


def test_single_precision_rounds_each_step_and_keeps_subnormals(xp):
    x, y = (normals(np.random.default_rng(2), (2, 1031)) * 1e-40).astype(np.complex64)
    expected = y.view(np.float32) + np.float32(np.pi) * x.view(np.float32)
    result = xp.array(y)
    norm2 = blas.axpy_norm(np.pi, xp.array(x), result)
    assert bits(result) == bits(expected)
    assert norm2 == pytest.approx(n2(expected.astype(float)), rel=1e-15, abs=0)


def test_a_sum_sees_values_before_they_are_rounded_to_storage(device):
    x, y = (
        make_field(values, "quarter", device)
        for values in normals(np.random.default_rng(3), (2, 5, *STAGGERED))
    )
    exact = n2(decoded(y) + 0.5 * decoded(x))
    assert blas.axpy_norm(0.5, x, y) == pytest.approx(exact, rel=1e-6)
    assert n2(decoded(y)) != pytest.approx(exact, rel=1e-5)


def test_a_double_field_makes_the_arithmetic_double(device):
    x = make_field(np.full((3, *STAGGERED), 3 + 0j), "single", device)
    y = make_field(np.zeros((3, *STAGGERED), complex), "double", device)
    blas.axpy(0.1, x, y)
    assert (decoded(y) == 0.1 * 3).all()
