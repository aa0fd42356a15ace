"""Which processes take themselves for ranks of one job."""

import os
import sys

import children
import pytest

from latred.cli import ranks

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}


class Untouchable:
    def __getattr__(self, name):
        raise AssertionError("starting MPI here would wait for tasks that never come")


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_ID": "7"},
        STEP | {"SLURM_PTY_PORT": "1"},
        STEP | {"SLURM_STEP_NUM_TASKS": "1"},
    ],
    ids=["batch script", "terminal", "one task of an allocation"],
)
def test_a_lone_process_under_slurm_does_not_start_mpi(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", {"SLURM_PROCID": "0", "SLURM_NPROCS": "4"} | variables)
    monkeypatch.setitem(sys.modules, "mpi4py", Untouchable())
    with ranks.job() as comm:
        assert comm is None


def test_only_the_first_task_may_run_without_mpi4py(monkeypatch):
    monkeypatch.setattr(os, "environ", STEP | {"SLURM_PROCID": "0"})
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with ranks.job() as comm:
        assert comm is None
    os.environ["SLURM_PROCID"] = "1"
    with pytest.raises(ImportError, match="has 4 ranks"), ranks.job():
        pass


def test_the_tasks_of_slurms_own_pmi_are_one_job():
    script = f"""if True:
        import os
        from mpi4py import MPI
        from latred.cli import ranks

        for step in ({{}}, {STEP | {"SLURM_STEP_NUM_TASKS": "2"}}):
            os.environ = step | dict(SLURM_PROCID=str(MPI.COMM_WORLD.rank), SLURM_NPROCS="2")
            with ranks.job() as comm:
                assert comm.size == 2
    """
    job = children.python("-m", "mpi4py", "-c", script, ranks=2)
    assert job.returncode == 0, job.stderr
