"""What a gradient is with each kind of argument. The references are worked out by hand."""

import numpy as np
import pytest
from common import bits, counting, gaussian_integers, host, integer_fields, wide
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import (
    Aggregates,
    Complex,
    Lattice,
    LatticeField,
    Real,
    Slices,
    blas,
    fused,
    grad,
    shift,
    vjp,
)
from latred.fusions import formula

LATTICE = Lattice((4, 6))


def fields(device, count, site=(2,), **how):
    return integer_fields(device, count, LATTICE, site, **how)


@fused
def hopping(k: Real, x, y):
    return k * blas.re_dot_product(x, shift(y, 0))


def test_each_parameter_has_its_gradient(device):
    x, y = fields(device, 2)
    of_k, of_x, of_y = grad(hopping, ("k", "x", "y"))(3.0, x, y)
    assert of_k == np.vdot(wide(x), np.roll(wide(y), -1, 1)).real
    assert_array_equal(of_x.to_numpy(), 3 * np.roll(wide(y), -1, 1))
    assert_array_equal(of_y.to_numpy(), 3 * np.roll(wide(x), 1, 1))
    assert_array_equal(grad(hopping)(3.0, x, y).to_numpy(), of_x.to_numpy())
    assert_array_equal(grad(hopping, "y")(k=3.0, y=y, x=x).to_numpy(), of_y.to_numpy())


def test_an_alias_gets_the_partial_derivative_and_an_unused_field_zeros(device):
    (x,) = fields(device, 1)
    assert_array_equal(grad(hopping)(1.0, x, x).to_numpy(), np.roll(wide(x), -1, 1))
    unused = grad(fused(lambda x, y: blas.norm2(y)))(x, x)
    assert_array_equal(unused.to_numpy(), np.zeros((6, 4, 2), complex), strict=True)


@pytest.mark.slow
def test_a_real_field_has_a_real_gradient_and_a_complex_coefficient_a_complex_one(device):
    @fused
    def overlap(a: Complex, x, y):
        return blas.re_dot_product(a * x, y)

    (x,), (_, y) = fields(device, 1, real=True), fields(device, 2)
    of_a, of_x = grad(overlap, ["a", "x"])(2 - 1j, x, y)
    assert of_a == np.vdot(wide(x), wide(y))
    assert_array_equal(of_x.to_numpy(), ((2 + 1j) * wide(y)).real, strict=True)


@pytest.mark.parametrize("precision", ["single", "half"])
def test_a_gradient_has_the_precision_of_a_returned_field(device, precision):
    (x,) = fields(device, 1, (4, 3), precision=precision)
    found = grad(blas.norm2)(x)
    assert found.precision == precision
    assert_allclose(found.to_numpy(), 2 * wide(x), 0, 1e-3)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200, 0])
def test_the_norm_at_any_scale(xp, scale):
    x = gaussian_integers(0, 5, 8)
    found = grad(blas.norm)(xp.asarray(scale * x)[:, ::2])
    assert type(found) is xp.ndarray
    assert_allclose(host(found), bool(scale) * x[:, ::2] / np.linalg.norm(x[:, ::2]), 1e-14)


def test_a_gradient_is_the_kind_of_array_that_it_is_of(torch, device, xp):
    arrays = (
        xp.ones(4),
        torch.ones(4, dtype=torch.float64, device=device),
        latred.as_field(xp.ones(4)),
    )
    for x in arrays * 2:
        found = grad(blas.norm2)(x)
        assert (type(found), blas.norm1(found)) == (type(x), 8)


@pytest.mark.slow
def test_a_gradient_of_a_gradient_of_the_exponential(device):
    x, y, v = (LatticeField.random(LATTICE, seed, (3, 3), device=device) for seed in range(3))
    overlap = fused(lambda x, y: blas.re_dot_product(latred.expm(x), y))
    size = fused(lambda x, y: blas.norm2(grad(overlap)(x, y)))
    expected = (size(x + 1e-6 * v, y) - size(x - 1e-6 * v, y)) / 2e-6
    assert blas.re_dot_product(grad(size)(x, y), v) == pytest.approx(expected, rel=1e-7)


@pytest.mark.slow
def test_a_sum_that_the_body_uses(device):
    x, y = fields(device, 2)
    found = grad(fused(lambda x, y: blas.re_dot_product(x / blas.norm(x), y)))(x, y)
    unit = wide(x) / (size := np.linalg.norm(wide(x)))
    assert_allclose(found.to_numpy(), (wide(y) - np.vdot(unit, wide(y)).real * unit) / size, 1e-12)


def test_a_full_field_in_a_call_on_one_parity(device):
    x, y = fields(device, 2)
    of_x, of_y = grad(hopping, ("x", "y"))(1.0, x.even, y)
    assert (of_x.subset, of_y.subset) == ("even", "full")
    assert_array_equal(of_y.to_numpy(), np.roll(wide(x.even), 1, 1))
    assert_array_equal(of_x.to_numpy(), np.roll(wide(y.odd), -1, 1))


@pytest.mark.slow
def test_a_field_that_is_shared_along_s_gets_the_sum(device):
    (x,), (_, y) = fields(device, 1), fields(device, 2, ls=3)
    of_x, of_y = grad(hopping, ("x", "y"))(1.0, x, y)
    assert (of_x.ls, of_y.ls) == (None, 3)
    assert_array_equal(of_x.to_numpy(), np.roll(wide(y), -1, 2).sum(0))
    assert_array_equal(of_y.to_numpy(), [np.roll(wide(x), 1, 1)] * 3)


@pytest.mark.slow
def test_a_field_that_is_shared_over_a_box_gets_the_sum(device):
    boxes, (y,) = Aggregates(LATTICE, (2, 3)), fields(device, 1)
    x = LatticeField.random(boxes.coarse, 1, (2,), device=device)
    found = grad(fused(lambda x, y: blas.re_dot_product(x, y))).over(boxes)(x, y)
    assert found.lattice == x.lattice
    assert_array_equal(found.to_numpy(), wide(y).reshape(2, 3, 2, 2, 2).sum((1, 3)))


def test_a_coefficient_has_a_gradient_for_each_slice(device):
    (x, y), k = fields(device, 2), np.arange(6.0)
    of_k, of_y = grad(hopping, ("k", "y")).over(Slices("t"))(k, x, y)
    assert_array_equal(of_k, (wide(x).conj() * np.roll(wide(y), -1, 1)).real.sum((1, 2)))
    assert_array_equal(of_y.to_numpy(), k[:, None, None] * np.roll(wide(x), 1, 1))


@pytest.mark.slow
def test_each_member_of_a_batch_has_its_own(device):
    *xs, y = fields(device, 4)
    of_k, of_y = grad(hopping, ("k", "y"))(2.0, xs, y)
    for x, number, field in zip(xs, of_k, of_y, strict=True):
        assert number == np.vdot(wide(x), np.roll(wide(y), -1, 1)).real
        assert_array_equal(field.to_numpy(), 2 * np.roll(wide(x), 1, 1))


def test_results_go_to_out(device, xp):
    (x, y, out), number = fields(device, 3), xp.zeros(())
    grad(hopping, ("k", "x"))(1.0, x, y, out=(number, out))
    assert_array_equal(out.to_numpy(), np.roll(wide(y), -1, 1))
    assert number == np.vdot(wide(x), wide(out)).real


@pytest.mark.slow
def test_the_cotangent_of_a_sum_compiles_nothing():
    pullback = vjp(fused(lambda x: (2 * x, latred.sum(x), blas.norm2(x))))
    x, c = fields("cpu", 2)
    pullback(x, c, np.zeros(2, complex), 0.0)
    with counting(formula, "trace") as traces:
        found = pullback(x, c, np.array([1j, 2]), 0.5)
    assert_array_equal(found.to_numpy(), 2 * wide(c) + [1j, 2] + wide(x))
    assert not traces.call_count


def test_a_gradient_of_a_gradient(device):
    x, v = fields(device, 2, (), real=True)
    action = fused(lambda x: latred.sum(x**4 + x * shift(x, 1)))
    a, b = x.to_numpy(), v.to_numpy()
    expected = 12 * a**2 * b + np.roll(b, 1, 0) + np.roll(b, -1, 0)
    assert_array_equal(vjp(grad(action))(x, v).to_numpy(), expected)
    along = fused(lambda x, v: latred.sum(grad(action)(x) * v))
    assert_array_equal(grad(along)(x, v).to_numpy(), expected)


@pytest.mark.slow
def test_values_from_outside_are_constants_and_may_change(device):
    x, y = fields(device, 2)
    setting = {"scale": 2, "field": y}
    gradient = grad(fused(lambda x: setting["scale"] * blas.re_dot_product(x, setting["field"])))
    assert_array_equal(gradient(x).to_numpy(), 2 * wide(y))
    setting.update(scale=3, field=x)
    assert_array_equal(gradient(x).to_numpy(), 3 * wide(x))


@pytest.mark.slow
def test_the_layout_and_the_order_change_no_bit(device):
    action = fused(lambda x: blas.norm2(np.exp(x @ shift(x, 0)) / blas.norm(x)))
    x = LatticeField.random(LATTICE, 1, (2, 2), device=device)
    others = (
        x.to(layout="planes"),
        LatticeField.from_numpy(Lattice((4, 6), order="lexicographic"), x.to_numpy()),
    )
    assert len({bits(grad(action)(field).to_numpy()) for field in (x, *others)}) == 1


def stores(x):
    x *= 2
    return blas.norm2(x)


def with_constant(x, n: int):
    return n * blas.norm2(x)


@pytest.mark.parametrize(
    ("body", "wrt", "error", "cause"),
    [
        (stores, None, TypeError, "stores to a field"),
        (lambda x: blas.c_dot_product(x, shift(x, 0)), None, TypeError, "is complex"),
        (lambda x: latred.sum(x.real), None, TypeError, "one number"),
        (lambda x: 2 * x, None, TypeError, "one number"),
        (lambda x: (blas.norm2(x), blas.norm(x)), None, TypeError, "one number"),
        (lambda x: blas.norm2(x), "y", ValueError, "wrt is 'y'. Name some of x"),
        (lambda x: blas.norm2(x), (), ValueError, r"wrt is \(\)"),
        (with_constant, "n", TypeError, "n is a constant"),
        (lambda x: blas.max_abs(x), None, TypeError, "a maximum"),
    ],
)
def test_what_has_no_gradient_is_refused(body, wrt, error, cause):
    (x,) = fields("cpu", 1)
    with pytest.raises(error, match=cause):
        grad(fused(body), wrt)(x)
    assert_array_equal(x.to_numpy(), gaussian_integers(0, 6, 4, 2))


def test_wrong_functions_cotangents_and_regions_are_refused():
    x, y = fields("cpu", 2)
    with pytest.raises(TypeError, match=r"decorated with latred\.fused"):
        grad(stores)
    with pytest.raises(TypeError, match="a cotangent for each result"):
        vjp(hopping)(1.0, x, y)
    with pytest.raises(TypeError, match="1 results, but 2 cotangents"):
        vjp(hopping)(1.0, x, y, 1.0, 1.0)
    with pytest.raises(TypeError, match="cotangent is a field"):
        vjp(hopping)(1.0, x, y, x)
    with pytest.raises(ValueError, match=r"the shape \(3,\), but its result \(2,\)"):
        vjp(fused(lambda x: 2 * x))(x, *fields("cpu", 1, (3,)))
    with pytest.raises(ValueError, match="takes no momenta"):
        grad(hopping).over(Slices("t", momenta=[(1,)]))(1.0, x, y)
