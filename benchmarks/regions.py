"""Slices, momenta and boxes, beside a copy and a peer."""

import itertools
from functools import partial

import numpy as np

from benchmarks.bodies.sites import spin_pairs
from benchmarks.harness import DEVICE, ON_GPU, dims_of, family, random_fields, timed
from latred import Aggregates, LatticeField, Slices, block
from latred.storage.devices import library

SPINOR, PEER = (4, 3), "PyTorch" if ON_GPU else "NumPy"
MOMENTA = [p for p in itertools.product(range(-2, 3), repeat=3) if np.dot(p, p) <= 4]


def peer():
    """The peer's library, and a function that gives it an array of the device."""
    xp = library(DEVICE)
    if not ON_GPU:
        return np, np.ascontiguousarray
    import torch

    return torch, lambda array: torch.from_dlpack(xp.ascontiguousarray(xp.asarray(array)))


def whole(field):
    """As `to_numpy`, but on the device."""
    return library(DEVICE).asarray(field.to_numpy())


def correlators(setting, momenta):
    """The peer gets fields in lexicographic order, and its phases, beforehand."""
    (xp, give), dims, (x, y) = peer(), dims_of(setting), random_fields(setting, SPINOR, SPINOR)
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


def products(setting):
    give, slices, fields = peer()[1], dims_of(setting)[3], random_fields(setting, *[SPINOR] * 64)
    xs, ys = fields[:32], fields[32:]
    a, b = (give(np.stack([whole(f).reshape(slices, -1) for f in fs], 1)) for fs in (xs, ys))
    ours = partial(block.c_dot_product.over(Slices()), xs, ys)
    return ours, [lambda: a.conj() @ b.mT], 64 * xs[0].nbytes


def transfer(setting, restricts):
    """The peer gets its fields cut into boxes and chiralities, and conjugated, beforehand."""
    give, (fine, *basis) = peer()[1], random_fields(setting, *[SPINOR] * 25)
    boxes = Aggregates(fine.lattice, (4, 4, 4, 4))
    coarse = LatticeField.random(boxes.coarse, 25, (2, 24), precision=fine.precision, device=DEVICE)

    def tiled(f):
        split = whole(f).reshape(*(n for size in boxes.coarse.dims[::-1] for n in (size, 4)), 2, 6)
        return split.transpose(0, 2, 4, 6, 8, 1, 3, 5, 7, 9).reshape(-1, 256 * 6)

    v, f = give(np.stack([*map(tiled, basis)], 1)), give(tiled(fine)[..., None])
    c = give(coarse.to_numpy().reshape(-1, 1, 24))
    if restricts:
        return partial(boxes.restrict, coarse, basis, fine), [lambda: v @ f], 25 * fine.nbytes
    return partial(boxes.prolong, fine, basis, coarse), [lambda: c @ v], 25 * fine.nbytes


_LARGE, _SMALL = ("32³×64 double", "24⁴ single") if ON_GPU else ("16⁴ double", "16⁴ single")
_CASES = {
    f"16 spin pairs a slice, {_LARGE}": partial(correlators, _LARGE, None),
    "The same with one momentum": partial(correlators, _LARGE, [(1, 0, 0)]),
    "The same with 33 momenta": partial(correlators, _LARGE, MOMENTA),
    f"32×32 products a slice, {_SMALL}": partial(products, _SMALL),
    f"`restrict` with 24 vectors and 4⁴ boxes, {_SMALL}": partial(transfer, _SMALL, True),
    "`prolong`, the same": partial(transfer, _SMALL, False),
}


@family(_CASES, runners=["copy", PEER])
def track_regions(case, _):
    ours, theirs, moved = _CASES[case]()
    return timed({"latred": [ours], PEER: theirs}, moved)
