"""Random numbers in a body, against Philox on Python's integers."""

import hashlib
import itertools
import math

import numpy as np
import philox
import pytest
from common import bits, captured, counting
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import latred
from latred import Lattice, LatticeField, Random, Real, Slices, blas, fused, grad, shift
from latred.fusions import formula

LATTICE = Lattice((8, 6))


def zeros(device, lattice=LATTICE, **how):
    return LatticeField.zeros(lattice, real=True, device=device, **how)


def drawn(key, draw=0, shape=(6, 8), distribution=philox.uniform):
    return np.reshape([distribution(key, site, draw) for site in range(math.prod(shape))], shape)


@fused
def uniform(rng: Random, like):
    return rng.uniform()


@fused
def several(rng: Random, like):
    return rng.uniform(2), rng.normal((1, 3)), rng.uniform()


def test_the_reference_has_the_published_answers():
    assert philox.philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    ones = philox.philox([2**32 - 1] * 4, [2**32 - 1] * 2)
    assert ones == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


def test_any_key_arrives_whole_and_compiles_nothing(device):
    """As floats, these would be 0, subnormal, and signalling and quiet NaNs."""
    uniform(5, like := zeros(device))
    with counting(formula, "trace") as traces:
        for key in 0, 1, 0x7FF0000000000001, 0xFFF0000000000002, 2**64 - 1:
            for seed in key, np.uint64(key), np.array([key], np.uint64):
                assert_array_equal(uniform(seed, like).to_numpy(), drawn(key))
    assert not traces.call_count


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "single"])
def test_draws_are_counted_in_order(device, precision):
    pair, normals, last = (x.to_numpy() for x in several(7, zeros(device, precision=precision)))
    for k, found in zip((0, 1, 5), (pair[..., 0], pair[..., 1], last), strict=True):
        assert_array_equal(found, drawn(7, k).astype(found.dtype))
    expected = np.stack([drawn(7, k, distribution=philox.normal) for k in (2, 3, 4)], -1)
    assert_allclose(normals[:, :, 0], expected, 0, 8 * np.finfo(last.dtype).eps)


def test_a_single_that_would_round_to_one_stays_below_it(device):
    key, site = 924018, 2
    assert np.float32(philox.uniform(key, site, 0)) == 1
    found = uniform(key, zeros(device, precision="single")).to_numpy()
    assert found.flat[site] == 1 - 2**-24


@pytest.mark.slow_except("lexicographic")
@pytest.mark.parametrize("kind", ["lexicographic", "odd", "fifth", "planes", "four axes"])
def test_a_number_depends_only_on_the_site(device, kind):
    dims = (2, 3, 4, 2) if kind == "four axes" else (8, 6)
    lattice = Lattice(dims, order="lexicographic" if kind == "lexicographic" else None)
    like = zeros(device, lattice, ls=3 if kind == "fifth" else None)
    like = like.odd if kind == "odd" else like.to(layout="planes") if kind == "planes" else like
    found = uniform(3, like).to_numpy()
    has_site = np.indices(found.shape).sum(0) % 2 if kind == "odd" else 1
    assert_array_equal(found, has_site * drawn(3, shape=found.shape))


def test_a_tuple_is_hashed_and_may_have_been_saved(device, tmp_path):
    seed, like = (2**70, -3, "momenta", (1, "é")), zeros(device)
    text = f'[{2**70},-3,"momenta",[1,"\\u00e9"]]'
    key = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
    pytest.importorskip("h5py")
    latred.save(tmp_path / "seed.h5", seed)
    for given in seed, latred.load(tmp_path / "seed.h5"):
        assert_array_equal(uniform(given, like).to_numpy(), drawn(key))
        fields = (LatticeField.random(LATTICE, x, device=device) for x in (given, key))
        assert len({bits(x.to_numpy()) for x in fields}) == 1
    alike = [1, (1,), ("1",), (1, 0), ((1,),), (), (1, ""), (10,)]
    assert len({bits(uniform(x, like).to_numpy()) for x in alike}) == len(alike)


@pytest.mark.slow
def test_shifts_inlined_fusions_and_passes_keep_their_draws(device):
    @fused
    def body(rng: Random, other: Random, x):
        first, second = uniform(rng, x), uniform(rng, x)
        x[...] = shift(first, 0, -1) + other.uniform() / latred.sum(second)
        return first - uniform(2**64 - 1, x)

    last = body(1, 2, x := zeros(device))
    assert_allclose(x.to_numpy(), np.roll(drawn(1), 1, 1) + drawn(2) / drawn(1, 1).sum(), 1e-14)
    assert_array_equal(last.to_numpy(), drawn(1) - drawn(2**64 - 1))


@pytest.mark.slow
def test_a_gradient_draws_what_its_function_would(device):
    @fused
    def action(rng: Random, x):
        return latred.sum(rng.uniform() * shift(x, 1))

    found = grad(action).over(Slices("t"))(4, zeros(device))
    assert_array_equal(found.to_numpy(), np.roll(drawn(4), 1, 0))
    with pytest.raises(TypeError, match="rng is a seed"):
        grad(action, "rng")


def test_a_batch_takes_a_seed_for_each_member(device):
    members = [zeros(device), zeros(device)]
    first, second = uniform([8, (8, 1)], members)
    assert_array_equal(first.to_numpy(), drawn(8))
    assert_array_equal(second.to_numpy(), uniform([8, 1], members[0]).to_numpy())
    for seeds in 8, (8, 9), [8], [8, 9, 10]:
        with pytest.raises(ValueError, match="a seed for each member"):
            uniform(seeds, members)


def test_a_reduce_arg_takes_new_seeds(device):
    prepared = uniform.reduce_arg(1, zeros(device), out=(out := zeros(device)))
    for key in 2, 3:
        prepared.launch(key)
        assert_array_equal(out.to_numpy(), drawn(key))


def test_a_graph_needs_its_seed_on_the_gpu(cupy):
    like, out, seed = zeros("cuda"), zeros("cuda"), cupy.zeros(1, np.uint64)
    uniform(seed, like, out=out), uniform(1, like, out=out)

    def work():
        with pytest.raises(ValueError, match="each replay"):
            uniform(1, like, out=out)
        uniform(seed, like, out=out)

    replay = captured(cupy, work)
    for key in 1, 0x7FF0000000000001:
        seed[...] = key
        replay()
        assert_array_equal(out.to_numpy(), drawn(key))
    with pytest.raises(ValueError, match="a seed for each member"):
        uniform(seed, [like, out])
    with pytest.raises(TypeError, match="of uint64"):
        uniform(cupy.zeros(1), like)


@pytest.mark.parametrize(
    ("seed", "error"),
    [
        (1.0, TypeError),
        (None, TypeError),
        ("a", TypeError),
        ((1, 0.5), TypeError),
        (-1, ValueError),
    ],
)
def test_a_bad_seed_is_refused_before_anything_is_written(seed, error):
    out = zeros("cpu")
    with pytest.raises(error, match="uniform: rng is"):
        uniform(seed, out, out=out)
    assert not out.to_numpy().any()


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda rng: rng.uniform(0.5), TypeError, "the shape of a draw is 0.5"),
        (lambda rng: rng.normal(0), TypeError, "the shape of a draw is 0"),
        (lambda rng: rng.uniform(-1, 1), TypeError, "takes only a shape"),
        (lambda rng: rng.normal(size=3), TypeError, "takes only a shape"),
        (lambda rng: rng.integers(3), AttributeError, "An integer below n is"),
    ],
)
def test_numpys_ways_to_draw_are_told_ours(draw, error, message):
    def body(rng: Random, x):
        return x + draw(rng)

    with pytest.raises(error, match=message):
        fused(body)(1, zeros("cpu"))


def test_a_draw_needs_a_lattice():
    with pytest.raises(ValueError, match="needs fields on a lattice"):
        uniform(1, np.zeros(4))


@pytest.mark.slow
def test_seeds_sites_and_draws_are_independent(device):
    """Each pair of streams is uniform on a square, and each stream on its own."""
    lattice, streams = Lattice((8, 4096)), []
    for seed in 0, 1, 2**32, (0, 1), (1, 0):
        pair, normals, _ = (x.to_numpy() for x in several(seed, zeros(device, lattice)))
        streams += [pair[..., 0], pair[..., 1], stats.norm.cdf(normals[..., 0, 0])]
    streams += [np.roll(streams[0], 1, axis) for axis in (0, 1)]
    field = LatticeField.random(lattice, 0, real=True, noise="uniform", device=device)
    streams = [x.ravel() for x in (*streams, (field.to_numpy() + 1) / 2)]

    assert min(stats.kstest(x, "uniform").pvalue for x in streams) > 1e-4
    squares = (np.histogram2d(*x, 16, [(0, 1)] * 2)[0] for x in itertools.combinations(streams, 2))
    chances = [stats.chisquare(counts.ravel()).pvalue for counts in squares]
    assert min(chances) > 1e-5
    assert stats.kstest(chances, "uniform").pvalue > 1e-3


@pytest.mark.slow
def test_the_ising_energy_is_onsagers(device):
    @fused
    def sweep(rng: Random, beta: Real, even, odd, spins):
        for half in even, odd:
            around = sum(shift(spins, axis, step) for axis in (0, 1) for step in (1, -1))
            half[...] = np.where(rng.uniform() < np.exp(-2 * beta * half * around), -half, half)
        return blas.re_dot_product(spins, shift(spins, 0) + shift(spins, 1)) / 64**2

    spins = LatticeField.from_numpy(Lattice((64, 64)), np.ones((64, 64)), device=device)
    energies = [sweep((1, k), 0.5, spins.even, spins.odd, spins) for k in range(21_000)]
    means = np.reshape(energies[1000:], (40, -1)).mean(1)
    assert abs(means.mean() - 1.745565) < 4 * stats.sem(means) < 4e-3
