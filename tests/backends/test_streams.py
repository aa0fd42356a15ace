"""Results that stay on the device; threads, streams and CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from common import captured, host
from families import FAMILIES, Work, outcome
from numpy.testing import assert_array_equal

from latred import (
    Aggregates,
    Lattice,
    Segments,
    SpinorField,
    blas,
    block,
    reduce,
    timeslice,
    transform_reduce,
)
from latred.backends.cpu.host import acquiring_reader
from latred.workspace import scope

A, B = np.random.default_rng(1).integers(-9, 10, (2, 2, 3, 1, 5, 1, 1, 3, 2)) @ [1, 1j]
LATTICE, SYSTEMS = Lattice((2, 5, 1, 3)), Segments([0, 4], [3, 50])


def norm2(a, axis=None):
    return (a * a.conj()).real.sum(axis)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x, y, **o: blas.norm2(x, **o), norm2(A)),
        (lambda x, y, **o: blas.c_dot_product(x, y, **o), np.vdot(A, B)),
        (lambda x, y, **o: blas.norm2([x, y], **o), [norm2(A), norm2(B)]),
        (lambda x, y, **o: block.c_dot_product([x, y], y, **o), [[np.vdot(A, B)], [norm2(B)]]),
        (lambda x, y, **o: timeslice.norm2(x, **o), norm2(A, (0, 2, 3, 4, 5, 6))),
        (lambda x, y, **o: reduce(x.data.real, "argmin", **o), A.real.argmin()),
        (lambda x, y, **o: reduce(x, "sum", 0, **o), A.sum((0, 1, 2, 3, 4))),
        (lambda x, y, **o: transform_reduce([x, y], None, **o), [A.sum(), B.sum()]),
        (
            lambda x, y, **o: SYSTEMS.reduce(x.data.ravel(), **o),
            [A.ravel()[:3].sum(), A.ravel()[4:54].sum()],
        ),
    ],
)
def test_every_reduction_takes_out(xp, call, expected):
    x, y = (SpinorField(LATTICE, xp.asarray(a)) for a in (A, B))
    for _ in range(2):
        out = xp.asarray(np.full_like(expected, 77))
        assert call(x, y, out=out) is out
        assert_array_equal(host(out), expected)


def test_results_serve_as_coefficients(xp):
    x, y = (SpinorField(LATTICE, xp.array(a)) for a in (A, B))
    dot, norm, slices = xp.zeros(1, complex), xp.zeros(()), xp.zeros(3)
    blas.c_dot_product_norm_a(x, y, out=(dot, norm))
    timeslice.norm2(x, out=slices)
    blas.caxpy(dot, x, y)
    block.axpy(norm, x, y)
    block.caxpy_bxpz(dot, [x], y, 2, y.copy())
    timeslice.ax(slices, y)
    factors = norm2(A, (0, 2, 3, 4, 5, 6)).reshape(3, 1, 1, 1, 1, 1)
    assert_array_equal(host(y.data), factors * (B + (2 * np.vdot(A, B) + norm2(A)) * A))


def in_eight_threads(task):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(task, range(8)))


def repeated_norms(xp, k):
    x, out, found = xp.full(100_000, float(k)), xp.zeros(1), set()
    for _ in range(50):
        blas.norm2(x, out=out)
        found |= {blas.norm2(x), block.re_dot_product(x, x).item(), k * reduce(x), out.item()}
    return found


EXPECTED_NORMS = [{100_000 * k**2} for k in range(8)]


def test_threads_keep_their_results_apart(xp):
    assert in_eight_threads(lambda k: repeated_norms(xp, k)) == EXPECTED_NORMS


@pytest.mark.parametrize("kind", ["own", "shared", "per-thread default"])
def test_threads_on_streams(cupy, kind):
    shared = cupy.cuda.Stream(non_blocking=True)

    def task(k):
        own = cupy.cuda.Stream(non_blocking=True)
        with {"own": own, "shared": shared}.get(kind, cupy.cuda.Stream.ptds):
            return repeated_norms(cupy, k)

    assert in_eight_threads(task) == EXPECTED_NORMS


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_safe_in_threads(xp, family):
    expected = outcome(np, family)
    assert in_eight_threads(lambda _: outcome(xp, family) == expected) == [True] * 8


def test_one_thread_may_have_several_streams_in_flight(cupy):
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    x, outs = cupy.ones((4, 10**6)) * cupy.arange(4)[:, None], cupy.zeros((100, 4))
    cupy.cuda.Device().synchronize()
    for row in outs:
        for k, stream in enumerate(streams):
            with stream:
                blas.norm2(x[k], out=row[k : k + 1])
    cupy.cuda.Device().synchronize()
    assert_array_equal(host(outs), [[0, 1e6, 4e6, 9e6]] * 100)


def test_a_graph_runs_only_when_replayed(cupy):
    x, out = cupy.arange(1, 7, dtype=np.float32), cupy.full(1, 10, np.float32)
    replay = captured(cupy, lambda: reduce(x, "min", out=out))
    assert out.item() == 10
    replay()
    assert out.item() == 1
    x[0] = 2
    replay()
    assert out.item() == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_can_be_captured(cupy, family):
    work, reference = Work(cupy), Work(np)
    replay = captured(cupy, getattr(work, family))
    for _ in range(3):
        assert work.state() == reference.state()
        outcome(cupy, family)  # other calls between replays must not disturb the graph
        replay()
        getattr(reference, family)()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_replay_leaves_later_arrays_alone(cupy, family):
    work, reference = Work(cupy), Work(np)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        getattr(work, family)()
        graph = stream.end_capture()
        later = [cupy.full(1 << size, 7, np.uint8) for size in [*range(16, 6, -1)] * 8]
        graph.launch()
        assert all((array == 7).all() for array in later)
    getattr(reference, family)()
    assert work.state() == reference.state()


@pytest.mark.parametrize("form", ["field", "out", "update"])
def test_a_wait_is_for_results_that_stay_on_the_device(cupy, form):
    lattice = Lattice((4, 4, 4, 4))
    x, y = (SpinorField(lattice, cupy.ones((2, 4, 4, 4, 2, 1, 1), complex)) for _ in range(2))
    over_boxes, out = blas.c_dot_product.over(Aggregates(lattice, (2, 2, 2, 2))), cupy.zeros(1)
    start, read, expected = {
        "field": (lambda: over_boxes.start(x, y), lambda found: found.data, 16),
        "out": (lambda: blas.norm2.start(x, out=out), lambda found: found, 256),
        "update": (lambda: blas.copy.start(y, x), lambda _: y.data, 1),
    }[form]
    start().wait()
    busy = cupy.ones(1 << 26)
    blas.ax(2.0, x), cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(200):
            busy += 1
        pending = start()
    assert_array_equal(host(read(pending.wait())), expected * (4 if form == "out" else 2))


def test_a_capture_refuses_to_wait(cupy):
    x = cupy.ones(9)

    def attempt():
        blas.zero(x)
        with pytest.raises(ValueError, match="out="):
            blas.norm2(x)

    captured(cupy, attempt)
    assert blas.norm2(x) == 9


def test_an_acquiring_load_sees_each_new_flag():
    flag = np.zeros(8, np.uint8)
    look = acquiring_reader(flag)
    for content in (bytes(8), bytes(range(248, 256))):
        flag.data[:] = content
        assert look() == content


def test_a_host_that_reorders_loads_acquires_the_flag(cupy, monkeypatch):
    from latred.backends.cuda import launcher

    readers = Mock(wraps=acquiring_reader)
    monkeypatch.setattr(launcher, "acquiring_reader", readers)
    monkeypatch.setattr(launcher, "_HOST_REORDERS_LOADS", True)
    rows = np.arange(900.0).reshape(3, 300)
    with scope():
        assert reduce(cupy.asarray(rows), axis=0).tolist() == rows.sum(0).tolist()
    readers.assert_called_once()
