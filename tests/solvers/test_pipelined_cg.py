"""What sets pipelined CG apart. test_solvers.py has it among the others."""

import numpy as np
import pytest
from common import host
from scipy import sparse

import latred
from latred import solvers


def laplacian(n, shift):
    return sparse.diags_array([-1.0, 2 + shift, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


@pytest.mark.slow
@pytest.mark.parametrize("preconditioned", [False, True])
@pytest.mark.parametrize(
    ("matrix", "rtol"),
    [
        (laplacian(400, 0.01), 1e-13),
        (laplacian(400, 0), 1e-11),
        (sparse.diags_array(np.geomspace(1e-5, 1, 400)), 1e-13),
    ],
)
def test_it_is_as_accurate_as_cg_in_about_as_many_steps(xp, matrix, rtol, preconditioned):
    rng = np.random.default_rng(0)
    b = rng.normal(size=400)
    M = sparse.diags_array(rng.uniform(0.5, 2, 400)) if preconditioned else None
    plain = solvers.cg(matrix, b, rtol=rtol, M=M)

    result = solvers.pipelined_cg(matrix, xp.asarray(b), rtol=rtol, M=M)

    assert plain.converged
    assert result.converged
    assert np.linalg.norm(b - matrix @ host(result.x)) <= 1.001 * rtol * np.linalg.norm(b)
    assert result.iterations <= 1.3 * plain.iterations


def test_an_iteration_has_one_reduction_under_way_while_a_is_applied(monkeypatch):
    events, matrix, wait = [], laplacian(400, 0.01), latred.Pending.wait

    def A(out, x):
        events.append("A")
        out[...] = matrix @ x

    monkeypatch.setattr(latred.Pending, "wait", lambda self: events.append("w") or wait(self))
    solvers.pipelined_cg(A, np.ones(400), maxiter=10, callback=lambda *_: events.append("|"))
    assert "".join(events).split("|")[1:10] == ["Aw"] * 9
