"""The cases of benchmarks/compare.py. They use only what the release has, so both can run them.

A case is a function of the device, and returns its Work.
"""

import csv
import inspect
import itertools
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import latred
from latred import Lattice, SpinorField, blas, block, qcd, timeslice
from latred.storage.devices import library

LATTICES = {f"{n}^4": (n,) * 4 for n in (2, 8, 16, 24)}
LATTICES |= {"32^3x64": (32, 32, 32, 64), "48^3x96": (48, 48, 48, 96)}
SITES = {"wilson": (4, 3), "staggered": (1, 3), "coarse": (2, 24)}
PRECISIONS = ("quarter", "half", "single", "double")
COEFFICIENTS = {"Real": 1.0, "Complex": 0.6 + 0.8j}

# QUDA develop 9521952 with its autotuner on, beside the release, on one H100.
with Path(__file__).with_name("quda_h100.csv").open(encoding="utf-8") as table:
    QUDA = {
        f"{row['operation']} {row['lattice']} {row['precision']}": row
        for row in csv.DictReader(table)
    }


class Work(NamedTuple):
    run: object
    bytes: int = 0  # if it is to be set beside a copy of as many
    cublas: object = None  # a function that makes cuBLAS's forms of it


def fields(device, count, lattice="2^4", precision="double", site="wilson"):
    spin, color = SITES[site]
    make = partial(SpinorField.random, Lattice(LATTICES[lattice]), spin=spin, color=color)
    return [make(seed, precision, device, noise="uniform") for seed in range(count)]


def blas_call(name, lattice, precision, device, site="wilson"):
    """In a pair such as "half-double", the fields that may have the higher precision get it."""
    function, (low, *high) = getattr(blas, name), precision.split("-")
    higher = [line.split()[0] for line in function.__doc__.splitlines() if "higher pre" in line]
    if name == "copy":  # in either direction
        higher = ["dst"]
    args = [
        COEFFICIENTS.get(parameter.annotation)
        or fields(device, 1, lattice, high[0] if high and label in higher else low, site)[0]
        for label, parameter in inspect.signature(function).parameters.items()
        if label != "out"
    ]
    return Work(partial(function, *args), function.bytes(*args))


def block_call(name, shape, lattice, precision, device, plain=False):
    n, m = map(int, shape.split("x"))
    xs = fields(device, n + m * (name != "rotate"), lattice, precision)
    xs, ys, size = xs[:n], xs[n:] or xs[:m], xs[0].nbytes
    # Unitary columns, so that repeated rotations neither overflow nor decay.
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(n, m, 2)) @ [1, 1j])[0]

    def cublas():
        import cupy

        from latred.bench.peers import cublas

        x, y = (cupy.stack([f.data.reshape(-1) for f in side]) for side in (xs, ys))
        if name == "c_dot_product":
            return cublas.block_dot(x, y)
        form = cublas.block_caxpy if name == "caxpy" else cublas.block_rotate
        return form(cupy.asarray(matrix, x.dtype), x, y)

    peer = cublas if precision in ("double", "single") else None
    if name == "c_dot_product":
        sets = [[f.data.reshape(-1) if plain else f for f in side] for side in (xs, ys)]
        return Work(partial(block.c_dot_product, *sets), (n + m) * size, peer)
    if name == "caxpy":
        return Work(partial(block.caxpy, matrix, xs, ys), (n + 2 * m) * size, peer)
    return Work(partial(block.rotate, xs, matrix), (n + m) * size, peer)


def named(text):
    """The case with a name such as "norm2 8^4 half" or "block.caxpy 8x8 24^4 single"."""
    name, *words = text.split()
    if name.startswith("block."):
        return partial(block_call, name[6:], *words[:3], plain=len(words) > 3)
    return partial(blas_call, name, *words[:2], site=(*words, "wilson")[2])


def upper_spins(device):
    x, y = (field.data[..., :2, :] for field in fields(device, 2, "32^3x64"))
    return Work(partial(blas.axpy_norm, 1.0, x, y), 3 * x.nbytes)


def twelve_wide(precision, device):
    (x,) = fields(device, 1, "32^3x64", precision)
    reals = x.data.view(x.data.real.dtype).reshape(-1, 12)
    return Work(partial(latred.reduce, reals, axis=0), x.nbytes)


def x_slices(precision, device):
    (x,) = fields(device, 1, "32^3x64", precision)
    return Work(partial(timeslice.norm2, x, "x"), x.nbytes)


def cg_iteration(lattice, precision, device):
    x, r, p, ap = fields(device, 4, lattice, precision)

    def run():
        blas.re_dot_product(p, ap)
        blas.axpy_norm(1.0, ap, r)
        blas.axpy_zpbx(1.0, p, x, r, 1.0)

    return Work(run, 10 * x.nbytes)


SCALE = latred.SiteKernel(
    """template <class Out, class In>
    LATRED_INLINE void scale(const Site& site, Out out, In x, double a) {
      auto values = x.load(site);
      for (auto& value : values.element) value = Real(a) * value;
      out.store(site, values);
    }""",
    "scale",
    out="write",
    x="read",
    a="real",
)


def tiny_calls(device):
    """Each family on the least of data, so that the call itself is what is timed."""
    xp, lattice = library(device), Lattice((2, 1, 1, 2))
    x, y, z, w = (SpinorField.random(lattice, seed, device=device, spin=1) for seed in range(4))
    a, b, out = xp.ones(12), xp.ones(12), xp.zeros(1)
    systems, per_slice, matrix = latred.Segments([0, 6], [6, 6]), np.ones(2), np.eye(2) * 1j
    return {
        "norm2": lambda: blas.norm2(x),
        "norm2 of an array": lambda: blas.norm2(a),
        "norm2 with out": lambda: blas.norm2(x, out=out),
        "axpy": lambda: blas.axpy(1.0, x, y),
        "axpy on two pairs in turn": lambda: (blas.axpy(1.0, x, y), blas.axpy(1.0, z, w)),
        "caxpby_norm": lambda: blas.caxpby_norm(1j, x, 0.5j, y),
        "a batch": lambda: blas.axpy_norm([1.0, -1.0], [x, y], [z, w]),
        "timeslice.norm2": lambda: timeslice.norm2(x),
        "timeslice.ax": lambda: timeslice.ax(per_slice, x),
        "timeslice.swap": lambda: timeslice.swap(0, x, y),
        "reduce": lambda: latred.reduce(a, "max"),
        "transform_reduce": lambda: latred.transform_reduce(x, lambda z: abs(z), "max"),
        "Segments.reduce": lambda: systems.reduce(a),
        "Segments.normalize": lambda: systems.normalize(a),
        "block.c_dot_product": lambda: block.c_dot_product([x, y], [z, w]),
        "block.caxpy": lambda: block.caxpy(matrix, [x, y], [z, w]),
        "block.rotate": lambda: block.rotate([x, y], matrix),
        "SiteKernel": lambda: SCALE(y, x, 1.0),
        "a strided axpy": lambda: blas.axpy(1.0, a[::2], b[::2]),
    }


def tiny_call(name, device):
    return Work(tiny_calls(device)[name])


AT_NEW_ADDRESSES = {
    "axpy": lambda x, y, z, w: blas.axpy(1.0, x, y),
    "block.c_dot_product": lambda x, y, z, w: block.c_dot_product([x, y], [z, w]),
    "SiteKernel": lambda x, y, z, w: SCALE(y, x, 1.0),
}


def at_new_addresses(name, device):
    """No two calls have the same fields: each count through the pool has a step of its own."""
    lattice, call = Lattice((2, 1, 1, 2)), AT_NEW_ADDRESSES[name]
    pool = [SpinorField.zeros(lattice, device=device, spin=1) for _ in range(1009)]
    choices = (
        [pool[(first + k * step) % len(pool)] for k in range(4)]
        for step, first in itertools.product(range(1, len(pool)), range(len(pool)))
    )
    chosen = itertools.cycle(list(itertools.islice(choices, 200_000)))
    return Work(lambda: call(*next(chosen)))


@latred.fused
def _g5_dot(x, y):
    return blas.c_dot_product(x, np.diag([1, 1, -1, -1]) @ y)


@latred.fused
def _spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


@latred.fused
def _mix_spins(x, y):
    y[2:] += 0.5j * x[:2]


def family(name, precision, device):
    """The kernels that take whole sites, on fields that no cache holds."""
    size = "8^4" if device == "cpu" else "24^4"
    x, y, *basis = fields(device, 6, size, precision)
    boxes, momenta = latred.Aggregates(x.lattice, (4,) * 4), latred.Slices("t", np.eye(9, 3))
    coarse = latred.LatticeField.zeros(boxes.coarse, (2, 4), device=device)
    gauge = qcd.weak_field(x.lattice, 1, device)
    wilson, links = qcd.Wilson(gauge, 0.1), gauge.to(precision)
    return Work(
        {
            "g5_dot": lambda: _g5_dot(x, y),
            "spin pairs": lambda: _spin_pairs(x, y),
            "mixing spins": lambda: _mix_spins(x, y),
            "momenta": lambda: _spin_pairs.over(momenta)(x, y),
            "boxes": lambda: _g5_dot.over(boxes)(x, y),
            "restrict": lambda: boxes.restrict(coarse, basis, x),
            "Wilson": lambda: wilson(y, x),
            "hop": lambda: wilson.hop(y.even, x.odd),
            "batch of hops": lambda: wilson.hop([b.even for b in basis], [b.odd for b in basis]),
            "plaquette": lambda: qcd.plaquette(links),
        }[name]
    )


_FAMILIES = (
    "g5_dot",
    "spin pairs",
    "mixing spins",
    "momenta",
    "boxes",
    "restrict",
    "Wilson",
    "hop",
)
_FAMILIES += ("batch of hops", "plaquette")


def _all(*choices):
    return {text: named(text) for text in map(" ".join, itertools.product(*choices))}


_MIXED = [name for name in blas.__all__ if "higher pre" in getattr(blas, name).__doc__]
_PAIRS = ["-".join(pair) for pair in itertools.combinations(PRECISIONS, 2)]
_PLAIN = ("double", "single")
_REDUCTIONS = ("norm2", "c_dot_product", "axpy_norm", "heavy_quark_residual_norm")
_UPDATES = ("16x1", "8x8", "16x16", "32x32", "128x16", "64x64", "128x128")
_PRODUCTS = ("16x1", "4x4", "8x8", "16x16", "32x32", "128x12", "64x64")

GROUPS = {
    "calls": {name: partial(tiny_call, name) for name in tiny_calls("cpu")}
    | {f"{name} at new addresses": partial(at_new_addresses, name) for name in AT_NEW_ADDRESSES},
    "families": {f"{n} {p}": partial(family, n, p) for n in _FAMILIES for p in PRECISIONS[1:]},
    "quda": _all(QUDA),
    "blas": _all(blas.__all__, ["48^3x96"], _PLAIN),
    "updates": _all(("block.caxpy", "block.rotate"), _UPDATES, ["24^4"], _PLAIN),
    "products": _all(["block.c_dot_product"], _PRODUCTS, ["24^4"], _PLAIN)
    | _all(["block.c_dot_product"], ("16x1", "8x8", "32x32"), ["24^4"], _PLAIN, ["plain"])
    | _all(["block.c_dot_product"], ("16x1", "8x8"), ["24^4 half"]),
    "mixed": _all(_MIXED, ["48^3x96"], _PAIRS)
    | _all(["copy 48^3x96"], map("-".join, itertools.permutations(PRECISIONS, 2))),
    "fixed": _all(
        _REDUCTIONS, ("48^3x96 quarter", "48^3x96 half staggered", "32^3x64 half coarse")
    ),
    "shapes": {"axpy_norm on the upper spins": upper_spins}
    | {f"reduce(axis=0), twelve wide, {p}": partial(twelve_wide, p) for p in _PLAIN}
    | {f"slices along x, {p}": partial(x_slices, p) for p in _PLAIN}
    | {
        f"CG's kernels, {size} single": partial(cg_iteration, size, "single")
        for size in ("16^4", "24^4")
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
