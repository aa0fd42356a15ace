"""What a call costs beside its pass: time on the least of data, and memory."""

import itertools
import sys
import tracemalloc
from functools import partial

import numpy as np

import latred
from benchmarks.harness import DEVICE, ON_GPU, family, timed, wilson_setting
from latred import Lattice, SpinorField, blas, block, timeslice
from latred.bench import timing
from latred.bench.cases import CASES
from latred.storage.devices import library

ARRAYS = "CuPy" if ON_GPU else "NumPy"


def watching():
    """A body that reads ten numbers, two arrays and three helpers from outside."""
    a, b, c, d, e, f, g, h, i, j = (1 + k / 8 for k in range(10))
    weights, offsets = np.arange(4.0), np.eye(3)

    def polynomial(x):
        return (a * x + b) * x + c

    def damped(x):
        return d * np.sqrt(x * x + e)

    def weighted(x):
        return weights.sum() * x + offsets.trace()

    return latred.fused(
        lambda x: blas.norm2(f * polynomial(x) + g * damped(x) + h * weighted(x) + i * x + j)
    )


def on_new_fields(lattice):
    """No two calls have the same pair of fields."""
    pool = [SpinorField.zeros(lattice, device=DEVICE, spin=1) for _ in range(500)]
    pairs = itertools.cycle(itertools.permutations(pool, 2))
    return lambda: blas.axpy(1.0, *next(pairs))


# Each makes a call from four fields, or from two plain arrays.
_TINY = {
    "`c_dot_product`": lambda x, y, **_: partial(blas.c_dot_product, x, y),
    "`c_dot_product` of plain arrays": lambda a, b, **_: partial(blas.c_dot_product, a, b),
    "`norm2` with `out=`": lambda x, a, **_: partial(blas.norm2, x, out=a[:1]),
    "`axpy`": lambda x, y, **_: partial(blas.axpy, 1.0, x, y),
    "`axpy` on strided arrays": lambda a, b, **_: partial(blas.axpy, 1.0, a[::2], b[::2]),
    "`axpy` on new fields each time": lambda x, **_: on_new_fields(x.lattice),
    "A batch of two": lambda x, y, z, w, **_: partial(blas.axpy_norm, 1.0, [x, y], [z, w]),
    "`block.c_dot_product`": lambda x, y, z, w, **_: partial(block.c_dot_product, [x, y], [z, w]),
    "`block.caxpy`": lambda x, y, z, w, **_: partial(block.caxpy, np.eye(2), [x, y], [z, w]),
    "`timeslice.norm2`": lambda x, **_: partial(timeslice.norm2, x),
    "`reduce`": lambda a, **_: partial(latred.reduce, a, "max"),
    "`transform_reduce`": lambda x, **_: partial(
        latred.transform_reduce, x, lambda z: abs(z), "max"
    ),
    "`Segments.reduce`": lambda a, **_: partial(latred.Segments([0, 6], [6, 6]).reduce, a),
    "A fusion with 15 outside values": lambda a, **_: partial(watching(), a),
}


@family(_TINY, runners=[ARRAYS])
def track_tiny_calls(case, _):
    lattice, (a, b) = Lattice((2, 1, 1, 2)), library(DEVICE).ones((2, 12))
    x, y, z, w = (SpinorField.random(lattice, seed, device=DEVICE, spin=1) for seed in range(4))
    vdot = {ARRAYS: [lambda: np.vdot(a, b).item()]} if "plain" in case else {}
    return timed({"latred": [_TINY[case](x=x, y=y, z=z, w=w, a=a, b=b)]} | vdot)


def peak_on_cpu(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_in_cupy(call):
    cupy = library(DEVICE)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        call()
    return pool.total_bytes()


def peak_in_torch(call):
    with sys.modules["torch"].profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes), default=0)


@family(
    ["`norm2`", "`axpy_norm`", "`timeslice.norm2`", "`block.c_dot_product`", "`block.caxpy`"],
    runners=[ARRAYS, "PyTorch"],
    unit="bytes",
)
def track_memory(operation, _):
    """What a call on 16⁴ sites in double allocates on its device, in each runner's best form."""
    forms = CASES[operation.strip("`")](wilson_setting("16⁴ double")).forms()
    peaks = dict.fromkeys(["latred", ARRAYS], peak_in_cupy if ON_GPU else peak_on_cpu)
    peaks |= {"PyTorch": peak_in_torch} if "PyTorch" in forms else {}
    return {name: peak(timing.fastest(forms[name], DEVICE)) for name, peak in peaks.items()}
