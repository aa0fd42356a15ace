"""Running a script's checks under mpiexec, once for all the tests that ask."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

import children


@cache
def failures(script, names, device, ranks):
    """Each check's, or None. One launch runs them all, and another goes on if one ends it."""
    path, found = Path(__file__).with_name(script), {}
    while left := [name for name in names if name not in found]:
        with tempfile.TemporaryDirectory() as folder:
            job = children.python("-m", "mpi4py", path, device, folder, *left, ranks=ranks)
        found |= dict(map(json.loads, re.findall(r'^\[".*', job.stdout, re.MULTILINE)))
        if job.returncode:
            found[next((name for name in left if name not in found), left[-1])] = job.stderr
    return found
