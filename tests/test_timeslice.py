import itertools

import numpy as np
import pytest
from common import bits, gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

from latred import Lattice, SpinorField, timeslice

LATTICE, SLICE = Lattice((6, 3, 2, 5)), Lattice((6, 3, 2, 1))
SITES = {"wilson": (4, 3), "staggered": (1, 3), "coarse": (2, 5), "propagator": (4, 4, 3, 3)}
# The largest error of storing a component, relative to its site's largest.
ROUNDING = {"double": 1e-15, "single": 4e-7, "half": 2e-5, "quarter": 4e-3}


def field(seed, device, site=(1, 3), precision="double", subset="full", lattice=LATTICE, ls=()):
    values = gaussian_integers(seed, *ls, *lattice.dims[::-1], *site)
    return SpinorField.from_numpy(lattice, values, precision, device, subset)


def values(x):
    return x.to_numpy().astype(complex)


def per_slice(terms, axis="t", ls=()):
    kept = len(ls) + "tzyx".index(axis)
    return terms.sum(tuple(k for k in range(terms.ndim) if k != kept))


def along_t(coefficients, site=(1, 3)):
    return np.reshape(coefficients, (-1, 1, 1, 1) + (1,) * len(site))


@pytest.mark.parametrize("ls", [(), (3,)])
@pytest.mark.parametrize("subset", ["full", "even", "odd"])
@pytest.mark.parametrize("axis", "xyzt")
def test_reductions_along_each_axis(device, axis, subset, ls):
    for site in SITES.values():
        x, y = (field(seed, device, site, subset=subset, ls=ls) for seed in (1, 2))
        a, b = values(x), values(y)
        dots = per_slice(a.conj() * b, axis, ls)
        assert_array_equal(timeslice.c_dot_product(x, y, axis), dots, strict=True)
        assert_array_equal(timeslice.re_dot_product(x, y, axis), dots.real, strict=True)
        assert_array_equal(
            timeslice.norm2(x, "xyzt".index(axis)), per_slice(a * a.conj(), axis, ls)
        )


def test_x_slices_of_five_dimensions_with_extents_of_each_parity(device):
    for extents in itertools.product((1, 2, 3), repeat=3):
        x = field(1, device, lattice=Lattice((4, *extents)), ls=(3,))
        a = values(x)
        assert_array_equal(timeslice.norm2(x, "x"), per_slice(a * a.conj(), "x", (3,)))


@pytest.mark.parametrize("dims", [(2, 1, 1, 1), (2, 1, 1, 5003), (34, 9, 31, 3)])
def test_awkward_extents(device, dims):
    x = field(1, device, lattice=Lattice(dims))
    a, factors = values(x), gaussian_integers(2, dims[3]).real
    for axis in "xyzt":
        assert_array_equal(timeslice.norm2(x, axis), per_slice(a * a.conj(), axis))
    timeslice.ax(factors, x)
    assert_array_equal(values(x), along_t(factors) * a)


@pytest.mark.parametrize("ls", [(), (2,)])
@pytest.mark.parametrize("subset", ["full", "odd"])
@pytest.mark.parametrize("site", SITES.values(), ids=SITES)
def test_updates(device, xp, site, subset, ls):
    x, y = (field(seed, device, site, subset=subset, ls=ls) for seed in (1, 2))
    a, b = values(x), values(y)
    alpha, beta = gaussian_integers(3, 2, 5)

    timeslice.ax(alpha.real.astype(int).tolist(), x)
    a = along_t(alpha.real, site) * a
    assert_array_equal(values(x), a)
    timeslice.axpby(2, x, xp.asarray(beta.imag), y)
    b = 2 * a + along_t(beta.imag, site) * b
    assert_array_equal(values(y), b)
    timeslice.caxpby(alpha, x, beta, y)
    assert_array_equal(values(y), along_t(alpha, site) * a + along_t(beta, site) * b)
    assert_array_equal(values(x), a)


def test_a_repeated_call_reads_its_coefficients_anew(device):
    x, factors = field(1, device), np.ones(5)
    a = values(x)
    for _ in range(3):
        factors += np.arange(5)
        timeslice.ax(factors, x)
        a *= along_t(factors)
    assert_array_equal(values(x), a)


@pytest.mark.slow_except("single-site0")
@pytest.mark.parametrize(
    ("precision", "site"),
    [("single", (4, 3)), ("half", (4, 3)), ("quarter", (1, 3)), ("half", (4, 4, 3, 3))],
)
def test_every_precision(device, precision, site):
    x, y = field(1, device, site, precision), field(2, device, site, precision)
    a, b = values(x), values(y)
    assert_allclose(timeslice.c_dot_product(x, y), per_slice(a.conj() * b), rtol=1e-12)
    assert_allclose(timeslice.norm2(x, "x"), per_slice(abs(a) ** 2, "x"), rtol=1e-12)

    alpha, beta = gaussian_integers(3, 2, 5) / 7
    timeslice.caxpby(alpha, x, beta, y)
    expected = along_t(alpha, site) * a + along_t(beta, site) * b
    assert_allclose(
        values(y), expected, rtol=0, atol=1.5 * ROUNDING[precision] * abs(expected).max()
    )


@pytest.mark.parametrize("ls", [(), (2,)])
@pytest.mark.parametrize("precision", ["double", "half"])
@pytest.mark.parametrize("t", [0, 3, 4])
def test_copy_and_swap_move_one_slice_unchanged(device, t, precision, ls):
    x, y = (field(seed, device, precision=precision, ls=ls) for seed in (1, 2))
    flat = field(3, device, precision=precision, lattice=SLICE, ls=ls)
    a, b, c = (np.moveaxis(values(v), len(ls), 0) for v in (x, y, flat))

    timeslice.copy(t, "from_3d", flat, x)
    timeslice.swap(t, x, y)
    timeslice.copy(t, "to_3d", flat, x)

    a[t], b[t], c[0] = b[t].copy(), c[0].copy(), b[t].copy()
    for actual, expected in ((x, a), (y, b), (flat, c)):
        assert_array_equal(np.moveaxis(values(actual), len(ls), 0), expected)


def test_an_odd_slice_changes_the_parity_of_its_sites(device):
    y = field(1, device, subset="even")
    flat = field(2, device, subset="odd", lattice=SLICE)
    timeslice.copy(3, "to_3d", flat, y)
    assert_array_equal(values(flat)[0], values(y)[3])
    with pytest.raises(ValueError, match="even and odd change places"):
        timeslice.copy(2, "to_3d", flat, y)


def test_swapping_a_field_with_itself_changes_nothing(device):
    x = field(1, device)
    before = values(x)
    timeslice.swap(1, x, x)
    assert_array_equal(values(x), before)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, flat: timeslice.norm2(x, "w"), ValueError, "axis is 'w'"),
        (lambda x, flat: timeslice.norm2(x, [0]), ValueError, "axis is"),
        (lambda x, flat: timeslice.norm2(x.data), TypeError, "SpinorField"),
        (lambda x, flat: timeslice.c_dot_product(x, flat), ValueError, "shape"),
        (lambda x, flat: timeslice.c_dot_product(x.even, x.odd, "x"), ValueError, "one subset"),
        (lambda x, flat: timeslice.ax(np.ones(4), x), ValueError, "one value, or 5"),
        (lambda x, flat: timeslice.ax([], x), ValueError, "one value, or 5"),
        (lambda x, flat: timeslice.ax(np.full(5, 1j), x), TypeError, "a is complex"),
        (lambda x, flat: timeslice.caxpby(1, x.to("single"), 2, x), TypeError, "precision"),
        (lambda x, flat: timeslice.copy(0, "in", flat, x), ValueError, "direction is 'in'"),
        (lambda x, flat: timeslice.copy(0, "to_3d", x, flat), ValueError, "time extent of 1"),
        (lambda x, flat: timeslice.copy(5, "from_3d", flat, x), ValueError, "t is 5"),
        (lambda x, flat: timeslice.copy("1", "from_3d", flat, x), TypeError, "t is '1'"),
        (lambda x, flat: timeslice.swap(-1, x, x.copy()), ValueError, "t is -1"),
        (lambda x, flat: timeslice.swap(1.0, x, x.copy()), TypeError, "t is 1.0"),
        (lambda x, flat: timeslice.swap(0, x, flat), ValueError, "shape"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(device, call, error, message):
    x, flat = field(1, device), field(2, device, lattice=SLICE)
    before = bits(x.data), bits(flat.data)
    with pytest.raises(error, match=rf"^timeslice\.\w+: .*{message}"):
        call(x, flat)
    assert (bits(x.data), bits(flat.data)) == before


@pytest.mark.parametrize("site", SITES.values(), ids=SITES)
@pytest.mark.parametrize("precision", ROUNDING)
def test_cpu_and_gpu_give_the_same_bits(cupy, precision, site):
    rng, lattice = np.random.default_rng(1), Lattice((6, 7, 9, 5))
    inputs = rng.normal(size=(2, 5, 9, 7, 6, *site, 2)) @ [1, 1j]
    alpha, beta = rng.normal(size=(2, 5, 2)) @ [1, 1j]

    def outcome(device):
        x, y = (SpinorField.from_numpy(lattice, a, precision, device) for a in inputs)
        timeslice.caxpby(alpha, x, beta, y)
        return bits(y.to_numpy()), [bits(timeslice.c_dot_product(x, y, axis)) for axis in "xyzt"]

    assert outcome("cuda") == outcome("cpu")
