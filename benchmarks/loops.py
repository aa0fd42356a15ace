"""Short bodies, staged and fetching: python -m benchmarks.loops DEVICE"""

import argparse
from functools import partial
from unittest.mock import patch

import latred
from benchmarks import site_algebra
from latred import Lattice, LatticeField
from latred.backends import backend
from latred.bench import timing
from latred.compiler.schedule import Schedule
from latred.storage import devices

FORMATS = {
    "Double": ("double", "sites"),
    "Single": ("single", "sites"),
    "Half": ("half", "sites"),
    "Double in planes": ("double", "planes"),
}


def link_products(w, u, v):
    w[...] = u @ v


def signs(p, q):
    q[...] = (-1) ** latred.coordinate("t") * p


# Each body, with the shapes of its fields' sites. Those with no axes are real.
BODIES = {
    "⟨x,γ₅y⟩": (site_algebra.g5_dot.__wrapped__, [(4, 3)] * 2),
    "16 spin pairs": (site_algebra.spin_pairs.__wrapped__, [(4, 3)] * 2),
    "Four products of links": (link_products, [(4, 3, 3)] * 3),
    "tr(Γ S Γ′ S†)": (site_algebra.meson.__wrapped__, [(4, 4, 3, 3)]),
    "(−1)ᵗ times a real scalar": (signs, [()] * 2),
}


def ratio(body, fields, device, seconds):
    """The fetching loop's time over the staged one's, in bold if latred chooses it."""
    forms = {}
    for fetches in (False, True):
        schedule = Schedule(fetches=fetches, has_loops=False)
        with patch.object(backend(device), "schedule", return_value=schedule):
            forms[fetches] = [latred.fused(body).reduce_arg(*fields).launch]
    times = timing.side_by_side(forms, device, seconds)
    mark = "**" * latred.fused(body).reduce_arg(*fields).reducer.program.schedule.fetches
    return f"{mark}{times[True] / times[False]:.2f}{mark}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=0.05, help="for each form of a case")
    options = parser.parse_args()
    device = devices.resolve(options.device)
    lattice = Lattice((16 if device == "cpu" else 32,) * 4)
    make = partial(LatticeField.random, lattice, 1, device=device, noise="uniform")
    print(f"| Body | {' | '.join(FORMATS)} |\n|---{'|---' * len(FORMATS)}|")
    for label, (body, sites) in BODIES.items():
        cells = []
        for precision, layout in FORMATS.values():
            fields = [make(site, real=not site, precision=precision) for site in sites]
            fields = [x.to(layout=layout) if layout == "planes" else x for x in fields]
            cells.append(ratio(body, fields, device, options.seconds))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
