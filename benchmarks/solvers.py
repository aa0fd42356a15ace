"""Even-odd, batched and eigen-solves on a GPU: python -m benchmarks.solvers [--against TREE]"""

import argparse
import json
import subprocess
import sys
import timeit

import numpy as np

from latred import Lattice, SpinorField, qcd, solvers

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="another checkout, whose plain solve is the peer")
    tree = parser.parse_args().against
    print("| Case | ms | Beside | Its ms | Lead |\n|---|---|---|---|---|")
    for n in 8, 24:
        times = command_line(n, None, "--even-odd"), command_line(n, tree)
        row(f"`latred solve --even-odd`, {n}⁴", *times, "The plain solve")
    many_sources()
    low_modes()


if __name__ == "__main__":
    main()
