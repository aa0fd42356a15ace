"""Families of cases as asv benchmarks, and the timing that they share.

asv gives each figure a process of its own, where latred and a peer would meet a machine in
different moods. So a family measures all its cases in `setup_cache`, with the runners taking turns,
and its benchmark only hands the figures over.

Families name what is new in latred only inside functions, so that an older commit runs the rest.
"""

import gc
import importlib.util
import itertools
import math
import os
import re
import shutil
import sys
import traceback
from functools import partial, wraps

from threadpoolctl import threadpool_limits

import latred
from latred.bench import timing
from latred.bench.cases import Setting

installed = importlib.util.find_spec

# CUDA is not asked, since asv forks the process that imports this.
_HAS_GPU = installed("cupy") and shutil.which("nvidia-smi")
DEVICE = os.environ.get("LATRED_DEVICE") or ("cuda" if _HAS_GPU else "cpu")
ON_GPU = DEVICE != "cpu"
PLAIN = ["double", "single"]

_SECONDS = 0.03 if ON_GPU else 0.15  # for each form of a case
_MAX_EXTENT = math.inf  # which the tests lower
_CALLS_A_WAIT = 8  # as for the copy
_POWERS = {"": 1, "²": 2, "³": 3, "⁴": 4}


def family(cases, settings=("",), runners=(), unit="seconds", on_one_core=not ON_GPU):
    """Make a benchmark of a function that takes a case and a setting, and gives runners' figures.

    latred is always a runner. A family with no cases is left out.
    """

    def decorate(measure):
        @wraps(measure)  # asv tells caches apart by where their source stands
        def setup_cache():
            if on_one_core:
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
                threadpool_limits(1)
            return {key: _attempt(measure, *key) for key in itertools.product(cases, settings)}

        @wraps(measure)
        def track(figures, _device, case, setting, runner):
            if isinstance(found := figures[case, setting], str):
                raise RuntimeError(found)
            return found.get(runner, math.nan)

        track.setup_cache, track.unit, track.timeout = setup_cache, unit, 3600
        track.param_names = ["device", "case", "setting", "runner"]
        track.params = [["GPU" if ON_GPU else "CPU"], [*cases], [*settings], ["latred", *runners]]
        return track if cases else None

    return decorate


def _attempt(measure, case, setting):
    """A case that fails gives its traceback, and the others still run."""
    try:
        return measure(case, setting)
    except Exception:
        return traceback.format_exc()
    finally:
        gc.collect()
        if ON_GPU and "cupy" in sys.modules:  # each library would keep memory from the others
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        if ON_GPU and "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def timed(forms, moved=0, queued=False, device=DEVICE):
    """Each runner's time in its best form, and a copy's if so many bytes are `moved`.

    On a GPU, `queued` calls follow one another without a wait, as they do in a solver. JAX's always
    do, since its wait wakes a thread, and on some hosts that takes longer than its kernels.
    """
    calls = {x: _CALLS_A_WAIT if device != "cpu" and (queued or x == "JAX") else 1 for x in forms}

    def repeated(name, call):
        for _ in range(calls[name] - 1):
            call()
        result = call()
        if name == "JAX":
            sys.modules["jax"].block_until_ready(result)

    forms = {
        name: [partial(repeated, name, x) for x in ways] if queued or name == "JAX" else ways
        for name, ways in forms.items()
    }
    times = {x: t / calls[x] for x, t in timing.side_by_side(forms, device, _SECONDS).items()}
    return times | ({"copy": moved / timing._copy_rate(device, moved, _SECONDS)} if moved else {})


def settings_of(lattices, precisions=PLAIN):
    return [f"{lattice} {precision}" for lattice in lattices for precision in precisions]


def dims_of(text):
    """The extents in a text such as "32³×64 double"."""
    factors = re.findall(r"(\d+)([²³⁴]?)", text.split()[0])
    return tuple(min(int(n), _MAX_EXTENT) for n, power in factors for _ in range(_POWERS[power]))


def wilson_setting(text, device=DEVICE):
    return Setting(dims_of(text), text.split()[1], device)


def random_fields(text, *sites, order="even-odd", real=False):
    """One for each site's shape, in a setting such as "24⁴ single"."""
    lattice = latred.Lattice(dims_of(text), order=order)
    kind = {"precision": text.split()[1], "real": real, "device": DEVICE, "noise": "uniform"}
    return [latred.LatticeField.random(lattice, k, site, **kind) for k, site in enumerate(sites)]
