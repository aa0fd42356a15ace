"""The command line. Each subcommand is a module whose `add_parser` sets `run` as a default."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import latred
from latred.cli import bench, check_ranks, errors, info, solve, tune

__all__ = ["main"]

_COMMANDS = (solve, info, check_ranks, bench, tune)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e-2 too is a value, not a flag

    def error(self, message: str) -> NoReturn:
        errors.say(f"{message}. See {self.prog} --help.")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    parser = _Parser(prog="latred", description=latred.__doc__)
    parser.add_argument("--version", action="version", version=f"latred {latred.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    args = parser.parse_args(argv)
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would fail to flush again on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except errors.EXPECTED as error:
        errors.report(error)
        return errors.status(error)
    return status
