"""Tiny sites, large sites and small lattices, beside a copy and the peers that are installed.

python -m benchmarks.site_sizes DEVICE
"""

import argparse
import ctypes
import importlib.util
import itertools
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import latred
from latred import Lattice, LatticeField, blas, shift
from latred.backends.cpu import cxx
from latred.bench import timing
from latred.storage import devices

CALLS_A_WAIT = 8  # on a GPU, as for the copy
ORDERS = "lexicographic", "even-odd"


class Case(NamedTuple):
    name: str
    body: Callable
    sites: list  # the shape of each field's
    dims: tuple
    precision: str = "double"
    real: bool = False
    order: str = "even-odd"
    fma: bool = False
    peer: Callable | None = None  # of the fields' arrays; it gives the peer's forms

    @property
    def label(self):
        size = "×".join(map(str, self.dims))
        size = f"{self.dims[0]}^{len(self.dims)}" if len(set(self.dims)) == 1 else size
        return f"{self.name}, {size} {self.precision}" + ", lexicographic" * (
            self.order != "even-odd"
        )

    def fields(self, device):
        lattice = Lattice(self.dims, order=self.order)
        how = {"real": self.real, "precision": self.precision, "device": device, "noise": "uniform"}
        return [LatticeField.random(lattice, k, site, **how) for k, site in enumerate(self.sites)]


# Large sites


def coarse(out, A, x):
    out[...] = A[0] @ x + sum(A[1 + k] @ shift(x, k // 2, (1, -1)[k % 2]) for k in range(8))


def coarse_and_dot(out, A, x):
    coarse(out, A, x)
    return blas.c_dot_product(x, out)


def product(out, a, b):
    out[...] = a @ b


def moved_propagator(out, U, P):
    out[...] = np.einsum("ab,sbk->sak", U[0], shift(P, 0))


def inverse(out, a):
    out[...] = np.linalg.inv(a)


def torch_forms(body, out, a, b=None):
    import torch

    out, a, b = (x is not None and torch.from_dlpack(x.data) for x in (out, a, b))
    n = a.shape[-1]
    if body is inverse:
        return [partial(torch.linalg.inv_ex, a.view(-1, n, n))]
    if body is product:
        return [partial(torch.bmm, a.view(-1, n, n), b.view(-1, n, n), out=out.view(-1, n, n))]
    extent = round((b.numel() // n) ** 0.25)
    index = torch.arange(extent**4, device=a.device).view((extent,) * 4)
    index = [index, *(index.roll(-s, 3 - m) for m in range(4) for s in (1, -1))]
    index, wide = torch.stack(index, -1), a.view(-1, 9, n, n).transpose(1, 2).reshape(-1, n, 9 * n)
    return [lambda: torch.bmm(wide, b.view(-1, n)[index].view(-1, 9 * n, 1))]


def large_sites():
    def peer(body):
        return partial(torch_forms, body) if importlib.util.find_spec("torch") else None

    for n, extent in itertools.product((48, 64), (4, 8, 12)):
        how = [n, (9, n, n), n], (extent,) * 4, "single"
        yield Case(f"Coarse operator, {n}×{n}", coarse, *how, fma=True, peer=peer(coarse))
        if extent == 8:
            yield Case(f"Coarse operator and ⟨x, out⟩, {n}×{n}", coarse_and_dot, *how, fma=True)
    dims, propagator = (24,) * 4, (4, 3, 12)
    yield Case("12×12 product", product, [(12, 12)] * 3, dims, fma=True, peer=peer(product))
    yield Case("Shifted propagator", moved_propagator, [propagator, (4, 3, 3), propagator], dims)
    yield Case("Two 6×6 inverses", inverse, [(2, 6, 6)] * 2, dims, peer=peer(inverse))
    yield Case("Coarse operator, 30×30", coarse, [30, (9, 30, 30), 30], (10, 9, 9, 7), fma=True)
    yield Case("7×7 product", product, [(7, 7)] * 3, (30, 25, 25, 25), "single", fma=True)
    yield Case("20×20 product", product, [(20, 20)] * 3, (18, 17, 17, 17), "single", fma=True)


# Tiny sites


def laplacian(x, axes, shift=shift):
    return sum(shift(x, axis, step) for axis in range(axes) for step in (1, -1)) - 2 * axes * x


def action_density(x, axes, shift=shift):
    return x * sum(shift(x, axis, 1) for axis in range(axes)) + x**4


def jax_forms(density, is_summed, *fields):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    x = jax.numpy.asarray(fields[-1].to_numpy())
    value = partial(
        density, axes=x.ndim, shift=lambda x, m, s: jax.numpy.roll(x, -s, x.ndim - 1 - m)
    )
    compiled = jax.jit(lambda x: value(x).sum() if is_summed else value(x))
    return [lambda: float(compiled(x)) if is_summed else compiled(x)]


def c_forms(out, x):
    """Built as latred's kernels are, with -O3 -march=native."""
    loop = cxx.load(Path(__file__).with_name("laplacian.cpp").read_text()).laplacian
    pointers = (ctypes.c_void_p(field.data.ctypes.data) for field in (out, x))
    return [partial(loop, *pointers, ctypes.c_long(x.lattice.dims[0]))]


def laplacian_case(name, dims, site=(), **how):
    def body(out, x):
        out[...] = laplacian(x, len(dims))

    return Case(f"Laplacian of {name}", body, [site] * 2, dims, **how)


def action_case(dims, **how):
    return Case("φ⁴ action", lambda x: latred.sum(action_density(x, len(dims))), [()], dims, **how)


def tiny_sites():
    lattices, precisions = ((64,) * 4, (256,) * 3, (4096,) * 2), ("double", "single")
    for dims, precision, order in itertools.product(lattices, precisions, ORDERS):
        how = {"precision": precision, "real": True, "order": order}
        has_peer = order == ORDERS[0] and importlib.util.find_spec("jax")
        peers = [partial(jax_forms, laplacian, False), partial(jax_forms, action_density, True)]
        peers = peers if has_peer else [None, None]
        yield laplacian_case("a real", dims, peer=peers[0], **how)
        yield action_case(dims, peer=peers[1], **how)
    for precision in precisions:
        yield laplacian_case(
            "a real", (63, 65, 61, 67), precision=precision, real=True, order=ORDERS[0]
        )
        yield laplacian_case("a real", (250, 255, 257), precision=precision, real=True)
        yield laplacian_case("a complex", (200,) * 3, precision=precision)
        yield laplacian_case("three reals", (48,) * 4, 3, precision=precision, real=True)


def cases(device):
    if device != "cpu":
        return [*large_sites(), *tiny_sites()]
    how = {"real": True, "order": ORDERS[0], "peer": c_forms}
    return [laplacian_case("a real", (n,) * 3, **how) for n in (32, 256)]


def back_to_back(forms, device, seconds):
    """Each name's time for one call."""
    calls = 1 if device == "cpu" else CALLS_A_WAIT

    def repeated(call):
        for _ in range(calls - 1):
            call()
        return getattr(call(), "block_until_ready", lambda: None)()

    forms = {name: [partial(repeated, way) for way in ways] for name, ways in forms.items()}
    return {name: x / calls for name, x in timing.side_by_side(forms, device, seconds).items()}


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    parser.add_argument("--seconds", type=float, default=0.03, help="for each form of a case")
    found = parser.parse_args()
    return devices.resolve(found.device), re.compile(found.only).search, found.seconds


def main():
    device, is_chosen, seconds = options(__doc__)
    print("| Case | µs | × copy | × the peer |\n|---|---|---|---|")
    for case in (case for case in cases(device) if is_chosen(case.label)):
        fusion, fields = latred.fused(case.body, fma=case.fma), case.fields(device)
        forms = {"ours": [partial(fusion, *fields)]}
        times = back_to_back(
            forms | ({"peer": case.peer(*fields)} if case.peer else {}), device, seconds
        )
        moved = fusion.bytes(*fields)
        others = moved / timing._copy_rate(device, moved, seconds), times.get("peer")
        cells = (f"{time / times['ours']:.2f}" if time else "" for time in others)
        print(f"| {case.label} | {1e6 * times['ours']:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
