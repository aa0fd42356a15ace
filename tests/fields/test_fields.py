"""Layout, parities, operators, sources and pickles of fields."""

import copy
import pickle

import numpy as np
import pytest
from blas_reference import PRECISIONS, SITE_SHAPES, decoded, integers, n2, stored
from common import host
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Lattice, SpinorField, blas

LATTICE = Lattice((4, 3, 2, 5))
SITES = (5, 2, 3, 4)


def staggered(seed, device, precision="double"):
    values = integers(np.random.default_rng(seed), (*SITES, 1, 3))
    return SpinorField.from_numpy(LATTICE, values, precision, device), values


@pytest.mark.parametrize("site", [*SITE_SHAPES, (4, 4, 3, 3)])
@pytest.mark.parametrize("fifth", [(), (3,)])
def test_data_is_in_even_odd_order(device, site, fifth):
    values = integers(np.random.default_rng(0), (*fifth, *SITES, *site))
    field = SpinorField.from_numpy(LATTICE, values, device=device)
    data, slices = host(field.data), (slice(None),) * len(fifth)
    assert data.shape == (2, *fifth, 5, 2, 3, 2, *site)
    for p, t, z, y, h in np.ndindex(2, 5, 2, 3, 2):
        x = 2 * h + (p + t + z + y) % 2
        assert_array_equal(data[p, *slices, t, z, y, h], values[*slices, t, z, y, x])
    assert_array_equal(field.to_numpy(), values)
    assert (field.spin, field.color, field.sites) == (site[0], site[-1], 120 * np.prod(fifth))


@pytest.mark.parametrize("dtype", [">c16", "<c8", ">f4", "i2"])
def test_from_numpy_takes_any_numbers_in_any_layout(device, dtype):
    values = np.arange(360).reshape(*SITES, 3)
    field = SpinorField.from_numpy(LATTICE, values.astype(dtype, order="F"), "single", device)
    assert_array_equal(field.to_numpy(), values[..., None, :].astype(np.complex64), strict=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_parities_are_views(device, precision):
    x, _ = staggered(1, device, precision)
    before, odd = x.to_numpy(), np.indices(SITES).sum(axis=0)[..., None, None] % 2
    assert_array_equal(x.odd.to_numpy(), before * odd)
    assert_array_equal(x.even.to_numpy(), before * (1 - odd))
    blas.copy(x.even, x.odd)
    assert_array_equal(decoded(x)[0], decoded(x)[1])
    x.even = 0
    assert_array_equal(x.to_numpy(), before * odd)


def test_a_field_of_one_parity(device):
    x, values = staggered(2, device)
    odd = SpinorField.from_numpy(LATTICE, values, device=device, subset="odd")
    assert stored(odd) == stored(x.odd)
    assert odd.odd is odd
    with pytest.raises(ValueError, match="only its odd"):
        _ = odd.even


def test_data_is_live_and_copies_are_not(device):
    x, values = staggered(3, device)
    copies = [x.copy(), x.to(), copy.copy(x), copy.deepcopy(x)]
    wrapped, exported = SpinorField(LATTICE, x.data), x.to_numpy()
    x.data *= 2
    assert blas.norm2(wrapped) == blas.norm2(x) == 4 * n2(values)
    x.data = [1, 2, 3]
    assert blas.norm2(x) == 120 * 14
    for other in [exported, *(field.to_numpy() for field in copies)]:
        assert_array_equal(other, values)


def test_operators(device, xp):
    (x, u), (y, v) = staggered(4, device), staggered(5, device)
    cases = [
        (x + y, u + v),
        (x - y, u - v),
        (-x, -u),
        (+x, u),
        (2 * x, 2 * u),
        (x * 1j, u * 1j),
        (np.float64(3) * x, 3 * u),
        (np.complex64(2j) * x, 2j * u),
        (xp.array(3.0) * x, 3 * u),
        (x / 4, u / 4),
        (x / 2j, u / 2j),
        (y.data - x, v - u),
        (x + y.data, u + v),
    ]
    for result, expected in cases:
        assert (type(result), result.lattice, result.device) == (SpinorField, LATTICE, device)
        assert_array_equal(result.to_numpy(), expected)
    assert_array_equal(x.to_numpy(), u)


def test_operators_in_place(device):
    (x, u), (y, v) = staggered(6, device), staggered(7, device)
    view = latred.as_field(y.data)
    y += x
    y *= 3j
    y -= x
    y /= 2
    y[...] += x
    assert_array_equal(y.to_numpy(), ((v + u) * 3j - u) / 2 + u)
    y.odd += x.even
    assert_array_equal(view.to_numpy(), host(y.data))
    y[...] = 2 + 1j
    assert (view.to_numpy() == 2 + 1j).all()


def test_numpy_treats_a_field_as_its_data():
    x, _ = staggered(8, "cpu")
    array = alias = np.ones(x.shape, complex)
    array += x
    assert array is alias
    assert_array_equal(array, 1 + x.data)
    assert_array_equal(np.abs(x), np.abs(x.data))
    np.negative(array, out=x)
    assert_array_equal(x.data, -array)


def test_a_sum_takes_the_higher_precision(device):
    (x, _), (y, v) = staggered(9, device, "half"), staggered(10, device)
    assert (x + y).precision == "double"
    assert_array_equal((x + y).to_numpy(), x.to_numpy() + v)
    assert (2 * x).precision == "half"


def test_zeros_like(device):
    x = SpinorField.random(LATTICE, 1, device=device, spin=1, subset="odd", ls=2)
    for zeros, precision in ((latred.zeros_like(x), "double"), (x.zeros_like("half"), "half")):
        assert (zeros.shape, zeros.subset, zeros.ls) == (x.shape, "odd", 2)
        assert (zeros.precision, zeros.device) == (precision, device)
        assert not decoded(zeros).any()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("site", [(0, 0, 0, 0), (3, 1, 0, 3), (1, 2, 1, 4)])
def test_a_point_source(device, precision, site):
    source = SpinorField.point_source(LATTICE, site, (0, 2), precision, device, spin=1)
    expected = np.zeros((*SITES, 1, 3))
    expected[*site[::-1], 0, 2] = 1
    assert_allclose(source.to_numpy(), expected, rtol=1e-7)


def test_repr_is_short(device):
    x = SpinorField.zeros(LATTICE, "half", device, ls=8)
    assert repr(x.odd) == f"SpinorField(4×3×2×5×8, 4×3, odd, half, {device})"
    assert repr(latred.as_field(np.ones((9, 2), "f4"))) == "Field(shape=(9, 2), single, cpu)"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_pickle_keeps_every_bit(device, precision):
    x, _ = staggered(11, device, precision)
    for field in (x, x.odd):
        restored = pickle.loads(pickle.dumps(field))
        assert (repr(restored), restored.lattice) == (repr(field), LATTICE)
        assert stored(restored) == stored(field)
        restored[...] = 0
        assert decoded(field).any()


def test_a_pickle_of_a_view_holds_only_its_values():
    parent = np.arange(60000.0).astype(">f8").reshape(-1, 3)
    pickled = pickle.dumps(latred.as_field(parent[::5000], site_shape=3))
    restored = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert restored.site_shape == (3,)
    assert_array_equal(restored.data, parent[::5000])


def test_a_pickle_that_does_not_state_its_rank_loads():
    x, _ = staggered(12, "cpu")
    restore, (kind, state) = x.__reduce__()
    del state["place"]
    assert stored(restore(kind, state)) == stored(x)


def test_pickles_from_a_missing_gpu_and_from_a_later_version():
    x, _ = staggered(12, "cpu", "half")
    restore, (kind, state) = x.__reduce__()
    moved = restore(kind, state | {"device": "cuda:99"})
    assert (moved.device, stored(moved)) == ("cpu", stored(x))
    with pytest.raises(ValueError, match="later latred"):
        restore(kind, state | {"version": state["version"] + 1})


@pytest.mark.parametrize("precision", ["double", "half"])
def test_zeros_like_on_another_subset(device, precision):
    full = SpinorField.random(Lattice((4, 2, 2, 2)), 1, precision, device, spin=1, ls=3)
    for subset, model in (("odd", full.odd), ("full", full)):
        zeros = full.even.zeros_like(subset=subset)
        assert (repr(zeros), zeros.shape) == (repr(model), model.shape)
        assert not zeros.to_numpy().any()
