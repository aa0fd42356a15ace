"""Neighbours in a fusion, against numpy.roll on whole arrays."""

import itertools

import numpy as np
import pytest
import random_stencils
from common import bits, counting, gaussian_integers, host, integer_fields
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies import stencils
from benchmarks.bodies.stencils import GAMMA, dagger, rolled
from latred import Lattice, LatticeField, Slices, SpinorField, blas, qcd, shift
from latred.backends import binaries

EVEN, ODD = Lattice((4, 2, 6, 4)), Lattice((6, 5, 3, 7))
LATTICES = [
    EVEN,
    ODD,
    Lattice((3, 4, 1, 5)),
    Lattice((4, 6), order="lexicographic"),
    Lattice((38,)),
]
PRECISIONS = ("double", "single", "half", "quarter")


def whole(lattice, seed, *site):
    return gaussian_integers(seed, *lattice.dims[::-1], *site)


@pytest.mark.slow_except("6")
@pytest.mark.parametrize("seed", range(10))
def test_random_bodies_with_nested_shifts(device, seed):
    lattice = LATTICES[seed % len(LATTICES)]
    arrays = [whole(lattice, 1, 2, 3), whole(lattice, 2, 3).real, whole(lattice, 3, 3, 3)]
    precisions = np.random.default_rng(seed).choice(PRECISIONS[:2], 3).tolist()
    x, y, m = map(LatticeField.from_numpy, [lattice] * 3, arrays, precisions, [device] * 3)
    out, expected = x.zeros_like("double"), random_stencils.random_reference(seed, *arrays)
    total, dot = random_stencils.random_stencil(seed, len(lattice.dims))(out, x, y, m)
    assert_array_equal(out.to_numpy(), expected)
    assert_array_equal(total, expected.reshape(-1, 2, 3).sum(0))
    assert dot == np.vdot(arrays[0], expected)


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_wilson_operator_has_the_bits_of_qcds(device, precision):
    D = qcd.Wilson(qcd.weak_field(EVEN, 1, device, 0.4), 0.1)
    x, ours, theirs = (SpinorField.random(EVEN, seed, precision, device) for seed in range(3))
    hops = D._links_for(x)
    D(theirs, x), stencils.wilson(ours, x, hops, D.diagonal, -1)
    assert bits(ours.to_numpy()) == bits(theirs.to_numpy())
    D.hop(theirs.odd, x.even, dagger=True), stencils.hop(ours.odd, x.even, hops, 1)
    assert bits(ours.to_numpy()) == bits(theirs.to_numpy())


@pytest.mark.parametrize(
    ("name", "published"),
    [("weak_field.lime", 0.9948041322667), ("lat.sample.l4444.ildg", 0.594850158947)],
)
def test_the_plaquette_of_real_gauge_fields(device, gauge_data, name, published):
    U = qcd.read_ildg(gauge_data / name, device=device)
    total = stencils.plaquette(U)
    assert total / (18 * U.lattice.volume) == pytest.approx(published, abs=1e-12)
    assert total == stencils.plaquette(U.to(device="cpu"))
    assert stencils.plaquette.over(Slices("t"))(U).sum() == pytest.approx(total, rel=1e-14)


def staggered(links, long_links, x, shift, coordinate):
    total = 0
    for mu in range(4):
        sign = (-1) ** sum((coordinate(nu) for nu in range(mu)), 0 * coordinate(0))
        for U, steps in ((links[..., mu, :, :], 1), (long_links[..., mu, :, :], 3)):
            hops = U @ shift(x, mu, steps) - shift(dagger(U) @ x, mu, -steps)
            total = total + sign[..., None, None] * hops
    return total


@pytest.mark.slow
def test_a_staggered_operator_with_three_link_hops(device):
    @latred.fused
    def operator(out, links, long_links, x):
        out[...] = staggered(links, long_links, x, shift, latred.coordinate)

    arrays = whole(EVEN, 1, 4, 3, 3), whole(EVEN, 2, 4, 3, 3), whole(EVEN, 3, 3, 1)
    links, long_links, x = (LatticeField.from_numpy(EVEN, a, device=device) for a in arrays)
    out, coordinates = x.zeros_like(), np.indices(EVEN.dims[::-1])[::-1]
    operator(out.even, links, long_links, x.odd), operator(out.odd, links, long_links, x.even)
    assert_array_equal(out.to_numpy(), staggered(*arrays, rolled, coordinates.__getitem__))
    assert len(operator.reduce_arg(out, links, long_links, x)._bound.call.plan.launches) == 1


def test_a_domain_wall_operator(device):
    upper, ls, mass = np.diag([1, 1, 0, 0]), 3, 2

    def wilson_part(U, x, shift):
        return sum(
            (np.eye(4) - GAMMA[mu]) @ shift(x, mu) @ U[..., mu, :, :].mT
            + (np.eye(4) + GAMMA[mu]) @ shift(x @ U[..., mu, :, :].conj(), mu, -1)
            for mu in range(4)
        )

    @latred.fused
    def operator(m: latred.Real, U, x):
        s, last = latred.coordinate("s"), latred.extent("s") - 1
        walls = np.where(s == last, -m, 1) * ((np.eye(4) - upper) @ shift(x, "s"))
        return (
            wilson_part(U, x, shift) + walls + np.where(s == 0, -m, 1) * (upper @ shift(x, "s", -1))
        )

    U, x = whole(ODD, 1, 4, 3, 3), gaussian_integers(2, ls, *ODD.dims[::-1], 4, 3)
    expected = np.stack([wilson_part(U, layer, rolled) for layer in x])
    for projector, step, wall in ((np.eye(4) - upper, 1, ls - 1), (upper, -1, 0)):
        hop = projector @ np.roll(x, -step, 0)
        hop[wall] *= -mass
        expected += hop
    fields = (
        LatticeField.from_numpy(ODD, U, device=device),
        LatticeField.from_numpy(ODD, x, device=device, ls=ls),
    )
    assert_array_equal(operator(mass, *fields).to_numpy(), expected)
    assert len(operator.reduce_arg(mass, *fields)._bound.call.plan.launches) == 1


@pytest.mark.slow_except("quarter")
@pytest.mark.parametrize("precision", ["half", "quarter"])
def test_fixed_point_neighbours_are_read_from_and_up_to_any_part(device, precision):
    def body(x, r, shift):
        ahead, behind = shift(x, 0), shift(x, 3, -1)
        cut = ahead[..., 0].imag + ahead[..., 1].real + behind[..., 1].imag + behind[..., 2].real
        return cut[..., None] * x + shift(r, 0, -1) - r

    @latred.fused
    def stencil(out, x, r):
        out[...] = body(x, r, shift)

    x = LatticeField.random(EVEN, 1, 3, precision=precision, device=device)
    r = LatticeField.random(EVEN, 2, 3, real=True, precision=precision, device=device)
    stencil(out := x.zeros_like("double"), x, r)
    assert_allclose(out.to_numpy(), body(x.to_numpy(), r.to_numpy(), rolled), atol=1e-5)


@pytest.mark.slow_except("half")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_field_is_shifted_exactly(device, precision):
    x = SpinorField.random(EVEN, 1, precision, device, spin=1)
    for field, axis, steps in ((x, "z", -13), (x.odd, 0, 1), (x, "t", 0)):
        found, number = shift(field, axis, steps), "xyzt".index(axis) if axis else 0
        assert (type(found), found.precision) == (SpinorField, precision)
        assert bits(found.to_numpy()) == bits(rolled(field.to_numpy(), number, steps))


@latred.fused
def smooth(a: latred.Real, out, w, x):
    out[...] = a * w * (shift(x, "x") + shift(x, "t", -1))
    return blas.norm2(out), blas.max_abs(shift(x, "y") - shift(x, "z", 3))


def smoothed(a, w, x):
    return a * w.to_numpy() * (rolled(x.to_numpy(), 0) + rolled(x.to_numpy(), 3, -1))


def test_a_batch_shares_its_fields_and_bytes_count_each_component_once(device):
    w, *xs = integer_fields(device, 4, ODD, (2,))
    outs = [x.zeros_like() for x in xs]
    norms, _ = smooth([1, 2, 3], outs, w, xs)
    for a, out, x, norm in zip([1, 2, 3], outs, xs, norms, strict=True):
        assert_array_equal(out.to_numpy(), smoothed(a, w, x))
        assert norm == pytest.approx(np.sum(abs(smoothed(a, w, x)) ** 2), rel=1e-14)
    assert smooth.bytes(1, outs[0], w, xs[0]) == 3 * w.nbytes
    assert (
        latred.fused(lambda x: latred.sum(shift(x, 0)[1] + shift(x[1], 1))).bytes(w)
        == w.nbytes // 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("subset", ["full", "odd"])
def test_a_stencil_sums_over_any_region(device, subset):
    pairs = latred.fused(lambda x, y: latred.sum(x.conj() * shift(shift(y, "x"), "t", 2)))
    x, y = integer_fields(device, 2, EVEN, ())
    x = x if subset == "full" else x.odd
    terms = x.to_numpy().conj() * rolled(rolled(y.to_numpy(), 0), 3, 2)
    assert_array_equal(pairs.over(Slices("x"))(x, y), terms.sum((0, 1, 2)))
    assert_array_equal(
        pairs.over(Slices("t", [(2, 0, 0)]))(x, y)[0], (terms * [1, -1, 1, -1]).sum((1, 2, 3))
    )
    boxes = pairs.over(latred.Aggregates(EVEN, (2, 2, 3, 1)))(x, y)
    assert_array_equal(boxes.to_numpy(), terms.reshape(4, 2, 3, 1, 2, 2, 2).sum((2, 4, 6)))


def test_a_shift_sees_the_value_at_that_point_of_the_body(device):
    @latred.fused
    def body(x, y, z):
        y[...] = 2 * x
        z[...] = shift(y, "y") + shift(latred.coordinate("t"), "t", -9) * latred.extent("z")
        y += 1

    x, y, z = integer_fields(device, 3, ODD, ())
    body(x, y, z)
    assert_array_equal(y.to_numpy(), 2 * x.to_numpy() + 1)
    times = (np.arange(7) - 9) % 7
    assert_array_equal(z.to_numpy(), rolled(2 * x.to_numpy(), 1) + 3 * times[:, None, None, None])
    x, y, z = integer_fields(device, 3, EVEN, ())  # an extent is not frozen with the first lattice
    body(x, y, z)
    assert (z.to_numpy() - rolled(2 * x.to_numpy(), 1)).max() == 6 * 3


def test_what_is_stored_may_be_loaded_in_another_component_or_parity(device):
    @latred.fused
    def from_other_component(x):
        x[0] += shift(x[1], "x")

    @latred.fused
    def relax(half, x):
        half[0] = shift(x[0], "y") + shift(shift(x[1], "x"), "t") + x[0]
        return latred.sum(x[0]), latred.sum(shift(x[0], "z"))

    (x,) = integer_fields(device, 1, EVEN, (2,))
    expected, is_even = x.to_numpy(), np.indices(EVEN.dims[::-1]).sum(0) % 2 == 0
    first, second = expected[..., 0], expected[..., 1]
    from_other_component(x)
    first += rolled(second, 0)
    sums = relax(x.even, x)
    first += is_even * (rolled(first, 1) + rolled(rolled(second, 0), 3))
    assert_array_equal(x.to_numpy(), expected)
    assert sums == (first[is_even].sum(), first[~is_even].sum())


def test_a_full_field_lends_the_half_that_the_others_have(device):
    @latred.fused
    def weigh(w, x):
        x *= w
        return blas.norm2(w)

    for ls in ({}, {"ls": 2}):
        (w,), (x,) = (
            integer_fields(device, 1, ODD, (3,)),
            integer_fields(device, 1, ODD, (3,), subset="odd", **ls),
        )
        expected = x.to_numpy() * w.to_numpy()
        assert weigh(w, x) == pytest.approx(np.sum(abs(w.odd.to_numpy()) ** 2), rel=1e-14)
        assert_array_equal(x.to_numpy(), expected)
    with pytest.raises(ValueError, match=r"w is even.*the parity for x"):
        weigh(w.even.copy(), w)
    with pytest.raises(ValueError, match="full fields, or halves"):
        blas.axpy(1, w, w.even.copy())


def test_views_and_unaligned_arrays_are_shifted_like_any(xp):
    values = xp.asarray(gaussian_integers(1, 2, 4, 6, 2, 2, 3, 4))
    x, out = (
        LatticeField(EVEN, values[..., ::2]),
        LatticeField(EVEN, xp.zeros_like(values)[..., 1:3]),
    )
    latred.fused(lambda x: shift(x, "z", 2))(x, out=out)
    assert_array_equal(out.to_numpy(), rolled(x.to_numpy(), 2, 2))
    swapped = LatticeField(EVEN, host(values).astype(">c16"))
    assert_allclose(shift(swapped, 1).to_numpy(), rolled(swapped.to_numpy(), 1))


def stores(function):
    def body(out, x):
        out[...] = function(x)

    return latred.fused(body)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x, y: stores(lambda x: shift(x, 0))(y.even, x.even),
            ValueError,
            "x is even.*parity",
        ),
        (lambda x, y: stores(lambda x: shift(x, 0))(y, x.even), ValueError, "x is even.*parity"),
        (lambda x, y: latred.fused(lambda x: x * shift(x, 0))(x.odd), ValueError, "parity"),
        (lambda x, y: shift(LatticeField.zeros(ODD).even, "y"), ValueError, "odd extent"),
        (lambda x, y: shift(LatticeField.zeros(Lattice((2, 2))), "z"), ValueError, "axis is 'z'"),
        (lambda x, y: shift(x, "s"), ValueError, "fifth dimension"),
        (lambda x, y: shift(x, 0, 2**20 + 1), ValueError, "1048576 steps"),
        (lambda x, y: shift(x, 0, 0.5), TypeError, "integer"),
        (
            lambda x, y: stores(lambda x: shift(x, 0, x))(y, x),
            TypeError,
            r"constant.*`shift\(x, 0, x\)`",
        ),
        (lambda x, y: shift(x.data, 0), TypeError, "plain array"),
        (lambda x, y: stores(lambda x: shift(x, 0))(y, x.data), ValueError, "x is a plain array"),
        (lambda x, y: stores(lambda x: shift(x, 0))(y.data, x.data), ValueError, "plain arrays"),
        (lambda x, y: latred.extent(0), TypeError, "inside"),
    ],
)
def test_errors_name_their_cause_before_any_write(device, call, error, message):
    x, y = integer_fields(device, 2, EVEN, ())
    before = bits(x.to_numpy()), bits(y.to_numpy())
    with pytest.raises(error, match=message):
        call(x, y)
    assert (bits(x.to_numpy()), bits(y.to_numpy())) == before


def test_what_differs_between_segments_is_not_shifted_across_them(device):
    @latred.fused
    def scaled(a: latred.Real, x, axis: latred.Constant):
        return shift(a * x, axis)

    (x,), factors = integer_fields(device, 1, EVEN, ()), np.arange(4.0)
    found = scaled.over(Slices("t"))(factors, x, "x")
    assert_array_equal(found.to_numpy(), factors[:, None, None, None] * rolled(x.to_numpy(), 0))
    with pytest.raises(ValueError, match="a has a value for each slice"):
        scaled.over(Slices("t"))(factors, x, "t")


@pytest.mark.slow_except("site0-double-full")
@pytest.mark.parametrize(
    ("site", "precision", "subset"),
    [
        ((), "double", "full"),
        ((3, 3), "single", "odd"),
        ((4, 3), "half", "full"),
        ((12, 12), "double", "full"),
    ],
)
def test_one_kernel_serves_every_shift_of_a_field(device, site, precision, subset):
    how = {"precision": precision, "device": device, "subset": subset, "ls": 3}
    x = LatticeField.random(Lattice((8, 2, 4, 6)), 1, site, **how)
    values, _ = x.to_numpy(), shift(x, 0).to_numpy()
    with counting(binaries, "load") as kernels:
        for axis, steps in itertools.product(range(5), (1, -1, 2, -3, 4, 8, 1001)):
            expected = np.roll(values, -steps, 0 if axis == 4 else 4 - axis)
            assert_array_equal(shift(x, axis, steps).to_numpy(), expected)
    assert not kernels.call_count
