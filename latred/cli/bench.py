"""`latred bench`: latred beside its peers, on this machine."""

from __future__ import annotations

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

from latred import settings
from latred.backends import backend
from latred.bench.cases import CASES
from latred.bench.timing import measure
from latred.cli import workloads
from latred.cli.options import number
from latred.storage import devices

_ON_CPU = [(4,) * 4, (8,) * 4, (16,) * 4, (24, 24, 24, 48)]
_ON_GPU = [(8,) * 4, (12,) * 4, (16,) * 4, (24,) * 4, (32, 32, 32, 64)]
_MAX_SECONDS = 600


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time latred beside the libraries installed here",
        description="Time operations from the Python call to the result, beside the best form "
        "of each installed peer, and beside a copy of as many bytes.",
    )
    workloads.add_options(parser, ("norm2", "c_dot_product", "axpy_norm"))
    add = parser.add_argument
    add(
        "--seconds",
        type=number(float, 0, _MAX_SECONDS),
        default=0.1,
        help="spent on each form (default: %(default)s)",
    )
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--plot",
        nargs="?",
        type=Path,
        const="latred-bench.png",
        metavar="FILE",
        help="draw bandwidth against size (default: %(const)s)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.plot:
        plot = _plotting()
        plot.check(args.plot)
    device, rows = devices.resolve(args.device), []
    for name, setting in workloads.chosen(args, _ON_CPU if device == "cpu" else _ON_GPU):
        with devices.current(device):
            timing = measure(CASES[name](setting), args.seconds)
        case = {"operation": name, "lattice": setting.dims, "precision": setting.precision}
        rows.append(case | asdict(timing))

    processor, threads = backend(device).processor, settings.threads()
    title = f"{processor}, {threads} thread{'s' * (threads > 1)}" if device == "cpu" else processor
    if args.json:
        report = {"device": devices.public_name(device), "processor": processor, "threads": threads}
        print(json.dumps(report | {"rows": rows}))
    else:
        print(f"{title}. Times in µs.\n\n{_table(rows)}")
    if args.plot:
        plot.draw(rows, title, args.plot)


def _plotting() -> Any:
    try:
        from latred.bench import plot
    except ImportError as error:
        raise ImportError("--plot needs matplotlib. Install latred's plot extra.") from error
    return plot


def _table(rows: list[dict[str, Any]]) -> str:
    names = list({name: 0 for row in rows for name in row["seconds"]})
    lines = []
    for row in rows:
        seconds, ours = row["seconds"], row["seconds"]["latred"]
        best = min((time for name, time in seconds.items() if name != "latred"), default=math.inf)
        lines.append(
            [
                *(row["operation"], row["precision"], "×".join(map(str, row["lattice"]))),
                *(seconds.get(name) and f"{1e6 * seconds[name]:.1f}" for name in names),
                f"{row['bytes'] / ours / 1e9:.1f}",
                f"{row['copy_seconds'] / ours:.0%}",
                f"{best / ours:.2f}×" if best < math.inf else None,
            ]
        )
    headers = ["operation", "precision", "lattice", *names, "GB/s", "of copy", "lead"]
    alignment = ["left"] * 3 + ["right"] * (len(headers) - 3)
    return tabulate(lines, headers, colalign=alignment, disable_numparse=True)
