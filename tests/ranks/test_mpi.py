"""Fields over ranks, under a real mpiexec. The checks themselves are in checks/."""

import os
import re
from pathlib import Path

import children
import pytest
from checks.job import CHECKS
from launches import failures

SMALL_JOB = (
    "parts_tile_the_lattice",
    "random_fields_ignore_the_grid",
    "sums_are_exact_over_unequal_and_empty_parts",
    "block_products_are_global",
    "time_slices_are_global",
    "halos_pass_by_the_users_messages",
)


def test_a_small_job_over_two_ranks(device):
    assert failures("mpi_checks.py", SMALL_JOB, device, 2) == dict.fromkeys(SMALL_JOB)


def in_group(ranks):
    """Side by side on few cores, the jobs would only wait for each other's kernels."""
    group = f"{ranks} ranks" if os.cpu_count() > 4 else "ranks"
    return pytest.param(ranks, marks=pytest.mark.xdist_group(group))


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("ranks", [in_group(ranks) for ranks in (2, 3, 4)])
def test_over_ranks(device, ranks, name):
    assert not (failure := failures("mpi_checks.py", tuple(CHECKS), device, ranks)[name]), failure


STARTS = """if True:
    import sys, mpi4py
    device, mpi4py.rc.thread_level, is_later = sys.argv[1:]
    import numpy as np, latred
    from latred import blas
    from mpi4py import MPI

    world = MPI.COMM_WORLD

    def ones():
        lattice = latred.Lattice((2, 4), world.Dup())
        x = latred.LatticeField.from_numpy(lattice, np.ones((2, 2)), device=device)
        if is_later:
            blas.norm2.start(x).wait()
        return x

    STARTS = [
        (blas.norm2.start, 8),
        (blas.max_abs.start, 1),
        (blas.norm2.over(latred.Slices()).start, [2] * 4),
    ]

    for start, expected in STARTS * (MPI.Query_thread() == MPI.THREAD_MULTIPLE):
        pending = start(x := ones())  # only rank 0 waits, and all then meet elsewhere
        assert world.rank or np.array_equal(pending.wait(), expected)
        x.comm.Barrier()

    for start, expected in STARTS:
        both = [start(x) for x in (ones(), ones())]  # waited for in opposite orders
        assert all(np.array_equal(p.wait(), expected) for p in both[:: 1 - 2 * world.rank])

    for start, expected in STARTS:
        pending = start(x := ones())
        x.comm.Free()
        assert np.array_equal(pending.wait(), expected)

    for x in [ones() for _ in range(4)]:
        blas.max_abs.start(x)  # and dropped
    print("finished")
"""


@pytest.mark.slow_except("multiple-first")
@pytest.mark.parametrize("is_later", ["", "later"], ids=["first", "later"])
@pytest.mark.parametrize("threads", ["multiple", "single"])
def test_starts_finish_however_they_are_waited_for(device, threads, is_later):
    job = children.python("-m", "mpi4py", "-c", STARTS, device, threads, is_later, ranks=2)
    assert (job.returncode, job.stdout.count("finished")) == (0, 2), job.stderr


def test_more_ranks_than_a_message_can_count_are_refused():
    script = """if True:
        from mpi4py import MPI
        from latred.ranks.channel import channel_of

        class Huge(MPI.Intracomm):
            def Get_size(self):
                return 2**21

        channel_of("norm2", Huge(MPI.COMM_WORLD))
    """
    assert "2097152 ranks are past the limit" in children.python("-c", script, ranks=1).stderr


@pytest.mark.slow
def test_the_manual_gives_the_message_sizes_that_the_model_measures():
    root = Path(__file__).parents[2]
    job = children.python(root / "benchmarks" / "rank_model.py", "--calls", 1, ranks=2)
    assert job.returncode == 0, job.stderr

    def sizes(text):
        return set(re.findall(r"^\| ([^|]+?) *\| +(\d+) \|", text, re.MULTILINE))

    assert len(sizes(job.stdout)) == 6
    assert sizes(job.stdout) == sizes((root / "docs" / "mpi.md").read_text("utf-8"))


EXITS = """if True:
    import os, sys, time
    device, os.environ["LATRED_NCCL"], ending = sys.argv[1:]
    import numpy as np, latred, nccl_checks
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if os.environ["LATRED_NCCL"] == "1":
        nccl_checks.share_a_gpu()
    lattice = latred.Lattice((2, 4), world)
    x = latred.LatticeField.from_numpy(lattice, np.ones((2, 2)), device=device)
    latred.blas.max_abs.start(x).wait()
    if world.rank == 0:
        latred.blas.max_abs.start(x)
        sys.exit(eval(ending))
    if eval(ending):
        world.recv(source=0)
    time.sleep(0.3)
    print("found", latred.blas.max_abs.start(x).wait())
"""


@pytest.mark.slow
@pytest.mark.parametrize("nccl", [0, 1], ids=["MPI", "NCCL"])
@pytest.mark.parametrize(("ending", "status"), [("'bad input'", 1), ("0", 0)])
def test_an_exit_waits_for_dropped_starts_unless_it_fails(device, nccl, ending, status):
    if nccl and (device == "cpu" or not pytest.importorskip("cupy.cuda.nccl").available):
        pytest.skip("needs NCCL")
    job = children.python("-m", "mpi4py", "-c", EXITS, device, nccl, ending, ranks=2)
    assert "It did not end" not in job.stderr
    assert (bool(job.returncode), "found 1.0" in job.stdout) == (status, not status), job.stderr
