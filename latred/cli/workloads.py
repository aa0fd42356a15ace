"""The options that `latred bench` and `latred tune` share: what to run, and on which fields."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Iterator, Sequence

from latred import Lattice, blas
from latred.bench.cases import CASES, ON_PLAIN_ARRAYS, Setting
from latred.cli import progress
from latred.cli.options import UsageError, add_device, number
from latred.storage import devices
from latred.storage.precision import PRECISIONS


def add_options(parser: argparse.ArgumentParser, operations: Sequence[str]) -> None:
    others = ", ".join(name for name in CASES if name not in blas.__all__)
    add = parser.add_argument
    add(
        "operations",
        nargs="*",
        default=operations,
        metavar="OPERATION",
        help=f"any name in latred.blas, or {others} (default: {' '.join(operations)})",
    )
    add_device(parser)
    add(
        "--lattice",
        type=number(int, 1),
        nargs=4,
        action="append",
        metavar=tuple("XYZT"),
        help="the extents of the Wilson fields; may be repeated",
    )
    add(
        "--precision",
        choices=PRECISIONS,
        action="append",
        help="may be repeated (default: double and single)",
    )


def chosen(
    args: argparse.Namespace, lattices: Sequence[Sequence[int]]
) -> Iterator[tuple[str, Setting]]:
    """Check all the options, and then yield each case under a progress bar."""
    for name in args.operations:
        if name not in CASES:
            (nearest,) = difflib.get_close_matches(name, CASES, 1, 0)
            raise UsageError(f"there is no operation {name!r}. Is it {nearest}? See --help.")
    device = devices.resolve(devices.select(args.device))
    cases = [
        (name, Setting(Lattice(dims).dims, precision, device))
        for name in args.operations
        for precision in args.precision or ("double", "single")
        for dims in args.lattice or lattices
    ]
    for name, setting in cases:
        if name in ON_PLAIN_ARRAYS and not setting.is_plain:
            raise UsageError(f"{name} takes plain arrays. Use --precision double or single.")
    with progress.bar(len(cases), "case") as bar:
        for case in cases:
            yield case
            bar.update()
