"""Even-odd, batched and eigen-solves on a GPU: python -m benchmarks.solvers [--against TREE]"""

import argparse
import json
import subprocess
import sys
import timeit

import numpy as np

from latred import Lattice, LatticeField, Slices, SpinorField, qcd, solvers
from tests.support.stencils import laplace

# The first solve compiles, and the better of the next two counts.
_THRICE = "import sys; from latred.cli import main; [main(sys.argv[1:]) for _ in range(3)]"


def row(label, ours, theirs, peer):
    cells = f"{1e3 * ours:.1f} | {peer} | {1e3 * theirs:.1f} | {theirs / ours:.2f}"
    print(f"| {label} | {cells} |", flush=True)


def best(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=3))


def command_line(n, tree, *flags):
    options = ["solve", "--lattice", *[str(n)] * 4, "--device", "cuda", "--json", *flags]
    lines = subprocess.check_output([sys.executable, "-c", _THRICE, *options], cwd=tree, text=True)
    return min(json.loads(line)["seconds"] for line in lines.splitlines()[1:])


def wilson(n):
    return qcd.Wilson(qcd.weak_field(Lattice((n,) * 4), device="cuda"), 0.1)


def many_sources():
    D = wilson(8)
    bs = [SpinorField.random(D.lattice, seed, device="cuda") for seed in range(12)]
    together = best(lambda: solvers.batch_cg(D.normal, bs))
    apart = best(lambda: [solvers.cg(D.normal, b) for b in bs])
    row("`batch_cg`, 12 sources, 8⁴", together, apart, "12 calls of `cg`")


def low_modes():
    """CuPy gets the operator on its own vectors, with no copy, and each of two basis sizes.

    Its tolerance is absolute, on all the residuals together: √32 × 1e-10 × ‖A‖.
    """
    import cupy
    from cupyx.scipy.sparse.linalg import LinearOperator, eigsh

    D, found = wilson(16), {}
    like = SpinorField.zeros(D.lattice, device="cuda")
    size, shape = like.data.size, like.data.shape

    def product(vector):
        x = SpinorField(D.lattice, cupy.ascontiguousarray(vector).reshape(shape))
        D.normal(like, x)
        return like.data.ravel()

    def ours():
        found["ours"] = solvers.lanczos(D.normal, like, 32)

    def theirs(ncv):
        A = LinearOperator((size, size), product, dtype=complex)
        found[ncv] = np.sort(eigsh(A, 32, which="SA", ncv=ncv, tol=3e-8)[0].get())

    solvers.lanczos(D.normal, like, 32, maxiter=200)  # compiles its kernels
    seconds = timeit.timeit(ours, number=1)
    assert found["ours"].converged
    eigsh(cupy.diag(cupy.arange(200.0) + 0j), 4, which="SA", tol=1e-3)
    times = {ncv: timeit.timeit(lambda n=ncv: theirs(n), number=1) for ncv in (160, 256)}
    ncv = min(times, key=times.get)
    row("`lanczos`, 32 modes, 16⁴", seconds, times[ncv], f"CuPy's `eigsh`, ncv={ncv}")
    print(f"\nTheir eigenvalues differ by {abs(found[ncv] - found['ours'].values).max():.0e}.")


def sliced_modes():
    """The loop's time is that of four of the slices, scaled."""
    links = qcd.weak_field(Lattice((16, 16, 16, 32)), device="cuda", strength=0.3)
    apart = [
        LatticeField.from_numpy(Lattice((16,) * 3), U, device="cuda") for U in links.to_numpy()[::8]
    ]

    def modes(U, **options):
        like = LatticeField.zeros(U.lattice, (1, 3), device="cuda")
        found = solvers.lanczos(lambda out, x: laplace(out, U, x), like, 32, **options)
        assert found.converged or "maxiter" in options
        return found.values

    modes(links, over=Slices("t"), maxiter=200), modes(apart[0], maxiter=200)
    found = []
    ours = timeit.timeit(lambda: found.append(modes(links, over=Slices("t"))), number=1)
    theirs = 8 * timeit.timeit(lambda: found.append([modes(U) for U in apart]), number=1)
    assert np.allclose(found[0][::8], found[1], rtol=0, atol=1e-9)
    row("`lanczos`, 32 Laplacian modes a slice, 16³×32", ours, theirs, "A loop over the slices")


def even_odd(tree):
    for n in 8, 24:
        times = command_line(n, None, "--even-odd"), command_line(n, tree, "--even-odd")
        row(f"`latred solve --even-odd`, {n}⁴", *times, "The other checkout")


def main():
    cases = {case.__name__: case for case in (many_sources, low_modes, sliced_modes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=cases, default=list(cases))
    parser.add_argument("--against", help="another checkout, to time `latred solve` beside")
    options = parser.parse_args()
    print("| Case | ms | Beside | Its ms | Lead |\n|---|---|---|---|---|")
    if options.against:
        even_odd(options.against)
    for name in options.only:
        cases[name]()


if __name__ == "__main__":
    main()
