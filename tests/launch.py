"""Running Python in other processes, alone or under mpiexec."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

TIMEOUT_SECONDS = 400


def python(*args, ranks=None, **environment):
    """Run to the end, and return the CompletedProcess. A job that hangs is ended, and fails."""
    command = [*(_mpiexec(ranks) if ranks else ()), sys.executable, *map(str, args)]
    inherited = {name: value for name, value in os.environ.items() if name != "LATRED_THREADS"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=inherited | environment, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()  # which mpiexec passes on to its ranks
            pytest.fail(f"{command} did not end: {process.communicate()}")
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _mpiexec(ranks):
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if not (found and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs mpi4py and mpiexec")
    return found, "-n", str(ranks)
