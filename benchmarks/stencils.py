"""Stencils written as fusions: on a GPU beside QUDA's times, and on a CPU beside NumPy and SciPy.

python -m benchmarks.stencils DEVICE
"""

import argparse
import csv
import itertools
import re
from functools import partial
from pathlib import Path

import numpy as np

import latred
from benchmarks import stencil_peers as peers
from latred import Lattice, LatticeField, qcd
from latred.bench import timing
from latred.storage import devices
from tests.support import stencils

with Path(__file__).with_name("quda_stencils_h100.csv").open() as _file:
    QUDA = {tuple(row[:3]): 1e-6 * float(row[3]) for row in list(csv.reader(_file))[1:]}
LATTICES = {"8^4": (8,) * 4, "16^4": (16,) * 4, "24^4": (24,) * 4, "32^3x64": (32, 32, 32, 64)}

laplace, staggered_hop, plaquette, charge, flow_stage = (
    latred.fused(getattr(stencils, name)._formula.function, fma=True)
    for name in ("laplace", "staggered_hop", "plaquette", "charge", "flow_stage")
)


@latred.fused
def wilson_and_dot(out, x, hops):
    stencils.wilson(out, x, hops, 4.1, -1)
    return latred.blas.c_dot_product(x, out)


@latred.fused
def laplace_and_dot(out, U, x):
    """As in the README, without fused multiply-adds."""
    stencils.laplace(out, U, x)
    return latred.blas.re_dot_product(x, out)


def cases(lattice, precision, layout, device):
    """By QUDA's names: the fusion, its arguments, and what makes a CPU peer's forms."""
    links = qcd.weak_field(lattice, 1, device).to(precision)
    U, spare, X = (links.to(layout=layout) for _ in range(3))

    def random(*site):
        x = LatticeField.random(
            lattice, 1, site, precision=precision, device=device, noise="uniform"
        )
        return x.to(layout=layout)

    def numpy(name):
        return lambda: peers.link_forms(np, links.to_numpy(), name)

    def scipy(x, *hops):
        def forms():
            columns = x.to_numpy().reshape(lattice.volume, -1, 3).mT.reshape(3 * lattice.volume, -1)
            return [partial(peers.csr_hops(links.to_numpy(), *hops).dot, columns.squeeze().copy())]

        return forms

    hops, out, x = random(8, 3, 3), random(4, 3), random(4, 3)
    yield "dslash", stencils.hop, (out.odd, x.even, hops, -1), None
    yield "dslash_xpay", stencils.hop_and_add, (out.odd, x.even, hops, x.odd, 4.1, -1), None
    yield "wilson", stencils.wilson, (out, x, hops, 4.1, -1), None
    yield "wilson_and_dot", wilson_and_dot, (out, x, hops), None
    yield "axpy_norm", latred.blas.axpy_norm, (1e-3, x, out), None
    yield "c_dot_product", latred.blas.c_dot_product, (x, out), None
    yield "laplace3d", laplace, (out, U, x), scipy(x, 3, 1, -6)
    yield "laplace3d_and_dot", laplace_and_dot, (out, U, x), None
    out, x = random(1, 3), random(1, 3)
    yield "laplace3d_1spin", laplace, (out, U, x), scipy(x, 3, 1, -6)
    yield "staggered", staggered_hop, (out.site[0], U, x.site[0]), scipy(x, 4, -1, 0)
    yield "plaquette", plaquette, (U,), numpy("plaquette")
    yield "qcharge", charge, (U,), numpy("charge")
    yield (
        "wilson_flow_step",
        stencils.flow_step,
        (U, spare, X, 0.01, flow_stage),
        numpy("flow_step"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("device", choices=["cpu", "cuda"])
    add(
        "--only",
        default="",
        help="a regular expression for rows such as 'qcharge 8^4 single planes'",
    )
    add("--seconds", type=float, default=0.05, help="for each form of a case")
    options = parser.parse_args()
    device = devices.resolve(options.device)
    sizes = list(LATTICES)[:2] if device == "cpu" else list(LATTICES)[2:]
    print("| Case | µs | × copy | × the peer |\n|---|---|---|---|")
    for size, precision, layout in itertools.product(
        sizes, ("double", "single"), ("sites", "planes")
    ):
        for name, call, args, peer in cases(Lattice(LATTICES[size]), precision, layout, device):
            if not re.search(options.only, label := f"{name} {size} {precision} {layout}"):
                continue
            forms = {"ours": [partial(call, *args)]}
            forms |= {"peer": peer()} if peer and device == "cpu" else {}
            times = timing.side_by_side(forms, device, options.seconds)
            theirs = times.get("peer") if device == "cpu" else QUDA.get((name, size, precision))
            moved = call.bytes(*args) if hasattr(call, "bytes") else 12 * args[0].nbytes
            copy = moved / timing._copy_rate(device, moved, options.seconds)
            cells = (f"{time / times['ours']:.2f}" if time else "" for time in (copy, theirs))
            print(f"| {label} | {1e6 * times['ours']:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
