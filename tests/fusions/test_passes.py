"""Bodies that use their own sums, shift what they store, or nest their stencils."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from common import allocating_less_than, bits, captured, counting, host, integer_fields, wide
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies.stencils import dagger, rolled, staples
from latred import Aggregates, Lattice, LatticeField, Real, Slices, blas, fused, shift
from latred.backends.cpu import launcher
from latred.storage import devices

LATTICE = Lattice((4, 2, 2, 6))
SITES = 96


def fields(device, count, site=(2,), **how):
    return integer_fields(device, count, LATTICE, site, **how)


def same_bits(ours, theirs):
    return [bits(x.to_numpy()) for x in ours] == [bits(x.to_numpy()) for x in theirs]


@fused
def normalize(x):
    x /= blas.norm(x)


@fused
def project(x, y):
    y -= (overlap := blas.c_dot_product(x, y) / blas.norm2(x)) * x
    return overlap, blas.norm2(y)


def projected(x, y):
    overlap = np.vdot(x, y) / np.vdot(x, x).real
    return overlap, y - overlap * x


# Sums


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_body_has_the_bits_of_its_steps(device, precision):
    (x,), (y,) = (fields(device, 1, precision=precision) for _ in range(2))
    expected = wide(x) / np.linalg.norm(wide(x))
    normalize(x)
    y /= blas.norm(y)
    assert same_bits([x], [y])
    assert_allclose(x.to_numpy(), expected, rtol=1e-6)
    assert (normalize.passes(x), normalize.bytes(x)) == (2, 3 * x.nbytes)
    assert blas.norm2.passes(x) == 1


def test_plain_arrays_may_be_strided_or_big_endian(xp):
    values = np.arange(12.0)
    arrays = [xp.array(values), xp.asarray(np.repeat(values, 2))[::2]]
    for array in arrays + [values.astype(">f8")] * (xp is np):
        normalize(array)
        assert_array_equal(host(array), values / math.sqrt(506))
    normalize(xp.zeros(0))


def test_what_is_made_of_sums_is_returned_as_a_number(device, xp):
    x, y = fields(device, 2)
    overlap, rest = projected(wide(x), wide(y))
    found = project(x, y)
    assert list(map(type, found)) == [complex, float]
    assert_allclose(found, [overlap, np.vdot(rest, rest).real])
    assert_allclose(y.to_numpy(), rest, atol=1e-14)

    @fused
    def mixed(a: Real, x):
        return a * latred.sum(x) / SITES, np.sqrt(blas.norm2(x)), 2 * a, x / blas.max_abs(x)

    mean, size, twice, scaled = mixed(3, x)
    assert_array_equal(mean, 3 * wide(x).sum((0, 1, 2, 3)) / SITES)
    assert size == np.linalg.norm(wide(x).view(float).ravel())
    assert (twice.to_numpy() == 6).all()
    assert_array_equal(scaled.to_numpy().view(float), wide(x).view(float) / 9)
    assert fused(lambda x: blas.norm2(x) / 2).passes(x) == 1


def test_out_may_be_a_coefficient_that_a_late_pass_reads(xp):
    @fused
    def step(a: Real, x):
        x *= (size := blas.norm2(x))
        x += a
        return size

    for is_shared in (True, False):
        a, x = xp.full(1, 0.5), xp.ones(4)
        out = a if is_shared else xp.zeros(1)
        assert step(a, x, out=out) is out
        assert (float(out[0]), host(x).tolist()) == (4, [4.5] * 4)


def test_a_started_call_queues_every_pass(device):
    (x, y), (_, z) = fields(device, 2), fields(device, 2)
    pending = project.start(x, y)
    expected = project(x, z)
    assert same_bits([y], [z])
    assert pending.wait() == expected


def test_each_member_of_a_batch_has_its_own_sums_and_scratch(device):
    @fused
    def center(a: Real, x, shared):
        x[...] = a * shift(x, 0) - latred.sum(x) + shared / blas.norm2(x)
        return a * blas.norm2(x)

    (*xs, shared), (*ys, _) = fields(device, 4), fields(device, 4)
    x = wide(xs[2])
    expected = 3 * rolled(x, 0) - x.sum((0, 1, 2, 3)) + wide(shared) / np.vdot(x, x).real
    found = center([1, 2, 3], xs, shared)
    assert found.tolist() == [center(a, y, shared) for a, y in enumerate(ys, 1)]
    assert same_bits(xs, ys)
    assert_allclose(xs[2].to_numpy(), expected)
    with pytest.raises(ValueError, match="separate calls"):
        center(1, xs[:2], [xs[0], shared])


def test_each_slice_and_box_has_its_own_sums(device):
    x, y = fields(device, 2)
    before = wide(x), wide(y)
    overlaps, _ = project.over(Slices("t"))(x, y)
    assert_allclose(overlaps, [projected(*pair)[0] for pair in zip(*before, strict=True)])
    normalize.over(boxes := Aggregates(LATTICE, (2, 2, 2, 3)))(x)
    assert_allclose(blas.norm2.over(boxes)(x).to_numpy(), 1)


def test_a_shifted_value_has_the_sum_of_the_slice_that_it_comes_from(device):
    @fused
    def ahead(x):
        size = blas.norm2(x)
        return shift(x / size, "t"), shift(size, "t"), shift(abs(x) * 64 > np.sqrt(size) * 9, "t")

    (x,) = fields(device, 1)
    sizes = (abs(wide(x)) ** 2).sum((1, 2, 3, 4), keepdims=True)
    scaled, size, mask = (y.to_numpy() for y in ahead.over(Slices("t"))(x))
    assert_allclose(scaled, rolled(wide(x) / sizes, 3))
    assert_allclose(size[:, 0, 0, 0], np.roll(sizes.ravel(), -1))
    assert_array_equal(mask, rolled(abs(wide(x)) * 64 > np.sqrt(sizes) * 9, 3))


def test_with_momenta_a_sum_can_only_be_returned(device):
    with pytest.raises(ValueError, match="with momenta"):
        project.over(Slices("t", [(0, 0, 1)]))(*fields(device, 2))

    @fused
    def moved(x):
        x[...] = shift(x, 0)
        return blas.norm2(x)

    (x,) = fields(device, 1)
    found = moved.over(momenta := Slices("t", [(1, 0, 1)]))(x)
    assert_array_equal(found, blas.norm2.over(momenta)(x))


@pytest.mark.parametrize("site", [(3, 3), pytest.param((12, 12), marks=pytest.mark.slow)])
def test_an_array_of_sums_is_worked_on_in_double(device, site):
    @fused
    def whiten(x):
        x[...] = x @ np.linalg.inv(gram := latred.sum(dagger(x) @ x))
        return np.linalg.inv(gram)

    (x,) = fields(device, 1, site, precision="single")
    before = wide(x)
    inverse = np.linalg.inv((dagger(before) @ before).sum((0, 1, 2, 3)))
    assert_allclose(whiten(x), inverse, rtol=1e-11, atol=1e-20)
    assert_allclose(x.to_numpy(), before @ inverse, atol=1e-9)


@pytest.mark.slow
def test_long_recurrences_and_many_results(xp):
    def body(a, x, norm2):
        found = [a]
        for _ in range(60):
            found.append(0.5 * found[-1] + norm2(x))
            x *= 1 + 1 / found[-1]
        return found[1:]

    x, y, a = xp.ones(3), np.ones(3), xp.full(1, 0.25)
    outs = [a, *(xp.zeros(1) for _ in range(59))]

    @fused
    def recurrence(a: Real, x):
        return body(a, x, blas.norm2)

    recurrence(a, x, out=outs)
    assert_allclose([float(out[0]) for out in outs], body(0.25, y, lambda y: y @ y))
    assert_allclose(host(x), y)
    assert recurrence.source(a, x).count("struct Op") < 30


def test_the_precision_and_the_terms_are_those_of_the_whole_call(device):
    @fused
    def rescale(low, high):
        low *= 1 / 3
        high[...] = low / blas.max_abs(low)

    (low,), (high,) = fields(device, 1, precision="half"), fields(device, 1)
    third = wide(low).view(float) * (1 / 3)
    rescale(low, high)
    assert_allclose(high.to_numpy().view(float), third / abs(third).max(), rtol=1e-7)
    assert_allclose(wide(low).view(float), third, atol=3 / 32767)

    @fused
    def by_sites(x, y, like):
        return 1 * blas.norm2(x), blas.heavy_quark_residual_norm(y, like)[2]

    x = LatticeField.random(LATTICE, 1, (4, 3), device=device)
    assert by_sites(x, x, x) == (blas.heavy_quark_residual_norm(x, x)[0], 1)


# Stores


@pytest.mark.parametrize("precision", ["double", "half"])
def test_a_body_may_store_what_it_shifts(device, precision):
    @fused
    def swap(x, y):
        old = x.copy()
        x[...] = shift(y, 0)
        y[...] = shift(old, 3, -1)

    x, y = fields(device, 2, precision=precision)
    before = x.to_numpy(), y.to_numpy()
    swap(x, y)
    assert_array_equal(x.to_numpy(), rolled(before[1], 0))
    assert_array_equal(y.to_numpy(), rolled(before[0], 3, -1))
    fused(lambda x: shift(x, 0, -1))(x, out=x)
    assert_array_equal(x.to_numpy(), before[1])


def around(x, shift=shift):
    return sum(shift(x, mu, step) for mu in range(4) for step in (1, -1))


def test_a_red_black_sweep_is_two_passes_in_place(device):
    @fused
    def sweep(even, odd, x):
        even[...] = around(x)
        odd[...] = around(x)
        return blas.norm2(odd)

    (x,) = fields(device, 1)
    expected, parity = wide(x), np.indices((6, 2, 2, 4)).sum(0) % 2
    for half in range(2):
        expected[parity == half] = around(expected, rolled)[parity == half]
    arguments = x.even, x.odd, x
    assert sweep(*arguments) == (expected[parity == 1].view(float) ** 2).sum()
    assert_array_equal(x.to_numpy(), expected)
    assert (sweep.passes(*arguments), sweep.bytes(*arguments)) == (2, 2 * x.nbytes)


def test_a_stored_parity_is_seen_across_an_odd_extent(device):
    @fused
    def body(even, x, out):
        even *= 2
        out[...] = shift(x, "t")

    x, out = integer_fields(device, 2, Lattice((4, 5)), ())
    expected = x.to_numpy() + x.even.to_numpy()
    body(x.even, x, out)
    assert_array_equal(out.to_numpy(), np.roll(expected, -1, 0))


def test_the_sites_of_a_sum(device):
    x, y = fields(device, 2)
    whole, half = blas.norm2(x), blas.norm2(x.even)

    def smoothed(out, x):
        out[...] = around(around(x))
        return blas.norm2(x)

    assert fused(smoothed).passes(y.even, x) == 2
    assert fused(smoothed)(y.even, x) == half  # as in one pass
    assert fused(lambda out, x: 1 * smoothed(out, x))(y.even, x) == whole
    count = fused(lambda e, x: (1 * latred.sum(np.ones_like(e[0])), blas.norm2(e * x)))
    assert count(y.odd, x) == (SITES / 2, pytest.approx(np.sum(abs(wide(y.odd) * wide(x)) ** 2)))
    project(x.even, y.odd)  # which pairs them
    assert abs(blas.c_dot_product(x.even, y.odd)) < 1e-9
    with pytest.raises(ValueError, match=r"x is even and y is odd.*a sum"):
        fused(lambda x, y, z: blas.norm2(z) * blas.norm2(x + y))(x.even, y.odd, x)


# Nested stencils


def smeared(U, shift=shift):
    return U + 0.1 * np.stack([staples(U, mu, shift) for mu in range(4)], -3)


@fused
def smear(out, U, steps: int):
    for _ in range(steps):
        U = smeared(U)
    out[...] = U


def test_nested_stencils_cost_what_their_steps_do(device):
    U, once, out = (LatticeField.random(LATTICE, 1, (4, 2, 2), device=device) for _ in range(3))
    assert [smear.passes(out, U, n) for n in (1, 2, 8)] == [1, 2, 8]
    assert smear.flops(out, U, 8) == 8 * smear.flops(out, U, 1)
    assert smear.source(out, U, 8).count("struct Op") == 1
    smear(out, U, 3)
    for _ in range(3):
        smear(once, once, 1)
    assert same_bits([out], [once])

    def by_direction(links):
        return [links[..., mu, :, :] for mu in range(4)]

    expected = U.to_numpy()
    for _ in range(3):
        sums = [staples(by_direction(expected), mu, rolled) for mu in range(4)]
        expected = expected + 0.1 * np.stack(sums, -3)
    assert_allclose(out.to_numpy(), expected, rtol=1e-9)


def test_what_is_cheap_or_read_once_is_not_stored():
    x, U = fields("cpu", 1)[0], fields("cpu", 1, (4, 2, 2))[0]
    assert fused(lambda x: around(2 * x)).passes(x) == 1

    def backward(U, x):
        moved = dagger(U) @ x
        return sum(shift(moved[mu], mu, -1) for mu in range(4))

    assert fused(backward).passes(U, x) == 1


# Scratch memory


@fused
def diffuse(x, steps: int):
    y = x.copy()
    for _ in range(steps):
        y = around(y) / blas.norm(y)
    return blas.norm2(y)


def test_scratch_is_reused_and_holds_only_what_is_still_needed():
    x = LatticeField.random(Lattice((8, 8, 8, 8)), 1, 8, device="cpu")
    with counting(devices, "empty") as empty:
        first = diffuse.reduce_arg(x, 9).launch()
    diffuse(x, 9)
    assert 2 * x.nbytes < sum(call.args[0][0] for call in empty.mock_calls) < 2.01 * x.nbytes
    with allocating_less_than(x.nbytes // 8):
        assert diffuse(x, 9) == first


def test_a_call_with_no_room_fails_before_it_writes(device, monkeypatch):
    def fail(*_):
        raise MemoryError

    (x,), (y,) = fields(device, 1), fields(device, 1)
    body = fused(lambda x: blas.copy(x, shift(x.__imul__(2), 0)))
    owner = launcher.devices if device == "cpu" else pytest.importorskip("cupy")
    arg = body.reduce_arg(x)  # which has no scratch yet
    monkeypatch.setattr(owner, "empty", fail)
    with pytest.raises(MemoryError):
        arg.launch()
    monkeypatch.undo()
    assert same_bits([x], [y])


def test_threads_have_scratch_of_their_own(device):
    inputs = fields(device, 4)
    expected = [diffuse(x, 3) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: {diffuse(x, 3) for _ in range(20)}, inputs)
    assert list(found) == [{number} for number in expected]


def test_streams_and_graphs_have_scratch_of_their_own(cupy):
    lattice = Lattice((16, 16, 16, 16))
    inputs = [LatticeField.random(lattice, seed, 2, device="cuda") for seed in range(3)]
    expected, outs = [diffuse(x, 9) for x in inputs], cupy.zeros((3, 1))
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in inputs]
    cupy.cuda.Device().synchronize()
    for stream, x, out in list(zip(streams, inputs, outs, strict=True)) * 5:
        with stream:
            diffuse(x, 9, out=out)
    cupy.cuda.Device().synchronize()
    assert outs.ravel().tolist() == expected

    replay = captured(
        cupy, lambda: [diffuse(x, 9, out=y) for x, y in zip(inputs, outs, strict=True)]
    )
    for _ in range(2):
        outs.fill(0)
        replay()
        assert outs.ravel().tolist() == expected


# What is told of a call


def test_a_profile_counts_passes_and_waits(device, xp):
    x, y = fields(device, 2)
    with latred.profile() as profile:
        normalize(x)
        project(x, y)
        project(x, y, out=(xp.zeros(1, complex), xp.zeros(1)))
    assert {
        name: (t.calls, t.passes, t.waits, t.bytes // x.nbytes) for name, t in profile.items()
    } == {
        "normalize": (1, 2, 0, 3),
        "project": (2, 4, 1, 10),
    }
    assert {"passes", "waits"} <= set(str(profile).split())


def test_a_reduce_arg_launches_every_pass(device):
    (x, y), (_, z) = fields(device, 2), fields(device, 2)
    arg = project.reduce_arg(x, y)
    assert arg.launch() == project(x, z)
    assert same_bits([y], [z])
    assert arg.X is x.data
    assert arg.Y is y.data
    assert (arg.traffic(), arg.partial is None) == (5 * x.nbytes, False)
