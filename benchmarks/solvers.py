"""Iterations and whole solves, on a weak field in double."""

import re
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.bodies.solvers import cg_iterations
from benchmarks.bodies.stencils import laplace
from benchmarks.harness import DEVICE, ON_GPU, dims_of, family, wilson_setting
from latred import Lattice, LatticeField, Slices, SpinorField, blas, qcd, solvers
from latred.bench.cases import CASES


def problem(lattice, mass):
    D = qcd.Wilson(qcd.weak_field(Lattice(dims_of(lattice)), 1, DEVICE, 0.2), mass)
    return D, SpinorField.random(D.lattice, 1, device=DEVICE)


def least(call, runs=3):
    """The time of a long call that waits for its own result, once its kernels are compiled."""
    call()
    return min(timeit.repeat(call, number=1, repeat=runs))


def solver_iteration(name, D, b):
    """The difference of two solves leaves their set-up out."""
    solve = partial(getattr(solvers, name), D.normal if name == "cg" else D, b, rtol=1e-30)
    assert solve(maxiter=96).iterations == 96
    return (least(partial(solve, maxiter=96)) - least(partial(solve, maxiter=16))) / 80


def body_iteration(D, r):
    iterate = cg_iterations(D)
    x, p, rr = r.zeros_like(), r.copy(), [blas.norm2(r)]
    return least(lambda: rr.append(iterate(rr[-1], x, r, p, 8))) / 8


_ITERATIONS = {
    "`solvers.cg` on D†D": partial(solver_iteration, "cg"),
    "CG as one body": body_iteration,
    "`solvers.bicgstab` on D": partial(solver_iteration, "bicgstab"),
}


@family(_ITERATIONS, ["8⁴", "32⁴"] if ON_GPU else ["8⁴"])
def track_iterations(case, lattice):
    return {"latred": _ITERATIONS[case](*problem(lattice, -0.35))}


def beside_scipy(lattice):
    forms = CASES["cg"](wilson_setting(f"{lattice} double")).forms()
    return [least(call, runs=1) for (call,) in forms.values()]


def many_sources(lattice):
    D, _ = problem(lattice, 0.1)
    bs = [SpinorField.random(D.lattice, seed, device=DEVICE) for seed in range(12)]
    together = least(partial(solvers.batch_cg, D.normal, bs))
    return together, least(lambda: [solvers.cg(D.normal, b) for b in bs])


def sliced_modes(lattice):
    """The loop's time is that of a few slices, scaled."""
    *space, slices = dims = dims_of(lattice)
    links = qcd.weak_field(Lattice(dims), device=DEVICE, strength=0.3)
    apart = [
        LatticeField.from_numpy(Lattice(space), U, device=DEVICE) for U in links.to_numpy()[::8]
    ]

    def modes(U, **options):
        like = LatticeField.zeros(U.lattice, (1, 3), device=DEVICE)
        return solvers.lanczos(lambda out, x: laplace(out, U, x), like, 32, **options).values

    modes(links, over=Slices("t"), maxiter=200), modes(apart[0], maxiter=200)
    found = []
    ours = timeit.timeit(lambda: found.append(modes(links, over=Slices("t"))), number=1)
    theirs = timeit.timeit(lambda: found.append([modes(U) for U in apart]), number=1)
    np.testing.assert_allclose(found[0][::8], found[1], 0, 1e-9)
    return ours, theirs * slices / len(apart)


def multigrid(lattice):
    """That of the manual's recipe, without its set-up. A mass of −0.2 would be critical."""
    page = Path(__file__).parents[1].joinpath("docs/recipes.md").read_text("utf-8")
    imports, *blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    recipe = next(block for block in blocks if "def multigrid" in block)
    exec(imports + recipe.partition("\nD = ")[0], names := {})
    D, b = problem(lattice, -0.19)
    solves = (
        partial(solvers.gcr, D, b, M=names["multigrid"](D)),
        partial(solvers.bicgstab, D.schur, D.schur.reduced(b)),
    )
    assert all(solve().converged for solve in solves)
    return [timeit.timeit(solve, number=1) for solve in solves]


_SOLVES = {
    f"{name}, {sizes[not ON_GPU]}": partial(solve, sizes[not ON_GPU])
    for name, solve, *sizes in [
        (f"`cg` beside {'CuPy' if ON_GPU else 'SciPy'}'s", beside_scipy, "32³×64", "8⁴"),
        ("`batch_cg` on 12 sources beside 12 calls of `cg`", many_sources, "8⁴", "4⁴"),
        ("`lanczos` for 32 modes a slice beside a loop", sliced_modes, "16³×32", "8⁴"),
        ("The multigrid recipe beside even-odd BiCGstab", multigrid, "24⁴", "8⁴"),
    ]
}


@family(_SOLVES, runners=["The other"])
def track_solves(case, _):
    return dict(zip(["latred", "The other"], _SOLVES[case](), strict=True))
