"""Operations over slices, with and without momenta, against NumPy's sums and FFT."""

import itertools
from decimal import Decimal, localcontext

import numpy as np
import pytest
from common import bits, captured, gaussian_integers, host, integer_fields, wide

import latred
from latred import Lattice, LatticeField, Slices, blas, block, timeslice

LATTICE = Lattice((4, 6, 3, 5))
QUARTERS = [(0, 0, 0), (1, 0, 0), (-1, 3, 0), (2, -3, 3)]  # whose phases are ±1 and ±i


@latred.fused
def spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


@latred.fused
def mixed(a: latred.Real, x, y):
    y[:2] += a * x[2:]
    return blas.norm2(y), latred.sum(y[:, 0] * latred.coordinate(0)), latred.sum(x[0].real)


def fields(device, count=2, lattice=LATTICE, **kind):
    return integer_fields(device, count, lattice, **kind)


def by_slice(terms, like, axis, momenta=None):
    """Site terms, in the order of to_numpy(), summed over slices by NumPy's FFT."""
    dims, fifth = like.lattice.dims, like.ls is not None
    terms = terms if fifth else terms[None]
    terms = terms.transpose(*range(len(dims), -1, -1), *range(len(dims) + 1, terms.ndim))
    number = len(dims) if axis == "s" else like.lattice.axes.index(axis)
    terms = np.moveaxis(terms if axis == "s" else terms.sum(len(dims)), number, 0)
    others = tuple(range(1, len(dims) + (axis == "s")))
    if momenta is None:
        return terms.sum(others)
    spectrum = np.fft.fftn(terms, axes=others) if others else terms
    sizes = terms.shape[1 : 1 + len(others)]
    return np.array([spectrum[(slice(None), *np.mod(p, sizes).astype(int))] for p in momenta])


def pairs(x, y):
    return np.einsum("...ac,...bc->...ab", wide(x).conj(), wide(y))


CASES = {
    "t": ("t", {}),
    "x": ("x", {}),
    "x, odd sites": ("x", {"subset": "odd"}),
    "y, even sites": ("y", {"subset": "even"}),
    "z, lexicographic": ("z", {"lattice": Lattice((3, 6, 3, 5))}),
    "s": ("s", {"ls": 3}),
    "t with s": ("t", {"ls": 2}),
    "two axes": ("t", {"lattice": Lattice((70, 3))}),
    "one axis": ("t", {"lattice": Lattice((6,))}),
    "long slices": ("t", {"lattice": Lattice((12, 10, 14, 2))}),
}


def some_momenta(like, axis, count):
    return np.random.default_rng(1).integers(
        -9, 10, (count, len(like.lattice.dims) - (axis != "s"))
    )


@pytest.mark.slow_except("z, lexicographic")
@pytest.mark.parametrize("case", CASES)
def test_spin_pairs_agree_with_the_fft(device, case):
    axis, sites = CASES[case]
    x, y = fields(device, **sites)
    np.testing.assert_array_equal(
        spin_pairs.over(Slices(axis))(x, y), by_slice(pairs(x, y), x, axis)
    )
    for count in (1, 3, 37):
        momenta = some_momenta(x, axis, count)
        found = spin_pairs.over(Slices(axis, momenta))(x, y)
        np.testing.assert_allclose(found, by_slice(pairs(x, y), x, axis, momenta), atol=1e-9)
        on_cpu = spin_pairs.over(Slices(axis, momenta))(x.to(device="cpu"), y.to(device="cpu"))
        assert bits(found) == bits(on_cpu)


@pytest.mark.parametrize("case", CASES)
def test_block_products_agree_with_the_fft(device, case):
    axis, sites = CASES[case]
    xs = fields(device, 5, **sites)
    terms = np.einsum("i...ac,j...ac->...ij", np.conj([*map(wide, xs)]), [*map(wide, xs[:2])])
    for momenta in (None, some_momenta(xs[0], axis, 3)):
        product = block.c_dot_product.over(Slices(axis, momenta))
        found = product(xs, xs[:2])
        np.testing.assert_allclose(found, by_slice(terms, xs[0], axis, momenta), atol=1e-9)
        on_cpu = [x.to(device="cpu") for x in xs]
        assert bits(found) == bits(product(on_cpu, on_cpu[:2]))


@pytest.mark.slow_except("site0-single-34")
@pytest.mark.parametrize(
    ("site", "precision", "count"), [((4, 3), "single", 34), ((3,), "double", 3), ((4,), "half", 3)]
)
def test_real_and_hermitian_products_with_momenta(device, site, precision, count):
    xs = fields(device, count + 1, site=site, precision=precision, subset="odd")
    values = np.array([wide(x).reshape(*LATTICE.dims[::-1], -1) for x in xs])
    terms = np.einsum("i...c,j...c->...ij", values[1:].conj(), values[:-1])
    mirrored = np.triu(terms) + np.triu(terms, 1).conj().mT
    momenta = [(1, 2, 0), (0, -1, 3)]
    for product, expected in ((block.re_dot_product, terms.real), (block.h_dot_product, mirrored)):
        found = product.over(Slices("x", momenta))(xs[1:], xs[:-1])
        np.testing.assert_allclose(found, by_slice(expected, xs[0], "x", momenta), atol=1e-8)


@pytest.mark.slow_except("single")
@pytest.mark.parametrize("precision", ["double", "single", "half"])
def test_a_fusion_stores_once_and_has_several_results(device, precision):
    x, y = fields(device, precision=precision)
    new = wide(y)
    new[..., :2, :] += 2 * wide(x)[..., 2:, :]
    terms = (abs(new) ** 2).sum((-1, -2)), new[..., 0] * np.arange(4)[:, None], wide(x)[..., 0, :]
    for momenta in (None, QUARTERS * 9):
        found = mixed.over(Slices("t", momenta))(2, x, target := y.copy())
        for result, term in zip(found, (*terms[:2], terms[2].real), strict=True):
            expected = by_slice(term, x, "t", momenta)
            np.testing.assert_allclose(result, expected, atol=1e-2 * (precision == "half") + 1e-9)
        np.testing.assert_allclose(wide(target), new, atol=1e-3 * (precision == "half"))


def test_a_site_with_many_sums(device):
    (x,) = fields(device, 1, site=(19,))
    found = latred.sum.over(Slices("t", QUARTERS))(x)
    np.testing.assert_array_equal(found, by_slice(wide(x), x, "t", QUARTERS).round())


def test_phases_are_correctly_rounded_and_exact_at_quarter_turns(device):
    source = LatticeField.point_source(Lattice((24, 24, 1)), (1, 1, 0), device=device)
    found = latred.sum.over(Slices("t", [(1, k - 1) for k in range(24)]))(source)[:, 0]
    with localcontext(prec=40):
        two, three, six = (Decimal(n).sqrt() for n in (2, 3, 6))
        quarter = [*map(float, (1, (six + two) / 4, three / 2, two / 2, 0.5, (six - two) / 4, 0))]
    expected = [
        complex(quarter[k], -quarter[6 - k]) * (-1j) ** q for q in range(4) for k in range(6)
    ]
    assert found.tolist() == expected


def test_sums_with_momenta_keep_what_cancels(device):
    values = np.zeros((3, 4, 300))
    values[0, 0, [0, 299]], values[0, 2, [150, 7]] = (1e20, 3), (1e20, 1)
    values[1, 1, 5] = np.inf
    values[2, :3, 200], values[2, 3, 9] = (1.5e308, 1e308, 1e308), 1e290
    field = LatticeField.from_numpy(Lattice((300, 4, 3)), values, device=device)
    found = latred.sum.over(Slices("t", [(0, 1), (0, 3)]))(field)
    assert found[:, 0].tolist() == [2, 2]
    assert np.isnan(found[:, 1]).all()
    assert found[:, 2].tolist() == [complex(1.5e308 - 1e308, sign * 1e308) for sign in (-1, 1)]


def test_built_in_sums_take_momenta(device):
    x, y = fields(device)
    over = Slices("t", QUARTERS)
    size, other = ((abs(wide(f)) ** 2).sum((-1, -2)) for f in (x, y))
    expected = size, other, other / size / 72
    for found, terms in zip(blas.heavy_quark_residual_norm.over(over)(x, y), expected, strict=True):
        assert found.dtype == complex
        np.testing.assert_allclose(found, by_slice(terms, x, "t", QUARTERS), atol=1e-9)
    np.testing.assert_array_equal(blas.norm2.over(over)(x)[0], timeslice.norm2(x))


def test_maxima_and_roots_have_one_result_a_slice(device):
    (x,) = fields(device, 1)
    reals = wide(x).view(float).reshape(5, -1)
    np.testing.assert_array_equal(blas.max_abs.over(Slices())(x), abs(reals).max(1))
    np.testing.assert_array_equal(blas.norm.over(Slices())(x), np.sqrt((reals**2).sum(1)))


@pytest.mark.parametrize("momenta", [None, QUARTERS])
@pytest.mark.parametrize("shape", [(), (3,), (3, 5)])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_batch_has_a_coefficient_for_each_member_or_part(device, xp, momenta, shape, on_device):
    x, *ys = fields(device, 4)
    a = gaussian_integers(9, *shape) if shape else np.array(2 - 1j)
    table = np.broadcast_to(a.reshape(shape + (1,) * (2 - len(shape))), (3, 5))
    new = [wide(y) + row.reshape(5, *[1] * 5) * wide(x) for y, row in zip(ys, table, strict=True)]
    given = xp.asarray(a) if on_device else a
    given = latred.as_field(given) if on_device and shape else given
    found = blas.caxpy_norm.over(Slices("t", momenta))(given, x, ys)
    expected = [by_slice((abs(y) ** 2).sum((-1, -2)), x, "t", momenta) for y in new]
    np.testing.assert_array_equal(found, np.round(expected))
    np.testing.assert_array_equal([*map(wide, ys)], new)


def test_out_and_a_prepared_call(device, xp):
    x, y = fields(device)
    over, out = spin_pairs.over(Slices("t", QUARTERS)), xp.zeros((4, 5, 4, 4), complex)
    assert over(x, y, out=out) is out
    np.testing.assert_array_equal(host(out), by_slice(pairs(x, y), x, "t", QUARTERS).round())
    assert bits(over.reduce_arg(x, y).launch()) == bits(out)
    assert over is spin_pairs.over(Slices("t", np.array(QUARTERS)))


def test_momenta_in_a_captured_graph(cupy):
    x, y = fields("cuda")
    over, out = spin_pairs.over(Slices("t", QUARTERS)), cupy.zeros((4, 5, 4, 4), complex)
    replay = captured(cupy, lambda: over(x, y, out=out))
    blas.ax(2, y)
    replay()
    np.testing.assert_array_equal(host(out), by_slice(pairs(x, y), x, "t", QUARTERS).round())


def test_all_momenta_are_the_whole_transform(device):
    (x,) = fields(device, 1, site=())
    momenta = [p[::-1] for p in itertools.product(range(3), range(6), range(4))]
    found = latred.sum.over(Slices("t", momenta))(x)
    expected = np.fft.fftn(wide(x), axes=(1, 2, 3)).reshape(5, -1).T
    np.testing.assert_allclose(found, expected, atol=1e-11)


REFUSED = {
    "components": lambda x, y: blas.axpy_norm.over(Slices("t", [(1, 0)]))(1, x, y),
    "only with sums": lambda x, y: blas.axpy.over(Slices("t", QUARTERS))(1, x, y),
    "a maximum": lambda x, y: blas.max_abs.over(Slices("t", QUARTERS))(x),
    "a root": lambda x, y: blas.norm.over(Slices("t", QUARTERS))(x),
    "one subset": lambda x, y: blas.axpy_norm.over(Slices("t", QUARTERS))(1, x.even, y.odd),
    "Pass one value, or 5": lambda x, y: blas.axpy.over(Slices())([1, 2], x, y),
    r"or 2, or an array of shape \(2, 5\)": lambda x, y: blas.ax.over(Slices())([1] * 5, [x, y]),
    "plain array": lambda x, y: block.c_dot_product.over(Slices())(x.data, y.data),
    "Pass a Slices": lambda x, y: blas.norm2.over("t"),
    "not whole": lambda x, y: Slices("t", [(0.5, 0, 0)]),
    "differ in length": lambda x, y: Slices("t", [(0, 0, 0), (1, 0)]),
    "list of tuples": lambda x, y: Slices("t", (1, 0, 0)),
    "axis is 'w'": lambda x, y: Slices("w"),
    "fifth dimension": lambda x, y: blas.norm2.over(Slices("s"))(x),
    "no region of its own": lambda x, y: latred.fused(lambda v: blas.norm2.over(Slices())(v))(x),
    "site shape": lambda x, y: blas.c_dot_product.over(Slices("t", QUARTERS))(
        x, LatticeField.zeros(LATTICE, 3, device="cpu")
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_is_refused_before_any_write(cause):
    x, y = fields("cpu")
    before = bits(y.data)
    with pytest.raises((TypeError, ValueError), match=cause):
        REFUSED[cause](x, y)
    assert bits(y.data) == before
