"""`latred solve`: the pion correlator of a gauge field."""

from __future__ import annotations

import argparse
import hashlib
import json
import time
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from latred import Lattice, SpinorField, qcd
from latred.cli import inversion, progress, ranks
from latred.cli.options import UsageError, add_device, number
from latred.storage import devices

_DEFAULT_DIMS = (4, 4, 4, 8)
_SOURCES = 12


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "solve",
        help="compute the pion correlator of a gauge field",
        description="Solve the Wilson equation for the 12 point sources at the origin, and print "
        "the pion correlator. Under mpiexec, the lattice is split along t.",
    )
    add = parser.add_argument
    add("gauge", nargs="?", metavar="GAUGE", help="a gauge file (default: a random weak field)")
    add(
        "--mass", type=number(float), default=0.1, help="the bare quark mass (default: %(default)s)"
    )
    add_device(parser)
    add(
        "--solver",
        choices=("cg", "bicgstab", "gcr"),
        default="cg",
        help="cg works on the normal equations (default: %(default)s)",
    )
    add(
        "--precision",
        choices=("double", *inversion.INNER_RTOL),
        default="double",
        help="of the inner vectors; the solution is always double (default: %(default)s)",
    )
    add(
        "--rtol",
        type=number(float, 0),
        default=1e-10,
        help="the relative residual (default: %(default)s)",
    )
    add(
        "--maxiter",
        type=number(int, 0),
        default=10000,
        help="for each source (default: %(default)s)",
    )
    add(
        "--lattice",
        type=number(int, 1),
        nargs=4,
        metavar=tuple("XYZT"),
        help=f"the extents of the weak field (default: {_joined(_DEFAULT_DIMS)})",
    )
    add("--seed", type=number(int, 0), help="of the weak field (default: 0)")
    add("--even-odd", action="store_true", help="solve on the even sites, with sources in batches")
    add("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    with ranks.job() as comm:
        speaks = comm is None or comm.rank == 0
        gauge = _gauge(args, comm)
        with progress.bar(_SOURCES, "source", speaks) as bar:
            report = _measure(gauge, args, bar)
    if speaks:
        print(json.dumps(report) if args.json else _as_text(report))


def _gauge(args: argparse.Namespace, comm: Any) -> SpinorField:
    device = devices.select(ranks.device_of_rank(args.device, comm))
    if args.gauge is None:
        return qcd.weak_field(Lattice(args.lattice or _DEFAULT_DIMS, comm), args.seed or 0, device)
    if args.lattice or args.seed is not None:
        raise UsageError("--lattice and --seed describe a weak field. Leave them or GAUGE out.")
    return qcd.read_gauge(args.gauge, device, comm)


def _measure(gauge: SpinorField, args: argparse.Namespace, bar: tqdm[Any]) -> dict[str, Any]:
    wilson, iterations, residuals = qcd.Wilson(gauge, args.mass), [], []

    def show(iteration: int, residual: float) -> None:
        bar.set_postfix_str(f"{iteration}: {residual:.0e}", refresh=False)
        bar.update(0)

    def propagator() -> Iterator[SpinorField]:
        results = inversion.columns(wilson, args, None if bar.disable else show)
        for column, result in enumerate(results, 1):
            if not result.converged:
                raise RuntimeError(
                    f"{args.solver} did not converge on source {column} of {_SOURCES}: it stopped "
                    f"({result.status}) at a residual of {result.residual:.1e} after "
                    f"{result.iterations} iterations. Try a larger --maxiter, --rtol or --mass, "
                    "or another --solver."
                )
            iterations.append(result.iterations)
            residuals.append(result.residual)
            bar.update()
            yield result.x

    start = time.perf_counter()
    pion = qcd.pion_correlator(propagator())
    return {
        "lattice": gauge.lattice.dims,
        "device": gauge.device,
        "ranks": gauge.lattice.grid[3],
        "mass": args.mass,
        "solver": args.solver,
        "precision": args.precision,
        **({"even_odd": True} if args.even_odd else {}),
        "seconds": time.perf_counter() - start,
        "plaquette": qcd.plaquette(gauge),
        "iterations": iterations,
        "residual": max(residuals),
        "pion": pion.tolist(),
        "fingerprint": hashlib.sha256(pion.astype("<f8").tobytes()).hexdigest()[:16],
    }


def _as_text(report: dict[str, Any]) -> str:
    shown = report | {
        "lattice": _joined(report["lattice"]),
        "seconds": f"{report['seconds']:.2f}",
        "iterations": _joined(report["iterations"]),
        "residual": f"{report['residual']:.2e}",
    }
    pion = tabulate(enumerate(shown.pop("pion")), ("t", "pion"), floatfmt=".12e")
    return f"{tabulate(shown.items(), tablefmt='plain', disable_numparse=True)}\n\n{pion}"


def _joined(numbers: Any) -> str:
    return " ".join(map(str, numbers))
