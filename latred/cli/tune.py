"""`latred tune`: fill the tune cache ahead of a job."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from latred import settings, tuning
from latred.bench.cases import CASES
from latred.cli import workloads
from latred.storage import devices

_OPERATIONS = ("norm2", "re_dot_product", "c_dot_product", "axpy", "axpy_norm", "axpy_zpbx")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "tune",
        help="find the fastest launch policies, and cache them",
        description="Tune what is not yet in the cache, by default on a 16⁴ lattice, and print the "
        "new entries. To tune all that a program of your own calls, run it with LATRED_TUNE=1.",
    )
    workloads.add_options(parser, _OPERATIONS)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    known = tuning.entries()
    for name, setting in workloads.chosen(args, [(16,) * 4]):
        with devices.current(setting.device):
            case = CASES[name](setting)
            with tuning.enabled():
                case.run()
    rows = [
        {"operation": key.name, "elements": f"≤ 2^{key.size_class}", "bytes": key.bytes}
        | asdict(policy)
        for key, policy in tuning.entries().items()
        if key not in known
    ]
    if rows:
        print(tabulate(rows, "keys"), end="\n\n")
    print(f"New entries in {settings.cache_folder()}: {len(rows)}")
