"""Running a script in a fresh interpreter, for what cannot be undone in this one."""

import os
import subprocess
import sys
import textwrap


def start(script, *arguments, under=(), **environment):
    """Start the script, with these settings added; None removes one."""
    paths = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment
    return subprocess.Popen(
        [*under, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(child):
    """Return what the child printed on each stream. It must succeed, and must not hang."""
    with child:
        try:
            output, errors = child.communicate(timeout=400)
        finally:
            child.kill()
    assert child.returncode == 0, output + errors
    return output, errors


def run(script, *arguments, **environment):
    """Return the words that the script prints."""
    return finish(start(script, *arguments, **environment))[0].split()
