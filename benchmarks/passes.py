"""Bodies of several passes: python -m benchmarks.passes DEVICE [--against TREE] [--only CASE …]

TREE is another checkout, whose solvers are timed in a process of their own.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import latred
from benchmarks.site_sizes import back_to_back
from latred import Lattice, Real, SpinorField, blas, qcd, solvers
from latred.storage import devices
from tests.support.stencils import staples

_ITERATION = """
import sys, timeit
from latred import Lattice, SpinorField, qcd, solvers
name, extent, device = sys.argv[1:]
D = qcd.Wilson(qcd.weak_field(Lattice((int(extent),) * 4), 1, device, 0.2), -0.35)
b, A = SpinorField.random(D.lattice, 1, device=device), D.normal if name == "cg" else D
def seconds(n):
    solve = lambda: getattr(solvers, name)(A, b, rtol=1e-30, maxiter=n)
    assert solve().iterations == n
    return min(timeit.repeat(solve, number=1, repeat=5 if int(extent) < 16 else 2))
print((seconds(96) - seconds(16)) / 80)
"""
_FIRST_CALL = """
import sys, timeit
from benchmarks.passes import links, smear
U, out = links(4, sys.argv[1])
print(timeit.timeit(lambda: smear(out, U, int(sys.argv[2])), number=1))
"""


def in_a_process(script, *arguments, tree=None, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return float(subprocess.check_output(command, cwd=tree, env=os.environ | environment))


@latred.fused(fma=True)
def smear(out, U, steps: int):
    for _ in range(steps):
        U = np.stack([staples(U, mu) for mu in range(4)])
    out[...] = U


def links(extent, device):
    U = qcd.weak_field(Lattice((extent,) * 4), device=device)
    return U, U.zeros_like()


def smearing(device, _):
    U, out = links(8 if device == "cpu" else 24, device)
    times = back_to_back({n: [partial(smear, out, U, n)] for n in (1, 2, 4, 8)}, device, 0.05)
    print("| Nested steps | µs | One step's times | First call, s |\n|---|---|---|---|")
    for n, time in times.items():
        with tempfile.TemporaryDirectory() as empty:
            cold = {"LATRED_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
            first = in_a_process(_FIRST_CALL, device, n, **cold)
        print(f"| {n} | {1e6 * time:.0f} | {time / times[1]:.2f} | {first:.1f} |", flush=True)


def cg_body(extent, device):
    """The time of one of the eight iterations of a call."""
    D = qcd.Wilson(qcd.weak_field(Lattice((extent,) * 4), 1, device, 0.2), -0.35)

    @latred.fused
    def iterate(rr: Real, x, r, p):
        for _ in range(8):
            t, s = np.zeros_like(p), np.zeros_like(p)
            D(t, p)
            alpha = rr / blas.norm2(t)
            D.dagger(s, t)
            r -= alpha * s
            previous, rr = rr, blas.norm2(r)
            x += alpha * p
            p[...] = r + rr / previous * p
        return rr

    r = SpinorField.random(D.lattice, 1, device=device)
    x, p, rr = r.zeros_like(), r.copy(), blas.norm2(r)

    def call():
        nonlocal rr
        rr = iterate(rr, x, r, p)

    return np.median(timeit.repeat(call, number=1, repeat=15)) / 8


def iterations(device, tree):
    print("| An iteration | µs | The other checkout's solver | Ratio |\n|---|---|---|---|")
    for extent, name in (8, "cg"), (8, "bicgstab"), *[(32, "cg")] * (device != "cpu"):
        measure = partial(in_a_process, _ITERATION, name, extent, device)
        ours, theirs = {f"`{name}`": measure()}, measure(tree=tree) if tree else np.nan
        ours |= {"CG as one body": cg_body(extent, device)} if name == "cg" else {}
        for label, time in ours.items():
            cells = f"{1e6 * time:.1f} | {1e6 * theirs:.1f} | {time / theirs:.2f}"
            print(f"| {label}, {extent}⁴ | {cells} |", flush=True)


def multigrid(device, _):
    """That of the manual's recipe, near the critical mass."""
    page = Path(__file__).parents[1].joinpath("docs/recipes.md").read_text("utf-8")
    imports, *blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    recipe = next(block for block in blocks if block.startswith("def multigrid"))
    exec(imports + recipe.partition("\nD = ")[0], names := {})
    U = qcd.weak_field(Lattice((8 if device == "cpu" else 24,) * 4), 1, device, 0.2)
    b = SpinorField.random(U.lattice, 1, device=device)
    print("| Mass | Solver | Iterations | ms |\n|---|---|---|---|")
    for mass in -0.17, -0.19:  # and −0.2 is critical
        D = qcd.Wilson(U, mass)
        M, set_up = names["multigrid"](D), timeit.timeit(partial(names["multigrid"], D), number=1)
        print(f"| {mass} | The multigrid's set-up | | {1e3 * set_up:.0f} |")
        forms = {
            "Even-odd BiCGstab": partial(solvers.bicgstab, D.schur, D.schur.reduced(b)),
            "Multigrid": partial(solvers.gcr, D, b, M=M),
        }
        for label, solve in forms.items():
            result, time = solve(maxiter=5000), timeit.timeit(solve, number=1)
            assert result.converged
            print(f"| {mass} | {label} | {result.iterations} | {1e3 * time:.0f} |", flush=True)
    with latred.profile() as profile:
        forms["Multigrid"]()
    print(f"\n{profile}")


def main():
    cases = {case.__name__: case for case in (smearing, iterations, multigrid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="*", choices=cases, default=list(cases))
    parser.add_argument("--against", help="another checkout")
    options = parser.parse_args()
    for name in options.only:
        cases[name](devices.resolve(options.device), options.against)
        print()


if __name__ == "__main__":
    main()
