"""Slices, momenta and boxes, beside a copy and a peer: python -m benchmarks.regions DEVICE"""

import argparse
import itertools
from functools import partial

import numpy as np

from latred import Aggregates, Lattice, LatticeField, Slices, block
from latred.bench import timing
from latred.storage import devices

from .site_algebra import spin_pairs

MOMENTA = [p for p in itertools.product(range(-2, 3), repeat=3) if np.dot(p, p) <= 4]


def field(lattice, seed, precision, device, site=(4, 3)):
    kind = {"precision": precision, "device": device, "noise": "uniform"}
    return LatticeField.random(lattice, seed, site, **kind)


def peer_of(device):
    """The peer's library, and a function that gives it an array."""
    if device == "cpu":
        return np, np.ascontiguousarray
    import torch

    return torch, lambda array: torch.as_tensor(np.ascontiguousarray(array), device=device)


def correlators(dims, momenta, device, precision="double"):
    """The peer gets fields in lexicographic order, and its phases, beforehand."""
    (xp, give), lattice = peer_of(device), Lattice(dims)
    x, y = (field(lattice, seed, precision, device) for seed in (1, 2))
    a, b = (give(f.to_numpy().reshape(dims[3], -1, 4, 3)) for f in (x, y))
    places = np.indices(dims[2::-1]).reshape(3, -1)[::-1] / np.array(dims[:3])[:, None]
    phases = give(np.exp(-2j * np.pi * np.array(momenta or [[0] * 3]) @ places).astype(x.dtype))

    def by_sites():
        return phases @ (a.conj() @ b.mT).reshape(dims[3], -1, 16)

    def by_elements():
        terms = (a.conj()[:, :, :, None] * b[:, :, None]).sum(-1)
        return phases @ terms.reshape(dims[3], -1, 16)

    def by_slices():
        left, right = (f.reshape(dims[3], -1, 12) for f in (a, b))
        lefts = (left.conj() * phase[:, None] for phase in phases) if momenta else [left.conj()]
        products = [phased.mT @ right for phased in lefts]
        return xp.einsum("ptacbc->ptab", xp.stack(products).reshape(len(phases), -1, 4, 3, 4, 3))

    ours = partial(spin_pairs.over(Slices("t", momenta)), x, y)
    return ours, [by_sites, by_elements, by_slices], 2 * x.nbytes


def products(dims, device):
    give, lattice = peer_of(device)[1], Lattice(dims)
    xs, ys = ([field(lattice, 32 * k + n, "single", device) for n in range(32)] for k in (0, 1))
    a, b = (give(np.stack([f.to_numpy().reshape(dims[3], -1) for f in fs], 1)) for fs in (xs, ys))
    ours = partial(block.c_dot_product.over(Slices()), xs, ys)
    return ours, [lambda: a.conj() @ b.mT], 64 * xs[0].nbytes


def transfer(dims, device, restricts, precision="single"):
    """The peer gets its fields cut into boxes and chiralities, and conjugated, beforehand."""
    give, lattice = peer_of(device)[1], Lattice(dims)
    boxes = Aggregates(lattice, (4, 4, 4, 4))
    fine, *basis = (field(lattice, seed, precision, device) for seed in range(25))
    coarse = field(boxes.coarse, 25, precision, device, (2, 24))

    def tiled(f):
        split = f.to_numpy().reshape(
            *(n for size in boxes.coarse.dims[::-1] for n in (size, 4)), 2, 6
        )
        return split.transpose(0, 2, 4, 6, 8, 1, 3, 5, 7, 9).reshape(-1, 256 * 6)

    v, f = give(np.stack([*map(tiled, basis)], 1)), give(tiled(fine)[..., None])
    c = give(coarse.to_numpy().reshape(-1, 1, 24))
    if restricts:
        return partial(boxes.restrict, coarse, basis, fine), [lambda: v @ f], 25 * fine.nbytes
    return partial(boxes.prolong, fine, basis, coarse), [lambda: c @ v], 25 * fine.nbytes


def cases(device):
    large, small = ((16,) * 4,) * 2 if device == "cpu" else ((32, 32, 32, 64), (24,) * 4)
    return {
        "16 spin pairs a slice, one momentum": partial(correlators, large, [(1, 0, 0)], device),
        "The same with 33 momenta": partial(correlators, large, MOMENTA, device),
        "32×32 products a slice": partial(products, small, device),
        "restrict, 24 vectors": partial(transfer, small, device, True),
        "prolong, 24 vectors": partial(transfer, small, device, False),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=0.03, help="for each round of a case")
    options = parser.parse_args()
    device, seconds = devices.resolve(options.device), options.seconds
    peer = "NumPy" if device == "cpu" else "PyTorch"
    print(f"| Case | µs | × copy | {peer}, µs | × {peer} |\n|---|---|---|---|---|")
    for label, make in cases(device).items():
        call, forms, size = make()
        times = timing.side_by_side({"latred": [call], peer: forms}, device, seconds)
        ours, copy = times["latred"], size / timing._copy_rate(device, size, seconds)
        cells = f"{1e6 * ours:.0f} | {copy / ours:.2f} | {1e6 * times[peer]:.0f}"
        print(f"| {label} | {cells} | {times[peer] / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
