"""The speed targets of benchmarks/README.md: python -m benchmarks.targets GROUP ...

A group is gpu, cpu, or one function below. Each figure compares times from one run.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from latred import Field, blas, settings, tuning
from latred.bench.cases import CASES, Setting
from latred.bench.timing import measure, side_by_side
from latred.workspace import scope

PLAIN = ("double", "single")
L8, L16, L24 = ((n,) * 4 for n in (8, 16, 24))
L24_48, L32_64, L48_96 = ((n, n, n, 2 * n) for n in (24, 32, 48))


def on_gpu(operation, dims, precision="double", only=None, plain=None, **options):
    """The peer named `plain` is also timed in its plain form, as most users would write it."""
    case = CASES[operation](Setting(dims, precision, "cuda"), **options)
    for peer, forms in case.forms(plain).items() if plain else ():
        case.own_rivals[f"plain {peer}"] = forms[:1]
    return measure(case, 0.03, only)


def on_cpu(operation, dims, precision="double", only=None):
    return measure(CASES[operation](Setting(dims, precision, "cpu")), 0.2, only)


def row(label, seconds, *figures):
    """Each figure is (what it is over, its value, the least that meets the target)."""
    times = ", ".join(f"{name} {_microseconds(time)}" for name, time in seconds.items())
    ratios = "; ".join(
        f"{value:.2f}× {what} ({least:.3g}{'' if value >= least else ', **missed**'})"
        for what, value, least in figures
    )
    print(f"| {label} | {times} | {ratios} |", flush=True)


def _microseconds(seconds):
    return f"{1e6 * seconds:.{max(0, 2 - math.floor(math.log10(1e6 * seconds)))}f}"


def over(timing, least, *peers):
    """The lead over the fastest of these peers, as far as they are installed."""
    present = [name for name in peers if name in timing.seconds]
    fastest = sorted(present, key=timing.seconds.get)[:1]
    return [(name, timing.seconds[name] / timing.seconds["latred"], least) for name in fastest]


def of_copy(timing, least):
    return (
        f"copy's {timing.bytes / timing.copy_seconds / 1e9:.0f} GB/s",
        timing.share_of_copy,
        least,
    )


@contextmanager
def environment(**variables):
    with patch.dict(os.environ, {name: str(v) for name, v in variables.items()}), scope():
        yield


def gpu_bandwidth():
    for precision in PLAIN:
        timings = {name: on_gpu(name, L48_96, precision, "latred") for name in blas.__all__}
        ranked = sorted(timings, key=lambda name: timings[name].share_of_copy)
        missed = [name for name in ranked[1:] if timings[name].share_of_copy < 0.92]
        chosen = {ranked[0]: "slowest", ranked[len(ranked) // 2]: "median"}
        for name, rank in (dict.fromkeys(missed, "next") | chosen).items():
            label = f"The {rank} of all {len(ranked)} operations, `{name}`, 48³×96 {precision}"
            row(label, timings[name].seconds, of_copy(timings[name], 0.92))
    for precision, least in (("half", 0.85), ("quarter", 0.7)):
        t = on_gpu("axpy_norm", L48_96, precision)
        row(f"`axpy_norm`, 48³×96 {precision}", t.seconds, of_copy(t, least))


def gpu_peers():
    libraries = "cuBLAS", "PyTorch"
    for precision in PLAIN:
        t = on_gpu("axpy_norm", L32_64, precision, plain="CuPy")
        figures = *over(t, 3.4, "plain CuPy"), *over(t, 3.4, "CuPy")
        figures += *over(t, 1.3, *libraries), *over(t, 1, "CUB")
        row(f"`axpy_norm`, 32³×64 {precision}", t.seconds, *figures)
        for name in ("norm2", "c_dot_product"):
            t = on_gpu(name, L32_64, precision)
            figures = *over(t, 1, *libraries), *over(t, 0.98, "CUB")
            row(f"`{name}`, 32³×64 {precision}", t.seconds, *figures)
    for name, least in (("axpy_norm", 2), ("norm2", 1.2)):
        t = on_gpu(name, L8)
        row(f"`{name}`, 8⁴ double", t.seconds, *over(t, least, *libraries))


def gpu_sets():
    t = on_gpu("timeslice.norm2", L32_64, plain="PyTorch")
    figures = *over(t, 5, "plain PyTorch"), *over(t, 5, "PyTorch")
    row("Time-slice norms, 32³×64 double", t.seconds, *figures)
    t = on_gpu("batch", L8)
    row("16 batched `axpy_norm`, 8⁴ double", t.seconds, *over(t, 4, "single calls"))
    for precision in PLAIN:
        for n, m, least in ((16, 1, 0.98), (4, 4, 1), (8, 8, 1), (16, 16, 0.8), (32, 32, 0.6)):
            t = on_gpu("block.c_dot_product", L24, precision, n=n, m=m)
            row(f"Block product {n}×{m}, 24⁴ {precision}", t.seconds, *over(t, least, "cuBLAS"))
        t = on_gpu("block.caxpy", L24, precision)
        row(f"Block `caxpy` 8×8, 24⁴ {precision}", t.seconds, of_copy(t, 0.8))


def gpu_generic():
    for name, label in (("segments", "10⁶ short systems"), ("segments.skewed", "one huge system")):
        t = on_gpu(name, L8, count=10**8)
        figures = of_copy(t, 0.7), *over(t, 1, "CuPy", "PyTorch")
        row(f"Segment sums, 10⁸ float64, {label}", t.seconds, *figures)
    for op in ("sum", "argmax"):
        t = on_gpu(f"reduce.{op}", L8, "single", count=10**8)
        row(f"`reduce` {op}, 10⁸ float32", t.seconds, *over(t, 1, "CuPy"))


def gpu_solver():
    t = on_gpu("cg.iteration", L32_64)
    row("CG's ten passes, 32³×64 double", t.seconds, of_copy(t, 0.9))
    for dims, label, least in ((L32_64, "32³×64", 1), (L8, "8⁴", 3)):
        t = on_gpu("cg", dims)
        row(f"A Wilson solve by CG, {label} double", t.seconds, *over(t, least, "CuPy"))


def gpu_default_policy():
    with tempfile.TemporaryDirectory() as untuned:
        Path(untuned, "kernels").symlink_to(settings.cache_folder() / "kernels")
        with environment(LATRED_CACHE_DIR=untuned):
            for name in ("norm2", "c_dot_product", "axpy", "axpy_norm"):
                times = {
                    f"{setting.lattice} {setting.precision}": _default_and_tuned(name, setting)
                    for dims in (L16, L24, L32_64)
                    for setting in (Setting(dims, p, "cuda") for p in (*PLAIN, "half"))
                }
                ratios = {label: t["tuned"] / t["default"] for label, t in times.items()}
                worst = min(ratios, key=ratios.get)
                label = f"Default policy for `{name}`, the worst of {len(times)}: {worst}"
                row(label, times[worst], ("tuned", ratios[worst], 0.95))


def _default_and_tuned(name, setting):
    forms = {"latred": [CASES[name](setting).run]}
    default = side_by_side(forms, "cuda", 0.03)["latred"]
    with tuning.enabled():
        return {"default": default, "tuned": side_by_side(forms, "cuda", 0.03)["latred"]}


def cpu_peers():
    for threads in sorted({1, settings.threads()}):
        with environment(LATRED_THREADS=threads):
            for precision in PLAIN:
                label = f"24³×48 {precision}, {threads} thread{'s' * (threads > 1)}"
                t = on_cpu("axpy_norm", L24_48, precision)
                figures = *over(t, 2.5, "NumPy"), *over(t, 1.25, "SciPy BLAS")
                row(f"`axpy_norm`, {label}", t.seconds, *figures)
                for name in ("norm2", "c_dot_product"):
                    t = on_cpu(name, L24_48, precision)
                    row(f"`{name}`, {label}", t.seconds, *over(t, 1 / 1.1, "SciPy BLAS"))


def cpu_formats():
    with environment(LATRED_THREADS=1):
        runs = {p: [CASES["axpy_norm"](Setting(L24_48, p, "cpu")).run] for p in ("half", "single")}
        t = side_by_side(runs, "cpu", 0.4)
    row("`axpy_norm`, 24³×48 half, 1 thread", t, ("single", t["single"] / t["half"], 1))


def cpu_cores():
    cores = settings.threads()
    many = on_cpu("axpy_norm", L32_64, only="latred")
    with environment(LATRED_THREADS=1):
        one = on_cpu("axpy_norm", L32_64, only="latred")
    t = {"1 thread": one.seconds["latred"], f"{cores} threads": many.seconds["latred"]}
    scaling = "1 thread", one.seconds["latred"] / many.seconds["latred"], 7 * cores / 16
    row("`axpy_norm`, 32³×64 double; either figure will do", t, scaling, of_copy(many, 1))


def cpu_overhead():
    arrays = np.exp(1j * np.arange(24)).reshape(2, 12)
    x, y = arrays
    for label, (u, v), most in (("`Field`s", map(Field, arrays), 4), ("plain arrays", (x, y), 8)):
        calls = {"latred": partial(blas.c_dot_product, u, v), "vdot": partial(np.vdot, x, y)}
        t = side_by_side({name: [call] for name, call in calls.items()}, "cpu", 0.2)
        row(f"`c_dot_product` on tiny {label}", t, ("vdot", t["vdot"] / t["latred"], 1 / most))


FIRST_USE = """
import time, numpy, latred
x, y = numpy.ones((2, 1000), complex)
start = time.perf_counter()
latred.blas.axpy_norm(1.0, x, y)
print(time.perf_counter() - start)
"""


def cpu_first_use():
    with tempfile.TemporaryDirectory() as empty, environment(LATRED_CACHE_DIR=empty):
        for label, most in (("compiling", 1), ("from the disk cache", 0.02)):
            time = float(subprocess.check_output([sys.executable, "-c", FIRST_USE]))
            row(f"First use, {label}", {"latred": time}, (f"{most} s", most / time, 1))


def main():
    groups = {name: group for name, group in globals().items() if name[:4] in ("gpu_", "cpu_")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=["gpu", "cpu", *groups], metavar="GROUP")
    wanted = tuple(parser.parse_args().groups)
    print("| Case | Times in µs | latred's speed (target) |\n|---|---|---|")
    for name, group in groups.items():
        if name.startswith(wanted):
            group()


if __name__ == "__main__":
    main()
