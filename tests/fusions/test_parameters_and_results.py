"""Constants, returned fields and fused multiply-adds."""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from common import bits, captured, host, integer_fields
from numpy.testing import assert_array_equal

import latred
from benchmarks.bodies.stencils import GAMMA, dagger, rolled
from latred import Constant, Lattice, LatticeField, Real, Slices, SpinorField, blas, shift
from latred.engine.prepared import PreparedCall

pytestmark = pytest.mark.slow

LATTICE = Lattice((4, 2, 2, 6))


@latred.fused
def staple(U, mu: int, nu: int = 3):
    return U[nu] @ shift(U[mu], nu) @ dagger(shift(U[nu], mu))


def test_each_integer_has_its_kernel_and_a_repeated_call_prepares_nothing(device):
    (U,) = integer_fields(device, 1, LATTICE, (4, 2, 2))
    links = np.moveaxis(U.to_numpy(), 4, 0)
    for mu in (0, np.int32(1)):
        expected = links[3] @ rolled(links[mu], 3) @ dagger(rolled(links[3], mu))
        assert_array_equal(staple(U, mu).to_numpy(), expected)
    with patch.object(PreparedCall, "__init__", side_effect=AssertionError):
        staple(U, 0), staple(U, mu=1), staple(U.copy(), 1, 3)
    assert_array_equal(staple.reduce_arg(U, 1).launch().to_numpy(), expected)
    with pytest.raises(TypeError, match=r"mu is 0\.5\. Pass an integer"):
        staple(U, 0.5)


def test_an_int_parameter_takes_only_integers(xp):
    @latred.fused
    def scaled(n: int, x):
        return blas.norm2(n * x)

    x, inlined = xp.full(2, 2.0), latred.fused(lambda x: scaled(np.array(3), x))
    assert [scaled(n, x) for n in (3, np.uint8(3), np.array(3))] == [inlined(x)] * 3 == [72] * 3
    for bad in (x, [3], np.array([3]), np.array(3.0), 3.0):
        with pytest.raises(TypeError, match="Pass an integer"):
            scaled(bad, x)
    with pytest.raises(TypeError, match="n must be a constant"):
        latred.fused(lambda x: scaled(x, x))(x)


def test_constants_are_compared_by_type_shape_and_bytes(device):
    @latred.fused
    def bilinear(a: Real, gamma: Constant, x, how: Constant = ("left", 1)):
        return latred.sum(a * how[1] * (gamma @ x if how[0] == "left" else gamma * x)[0, 0])

    xs, gamma = integer_fields(device, 2, LATTICE, (4, 4)), GAMMA[0].copy()
    totals = np.array([x.to_numpy().sum((0, 1, 2, 3)) for x in xs])
    held = bilinear.reduce_arg(1, gamma, xs[0])
    for mu in (0, 3, 0):
        gamma[...] = GAMMA[mu]
        assert_array_equal(bilinear(1, gamma, xs), (gamma @ totals)[:, 0, 0])
    gamma[...] = 0
    assert held.launch(2.0) == 2 * (GAMMA[0] @ totals[0])[0, 0]
    assert bilinear(1, 2, xs[0], ("both", 3)) == 6 * totals[0, 0, 0]
    for bad in ([1, 2], xs[0], (1, None)):
        with pytest.raises(TypeError, match=r"gamma is a .*A Constant is"):
            bilinear(1, bad, xs[0])


def test_remainders_and_quotients_with_a_coefficient(device):
    @latred.fused
    def since(t0: Real, like):
        t = latred.coordinate("t") - t0
        return np.stack([t % latred.extent("t"), t // 4, (-1) ** t])

    like = LatticeField.zeros(LATTICE, device=device)
    for t0 in (0, 4, 11.0):
        t = np.arange(6) - t0
        assert_array_equal(since(t0, like).to_numpy()[:, 1, 1, 1].T, [t % 6, t // 4, (-1.0) ** t])
    assert np.isnan(since(0.5, like).to_numpy()[..., 2]).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_remainders_of_any_reals_are_numpys(xp, dtype):
    @latred.fused
    def divide(a, b):
        a[...], b[...] = a // b, a % b

    values = np.array([0, -0.0, 1, -1, 0.1, 7.5, -2.25, 3, 1e-30, -1e30, np.inf, np.nan], dtype)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    divide(quotient := xp.array(a), rest := xp.array(b))
    with np.errstate(all="ignore"):
        assert_array_equal(host(rest), a % b)
        np.testing.assert_allclose(host(quotient), a // b, rtol=np.finfo(dtype).eps)


@latred.fused
def mixed(x, y):
    return x * y, blas.norm2(x), abs(y[0]) > 5, latred.sum(y)


def test_values_come_back_as_fields_beside_reductions(device, xp):
    (x,), (y,) = (
        integer_fields(device, 1, LATTICE, (2,), "single"),
        integer_fields(device, 1, LATTICE, (2,)),
    )
    product, norm, mask, total = mixed(x, y)
    assert (product.precision, product.dtype, mask.dtype, mask.site_shape) == (
        "double",
        complex,
        float,
        (),
    )
    assert_array_equal(product.to_numpy(), x.to_numpy() * y.to_numpy())
    assert_array_equal(mask.to_numpy(), abs(y.to_numpy()[..., 0]) > 5)
    assert (norm, total.tolist()) == (blas.norm2(x), y.to_numpy().sum((0, 1, 2, 3)).tolist())
    assert mixed(x, y)[0].data is not product.data

    out = x.zeros_like(), xp.zeros(1), mask.zeros_like(), xp.zeros(2, complex)
    assert mixed(x, y, out=out) is mixed.start(x, y, out=out).wait() is out
    for found, expected in zip(out, mixed.start(x, y).wait(), strict=True):
        assert_array_equal(_values(found), _values(expected))

    products, norms, masks, _ = mixed([x, x], [y, 2 * y])
    assert_array_equal(products[1].to_numpy(), 2 * product.to_numpy())
    assert (len(masks), norms.tolist()) == (2, [norm] * 2)
    mixed([x, x], [-y, y], out=(products, xp.zeros(2), masks, xp.zeros((2, 2), complex)))
    assert_array_equal(products[0].to_numpy(), -product.to_numpy())
    assert mixed.over(Slices("t"))(x.odd, y)[0].subset == "odd"


def _values(thing):
    return thing.to_numpy() if isinstance(thing, latred.Field) else host(thing)


def test_a_returned_value_may_replace_an_argument_and_is_no_view(device):
    same, turned = latred.fused(lambda x: x), latred.fused(lambda x: x[::-1] + 1)

    @latred.fused
    def through_a_copy(x):
        same(x)[...] = 0
        return turned(x)

    (x,) = integer_fields(device, 1, LATTICE, (3,))
    expected = x.to_numpy()[..., ::-1] + 1
    assert through_a_copy(x, out=x) is x
    assert_array_equal(x.to_numpy(), expected)
    half = SpinorField.random(LATTICE, 1, "half", device, ls=2)
    assert (turned(half).precision, turned(half).ls) == ("half", 2)


def test_returns_that_are_refused(device):
    x, y = integer_fields(device, 2, LATTICE, (2,))
    product = latred.fused(lambda x, y: x * y)
    for call, message in (
        (lambda: product(x.data, y.data), "plain arrays"),
        (lambda: product(x.even, y.odd), "lacks the parity for a returned value"),
        (lambda: product(x, y, out=x.site[0]), r"site shape \(\)"),
        (lambda: product(x, y, out=x.data), "out is a plain array"),
        (lambda: product(x, y, out=(x, y)), "1 results, but out has 2"),
        (lambda: product(x, y, out=LatticeField.zeros(LATTICE, 2, True, device=device)), "real"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_capture_needs_out(cupy):
    (U,) = integer_fields("cuda", 1, LATTICE, (4, 2, 2))
    expected = staple(U, 0)
    out = expected.zeros_like()

    def calls():
        with pytest.raises(ValueError, match="out="):
            staple(U, 0)
        staple(U, 0, out=out)

    captured(cupy, calls)()
    assert_array_equal(out.to_numpy(), expected.to_numpy())


def exact_fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def complex_fma(a, b, c):
    re = exact_fma(-a.imag, b.imag, exact_fma(a.real, b.real, c.real))
    return complex(re, exact_fma(a.imag, b.real, exact_fma(a.real, b.imag, c.imag)))


@pytest.mark.parametrize("real", [(0, 0, 0), (1, 0, 0), (0, 0, 1), (1, 1, 1)])
def test_fma_rounds_once(device, real):
    fields = [
        LatticeField.random(LATTICE, k, (), bool(r), device=device) for k, r in enumerate(real)
    ]
    expected = np.vectorize(complex_fma)(*(field.to_numpy() for field in fields))
    assert_array_equal(latred.fma(*fields).to_numpy(), expected)


@pytest.mark.parametrize("n", [3, 40])
def test_contractions_are_chains_of_fmas_only_where_that_is_asked_for(device, n):
    def product(m, x):
        return m @ x

    chained, plain = latred.fused(fma=True)(product), latred.fused(product)
    m, x = (LatticeField.random(Lattice((2,)), 1, site, device=device) for site in ((n, n), n))
    expected = np.zeros((2, n), complex)
    for k in range(n):
        expected = np.vectorize(complex_fma)(
            m.to_numpy()[..., k], x.to_numpy()[:, k, None], expected
        )
    assert bits(chained(m, x).to_numpy()) == bits(expected) != bits(plain(m, x).to_numpy())

    inside_plain = latred.fused(lambda m, x: chained(m, x))
    inside_chained = latred.fused(fma=True)(lambda m, x: (plain(m, x), blas.norm2(x)))
    assert bits(inside_plain(m, x).to_numpy()) == bits(expected)
    value, norm = inside_chained(m, x)
    assert (bits(value.to_numpy()), norm) == (bits(plain(m, x).to_numpy()), blas.norm2(x))
