"""Fields over ranks, under a real mpiexec. The checks themselves are in mpi_checks.py."""

import json
import re
from pathlib import Path

import children
import pytest
from mpi_checks import CHECKS


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_fields_over_ranks_behave_as_whole_ones(device, ranks, tmp_path):
    script = Path(__file__).with_name("mpi_checks.py")

    job = children.python("-m", "mpi4py", script, device, tmp_path, ranks=ranks)

    assert job.returncode == 0, job.stderr
    report = json.loads(job.stdout)
    assert list(report) == list(CHECKS)
    failures = [f"{name}:\n{failure}" for name, failure in report.items() if failure]
    assert not failures, "\n".join(failures)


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


def test_the_manual_gives_the_message_sizes_that_the_model_measures():
    root = Path(__file__).parents[2]
    job = children.python(root / "benchmarks" / "rank_model.py", "--calls", 1, ranks=2)
    assert job.returncode == 0, job.stderr

    def sizes(text):
        return set(re.findall(r"^\| ([^|]+?) *\| +(\d+) \|", text, re.MULTILINE))

    assert len(sizes(job.stdout)) == 6
    assert sizes(job.stdout) == sizes((root / "docs" / "mpi.md").read_text("utf-8"))
