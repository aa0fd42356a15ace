"""The solvers give the same bits on any number of ranks. This file is also the ranks' program."""

import hashlib
import json
from functools import cache, partial

import children
import numpy as np
import pytest
from scipy import sparse

from latred import Lattice, SpinorField, as_field, qcd, solvers

HERMITIAN = {
    "cg": partial(solvers.cg, check_every=4),
    "mixed": solvers.mixed_cg,
    "pipelined": solvers.pipelined_cg,
    "multishift": partial(solvers.multishift_cg, shifts=[0.1, 0.0]),
}
GENERAL = {"bicgstab": solvers.bicgstab, "gcr": partial(solvers.gcr, restart=8)}


def outcomes(comm=None):
    """Each solve's status, count, residual and a hash of the whole of x."""
    rank, ranks = (comm.Get_rank(), comm.Get_size()) if comm else (0, 1)

    def whole(part):
        return np.concatenate(comm.allgather(part)) if comm else part

    def outcome(result):
        x = result.x[0] if isinstance(result.x, list) else result.x
        digest = hashlib.sha256(whole(x.to_numpy()).tobytes()).hexdigest()
        return [result.status, result.iterations, result.residual.hex(), digest]

    lattice = Lattice((4, 2, 2, 4), comm=comm, grid=(1, 1, 1, ranks))
    d = qcd.Wilson(qcd.weak_field(lattice, 7, device="cpu"), 1.0)
    b = SpinorField.random(lattice, 3, device="cpu")
    solve = {name: partial(f, d.normal, b) for name, f in HERMITIAN.items()}
    solve |= {name: partial(f, d, b) for name, f in GENERAL.items()}
    solve["half"] = partial(solvers.mixed_cg, d.normal, b, precision="half")
    solve["heavy quark"] = partial(solvers.cg, d.normal, b, rtol=1, heavy_quark_tol=1e-6)

    # Unequal parts of a plain array, one of them empty, with a b that needs scaling.
    rows = slice(*{1: [0, 41], 2: [0, 30, 41], 4: [0, 7, 7, 30, 41]}[ranks][rank : rank + 2])
    matrix = sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(41, 41)).tocsr()
    part = as_field(np.ldexp(np.arange(41.0) - 9, 600)[rows], comm=comm)

    def A(out, x):
        out.data[...] = (matrix @ whole(x.data))[rows]

    solve |= {f"plain {name}": partial(f, A, part) for name, f in (HERMITIAN | GENERAL).items()}
    found = {name: outcome(run(rtol=run.keywords.get("rtol", 1e-8))) for name, run in solve.items()}

    batch = solvers.batch_cg(d.schur.normal, [b.even, d.schur.reduced(b)], rtol=1e-8)
    found |= {f"member {k}": outcome(result) for k, result in enumerate(batch)}
    for name, operator, like in ("modes", d.normal, b), ("plain modes", A, part):
        pairs = solvers.lanczos(operator, like, 2, rtol=1e-4)
        status = "converged" if pairs.converged else "not"
        found[name] = outcome(solvers.Result(pairs.vectors, status, 0, tuple(pairs.values)))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_change_no_bit(ranks):
    expected = serial_outcomes()
    assert {status for status, *_ in expected.values()} == {"converged"}

    done = children.python("-m", "mpi4py", __file__, ranks=ranks)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [expected] * ranks


serial_outcomes = cache(outcomes)

if __name__ == "__main__":
    from mpi4py import MPI

    if gathered := MPI.COMM_WORLD.gather(outcomes(MPI.COMM_WORLD)):
        print(json.dumps(gathered))
