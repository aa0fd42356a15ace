"""Values that a body takes from outside. Each call gives what the body would give if it ran now."""

import collections
import dataclasses
import enum
import functools
import gc
import itertools
import math
import os
import sys
import threading
import tracemalloc
import warnings
import weakref
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import children
import numpy as np
import pytest
from common import counting, host

import latred
from benchmarks.bodies import stencils
from latred import Constant, Real, blas, fused, workspace
from latred.backends import backend
from latred.engine.prepared import PreparedCall
from latred.fusions.outside.watch import Watch

pytestmark = pytest.mark.slow

# Each has a setup, an expression that is then 2, and a change that makes it 3.
WATCHED = {
    "global": ("m = 2.0", "m", "m = 3.0"),
    "closure": (
        "f = (lambda m: lambda: m)(2.0)",
        "f()",
        "f.__closure__[0].cell_contents = 3.0",
    ),
    "module": ("c = ModuleType('c'); c.m = 2.0", "c.m", "c.m = 3.0"),
    "class": ("class C: m = 2.0", "C.m", "C.m = 3.0"),
    "inherited": ("class B: m = 2.0\nclass C(B): pass\nc = C()", "c.m", "B.m = 3.0"),
    "hidden by a class": ("class B: m = 2.0\nclass C(B): pass\nc = C()", "c.m", "C.m = 3.0"),
    "hidden by an instance": ("class C: m = 2.0\nc = C()", "c.m", "c.m = 3.0"),
    "hidden by a property": (
        "class C: pass\nc = C(); c.m = 2.0",
        "c.m",
        "C.m = property(lambda self: 3.0)",
    ),
    "another class": ("class B: m = 2.0\nclass C: m = 3.0\nc = B()", "c.m", "c.__class__ = C"),
    "slot": ("class C: __slots__ = 'm'\nc = C(); c.m = 2.0", "c.m", "c.m = 3.0"),
    "slot, handed": ("class C: __slots__ = 'm'\nc = C(); c.m = 2.0", "get(c)", "c.m = 3.0"),
    "property": ("k = 2.0\nclass C: m = property(lambda s: k)\nc = C()", "c.m", "k = 3.0"),
    "__getattr__": ("k = 2.0\nclass C: __getattr__ = lambda s, n: k\nc = C()", "c.m", "k = 3.0"),
    "descriptor": (
        "k = 2.0\nclass D: __get__ = lambda *a: k\nclass C: m = D()\nc = C()",
        "c.m",
        "k = 3.0",
    ),
    "handed": ("c = SimpleNamespace(m=2.0)", "get(c)", "c.m = 3.0"),
    "handed to NumPy": ("c = SimpleNamespace(real=2.0)", "np.real(c)", "c.real = 3.0"),
    "dataclass": ("@dataclasses.dataclass\nclass C: m: float\nc = C(2.0)", "get(c)", "c.m = 3.0"),
    "frozen dataclass": (
        "@dataclasses.dataclass(frozen=True, slots=True)\nclass C: m: float\nc = C(2.0)",
        "get(c)",
        "object.__setattr__(c, 'm', 3.0)",
    ),
    "namedtuple": ("class C(NamedTuple): m: list\nc = C([2.0])", "get(c)[0]", "c.m[0] = 3.0"),
    "nested": ("q = {'u': [SimpleNamespace(m=2.0)]}", "q['u'][0].m", "q['u'][0].m = 3.0"),
    "cycle": ("q = [2.0]; q.append(q)", "q[-1][-1][0]", "q[0] = 3.0"),
    "long list": ("q = [0.0] * 999 + [2.0]", "sum(q)", "q[500] = 1.0"),
    "set": ("s = {1, 2}", "float(len(s))", "s.add(3)"),
    "deque": ("d = collections.deque([2.0, 3.0])", "d[0]", "d.rotate()"),
    "order of keys": ("d = {2.0: 0, 3.0: 0}", "next(iter(d))", "d[2.0] = d.pop(2.0)"),
    "missing key": ("d = {}", "d.get('m', 2.0)", "d['m'] = 3.0"),
    "bound method": ("class C: f = get\nc = C(); c.m = 2.0; f = c.f", "f()", "c.m = 3.0"),
    "method replaced": ("class C: f = lambda s: 2.0\nc = C()", "c.f()", "c.f = lambda: 3.0"),
    "class method": ("class C: m, f = 2.0, classmethod(get)", "C.f()", "C.m = 3.0"),
    "callable": ("class C: __call__ = get\nc = C(); c.m = 2.0", "c()", "c.m = 3.0"),
    "constructor": (
        "k = 2.0\nclass C:\n def __init__(self): self.m = k",
        "C().m",
        "k = 3.0",
    ),
    "partial": ("f = functools.partial(lambda m: m, m=2.0)", "f()", "f.keywords['m'] = 3.0"),
    "decorated": (
        "k = 2.0\nf = (lambda g: functools.wraps(g)(lambda: g()))(lambda: k)",
        "f()",
        "k = 3.0",
    ),
    "named as NumPy's": ("k = 2.0\nf = functools.wraps(np.sum)(lambda: k)", "f()", "k = 3.0"),
    "redefined": ("def f(m=2.0): return m", "f()", "def f(m=3.0): return m"),
    "default": ("def f(m=[2.0]): return m[0]", "f()", "f.__defaults__[0][0] = 3.0"),
    "keyword default": ("def f(*, m=2.0): return m", "f()", "f.__kwdefaults__['m'] = 3.0"),
    "code": ("f = lambda: 2.0", "f()", "f.__code__ = (lambda: 3.0).__code__"),
    "function attribute": ("f = lambda: 0; f.m = 2.0", "get(f)", "f.m = 3.0"),
    "comprehension": ("k = 1.0", "sum(k for _ in range(2))", "k = 1.5"),
    "array": ("a = np.array([1.0, 1.0])", "a.sum()", "a[1] = 2"),
    "view": ("b = np.array([2.0, 0.0]); a = b[::2]", "a[0]", "b[0] = 3"),
    "shape": ("a = np.zeros((2, 3))", "float(len(a))", "a.resize(3, 2)"),
    "dtype": ("a = np.zeros(1)", "2.0 + (a.dtype.kind == 'i')", "a = a.view(int)"),
    "sign of zero": ("z = 0.0", "2.5 - math.copysign(0.5, z)", "z = -0.0"),
    "1 and True": ("t = 1", "2.0 + (t is True)", "t = True"),
    "1 and 1.0": ("t = 1", "2.0 + isinstance(t, float)", "t = 1.0"),
    "NaN": ("t = math.nan", "2.0 + (t == t)", "t = 0.0"),
    "identity": ("a, b = object(), object()", "2.0 + (a is b)", "a = b"),
    "builtin hidden": ("", "abs(2.0)", "abs = lambda v: 3.0"),
    "builtin uncovered": ("abs = lambda v: 2.0", "abs(3.0)", "del abs"),
    "lattice": ("t = latred.Lattice((2,))", "float(t.volume)", "t = latred.Lattice((3,))"),
}
UNWATCHED = {
    "getattr": ("c = SimpleNamespace(m=2.0)", "getattr(c, 'm')", "c.m = 3.0"),
    "globals": ("m = 2.0", "globals()['m']", "m = 3.0"),
    "a function's globals": ("m = 2.0", "get.__globals__['m']", "m = 3.0"),
    "eval": ("m = 2.0", "eval('m')", "m = 3.0"),
    "import": (
        "def f():\n import os\n return float(os.environ['M'])",
        "f()",
        "os.environ['M'] = '3'",
    ),
    "environment": ("", "float(os.environ['M'])", "os.environ['M'] = '3'"),
    "file": ("path.write_text('2')", "float(np.loadtxt(path))", "path.write_text('3')"),
    "name that appears": (
        "def f():\n try: return m\n except NameError: return 2.0",
        "f()",
        "m = 3.0",
    ),
    "cached": ("k = 2.0; f = functools.cache(lambda: k)", "f()", "k = 3.0; f.cache_clear()"),
    "large array": ("a = np.full(1 << 19, 2.0)", "a[77]", "a[77] = 3"),
    "array's base": ("b = np.array([0.0, 2.0]); a = b[:1]", "a.base[1]", "b[1] = 3"),
    "field": ("f = latred.as_field(np.array([2.0]))", "f.data[0]", "f.data[0] = 3"),
    "field as an array": (
        "f = latred.as_field(np.array([2.0]))",
        "np.asarray(f)[0]",
        "f.data[0] = 3",
    ),
    "field through DLPack": (
        "f = latred.as_field(np.array([2.0]))",
        "np.from_dlpack(f)[0]",
        "f.data[0] = 3",
    ),
    "field's sum": ("f = latred.as_field(np.array([2.0]))", "latred.reduce(f)", "f.data[0] = 3"),
    "enum": ("E = enum.Enum('E', {'A': 2.0, 'B': 3.0}); e = E.A", "e.value", "e = E.B"),
    "thread-local": ("t = threading.local(); t.m = 2.0", "t.m", "t.m = 3.0"),
    "attribute dict": (
        "class D(dict): __getattr__ = dict.__getitem__\nd = D(m=2.0)",
        "d.m",
        "d['m'] = 3.0",
    ),
    "hostile": (
        "class C:\n __eq__ = __hash__ = __bool__ = __len__ = None\n"
        " def __getattribute__(self, name): return {'m': k}[name]\nc, k = C(), 2.0",
        "c.m",
        "k = 3.0",
    ),
    "counter that does not count": (
        "n, k = itertools.count(), 2.0",
        "k + 0 * next(n)",
        "k = 3.0",
    ),
}
LIBRARIES = collections, dataclasses, enum, functools, itertools, math, os, threading, latred, blas


def program(setup, **more):
    """The globals of a small program."""
    names = {module.__name__.rpartition(".")[2]: module for module in LIBRARIES}
    names |= {
        "ModuleType": ModuleType,
        "NamedTuple": NamedTuple,
        "SimpleNamespace": SimpleNamespace,
    }
    names |= {"np": np, "__name__": __name__, **more}
    exec(f"def get(c): return c.m\n{setup}", names)
    return names


@pytest.mark.parametrize("case", WATCHED | UNWATCHED)
def test_each_call_has_the_present_value(xp, case, tmp_path, monkeypatch):
    setup, value, change = (WATCHED | UNWATCHED)[case]
    monkeypatch.setenv("M", "2")
    names, x = program(setup, path=tmp_path / "m"), xp.ones(16)
    body, transform = (eval(f"lambda x: {f}(({value}) * x)", names) for f in ("blas.norm2", ""))
    fusion = fused(body)
    is_held = case in ("field", "field as an array")  # until a trace looks at its numbers
    assert Watch(body).holds(body) == (case in WATCHED or is_held)
    for m in (2, 3):
        assert eval(value, names) == m
        for _ in range(2):
            assert fusion(x) == 16 * m**2
            assert latred.transform_reduce(x, transform) == 16 * m
        exec(change * (m == 2), names)


@pytest.mark.parametrize("is_watched", [True, False])
def test_every_way_in(device, xp, is_watched):
    settings = SimpleNamespace(m=2.0) if is_watched else threading.local()
    settings.m, lattice = 2.0, latred.Lattice((4, 4))
    x = latred.LatticeField.from_numpy(lattice, np.ones((4, 4)), device=device)
    inner = fused(lambda x: settings.m * x if settings.m else x)
    fusion = fused(lambda x: blas.norm2(inner(x)))
    out, sliced, sources = xp.zeros(1), fusion.over(latred.Slices()), {}
    arg = fusion.reduce_arg(x)
    for m in (2.0, 3.0, 2.0):
        settings.m, expected = m, 16 * m**2
        assert arg.launch() == fusion(x) == fusion(x=x) == fusion.start(x).wait() == expected
        assert host(fusion(x, out=out)) == expected
        assert fusion([x, x]).tolist() == [expected] * 2
        assert sliced(x).tolist() == [expected / 4] * 4
        assert sources.setdefault(m, fusion.source(x)) == fusion.source(x) == arg.reducer.source
    flops, settings.m = fusion.flops(x), 0
    assert sources[2.0] != sources[3.0]
    assert fusion.flops(x) == flops - 16


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_body_that_sees_sites(xp, is_watched):
    settings = SimpleNamespace() if is_watched else threading.local()
    x, weights = latred.as_field(xp.array([[1.0, 10.0]]), site_shape=2), np.array([1, 0])
    settings.weights = weights
    fusion = fused(lambda x: latred.sum(x @ settings.weights))
    assert [fusion(x), fusion(x)] == [1, 1]
    weights[1] = 1
    assert [fusion(x), fusion(x)] == [11, 11]


def test_traces_from_different_times_do_not_mix(xp):
    x, beta = xp.ones(16), 2.0

    @fused
    def g(x, mu: int):
        return blas.norm2(beta * x)

    assert g(x, 0) == 64
    beta = 3.0
    assert g(x, 1) == 144
    beta = 2.0
    assert g(x, 1) == 64


def test_a_fused_method_its_defaults_and_a_constant_with_a_method(xp):
    x, scale = xp.ones(16), 2.0

    class Operator:
        def __init__(self):
            self.m, self.field, self.norm2 = 2.0, latred.as_field(x), fused(self.body)

        def body(self, x):
            return blas.norm2(self.m * x)

    class Scaled(NamedTuple):
        n: int

        def m(self):
            return scale * self.n

    def with_constant(x, c: Constant):
        return blas.norm2(c.m() * x)

    def with_default(x, m: Real = 2.0):
        return blas.norm2(m * x)

    operator, constant, default = Operator(), fused(with_constant), fused(with_default)
    assert Watch(operator.body).lasts
    for expected in (64, 64, 144):
        operator.m = scale = math.sqrt(expected / 16)
        with_default.__defaults__ = (scale,)
        assert operator.norm2(x) == constant(x, Scaled(1)) == default(x) == expected


@pytest.mark.parametrize("is_watched", [True, False])
def test_three_settings_make_three_kernels(is_watched):
    settings, x, traces = SimpleNamespace() if is_watched else threading.local(), np.ones(16), []

    @fused
    def norm2(x):
        traces.append(None)
        return blas.norm2(settings.m * x)

    with (
        counting(type(backend("cpu")), "load") as loads,
        counting(PreparedCall, "__init__") as prepared,
    ):
        for settings.m in [2.0, 3.0, 4.0] * 5:
            assert norm2(x) == 16 * settings.m**2
    assert prepared.call_count == 3
    assert len({call.args[2] for call in loads.call_args_list}) == 3
    assert len(traces) == (3 if is_watched else 15 + 3)


def test_a_body_that_fills_a_table_of_its_own_is_then_watched(xp):
    table, traces = {}, []

    @fused
    def norm2(x):
        traces.append(None)
        return blas.norm2(table.setdefault("m", 2.0) * x)

    assert [norm2(xp.ones(16)) for _ in range(9)] == [64] * 9
    assert len(traces) == 3
    table["m"] = 3.0
    assert norm2(xp.ones(16)) == 144


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("", "np.random.normal()"),
        ("g = np.random.default_rng(0)", "g.normal()"),
        ("import time", "time.perf_counter_ns()"),
        ("n = (k for k in range(99))", "next(n)"),
        ("n = 0\ndef f():\n global n; n += 1; return n", "f()"),
        ("def f(seen=[]):\n seen.append(0); return len(seen)", "f()"),
        ("n = [1]\ndef f():\n n[0] *= -1; return n[0]", "f()"),
    ],
)
def test_a_body_that_differs_each_time_is_refused(xp, setup, value):
    names, x = program(setup), xp.ones(16)
    fusion = fused(eval(f"lambda x: blas.ax({value}, x)", names))
    on_sites = fused(eval(f"lambda x: latred.sum({value} * x)", names))
    transform = eval(f"lambda x: {value} * x", names)
    for call in [fusion, on_sites, lambda x: latred.transform_reduce(x, transform)] * 2:
        with pytest.raises(ValueError, match=r"another program each time.*latred\.Real"):
            call(x)
    assert (host(x) == 1).all()


def test_an_iterator_that_runs_out_is_refused(xp):
    one, several, x = iter([2.0]), iter([1.0, 2.0, 3.0]), xp.ones(16)
    for body in (
        lambda x: blas.norm2(next(one) * x),
        lambda x: latred.sum(sum((x.size * w * x for w in several), x)),
    ):
        with pytest.raises(ValueError, match="another program each time"):
            fused(body)(latred.as_field(x, site_shape=()))


def test_the_stencils_of_the_manual_are_watched():
    fusions = [x for x in vars(stencils).values() if hasattr(x, "over")]
    assert fusions
    assert all(Watch(fusion.__wrapped__).lasts for fusion in fusions)


def test_a_number_that_keeps_changing_gets_one_warning():
    m, x = 0.0, np.ones(16)
    fusion = fused(lambda x: blas.norm2(m * x))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for m in range(30):
            fusion.flops(x)
            assert len(caught) == (m >= 7)
    assert "latred.Real would spare" in str(caught[0].message)


def test_a_value_that_changes_for_ever_takes_bounded_memory(monkeypatch):
    monkeypatch.setattr(workspace, "MAX_CACHE_BYTES", 100_000)
    step, x, sizes = 0, np.ones(16), []
    fusion = fused(lambda x: blas.norm2((2.0 if step >= 0 else 3.0) * x))
    with workspace.scope(), counting(PreparedCall, "__init__") as prepared:
        for step in range(20):  # noqa: B007
            assert fusion(x) == 64
    assert prepared.call_count == 1
    with workspace.scope():
        tracemalloc.start()
        for step in range(401):
            fusion(x)
            if step in (100, 400):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000


def test_nothing_that_was_read_is_kept_alive():
    x, values = np.ones(16), np.full(4, 2.0)
    settings = SimpleNamespace(m=2.0, values=values[:1], field=latred.as_field(np.ones(3)))
    fusion = fused(lambda x: blas.norm2(settings.m * settings.values[0] / 2 * x))
    assert fusion(x) == 64
    assert latred.transform_reduce(x, lambda x: settings.values[0] * x) == 32
    gone = weakref.ref(values), weakref.ref(settings.field.data), weakref.ref(x)
    settings = values = x = None
    gc.collect()
    assert [reference() for reference in gone] == [None] * 3


def test_threads_that_take_turns_each_get_their_value():
    settings, turn, found = SimpleNamespace(), threading.Lock(), collections.defaultdict(set)
    fusion, x = fused(lambda x: blas.norm2(settings.m * x)), np.ones(16)

    def work(m):
        for _ in range(50):
            with turn:
                settings.m = m
                found[m].add(fusion(x))

    threads = [threading.Thread(target=work, args=[m]) for m in (2.0, 3.0, 4.0)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert found == {2: {64}, 3: {144}, 4: {256}}


def test_a_reducer_whose_text_changes(xp):
    class Scaled(latred.Reducer):
        output, m = np.float64, 2

        def initialize_body(self, dst):
            return f"*{dst} = 0;"

        def transform_body(self, dst, src, offset):
            return f"*{dst} = {self.m} * *{src};"

        def combine_body(self, accumulated, value):
            return f"*{accumulated} += *{value};"

    reducer = Scaled()
    for reducer.m in (2, 3, 2):
        assert latred.reduce(xp.ones(16), reducer) == 16 * reducer.m


def test_an_interrupt_as_a_launch_starts_leaves_it_free():
    x = np.ones(16)
    arg = fused(lambda x: blas.norm2(x)).reduce_arg(x)
    launch = type(arg).launch.__code__

    def interrupt_after(frame, event, function):
        if event == "c_return" and frame.f_code is launch:
            raise KeyboardInterrupt

    sys.setprofile(interrupt_after)
    try:
        with pytest.raises(KeyboardInterrupt):
            arg.launch()
    finally:
        sys.setprofile(None)
    with counting(PreparedCall, "__init__") as prepared:
        assert arg.launch() == 16
    assert not prepared.called


ON_TWO_RANKS = """if True:
    import sys, threading, types
    import numpy as np, pytest, latred
    from latred import blas
    from mpi4py import MPI

    rank, lattice = MPI.COMM_WORLD.rank, latred.Lattice((4, 4), MPI.COMM_WORLD)
    x = latred.LatticeField.from_numpy(lattice, np.ones((2, 4)), device=sys.argv[1])
    for s in types.SimpleNamespace(), threading.local():
        s.step, s.m = 0, lambda: 2.0
        scaled = lambda x: (s.m() + 0 * s.step) * x
        plain = latred.fused(lambda x: blas.norm2(scaled(x)))
        stencil = latred.fused(lambda x: blas.norm2(scaled(latred.shift(x, "t"))))
        arg = plain.reduce_arg(x)
        calls = plain, stencil, lambda x: arg.launch(), lambda x: plain.start(x).wait()
        calls += (lambda x: 2 * latred.transform_reduce(x, scaled),)
        for step in range(3):
            s.step = step * rank  # so one rank alone traces again
            assert [call(x) for call in calls] == [64] * 5
        s.m = np.random.normal if rank else s.m
        for call in (calls[0], *calls[2:]):
            with pytest.raises(ValueError, match="another program" if rank else "another rank"):
                call(x)

    # This body sends messages of its own while it is traced.
    s.m = 2.0
    sending = latred.fused(lambda y: blas.norm2(s.m * blas.norm2(x) / 16 * y))
    assert [sending(x) for _ in range(3)] == [64] * 3
"""


@pytest.mark.xdist_group("ranks")
def test_one_rank_alone_traces_again_or_refuses(device):
    job = children.python("-m", "mpi4py", "-c", ON_TWO_RANKS, device, ranks=2)
    assert job.returncode == 0, job.stderr
