"""Conjugate gradients with the coefficients left on the device, so that the host runs ahead.

The steps are those of `cg.iterate`, bit for bit. One that should not have been taken turns r into
NaN, which leaves x and p as they are from then on, and marks the place in the history of ‖r‖².
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from latred import Array, Field, Real, blas, fused
from latred.backends import backend
from latred.ranks.channel import agreed
from latred.ranks.transport import uses_nccl
from latred.solvers.problem import Problem
from latred.solvers.steps import cg_descent
from latred.storage.devices import resolve

_MAX_DEFAULT_DEPTH = 8

# An iteration past the end is wasted. On fields this large, it outweighs all the waits saved.
_LARGE_FIELD_BYTES = 128 << 20


def is_possible(x: Field) -> bool:
    """The host must have no part in sums. Storing a fixed-point field anew could change it."""
    needs_host = x.comm is not None and not uses_nccl("cg", x.comm, resolve(x.device))
    return not needs_host and x.precision in ("double", "single")


def default_depth(x: Field) -> int:
    if not backend(resolve(x.device)).runs_ahead:
        return 1
    largest = max(agreed("cg", x.comm, lambda: x.nbytes))
    return max(1, min(_MAX_DEFAULT_DEPTH, _LARGE_FIELD_BYTES // max(1, largest)))


@fused
def cg_step(target: Real, rr: Real, p: Array, ap: Array, r: Array, x: Array) -> Any:
    pap, next_rr = cg_descent(np.where(rr > target, rr, math.nan), p, ap, r)
    is_taken = next_rr < math.inf
    x[...] = np.where(is_taken, x + rr / pap * p, x)
    p[...] = np.where(is_taken, r + next_rr / rr * p, p)
    return pap, next_rr


def iterate(problem: Problem, p: Field, ap: Field, depth: int) -> None:
    """Run `depth` iterations, at least two, between looks at the host."""
    A, x, r, target = problem.A, problem.x, problem.r, problem.target
    depth = max(2, min(depth, problem.maxiter))
    history = Field(np.zeros(depth + 1)).to(device=x.device)
    *ring, pap = (Field(history.data[k : k + 1]) for k in range(depth + 1))
    steps = [(ring[k - 1], (pap, ring[k])) for k in range(depth)]

    for rr in problem.cycles():
        ring[-1][...] = rr
        blas.copy(p, r)
        while problem.goes_on(rr):
            batch = steps[: problem.maxiter - problem.iterations]
            for before, out in batch:
                A(ap, p)
                cg_step(target, before, p, ap, r, x, out=out)

            *found, last_pap = np.asarray(history).tolist()
            for rr in found[: len(batch)]:
                if not rr < math.inf:
                    problem.fail(last_pap if last_pap <= 0 else rr)
                    break
                problem.count(rr)
                if rr <= target:
                    break
