"""The command line's errors, its progress bar, and `latred info`."""

import io
import json
import os
import sys
import textwrap

import children
import numpy as np
import pytest
from common import status_of
from lime_writer import ildg_records, lime_bytes

import latred
from latred import settings
from latred.cli import main, ranks

TINY = ["solve", "--lattice", "2", "2", "2", "2", "--mass", "2", "--device", "cpu"]
UNIT_LINKS = np.broadcast_to(np.eye(3), (4, 3, 1, 2, 4, 3, 3))


def error_lines(text):
    return [line for line in text.splitlines() if line.startswith("latred: error: ")]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["solve", "no\nsuch.lime"], "such.lime: No such file"),
        (["solve", "."], "directory"),
        (["solve", __file__], "not a LIME file"),
        (["info", __file__], "not a LIME file"),
        (["solve", "--lattice", *[10000] * 4], "limit"),
        ([*TINY, "--device", "cuda:99"], "GPUs"),
        ([*TINY, "--maxiter", 2], "did not converge"),
        ([*TINY, "--maxiter", 2, "--solver", "bicgstab", "--precision", "single"], "not converge"),
    ],
)
def test_an_error_is_one_line_and_status_1(args, words, capsys):
    assert status_of(args) == 1
    check_one_line(words, capsys)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "COMMAND"),
        (["solve", "--mass", "heavy"], "--mass"),
        (["solve", "--precision", "triple"], "--precision"),
        (["solve", __file__, "--seed", 0], "--seed"),
        (["solve", "--lattice", 0, 4, 4, 4], "less than 1"),
        ([*TINY, "--seed", -1], "seed"),
        ([*TINY, "--mass", "nan"], "mass"),
        ([*TINY, "--rtol", -1], "rtol"),
        ([*TINY, "--maxiter", -1], "maxiter"),
        *(([command, "--device", "tpu"], "'tpu'") for command in ("solve", "bench", "tune")),
        (["bench", "--seconds", -1], "seconds"),
        (["tune", "nrom2"], "norm2"),
    ],
)
def test_a_mistake_in_the_options_is_one_line_and_status_2(args, words, capsys):
    assert status_of(args) == 2
    check_one_line(words, capsys)


def check_one_line(words, capsys):
    out, err = capsys.readouterr()
    assert out == ""
    assert error_lines(err) == [err.removesuffix("\n")]
    assert words in err


@pytest.mark.parametrize("command", ["solve", "info"])
def test_a_damaged_gauge_file_is_one_line(command, tmp_path, capsys):
    data, path = lime_bytes(ildg_records(UNIT_LINKS)), tmp_path / "damaged.lime"
    for damaged, words in (
        (data[:5000], "cut off"),
        (data.replace(b"\xf0", b"\xf1", 1), "corrupt"),
    ):
        path.write_bytes(damaged)
        assert status_of([command, path]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line
        assert str(path) in line


def test_python_dash_m_gives_the_version_and_the_status():
    assert children.python("-m", "latred", "--version").stdout == f"latred {latred.__version__}\n"
    job = children.python("-m", "latred", "solve", "missing.lime")
    assert (job.returncode, len(job.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_progress_bar_is_drawn_only_on_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    assert main(TINY) == 0
    assert "/12" in stream.getvalue() if is_terminal else stream.getvalue() == ""


def test_info_describes_the_machine(capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["devices"] == latred.available_devices()
    assert (facts["latred"], facts["numpy"]) == (latred.__version__, np.__version__)

    assert main(["info"]) == 0
    assert facts["cache"] in capsys.readouterr().out


def test_info_describes_a_gauge_file(tmp_path, capsys):
    path = tmp_path / "unit.lime"
    path.write_bytes(lime_bytes(ildg_records(UNIT_LINKS, bits=32)[:2]))
    assert main(["info", str(path), "--json"]) == 0
    expected = {"lattice": [2, 1, 3, 4], "bits": 32, "checksum": None, "plaquette": 1}
    assert json.loads(capsys.readouterr().out) == expected


def test_a_job_without_mpi4py_says_so(monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert main(TINY) == 1
    assert "latred[mpi]" in capsys.readouterr().err


def test_an_error_that_all_ranks_meet_is_printed_once():
    job = children.python("-m", "latred", *TINY, ranks=3)
    assert job.returncode != 0
    (line,) = error_lines(job.stderr)
    assert "cannot be split evenly over 3 ranks" in line


@pytest.mark.slow
def test_an_error_on_one_rank_ends_the_job(tmp_path):
    # Only rank 0 knows its device, and goes on to wait for the other.
    (tmp_path / "0").write_bytes(lime_bytes(ildg_records(UNIT_LINKS)))
    program = (
        "import sys; from mpi4py import MPI; from latred.cli import main\n"
        "main(['solve', f'{sys.argv[1]}/0', '--device', ['cpu', 'cuda:99'][MPI.COMM_WORLD.rank]])"
    )
    job = children.python("-c", program, tmp_path, ranks=2)
    assert job.returncode != 0
    (line,) = error_lines(job.stderr)
    assert line.startswith("latred: error: rank 1: device is 'cuda:99'")


def test_a_lone_process_in_a_slurm_step_is_one_job(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    with ranks.job() as comm:
        assert comm is None


def test_a_launcher_that_states_no_size_still_starts_one_job():
    script = """
        import os
        from latred.cli import ranks
        from mpi4py import MPI
        os.environ.update(PMI_SIZE="", OMPI_COMM_WORLD_SIZE="", PMI_PORT="given")
        with ranks.job() as comm:
            assert comm.size == 2
    """
    job = children.python("-c", textwrap.dedent(script), ranks=2)
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("variable", "ranks", "own", "of_job", "threads"),
    [
        ("MPI_LOCALNRANKS", "4", 32, 32, 8),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "8", 64, 128, 16),
        ("SLURM_STEP_TASKS_PER_NODE", "4(x2),3", 32, 128, 32),
        ("PALS_LOCAL_SIZE", "8", 64, 64, 8),
    ],
)
def test_ranks_share_the_cores_of_their_job(monkeypatch, variable, ranks, own, of_job, threads):
    monkeypatch.delenv("LATRED_THREADS", raising=False)
    monkeypatch.setenv(variable, ranks)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(of_job if pid else own))
    assert settings.threads() == threads
