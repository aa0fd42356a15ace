"""Fields of any site shape, on lattices of one to four dimensions, in both orders."""

import pickle

import numpy as np
import pytest
from common import bits, gaussian_integers, host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Lattice, LatticeField, SiteKernel, SpinorField, blas, block, qcd, timeslice

LATTICES = [
    Lattice((7,)),
    Lattice((10,)),
    Lattice((15, 16)),
    Lattice((4, 3)),
    Lattice((4, 3, 5), order="lexicographic"),
    Lattice((3, 2, 5, 3)),
    Lattice((2, 3, 2, 3)),
]
PRECISIONS = ["double", "single", "half", "quarter"]
each_lattice = pytest.mark.parametrize("lattice", LATTICES, ids=repr)

SHIFT = SiteKernel(
    """template <class Out, class In>
    LATRED_INLINE void shift(const Site& site, Out out, In x, double axis, double step) {
      out.store(site, x.load(site.neighbour(int(axis), int(step))));
    }""",
    "shift",
    out="write",
    x="stencil",
    axis="real",
    step="real",
)


def integers(lattice, device, seed=0, site=(2,), ls=None, **options):
    values = gaussian_integers(seed, *[ls] * bool(ls), *lattice.dims[::-1], *site).real
    return LatticeField.from_numpy(lattice, values, device=device, ls=ls, **options), values


def test_the_default_order_follows_the_first_extent():
    assert [lattice.order for lattice in LATTICES[:2]] == ["lexicographic", "even-odd"]
    assert Lattice((4, 4)) != Lattice((4, 4), order="lexicographic")
    for options, message in [
        ({"dims": (3, 4), "order": "even-odd"}, "x extent is 3"),
        ({"dims": (4, 4), "order": "C"}, "order is"),
        ({"dims": (2,) * 5}, "one to four"),
        ({"dims": (4, 4), "grid": (1,)}, "as many"),
    ]:
        with pytest.raises(ValueError, match=message):
            Lattice(**options)
    with pytest.raises(ValueError, match="lexicographic"):
        LatticeField.zeros(Lattice((3, 4))).even  # noqa: B018


@each_lattice
def test_values_and_slices(device, lattice):
    x, a = integers(lattice, device, ls=3)
    assert (x.dtype, x.site_shape, x.ls) == (np.float64, (2,), 3)
    assert_array_equal(pickle.loads(pickle.dumps(x)).to_numpy(), a, strict=True)
    count = len(lattice.dims)
    for axis, place in [*((d, count - d) for d in range(count)), ("t", 1), ("s", 0)]:
        others = tuple(k for k in range(a.ndim) if k != place)
        assert_array_equal(timeslice.norm2(x, axis), (a * a).sum(others))
    (y, b), t = integers(lattice, device, 1, ls=3), lattice.dims[-1] - 1
    timeslice.swap(t, x, y)
    a[:, t] = b[:, t]
    assert_array_equal(x.to_numpy(), a)


def test_an_axis_that_the_lattice_lacks_is_refused():
    x = LatticeField.zeros(Lattice((4, 4)))
    for axis in ("y", 2, "s"):
        with pytest.raises(ValueError, match="axis is"):
            timeslice.norm2(x, axis)


@each_lattice
def test_neighbours(device, lattice):
    x, a = integers(lattice, device, ls=3)
    out, count = x.zeros_like(), len(lattice.dims)
    for axis, place in [*((d, count - d) for d in range(count)), (4, 0)]:
        for step in (1, -1):
            SHIFT(out, x, axis, step)
            assert_array_equal(out.to_numpy(), np.roll(a, -step, place))
    SHIFT(out, x, count if count < 4 else 5, 1)
    assert np.isnan(out.to_numpy()).all()


def test_stencils_of_one_parity(device):
    x, a = integers(Lattice((16, 16)), device, ls=2)
    out = x.zeros_like()
    SHIFT(out.odd, x.even, 0, 1), SHIFT(out.even, x.even, 4, 1)
    is_odd = (np.indices((16, 16)).sum(0) % 2)[..., None]
    assert_array_equal(out.to_numpy(), np.where(is_odd, np.roll(a, -1, 2), np.roll(a, -1, 0)))
    SHIFT(out.even, x.even, 0, 1)
    assert np.isnan(host(out.even.data)).all()
    thin, _ = integers(Lattice((16, 1, 1, 16)), device)
    with pytest.raises(ValueError, match=r"\(16, 1, 1, 16\).*odd"):
        SHIFT(thin.zeros_like().odd, thin.even, 0, 1)


def test_a_site_kernel_knows_the_fifth_coordinate(device):
    source = """template <class Out> LATRED_INLINE void mark(const Site& site, Out out) {
      out.store(site, {{Real(site.coordinate(4)), Real(site.extent(4))}});
    }"""
    x = LatticeField.zeros(Lattice((2, 3)), 2, True, device=device, ls=3)
    SiteKernel(source, "mark", out="write")(x)
    assert_array_equal(x.to_numpy().reshape(3, 6, 2), [[[s, 3]] * 6 for s in range(3)])


def test_an_array_in_the_usual_order_is_a_field_without_a_copy(xp):
    array = xp.ones((5, 4, 3), np.float32)
    x = LatticeField(Lattice((4, 5), order="lexicographic"), array)
    timeslice.ax(np.arange(5), x)
    assert_array_equal(host(array)[:, 1, 2], np.arange(5))


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "half"])
def test_both_orders_give_the_same_bits(device, precision):
    def outcome(order):
        lattice = Lattice((4, 3, 2, 5), order=order)
        x, y = (SpinorField.random(lattice, seed, precision, device) for seed in (1, 2))
        qcd.Wilson(qcd.weak_field(lattice, 1, device), 0.1)(y, x)
        sums = blas.heavy_quark_residual_norm(x, y), block.c_dot_product([x, y], [y])
        return list(map(bits, (y.to_numpy(), *sums, timeslice.c_dot_product(x, y, "x"))))

    assert outcome("even-odd") == outcome("lexicographic")


def test_real_noise(device):
    lattice = Lattice((315, 317))
    kinds = ("gaussian", "uniform", "z2")
    gaussian, uniform, z2 = (
        LatticeField.random(lattice, 1, 2, True, device=device, noise=kind).to_numpy()
        for kind in kinds
    )
    assert_allclose([np.mean(gaussian**n) for n in (1, 2, 4)], [0, 1, 3], atol=0.01, rtol=0.02)
    assert_allclose([uniform.min(), uniform.max(), uniform.var()], [-1, 1, 1 / 3], atol=0.01)
    assert np.unique(z2).tolist() == [-1, 1]
    with pytest.raises(ValueError, match="z4"):
        LatticeField.random(lattice, 1, real=True, noise="z4")


@pytest.mark.slow_except("lexicographic-double")
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("order", ["even-odd", "lexicographic"])
def test_slices_of_a_fifth_dimension_are_views(device, precision, order):
    x, _ = integers(Lattice((4, 3), order=order), device, site=(3,), ls=3, precision=precision)
    a = x.to_numpy()
    assert (len(x.s), x.s[-1].ls) == (3, None)
    assert_array_equal([part.to_numpy() for part in x.s], a)
    assert_array_equal(pickle.loads(pickle.dumps(x.s[1])).to_numpy(), a[1])
    assert block.re_dot_product(x.s[1], x.s[1])[0, 0] == pytest.approx((a[1] ** 2).sum())
    x.s[0] = x.s[2]
    x.s[1] *= 2
    assert_allclose(x.to_numpy(), [a[2], 2 * a[1], a[2]], rtol=3e-7)
    if order == "even-odd":
        x.s[2].odd = 0
        assert blas.norm2(x.odd.s[2]) == 0 < blas.norm2(x.even.s[2]) == blas.norm2(x.s[2])
    with pytest.raises(IndexError):
        x.s[3]


@each_lattice
def test_point_sources(device, lattice):
    site = (*(extent - 1 for extent in lattice.dims), 1)
    x = LatticeField.point_source(lattice, site, (1,), 2, True, device=device, ls=3)
    assert np.argwhere(x.to_numpy()).tolist() == [[*site[::-1], 1]]
    assert blas.norm2(LatticeField.point_source(lattice, device=device)) == 1
    assert SpinorField.point_source(lattice, device=device, ls=2).to_numpy().flat[0] == 1


def test_axes_that_could_be_read_two_ways():
    lattice, links = Lattice((4, 4, 4, 4)), np.ones((4, 4, 4, 4, 4, 3, 3))
    with pytest.raises(ValueError, match=r"ls=4 or site_shape=\(4, 3, 3\)"):
        SpinorField.from_numpy(lattice, links)
    assert SpinorField.from_numpy(lattice, links, site_shape=(4, 3, 3)).ls is None
    assert SpinorField.from_numpy(lattice, links, ls=4).site_shape == (3, 3)
    assert LatticeField.from_numpy(lattice, links).site_shape == (4, 3, 3)
    with pytest.raises(ValueError, match="shape"):
        SpinorField.from_numpy(lattice, links, site_shape=(4, 3))


@pytest.mark.parametrize(
    ("dims", "shape", "ls", "site"),
    [
        ((4, 4), (4, 4, 3), None, (1, 3)),
        ((4, 4), (4, 4, 4, 3), None, (4, 3)),
        ((4, 4), (4, 4, 4, 4, 3, 3), None, (4, 4, 3, 3)),
        ((4, 4), (5, 4, 4, 4, 3), 5, (4, 3)),
        ((4, 6), (6, 4, 6, 3), None, (6, 3)),
    ],
)
def test_a_shape_with_one_usual_reading_is_taken(dims, shape, ls, site):
    x = SpinorField.from_numpy(Lattice(dims), np.ones(shape))
    assert (x.ls, x.site_shape) == (ls, site)


@pytest.mark.parametrize("site", [(6,), (6, 3), (6, 4, 3), (6, 4, 3, 3), (6, 4, 4, 3, 3)])
def test_a_first_axis_that_could_be_t_or_s_is_refused(site):
    with pytest.raises(ValueError, match="could be t or a fifth"):
        SpinorField.from_numpy(Lattice((6, 6)), np.ones((6, 6, *site)))


def test_values_are_not_scrambled_or_cut_on_their_way_in(device):
    x, a = integers(Lattice((2, 2)), device)
    with pytest.raises(TypeError, match="to_numpy"):
        LatticeField.from_numpy(x.lattice, x)
    with pytest.raises(TypeError, match="complex"):
        x.data = 1j
    assert_array_equal(x.to_numpy(), a)


def test_a_solver_keeps_the_order_of_to_numpy(device):
    b, values = integers(Lattice((4, 3)), device)
    diagonal = np.arange(1.0, 25)
    x = latred.solvers.cg(np.diag(diagonal), b, rtol=1e-12).x
    assert_allclose(x.to_numpy().ravel(), values.ravel() / diagonal, atol=1e-10)


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "single", "half"])
def test_a_number_or_the_array_of_one_site_goes_to_every_site(device, xp, precision):
    U = LatticeField.zeros(Lattice((4, 3)), (2, 3, 3), precision=precision, device=device)
    U[...] = np.eye(3, dtype=int)
    U.odd += xp.arange(3.0)
    U -= 1j
    found = np.ones((2, 1, 1)) - (U + 2)
    expected = np.broadcast_to(1j - 1 - np.eye(3), (3, 4, 2, 3, 3)).copy()
    expected[np.indices((3, 4)).sum(0) % 2 == 1] -= np.arange(3)
    assert found.precision == precision
    assert_allclose(found.to_numpy(), expected, atol=1e-3 * (precision == "half"))


def test_what_needs_a_fusion_says_so():
    x = LatticeField.zeros(Lattice((4,)), (2, 2), real=True, device="cpu")
    for line in (lambda: x @ x, lambda: x**2, lambda: 1 / x, lambda: x.conj(), lambda: x.mean()):
        with pytest.raises((TypeError, AttributeError), match=r"Use latred\.fused"):
            line()
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        x[...] = np.ones(3)
    with pytest.raises(TypeError, match="complex"):
        x += 1j
    assert not x.to_numpy().any()
