"""Errors, as the command line prints them: one line each."""

from __future__ import annotations

import sys
import traceback

from latred.cli.options import UsageError

# What bad input or an ill-equipped machine raises. Anything else is a fault, and keeps its trace.
EXPECTED = (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError)


def status(error: BaseException) -> int:
    return 2 if isinstance(error, UsageError) else 1


def say(message: str) -> None:
    # One write, so that the lines of several ranks do not mix.
    sys.stderr.write(f"latred: error: {' '.join(message.splitlines())}\n")
    sys.stderr.flush()


def report(error: BaseException, prefix: str = "") -> None:
    if isinstance(error, OSError) and error.filename is not None:
        say(f"{prefix}{error.filename}: {error.strerror}.")
    elif isinstance(error, MemoryError):
        say(f"{prefix}out of memory. {error}")
    elif isinstance(error, EXPECTED):
        say(f"{prefix}{error}")
    else:
        traceback.print_exception(error)
