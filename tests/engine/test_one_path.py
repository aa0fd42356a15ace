"""Every family goes one way: prepared once, bound to new addresses, and safe inside other calls."""

import gc
import signal
import tracemalloc
import weakref

import numpy as np
import pytest
from children import run
from common import captured, counting
from families import FAMILIES, Work, outcome
from numpy.testing import assert_array_equal

import latred
from benchmarks.bodies import stencils
from latred import Lattice, Segments, SpinorField, blas, block, qcd, timeslice, workspace
from latred.compiler.trace.tape import Trace
from latred.engine.prepared import PreparedCall
from latred.storage import aliasing

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", FAMILIES)
def test_a_repeated_call_prepares_and_traces_nothing(xp, family):
    work = Work(xp)
    with counting(PreparedCall, "__init__") as prepared:
        getattr(work, family)()
    assert prepared.called
    with counting(PreparedCall, "__init__") as prepared, counting(Trace, "record") as traced:
        getattr(work, family)()
    assert (prepared.call_count, traced.call_count) == (0, 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_fields_at_new_addresses_prepare_nothing(xp, family):
    first, second = Work(xp), Work(xp)
    second.short, second.long = first.short, first.long
    getattr(first, family)()
    with counting(PreparedCall, "__init__") as prepared:
        getattr(second, family)()
    assert not prepared.called
    assert second.state() == first.state() == outcome(np, family)


SCALE = 2.0


def test_a_transform_sees_each_change_in_what_it_refers_to(monkeypatch):
    x, factor, box = np.arange(4.0), 1.0, [1.0]
    transforms = [
        lambda v: v * SCALE,
        lambda v: v * factor * 2,
        lambda v: v * box[0] * 2,
        lambda v: v * np.latred_scale,
    ]
    for factor in (1.0, 3.0, 1.0):
        box[0] = factor
        monkeypatch.setitem(globals(), "SCALE", 2 * factor)
        monkeypatch.setattr(np, "latred_scale", 2 * factor, raising=False)
        for transform in [*transforms, lambda v, k=2 * factor: v * k] * 2:
            assert latred.transform_reduce(x, transform) == 12 * factor


def interrupted(call, inner, wanted=30):
    """The results of a repeated call, and of those that a signal handler makes meanwhile."""
    outer, inside = [call()], [inner()]

    def handle(*_):
        inside.append(inner())
        signal.setitimer(signal.ITIMER_REAL, 3e-4)

    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 3e-4)
    try:
        while len(inside) < wanted or len(outer) < wanted:
            outer.append(call())
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return {float(np.sum(r).real) for r in outer}, {float(np.sum(r).real) for r in inside}


@pytest.mark.parametrize("inner_size", [4, 1 << 20])
@pytest.mark.parametrize(
    "reduction",
    [blas.norm2, lambda x: block.c_dot_product([x], [x]), lambda x: latred.reduce(x * x)],
    ids=["blas", "block", "reduce"],
)
def test_a_call_inside_a_call(xp, reduction, inner_size):
    ones, threes = xp.ones(1 << 20), xp.full(inner_size, 3.0)
    found = interrupted(lambda: reduction(ones), lambda: reduction(threes))
    assert found == ({1 << 20}, {9 * inner_size})


def test_a_launch_inside_its_own_launch(xp):
    @latred.fused
    def scaled_norm(a: latred.Real, x):
        return blas.norm2(a * x)

    arg = scaled_norm.reduce_arg(1.0, xp.ones(1 << 20))
    assert interrupted(lambda: arg.launch(1.0), lambda: arg.launch(2.0)) == ({1 << 20}, {4 << 20})


def test_ctrl_c_leaves_no_field_half_rotated():
    fields = [np.full(40_003, k + 0j) for k in range(64)]  # the odd length takes a second launch
    reversal = np.eye(64)[::-1]
    block.rotate(fields, reversal)

    def rotate_for_ever():
        signal.setitimer(signal.ITIMER_REAL, 0.004)
        while True:
            block.rotate(fields, reversal)

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                rotate_for_ever()
            found = [set(field.real) for field in fields]
            assert found in ([{k} for k in range(64)], [{63 - k} for k in range(64)])
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_what_a_capture_prepares_is_not_used_before_the_replay(cupy):
    systems, ones, out = Segments([0, 500], [500, 2500]), cupy.ones(3000), cupy.zeros(2)
    lattice = Lattice((2, 2, 2, 2))
    wilson, other = (qcd.Wilson(qcd.weak_field(lattice, 1, "cuda"), 0.1) for _ in range(2))
    x, y, expected = (SpinorField.random(lattice, 1, "single", "cuda") for _ in range(3))
    other(expected, x)

    def calls():
        systems.reduce(ones, out=out)
        wilson(y, x)

    replay = captured(cupy, calls)
    for way in (calls, replay):
        out.fill(0), blas.zero(y)
        way()
        assert out.tolist() == [500, 2500]
        assert_array_equal(y.to_numpy(), expected.to_numpy())


def with_a_fusion(b):
    latred.fused(lambda x: blas.norm2(x / b.size))(np.ones(3))


def with_a_transform(b):
    latred.transform_reduce(np.ones(3), lambda x: x / b.size)


def with_systems(b):
    systems = Segments([0], [3])
    systems._label = b
    systems.reduce(b), systems.normalize(b)


def with_coefficients(b):
    blas.ax(b, [np.ones(1) for _ in b])
    block.axpy(b, list(np.ones((3, 1))), np.ones(1))
    timeslice.ax(b, SpinorField.zeros(Lattice((2, 1, 1, 3)), device="cpu", spin=1))


@pytest.mark.parametrize("use", [with_a_fusion, with_a_transform, with_systems, with_coefficients])
def test_no_cache_keeps_a_users_data(use):
    references = []
    for _ in range(3):
        use(b := np.ones(3))
        references.append(weakref.ref(b))
    del b
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("new_kinds", [False, True])
def test_the_cache_keeps_to_its_bound_in_bytes(monkeypatch, new_kinds):
    monkeypatch.setattr(workspace, "MAX_CACHE_BYTES", bound := 6 << 20)
    rng, arrays = np.random.default_rng(0), [np.full(2, float(k)) for k in range(400)]
    blas.norm2(arrays)
    with workspace.scope():
        tracemalloc.start()
        for k in range(40):
            order = rng.permutation(400 - k * new_kinds)
            assert_array_equal(blas.norm2([arrays[i] for i in order]), 2.0 * order**2)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert bound / 20 < kept < bound


def test_calls_too_large_for_the_cache_are_prepared_once_all_the_same(monkeypatch):
    monkeypatch.setattr(workspace, "MAX_CACHE_BYTES", 1000)
    xs = [SpinorField.random(Lattice((2, 2)), seed, device="cpu") for seed in range(9)]
    calls = [blas.c_dot_product.over(latred.Slices()), blas.re_dot_product, blas.max_deviation]
    with counting(PreparedCall, "__init__") as prepared:
        for call in calls * 3:
            call(xs, xs[::-1])
    assert prepared.call_count == len(calls)


def test_a_loop_over_many_stencils_prepares_each_once(device):
    lattices = [Lattice((2, 2, 2, 2 * k)) for k in range(1, 41)]
    fields = [latred.LatticeField.zeros(x, (4, 3, 3), device=device) for x in lattices]
    with counting(PreparedCall, "__init__") as prepared:
        for links in fields * 2:
            stencils.plaquette(links)
    assert prepared.call_count == len(fields)


def test_a_prepared_call_keeps_no_traced_program(device):
    """So the cache need not count it."""
    fusion = latred.fused(stencils.plaquette.__wrapped__)
    fusion(latred.LatticeField.zeros(Lattice((2,) * 4), (4, 3, 3), device=device))
    (program,) = (
        weakref.ref(functor.program) for functor in fusion._formula.now().functors.values()
    )
    del fusion
    gc.collect()
    assert program() is None


@pytest.mark.parametrize("layout", ["rows", "columns", "windows"])
def test_checks_grow_with_the_members_and_not_their_square(layout):
    count = 1000
    ys = list(np.zeros((4, count)).T if layout == "columns" else np.zeros((count, 4)))
    xs = np.ones(4)
    if layout == "windows":
        xs = list(np.lib.stride_tricks.sliding_window_view(np.ones(count + 3), 4))
    with counting(aliasing, "_meeting") as meetings, counting(aliasing, "skeleton") as exact:
        assert_array_equal(blas.axpy_norm(2.0, xs, ys), 16)
    assert sum(len(call.args[1]) for call in meetings.call_args_list) < 4 * count
    assert not exact.called


def test_a_child_forked_during_another_threads_first_call_does_not_hang():
    script = """
        import os, signal, threading, numpy as np, latred
        inside, may_go = threading.Event(), threading.Event()

        @latred.fused
        def slow(x):
            inside.set(), may_go.wait()
            return latred.blas.norm2(x)

        thread = threading.Thread(target=slow, args=[np.ones(3)])
        thread.start(), inside.wait()
        if not os.fork():
            signal.alarm(100)
            print(latred.blas.norm2(np.ones(3)), flush=True)
            os._exit(0)
        print(os.wait()[1]), may_go.set()
    """
    assert run(script) == ["3.0", "0"]
