"""Checks of the transport through NCCL, which test_nccl.py runs as test_mpi.py does its own.

On a GPU, the ranks pass for different hosts, so that NCCL lets them share it. On a CPU, MPI stands
in for NCCL, and the rest of the path is the real one.
"""

import io
import json
import os
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

import numpy as np
import pretend_nccl
import pytest
from checks import job as jobs
from checks.bodies import started
from common import host

import latred
from benchmarks.bodies import stencils
from latred import Lattice, blas, block, qcd, solvers, timeslice
from latred.cli import main as command
from latred.ranks import nccl
from latred.ranks.channel import channel_of

SHARED = """out_receives_the_global_result wide_results_are_global nan_on_one_rank_reaches_all
    extremes_and_their_indices_are_global a_users_reducer_is_global
    sums_are_exact_over_unequal_and_empty_parts a_flow_and_its_plaquette_ignore_the_grid
    a_freed_communicator_is_refused_before_any_write ranks_refuse_together
    ranks_may_differ_in_all_but_the_formula a_cg_body_has_one_ranks_bits""".split()  # noqa: SIM905
# Between ranks that take turns on a GPU, each message takes many milliseconds.
ONLY_PRETENDED = """block_products_are_global time_slices_are_global
    sums_of_any_size_merge_as_on_one_rank started_reductions_end_in_any_order
    parities_precisions_and_batches_ignore_the_grid
    used_sums_are_global_on_each_slice halos_reach_every_neighbour
    other_formulas_are_refused_on_all_ranks""".split()  # noqa: SIM905
CHECKS = {name: jobs.CHECKS[name] for name in SHARED + ONLY_PRETENDED}
SMALL = (4, 4, 4, 8)


def check(function):
    CHECKS[function.__name__] = function
    return function


def fresh_field(job, **environment):
    """On a communicator whose ranks have not met."""
    with patch.dict(os.environ, environment):
        x = job.random(Lattice(SMALL, job.comm.Dup()), 1)
        channel_of("", x.comm)
    return x


@check
def every_kind_of_result_has_one_ranks_bits(job):
    def results(lattice):
        x, y = (job.random(lattice, seed) for seed in (1, 2))
        pending = [f.start(*args) for f, *args in started(x, y)]
        return [timeslice.norm2(x), block.h_dot_product([x, y], [x, y]), blas.norm2(x)] + [
            one.wait() for one in pending[::-1]
        ]

    for found, expected in zip(results(job.lattices[-1]), results(job.whole), strict=True):
        job.same_bits(found, expected)


@check
def a_setting_on_only_some_ranks_is_refused_on_all(job):
    calls = blas.norm2, lambda x: blas.norm2.start(x).wait(), lambda x: latred.shift(x, "t")
    for call in calls:
        x = fresh_field(job, LATRED_NCCL=str(int(job.rank == 0)))
        for _ in range(2):
            with pytest.raises(ValueError, match="only some ranks would use NCCL"):
                call(x)


@check
def a_missing_library_and_a_shared_gpu_are_refused_on_all(job):
    library = nccl._library("")

    def missing_on_the_last(name):
        if job.rank == job.size - 1:
            raise ImportError("no NCCL")
        return library

    x, y = fresh_field(job), job.random(Lattice(SMALL), 1)
    with (
        patch.object(nccl, "_library", missing_on_the_last),
        pytest.raises(ImportError, match="no NCCL"),
    ):
        blas.ax(2, x), blas.axpy_norm(1, x, x)
    with (
        patch.dict(os.environ, NCCL_HOSTID="one"),
        patch.object(library, "gpu_identity", str),
        pytest.raises(ValueError, match="ranks 0 and 1 share a GPU"),
    ):
        latred.shift(x, "t")
    job.equal(blas.norm2(x), 4 * blas.norm2(y))  # which the refused update did not double again


@check
def a_later_disagreement_gives_nan_and_then_raises(job):
    x, real, number = fresh_field(job), job.xp.zeros(1), job.xp.zeros(1, complex)
    calls = [lambda: blas.norm2(x, out=real), lambda: blas.c_dot_product(x, x, out=number)]
    for call in calls:
        call()
    job.equal(np.isnan(host(calls[job.rank % 2]())), True)
    with pytest.raises(ValueError, match="disagree"):
        blas.norm2(x)
    job.equal(blas.norm2(x), blas.norm2(job.random(Lattice(SMALL), 1)))


@check
def so_does_a_later_formula_with_many_sums(job):
    x, out = fresh_field(job), job.xp.zeros(SMALL[3])
    calls = [f.over(latred.Slices("t")) for f in (blas.norm1, blas.norm2)]
    for call in calls:
        call(x, out=out)
    job.equal(np.isnan(host(calls[job.rank % 2](x, out=out))), True)
    with pytest.raises(ValueError, match="disagree"):
        blas.norm2(x)


@check
def communicators_with_the_same_ranks_share_a_group(job):
    for _ in range(3):
        pending = blas.norm2.start(x := fresh_field(job))
        x.comm.Free()
        job.equal(pending.wait(), blas.norm2(job.random(Lattice(SMALL), 1)))
    job.equal(len(nccl._groups), 1)


@check
def cg_runs_ahead_of_the_host(job):
    def solve(lattice):
        D, looks = qcd.Wilson(qcd.weak_field(lattice, 1, job.device), 4).schur.normal, []
        b = job.random(lattice, 1, subset="even")
        solvers.cg(D, b, maxiter=2, check_every=2)  # a first call waits
        with patch.object(nccl.NcclTransport, "wait", autospec=True) as wait:
            wait.side_effect = lambda *args: looks.append(real_wait(*args))
            return solvers.cg(D, b, maxiter=8, check_every=4), len(looks)

    real_wait = nccl.NcclTransport.wait
    (found, looks), (expected, _) = solve(Lattice(SMALL, job.comm)), solve(Lattice(SMALL))
    job.is_part_of(found.x, expected.x)
    job.equal([found.iterations, looks < 8], [8, True])


@check
def the_command_finds_one_ranks_bits(job):
    arguments = ["check-ranks", "--extent", "2", "--calls", "1", "--device", job.device]
    with patch.dict(os.environ, PMI_SIZE=str(job.size)):
        job.equal(command(arguments), 0)


@check
def the_even_odd_solve_has_one_ranks_fingerprint(job):
    def printed(ranks):
        arguments = ["solve", "--even-odd", "--mass", "4", "--json", "--device", job.device]
        with patch.dict(os.environ, PMI_SIZE=str(ranks)), redirect_stdout(io.StringIO()) as output:
            job.equal(command(arguments), 0)
        return json.loads(job.comm.bcast(output.getvalue()))

    together, alone = printed(job.size), printed(1)
    job.equal([together["ranks"], alone["ranks"]], [job.size, 1])
    job.equal(together["fingerprint"], alone["fingerprint"])


@latred.fused
def apply_and_dot(out, x, hops):
    stencils.wilson(out, x, hops, 9.0, -1)
    return blas.re_dot_product(x, out)


@latred.fused
def descend(rr: latred.Real, pap: latred.Real, p, ap, x, r):
    x += rr / pap * p
    r -= rr / pap * ap
    return blas.norm2(r)


@latred.fused
def turn(rr: latred.Real, next_rr: latred.Real, r, p):
    p[...] = r + next_rr / rr * p


def iterations(job, lattice, is_captured):
    hops = latred.LatticeField.random(lattice, 2, (8, 3, 3), device=job.device)
    x, r, p, ap = (job.random(lattice, 1) for _ in range(4))
    rr, pap, next_rr, slices = *(job.xp.ones(1) for _ in range(3)), job.xp.zeros(SMALL[3])

    def iteration():
        blas.norm2(r, out=rr)
        apply_and_dot(ap, p, hops, out=pap)
        descend(rr, pap, p, ap, x, r, out=next_rr)
        turn(rr, next_rr, r, p)
        timeslice.norm2(x, out=slices)

    iteration()
    job.xp.cuda.Device().synchronize()
    with job.xp.cuda.Stream(non_blocking=True) as stream:
        if is_captured:
            stream.begin_capture()
            iteration()
            iteration = stream.end_capture().launch
        for _ in range(3):
            iteration()
        stream.synchronize()
    return x, host(slices)


def a_captured_iteration_replays(job):
    whole, expected = iterations(job, Lattice(SMALL), False)
    for is_captured in (False, True):
        part, found = iterations(job, Lattice(SMALL, job.comm), is_captured)
        job.is_part_of(part, whole)
        job.same_bits(found, expected)


def repeated_calls_do_not_wait_for_other_ranks(job):
    x, out = fresh_field(job), job.xp.zeros(1)
    hops, y = latred.LatticeField.random(x.lattice, 2, (8, 3, 3), device=job.device), x.copy()
    for is_in_turn in (False, True):
        if is_in_turn and job.rank:
            job.comm.recv(source=job.rank - 1)
        apply_and_dot(y, x, hops, out=out)
        pending = blas.re_dot_product.start(x, y)
        if is_in_turn and job.rank + 1 < job.size:
            job.comm.send(None, job.rank + 1)
        job.equal(pending.wait(), host(out))


ONLY_ON_A_GPU = [a_captured_iteration_replays, repeated_calls_do_not_wait_for_other_ranks]
ON_A_GPU = [name for name in CHECKS if name not in ONLY_PRETENDED]
ON_A_GPU += [check(function).__name__ for function in ONLY_ON_A_GPU]
ON_A_CPU = [name for name in CHECKS if CHECKS[name] not in ONLY_ON_A_GPU]


def share_a_gpu():
    from mpi4py import MPI

    os.environ.update(NCCL_HOSTID=f"rank{MPI.COMM_WORLD.rank}")
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")


if __name__ == "__main__":
    os.environ["LATRED_NCCL"] = "1"
    pretend_nccl.install() if sys.argv[1] == "cpu" else share_a_gpu()
    jobs.main(CHECKS, *sys.argv[1:])
