"""Running Python in other processes, alone or under mpiexec."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 400
_TESTS = Path(__file__).parents[1]

# In a container, tests run as root, and with more ranks than Open MPI sees cores. Jobs that run
# side by side would all be bound to the first ones.
_OPEN_MPI_ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# A rank of MPICH that waits would keep its core from the ranks that it waits for.
_MPICH_ANYWHERE = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": 1,
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": 64,
}


def _spawn(command, environment):
    """The settings are added to this process's; None removes one."""
    ours = [path for path in sys.path if Path(path).is_relative_to(_TESTS)] + [str(_TESTS.parent)]
    paths = os.pathsep.join([*ours, *filter(None, [os.environ.get("PYTHONPATH")])])
    merged = os.environ | {"PYTHONPATH": paths} | environment
    return subprocess.Popen(
        list(map(str, command)),
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def _wait(child):
    """A child that hangs is ended, and fails."""
    with child:
        try:
            output, errors = child.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            child.terminate()  # which mpiexec passes on to its ranks
            output, errors = child.communicate()
            return subprocess.CompletedProcess(child.args, -1, output, f"It did not end.\n{errors}")
    return subprocess.CompletedProcess(child.args, child.returncode, output, errors)


def python(*args, ranks=None, **environment):
    """Run the interpreter to its end, and return the CompletedProcess."""
    command = [*(_mpiexec(ranks) if ranks else ()), sys.executable, *args]
    return _wait(
        _spawn(
            command, _OPEN_MPI_ANYWHERE | _MPICH_ANYWHERE | {"LATRED_THREADS": None} | environment
        )
    )


def _mpiexec(ranks):
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if not (found and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs mpi4py and mpiexec")
    return found, "-n", ranks


def start(script, *arguments, under=(), **environment):
    return _spawn([*under, sys.executable, "-c", textwrap.dedent(script), *arguments], environment)


def finish(child):
    """Return what the child printed on each stream. It must succeed."""
    done = _wait(child)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, done.stderr


def run(script, *arguments, **environment):
    """Return the words that the script prints."""
    return finish(start(script, *arguments, **environment))[0].split()
