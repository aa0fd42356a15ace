"""Users' fusions."""

import inspect
import operator

import numpy as np
import pytest
from blas_reference import STAGGERED, decoded, integers, make_field, n2, normals, site_peaks
from common import bits, host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Complex, Real, blas, fused


@fused
def cg_step(rr: Real, pap: Real, p, ap, x, r):
    """One step of CG."""
    a = rr / pap
    blas.axpy(a, p, x)
    r -= a * ap
    return blas.norm2(r)


def test_a_fusion_has_the_bits_of_its_steps(xp):
    start = normals(np.random.default_rng(0), (4, 1031))
    together, apart = xp.array(start), xp.array(start)
    p, ap, x, r = apart
    blas.axpy(2 / 7, p, x)
    assert cg_step(2.0, 7.0, *together) == blas.axpy_norm(-2 / 7, ap, r)
    assert bits(together) == bits(apart)


@pytest.mark.parametrize(
    "precisions", [("half", "half", "double", "half"), ("quarter", "single", "half", "quarter")]
)
def test_any_mix_of_precisions(device, precisions):
    values = normals(np.random.default_rng(1), (4, 67, *STAGGERED))
    fields = [
        make_field(v, precision, device) for v, precision in zip(values, precisions, strict=True)
    ]
    p, ap, x, r = map(decoded, fields)
    assert cg_step(1.0, 4.0, *fields) == pytest.approx(n2(r - ap / 4), rel=1e-6)
    steps = {"double": 1e-15, "half": 1.6e-5, "quarter": 4e-3}
    for field, expected in zip(fields[2:], (x + p / 4, r - ap / 4), strict=True):
        bound = steps[field.precision] * site_peaks(expected)
        assert (site_peaks(decoded(field) - expected) <= bound).all()


REAL_RULES = (
    operator.add,
    operator.sub,
    operator.mul,
    lambda u, v: u / (abs(v) + 1),
    lambda u, v: np.sqrt(abs(u)) - v,
    lambda u, v: np.where((u > v) | ~(v <= 0.5), -u, v),
    lambda u, v: np.maximum(u, 0.25) * np.minimum(v, 1),
    lambda u, v: 0.1 * u**2 + v,
)
COMPLEX_RULES = (
    operator.add,
    operator.sub,
    operator.mul,
    lambda u, v: np.conj(u) * 1j - v,
    lambda u, v: u.imag * v + u.real,
    lambda u, v: np.where(u.real > v.imag, u, v.real),
)


def random_function(seed, rules):
    """Random updates of four fields, which run alike on symbols and on NumPy arrays."""

    def function(a: Real, w, x, y, z):
        rng, fields = np.random.default_rng(seed), (w, x, y, z)
        values = [*fields, a * x.copy()]
        for _ in range(3):
            for _ in range(2):
                u, v = (values[k] for k in rng.integers(len(values), size=2))
                values.append(rules[rng.integers(len(rules))](u, v))
            target = fields[rng.integers(4)]
            if rng.integers(2):
                target -= values[-1]
            else:
                target[...] = values[-1]
        return blas.re_dot_product(values[-2], z + w), blas.max_abs(y - values[-1])

    return function


@pytest.mark.slow_except("1")
@pytest.mark.parametrize("seed", range(18))
@pytest.mark.filterwarnings("ignore:.*neither stored nor summed")
def test_random_fusions_equal_numpy_bit_for_bit(xp, seed):
    rng, dtype = np.random.default_rng(seed), (np.float32, np.float64, np.complex128)[seed % 3]
    if dtype is np.complex128:  # NumPy may fuse complex products, so these are kept exact
        function, start = random_function(seed, COMPLEX_RULES), integers(rng, (4, 131)).real // 8
        start = start + 1j * start[::-1]
    else:
        function, start = random_function(seed, REAL_RULES), rng.normal(size=(4, 131))
    expected, found = start.astype(dtype), xp.array(start, dtype)
    rows = rng.integers(4, size=4) if seed % 2 else range(4)  # some are the same field
    a = 2.0 if dtype is np.complex128 else 0.7

    results = fused(function)(a, *(found[row] for row in rows))

    assert results == function(a, *(expected[row] for row in rows))
    assert_array_equal(host(found), expected)


def test_coefficient_arithmetic_is_float64_until_it_meets_a_field(xp):
    @fused
    def scale(a: Real, b: Real, x):
        x *= (a - b) * 2**40

    x = xp.ones(3, np.float32)
    scale(1 + 2.0**-40 / 3, 1.0, x)
    assert (host(x) == np.float32((1 + 2.0**-40 / 3 - 1) * 2**40)).all()


@pytest.mark.parametrize("size", [1.0, 1e200, 1e-200])
def test_complex_division_and_powers(xp, size):
    @fused
    def divide(alpha: Complex, beta: Complex, x, y):
        y[...] = alpha / beta * x**3 / y + x**0 + abs(x) ** 0.5 * x**-1

    x, y = normals(np.random.default_rng(2), (2, 67))
    result = xp.array(y)
    divide(size * (1 + 2j), size * (3 - 1j), xp.array(x), result)
    expected = (1 + 2j) / (3 - 1j) * x**3 / y + 1 + abs(x) ** 0.5 / x
    assert_allclose(host(result), expected, rtol=1e-13)


def test_more_than_five_fields_and_nested_fusions(xp):
    @fused
    def two_steps(p, ap, x, r, q, aq, y):
        return cg_step(1.0, 1.0, p, ap, x, r), cg_step(2, 1, q, aq, y, r)

    fields = xp.arange(1.0, 8.0)[:, None] * xp.ones(3)
    assert two_steps(*fields) == (3 * 2**2, 3 * 10**2)
    assert host(fields)[:, 0].tolist() == [1, 2, 4, -10, 5, 6, 17]


def test_traced_once_whatever_the_call(xp):
    runs = []

    @fused
    def double(x, out):
        runs.append(x)
        out[...] = 2 * x

    for dtype, size in [(float, 3), (float, 70), (np.complex64, 3)]:
        x, y = xp.ones((2, size), dtype)
        double(x, out=y)
        assert (host(y) == 2).all()
    double(y, y)
    assert (host(y) == 4).all()
    assert len(runs) == 1


def test_postponed_annotations_and_defaults(xp):
    @fused
    def shift(x, a: "latred.Real" = 3.0):
        x[:] += a

    x = xp.zeros(2)
    shift(x)
    shift(x, a=1)
    assert host(x).tolist() == [4, 4]


def test_what_a_fusion_tells_about_a_call(xp):
    fields = xp.ones((4, 10), complex)
    arguments = (1.0, 2.0, *fields)
    assert cg_step.bytes(*arguments) == 6 * 160
    assert cg_step.flops(*arguments) == 10 * (4 + 4 + 4)
    assert "fma(" in cg_step.source(*arguments)
    assert cg_step.__doc__ == "One step of CG."
    assert list(inspect.signature(cg_step).parameters) == ["rr", "pap", "p", "ap", "x", "r", "out"]
    assert blas.axpy.bytes(1.0, fields[0], fields[0]) == 2 * 160
    assert blas.norm2.bytes(list(fields)) == 4 * 160
    assert (host(fields) == 1).all()


def test_reduce_arg_holds_the_fields_of_the_launch(xp):
    x, y = xp.ones(10, complex), xp.zeros(10, complex)
    arg = blas.axpy_norm.reduce_arg(2.0, x, y)
    assert isinstance(arg, latred.ReduceArg)
    assert xp.shares_memory(arg.X, x)
    assert xp.shares_memory(arg.Y, y)
    assert (arg.Z, arg.W, arg.V, arg.length) == (None, None, None, 10)
    assert arg.reducer.source == blas.axpy_norm.source(2.0, x, y)
    assert arg.complete.size == 1
    assert not host(y).any()


OUTSIDE = np.ones(3)
BAD_BODIES = {
    "branch on it": [lambda x: blas.zero(x) if blas.norm2(x) == 0 else blas.norm2(x)],
    "numpy.where": [lambda x: blas.norm2(x if x.real > 0 else -x)],
    "outside": [lambda x: blas.norm2(x + OUTSIDE), lambda x: blas.axpy(1.0, OUTSIDE, x)],
    "cannot be fused": [lambda x: blas.norm2(np.spacing(x)), lambda *x: None],
    "call only": [lambda x: latred.block.c_dot_product([x], [x])],
    "power": [lambda x: blas.norm2(x**1.5)],
    "whole fields": [
        lambda x: blas.norm2(x[0]),
        lambda x: blas.norm2(x.odd),
        lambda x: x.sum(),
        lambda x: blas.norm2(x / x.size),
    ],
    "only reductions": [lambda x: x + 1],
    "stores nothing": [lambda x: None],
    "needs real": [lambda x: blas.norm2(np.maximum(x, 0))],
    "coefficient is real": [lambda x: blas.axpy(1j, x, x)],
    "cannot be stored to": [
        lambda x: (blas.zero(x.imag), blas.norm2(x))[1],
        lambda x: setattr(x, "imag", 0),
    ],
}


@pytest.mark.parametrize(
    ("message", "body"), [(text, body) for text, bodies in BAD_BODIES.items() for body in bodies]
)
def test_what_cannot_be_fused_is_refused(message, body):
    x = np.ones(3, complex)
    with pytest.raises(TypeError, match=message):
        fused(body)(x)
    assert (x == 1).all()


def test_a_runaway_loop_is_refused():
    @fused
    def endless(x):
        while True:
            x += 1

    with pytest.raises(ValueError, match=r"endless: .* steps"):
        endless(np.ones(3))


def test_a_number_for_a_field_points_at_the_annotation():
    with pytest.raises(TypeError, match=r"a is a number.*annotate it latred\.Real"):
        fused(lambda a, x: blas.norm2(a * x))(2.0, np.ones(3))
