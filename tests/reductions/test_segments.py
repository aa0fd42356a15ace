import math
import pickle

import numpy as np
import pytest
from common import DEVICES, bits, host
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import Segments

# Every system in one unit, and some over several.
COUNTS = {"short": [5, 0, 1, 2000, 33, 342], "long": [5, 70_001, 0, 1, 1500, 32_769]}


def scattered(counts, gaps=2, seed=0):
    """The systems, out of order and with gaps; their rows; the length of the array."""
    counts = np.array(counts, int)
    order = np.random.default_rng(seed).permutation(len(counts))
    starts = np.zeros_like(counts)
    starts[order] = np.cumsum(counts[order] + gaps) - counts[order]
    rows = [slice(start, start + count) for start, count in zip(starts, counts, strict=True)]
    return Segments(starts, counts), rows, int((starts + counts).max(initial=0)) + 1


def normal(shape, dtype=float, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def on(device, array):
    return latred.as_field(array).to(device=device).data


layouts = st.builds(
    scattered,
    st.lists(
        st.integers(0, 40) | st.sampled_from([341, 342, 1024, 1025, 10_923, 32_768, 32_769]),
        max_size=9,
    ),
    st.integers(0, 3),
    st.integers(0, 99),
)


@given(layouts)
def test_work_units_cover_each_system_exactly(layout):
    segments, rows, _ = layout
    units = segments.work_units
    assert units.shape[1:] == (8,)
    assert units.dtype.kind == "i"
    assert_array_equal(units[:, 2], range(len(units)))
    assert not units[:, 6:].any()
    for system, own in enumerate(rows):
        mine = units[units[:, 5] == system]
        assert [*mine[:, 0], own.stop] == [own.start, *mine[:, 1]]
        for unit in mine:
            assert list(range(unit[3], unit[4])) == list(mine[:, 2])


@pytest.mark.parametrize("place", DEVICES)
@settings(max_examples=30)
@given(layouts, st.sampled_from([(), (3,), (2, 2)]))
def test_random_layouts(place, layout, components):
    segments, rows, atoms = layout
    a = np.random.default_rng(atoms).integers(-99, 100, (atoms, *components)).astype(float)
    sums = np.reshape([a[own].sum(0) for own in rows], (len(rows), *components))
    assert_array_equal(segments.reduce(on(place, a)), sums, strict=True)

    v, expected = on(place, a), a.copy()
    segments.center(v)
    for own, total in zip(rows, sums, strict=True):
        expected[own] -= total / max(1, own.stop - own.start)
    assert_array_equal(host(v), expected)


@pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax"])
def test_extremes_count_from_the_start_of_their_system(xp, op):
    segments, rows, atoms = scattered([5, 70_001, 1, 1500, 33])
    a = normal((atoms, 3)).round(1)
    a[rows[1].start + 40_000, 1] = a[rows[0].start - 1] = np.nan
    expected = [getattr(a[own], op)(0) for own in rows]
    assert_array_equal(segments.reduce(xp.asarray(a), op), expected)


def test_an_empty_system_has_an_extreme_only_with_init(xp):
    segments, a = Segments([0, 2], [2, 0]), xp.asarray([-3.0, -2.0])
    with pytest.raises(ValueError, match=r"Segments\.reduce: the max of no elements"):
        segments.reduce(a, "max")
    assert_array_equal(segments.reduce(a, "max", init=-9), [-2, -9])


def test_many_short_systems(xp):
    counts = np.random.default_rng(2).integers(1, 20, 50_000)
    starts = np.cumsum(counts) - counts
    a = np.random.default_rng(3).integers(-99, 100, counts.sum())
    segments = Segments(xp.asarray(starts), xp.asarray(counts))
    assert_array_equal(segments.reduce(xp.asarray(a)), np.add.reduceat(a, starts), strict=True)


def test_sums_are_correctly_rounded(xp):
    segments, rows, atoms = scattered(COUNTS["long"])
    a = normal(atoms)
    assert_array_equal(segments.reduce(xp.asarray(a)), [math.fsum(a[own]) for own in rows])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_normalize(xp, counts, dtype):
    segments, rows, atoms = scattered(counts)
    for shape in ((atoms,), (atoms, 3)):
        a = normal(shape, dtype)
        a[rows[0]] = 0
        v, expected = xp.array(a), a.astype(float)
        segments.normalize(v)
        for own in rows[1:]:
            expected[own] /= np.linalg.norm(expected[own])
        assert_allclose(host(v), expected, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e200), ("f8", 1e-200), ("f4", 1e20)])
def test_normalize_neither_overflows_nor_underflows(xp, dtype, scale):
    v = xp.asarray([3 * scale, -4 * scale], dtype)
    Segments([0], [2]).normalize(v)
    assert_allclose(host(v), [0.6, -0.8], rtol=1e-6)


@pytest.mark.parametrize("steepest", [False, True])
@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_conjugate_gradient(xp, counts, steepest):
    segments, rows, atoms = scattered(counts)
    f, g, d = expected = normal((3, atoms, 3))
    g[rows[0]], d[rows[0]] = 0, np.nan  # a first step, with no direction yet
    f[rows[3]] = g[rows[3]] * (1 + 1e-14)  # γ is below the threshold
    f[rows[4]] = g[rows[4]] = 0
    arrays = xp.array(expected)

    segments.conjugate_gradient(*arrays, steepest=steepest)

    for own in rows:
        gg, dgg = np.sum(g[own] ** 2), np.sum((f[own] - g[own]) * f[own])
        gamma = dgg / gg if gg and not steepest else 0
        g[own] = f[own]
        d[own] = f[own] + gamma * d[own] if abs(gamma) > 1e-12 else f[own]
        f[own] = d[own] / (np.linalg.norm(d[own]) or 1)
    assert_allclose(host(arrays), expected, atol=1e-12, equal_nan=False)
    assert_array_equal(host(arrays)[2, rows[3]], host(arrays)[1, rows[3]])


def test_a_view_updates_its_parent(xp):
    parent = xp.arange(12.0).reshape(2, 6)
    Segments([1], [3]).center(parent.T)
    assert_array_equal(host(parent), [[0, -1, 0, 1, 4, 5], [6, -1, 0, 1, 10, 11]])


def test_segments_keep_their_own_copy_and_can_be_pickled():
    starts = np.array([0, 2])
    segments = Segments(starts, [2, 1])
    starts[1] = 1
    for each in (segments, pickle.loads(pickle.dumps(segments))):
        assert_array_equal(each.reduce(np.array([1.0, 2, 4])), [3, 4])


@pytest.mark.parametrize(
    ("starts", "counts", "error", "message"),
    [
        ([4, 0], [2, 5], ValueError, "systems 1 and 0 overlap"),
        ([0, 0], [1, 1], ValueError, "overlap"),
        ([-1], [2], ValueError, "starts is out of range"),
        ([0], [-2], ValueError, "counts is out of range"),
        ([2**63 - 1], [2], ValueError, "out of range"),
        ([0, 1], [1], ValueError, "2 starts but 1 counts"),
        ([0.5], [1], TypeError, "integers"),
        ([[0]], [[1]], TypeError, "one-dimensional"),
    ],
)
def test_bad_layouts_are_refused(starts, counts, error, message):
    with pytest.raises(error, match=message):
        Segments(starts, counts)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s, a: s.reduce(a[0, :4]), ValueError, "beyond the array"),
        (lambda s, a: s.normalize(a[0, :4]), ValueError, "beyond the array"),
        (lambda s, a: s.center(a[0].astype(int)), TypeError, r"center: v has type int64"),
        (lambda s, a: s.conjugate_gradient(a[0], a[1], a[0]), ValueError, "overlap"),
        (lambda s, a: s.conjugate_gradient(a[0, 1:], a[1, 1:], a[0, :-1]), ValueError, "overlap"),
        (lambda s, a: s.conjugate_gradient(a[0], a[1], a[2, 1:]), ValueError, "d has shape"),
        (lambda s, a: s.conjugate_gradient(a[0], a[1], a[2].astype("f4")), TypeError, "precision"),
    ],
)
def test_bad_arrays_are_refused_before_any_is_written(xp, call, error, message):
    before = normal((3, 8))
    a = xp.array(before)
    with pytest.raises(error, match=message):
        call(Segments([0, 2], [2, 3]), a)
    assert_array_equal(host(a), before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_cpu_and_gpu_give_the_same_bits(cupy, counts, dtype):
    segments, _, atoms = scattered(counts)

    def outcome(xp):
        arrays = xp.array(normal((3, atoms, 3), dtype))
        segments.center(arrays[0])
        segments.normalize(arrays[1])
        segments.conjugate_gradient(*arrays)
        return bits(arrays), bits(segments.reduce(arrays[2]))

    assert outcome(cupy) == outcome(np)
