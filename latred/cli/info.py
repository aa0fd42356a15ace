"""`latred info`: what latred finds on this machine, or in a gauge file."""

from __future__ import annotations

import argparse
import json
import platform
from importlib import metadata
from typing import Any

from tabulate import tabulate

import latred
from latred import qcd, settings
from latred.backends import backend
from latred.qcd import formats, gauge_file
from latred.storage import devices

_PACKAGES = ("numpy", "scipy", "cupy", "cupy-cuda12x", "cupy-cuda13x", "mpi4py", "ziglang")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="describe this machine, or verify a gauge file",
        description="Print the versions, devices and settings in use or, given a gauge file, "
        "verify it and print its extents, precision, checksum and plaquette.",
    )
    parser.add_argument(
        "gauge", nargs="?", metavar="GAUGE", help="an ILDG, SciDAC, NERSC or MILC file"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    facts = _machine() if args.gauge is None else _gauge_file(args.gauge)
    rows = [(name, _as_text(value)) for name, value in facts.items()]
    print(
        json.dumps(facts) if args.json else tabulate(rows, tablefmt="plain", disable_numparse=True)
    )


def _machine() -> dict[str, Any]:
    found = {name: d.version for name in _PACKAGES for d in metadata.distributions(name=name)}
    names = devices.available_devices()
    return {
        "latred": latred.__version__,
        "python": platform.python_version(),
        **found,
        "devices": names,
        **{gpu: backend(devices.resolve(gpu)).processor for gpu in names[1:]},
        "default device": devices.public_name(devices.resolve(None)),
        "transport": _transport(),
        "threads": settings.threads(),
        "cache": str(settings.cache_folder()),
    }


def _transport() -> str:
    """How the sums and halos of GPU fields pass between ranks."""
    if not (settings.nccl_wanted() and devices.gpu_count()):
        return "MPI, through the host"
    from latred.backends.cuda import collectives

    return f"NCCL {collectives.version() or 'is asked for, but not installed'}"


def _gauge_file(path: str) -> dict[str, Any]:
    layout, gauge = gauge_file.describe(path, formats.layout), qcd.read_gauge(path)
    return {
        **({} if layout.format == "LIME" else {"format": layout.format}),
        "lattice": list(layout.dims),
        "bits": 4 * layout.dtype.itemsize,
        "checksum": layout.checksum and [f"{part:08x}" for part in layout.checksum.stated],
        "plaquette": qcd.plaquette(gauge),
    }


def _as_text(value: Any) -> str:
    if value is None:
        return "none"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
