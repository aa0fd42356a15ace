"""NumPy on a field gives what it gives on the lattice's own axes, or is refused."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.special
from children import python
from common import gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

from latred import Lattice, LatticeField, blas

LATTICE = Lattice((4, 4))
LEXICOGRAPHIC = Lattice((4, 4), order="lexicographic")
MATRIX = np.arange(9.0).reshape(3, 3)
WAYS_OUT = r"\.to_numpy\(\).*\.data"


def fields(device="cpu", lattice=LATTICE, site=(3, 3)):
    arrays = [gaussian_integers(seed, *lattice.dims[::-1], *site) + 0.5 for seed in (1, 2)]
    return [LatticeField.from_numpy(lattice, a, device=device) for a in arrays], arrays


SITE_BY_SITE = [
    lambda x, y: np.multiply(x, np.abs(y)),
    lambda x, y: scipy.special.erf(np.real(x)),
    lambda x, y: np.where(np.real(x) > 0, x, y),
    lambda x, y: np.multiply(x, MATRIX),
    lambda x, y: np.multiply(x, np.arange(4).reshape(4, 1, 1, 1)),
    lambda x, y: np.multiply.outer(x, [1, 2]),
    lambda x, y: np.sum(x, -1),
    lambda x, y: np.mean(x, axis=(-2, -1), keepdims=True),
    lambda x, y: np.average(x, -1, [1, 2, 3]),
    lambda x, y: np.linalg.norm(x, 1, (-2, -1)),
    lambda x, y: np.add.accumulate(x, -2),
    lambda x, y: np.add.reduceat(x, [0, 2], axis=-1),
    lambda x, y: np.roll(x, 1, -1),
    lambda x, y: np.diff(x),
    lambda x, y: np.take(x, [2, 0], axis=-2),
    lambda x, y: np.trace(x, axis1=-2, axis2=-1),
    lambda x, y: np.fft.fft(x, axis=-1),
    lambda x, y: np.matmul(x, y),
    lambda x, y: MATRIX @ x,
    lambda x, y: np.vecdot(x, y),
    lambda x, y: np.dot(x, MATRIX),
    lambda x, y: np.linalg.det(x),
    lambda x, y: np.einsum("...ab,bc,...cd->...ad", x, MATRIX, y),
    lambda x, y: np.concatenate([x, y], -1),
    lambda x, y: np.stack([x, y], -1),
    lambda x, y: np.stack([x, y])[1],
    lambda x, y: np.cross(x, y),
    lambda x, y: np.linalg.vecdot(x, y),
    lambda x, y: np.transpose(x, (*range(np.ndim(x) - 2), -1, -2)),
    lambda x, y: np.cumulative_sum(x, axis=-1),
    lambda x, y: np.partition(x, 1),
    lambda x, y: np.sort(x),
    lambda x, y: np.real_if_close(x),
    lambda x, y: np.polyval([1, 2], x),
    lambda x, y: np.isin(x, [0.5, 1.5]),
    lambda x, y: scipy.linalg.det(x),
    lambda x, y: scipy.linalg.expm(x),
    lambda x, y: np.stack([x, y], axis=-3),
]


@pytest.mark.parametrize("call", SITE_BY_SITE)
def test_work_within_sites_is_left_to_numpy(device, call):
    given, arrays = fields(device)
    expected = LatticeField.from_numpy(LATTICE, call(*arrays), device="cpu").data
    assert_allclose(call(*given), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: np.sum(x),
        lambda x, y: np.mean(x, tuple(range(np.ndim(x) - 2))),
        lambda x, y: np.add.reduce(x, None),
        lambda x, y: np.linalg.norm(x),
        lambda x, y: np.vdot(x, y),
        lambda x, y: np.count_nonzero(x),
        lambda x, y: np.unique(x),
        lambda x, y: np.sort(x, None),
        lambda x, y: scipy.linalg.norm(x),
        lambda x, y: np.allclose(x, y),
        lambda x, y: np.array_equal(x, x),
        lambda x, y: np.array_equal([x], [x]),
    ],
)
def test_reductions_of_the_whole_lattice_are_left_to_numpy(device, call):
    given, arrays = fields(device)
    assert_allclose(call(*given), call(*arrays), rtol=1e-13)


ALONG_THE_LATTICE = [
    lambda x: np.roll(x, 1, axis=0),
    lambda x: np.roll(x, 1),
    lambda x: np.roll(x, 1, (0, 1)),
    lambda x: np.flip(x, -3),
    lambda x: np.fft.fft2(x),
    lambda x: np.fft.fftn(x),
    lambda x: np.sum(x, 1),
    lambda x: np.sum(a=x, axis=(0, -1)),
    lambda x: np.cumsum(x),
    lambda x: np.argmax(x),
    lambda x: np.unique(x, return_index=True),
    lambda x: np.trace(x),
    lambda x: np.ravel(x),
    lambda x: np.reshape(x, (4, 4, 9)),
    lambda x: np.transpose(x),
    lambda x: np.transpose(x, (1, 0, *range(2, np.ndim(x)))),
    lambda x: np.sort(x, 0),
    lambda x: np.linalg.vecdot(x, x, axis=0),
    lambda x: scipy.linalg.norm(x, axis=0),
    lambda x: np.where(x),
    lambda x: np.einsum("t...->t...", x),
    lambda x: np.einsum("...xab->...ab", x),
    lambda x: np.einsum(x, [0, ...], [0, ...]),
    lambda x: np.tensordot(np.ones(len(np.asarray(x))), x, 1),
    lambda x: np.dot(x, x),
    lambda x: np.vdot(x, x.to_numpy().ravel()),
    lambda x: np.add.reduce(x),
    lambda x: np.add.accumulate(x),
    lambda x: np.add.reduceat(x, [0, 1]),
    lambda x: np.add.outer(x, x),
    lambda x: np.add.at(x, 0, 1),
    lambda x: np.vecdot(x, x, axis=0),
    lambda x: np.concatenate([x, x]),
    lambda x: np.stack([x, x], 1),
    lambda x: np.block([[x], [x]]),
    lambda x: np.roll([x, x], 1, 1),
    lambda x: np.multiply(x, x.to_numpy()),
    lambda x: np.allclose(x.to_numpy(), x),
    lambda x: np.array_equal(x, x.to_numpy()),
    lambda x: scipy.fft.fftn(x),
    lambda x: scipy.ndimage.laplace(x),
]


@pytest.mark.parametrize("call", ALONG_THE_LATTICE)
def test_work_along_the_lattice_is_refused_in_even_odd_order_alone(device, call):
    (x, _), (a, _) = fields(device)
    for field in (x, x.odd):
        with pytest.raises(TypeError, match=WAYS_OUT):
            call(field)
    assert_array_equal(x.to_numpy(), a)
    call(fields(lattice=LEXICOGRAPHIC)[0][0])


@pytest.mark.parametrize(
    "call", [np.diff, np.sort, np.linalg.det, scipy.linalg.det, lambda x: np.ones(4) @ x]
)
def test_the_last_axes_of_a_scalar_field_are_the_lattices(call):
    with pytest.raises(TypeError, match=WAYS_OUT):
        call(fields(site=())[0][0])


def test_broadcasting_must_not_mistake_an_axis():
    (thin, _), (natural, _) = fields(lattice=Lattice((2, 2)), site=())
    (x, _), (vector, _) = fields()[0], fields(site=(2,))[0]
    scalar = fields(site=())[0][0]
    for pair in (thin, natural), (scalar, np.ones(2)), (x, np.ones((2, 1, 1, 1, 1))):
        with pytest.raises(TypeError, match=WAYS_OUT):
            np.multiply(*pair)
    with pytest.raises(TypeError, match=WAYS_OUT):
        np.multiply(vector, scalar)
    with pytest.raises(TypeError, match=WAYS_OUT):
        np.negative(np.ones(2), out=scalar)


@pytest.mark.parametrize("call", [np.add, np.multiply, np.vdot, np.allclose])
def test_fields_on_different_sites_are_not_paired(call):
    (x, _), _ = fields()
    narrow = fields(lattice=Lattice((2, 4), order="lexicographic"))[0][0]
    for other in (x.odd, narrow):
        with pytest.raises(ValueError, match=WAYS_OUT):
            call(x.even, other)
    with pytest.raises(ValueError, match="different sites"):
        np.negative(x.even, out=x.odd)


def test_a_field_is_not_indexed_or_iterated():
    (x, _), _ = fields()
    for call in (list, sum, lambda x: x[0], lambda x: x[..., 0], lambda x: 1 in x):
        with pytest.raises(TypeError, match=WAYS_OUT):
            call(x)


def test_a_field_still_exports_its_data():
    (x, _), _ = fields()
    for array in (np.asarray(x), np.from_dlpack(x), np.require(x), np.array([x])[0]):
        assert_array_equal(array, x.data)
    assert_array_equal(x, x.data)


def test_two_parities_are_paired_only_in_place(device):
    (x, y), _ = fields(device)
    for call in (lambda: x.even + x.odd, lambda: x.odd - y.even):
        with pytest.raises(ValueError, match="even and the other odd"):
            call()
    even, odd = np.array(x.even), np.array(x.odd)
    x.even += x.odd
    blas.axpy(2.0, x.odd, x.even)
    y.odd = x.even
    assert_array_equal(np.asarray(y.odd + x.odd), even + 4 * odd)


OVER_RANKS = """if True:
    import numpy as np, pytest, scipy.linalg, latred
    from mpi4py import MPI

    world, ones = MPI.COMM_WORLD, np.ones((2, 4, 3))
    lattices = [latred.Lattice((4, 4), world, order=o) for o in ("even-odd", "lexicographic")]
    spread = [latred.LatticeField.from_numpy(lattice, ones, device="cpu") for lattice in lattices]
    spread += [latred.as_field(ones, world), latred.as_field(ones, world, site_shape=3)]
    whole = [np.sum, np.linalg.norm, np.max, np.all, lambda x: np.vdot(x, x)]
    whole += [lambda x: np.add.reduce(x, None), lambda x: np.allclose(x, 1)]
    others = [np.add.reduce, lambda x: np.roll(x, 1, 0), lambda x: np.sum([x]), scipy.linalg.norm]
    for x in spread:
        for call in whole + others:
            with pytest.raises(TypeError, match=r"blas.*[.]local"):
                call(x)
        for call in whole:
            assert call(x.local) == call(ones)
        assert (np.sum(x, -1).local == 3).all() and (np.multiply(x, 2).local == 2).all()
    with pytest.raises(TypeError, match="blas"):
        np.sum(latred.as_field(np.array(1.0), world))
    assert np.sum(latred.as_field(ones, MPI.COMM_SELF)) == 24
"""


def test_one_ranks_share_is_not_taken_for_the_whole():
    job = python("-m", "mpi4py", "-c", OVER_RANKS, ranks=2)
    assert job.returncode == 0, job.stderr


MADE_FROM_A_SHARE = """if True:
    import numpy as np, pytest, latred
    from mpi4py import MPI
    from numpy.testing import assert_allclose, assert_array_equal

    world = MPI.COMM_WORLD
    own = np.arange(1.0, 25).reshape(2, 4, 3) * (world.rank + 1)
    lattice = latred.Lattice((4, 4), world, order="lexicographic")
    spread = latred.LatticeField.from_numpy(lattice, own, device="cpu")
    makers = [np.abs, np.real, lambda x: np.abs(x) ** 2 - 1, lambda x: np.sum(x, -1)]
    makers += [lambda x: np.where(np.abs(x) > 3, x, 0), lambda x: np.modf(x)[1][..., 0]]
    makers += [lambda x: np.abs(x).mean(-1), lambda x: np.multiply(x, np.abs(x))]
    makers += [lambda x: np.abs(x).ravel(), lambda x: np.abs(x).T, lambda x: np.stack([x, x])]
    mixers = [np.sum, np.linalg.norm, lambda a: a.max(), lambda a: (a > 0).all(), np.ravel]
    mixers += [lambda a: a.mean(0), lambda a: np.roll(a, 1, 0), lambda a: np.vdot(a, a)]
    mixers += [lambda a: a.ravel() @ a.ravel(), lambda a: np.allclose(a, 1), lambda a: a.cumsum()]
    for make in makers:
        share, expected = make(spread), make(own)
        assert_array_equal(share, expected), assert_allclose(expected, share)
        assert str(share) == str(expected) and repr(share)
        assert world.allgather(share)[world.rank].sum() == expected.sum()
        for mix in mixers:
            with pytest.raises(TypeError, match=r"blas.*[.]local"):
                mix(share)
            assert_array_equal(mix(share.local), mix(expected))

    share = same = np.negative(spread)
    share *= 2
    assert share is same
    total = np.zeros_like(own)
    total += share
    np.add(total, spread, out=total)
    assert total.sum() == -own.sum()

    squares = 5 * 4900
    assert latred.blas.norm2(latred.as_field(share, world)) == 4 * squares
    assert latred.blas.norm2(latred.LatticeField.from_numpy(lattice, share)) == 4 * squares
    spread.data[...] = share
    assert latred.blas.norm2(spread) == 4 * squares
"""


def test_nor_is_an_array_that_numpy_made_of_it():
    job = python("-m", "mpi4py", "-c", MADE_FROM_A_SHARE, ranks=2)
    assert job.returncode == 0, job.stderr
