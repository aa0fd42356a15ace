"""Fusions that see sites, beside a copy and NumPy: python -m benchmarks.site_algebra DEVICE"""

import argparse
import time
from functools import partial

import numpy as np

import latred
from latred import Lattice, LatticeField, blas
from latred.bench import timing
from latred.storage import devices

SIGNS = np.array([1, 1, -1, -1])
G5, G1 = np.diag(SIGNS), np.fliplr(np.diag([1j, 1j, -1j, -1j]))


@latred.fused
def g5_dot(x, y):
    return blas.c_dot_product(x, G5 @ y)


@latred.fused
def add_g5(a: latred.Real, x, y):
    y += a * (G5 @ x)


@latred.fused
def site_dot(x, y, c):
    c[...] = (x.conj() * y).sum()


@latred.fused
def spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


@latred.fused
def meson(s):
    return latred.sum(np.einsum("ab,bcij,cd,adij->", G1, s, G5, s.conj()))


def numpy_forms(fusion, *fields):
    """Several ways to the same result, of which the fastest stands for NumPy."""
    x, *others = (f.data.reshape(f.sites, -1) for f in fields if isinstance(f, LatticeField))
    if fusion is meson:
        s, signs = x.reshape(-1, 4, 4, 9), np.fliplr(G1).diagonal()[:, None] * SIGNS
        pairs = [(a, d) for a in range(4) for d in range(4)]
        return [
            lambda: (np.vecdot(s, s[:, ::-1]).sum(0) * signs).sum(),
            lambda: sum(signs[a, d] * np.vdot(s[:, a, d], s[:, 3 - a, d]) for a, d in pairs),
        ]
    y, signs = others[0], np.repeat(SIGNS, 3).astype(x.real.dtype)
    if fusion is g5_dot:
        return [
            lambda: np.vdot(x, signs * y),
            lambda: np.vdot(x, y) - 2 * np.vecdot(x[:, 6:], y[:, 6:]).sum(),
            lambda: (x.conj().T @ y).diagonal() @ signs,
        ]
    if fusion is add_g5:
        reals, spare = [a.view(signs.dtype) for a in (x, y)], np.empty_like(x).view(signs.dtype)
        factors = 0.5 * np.repeat(signs, 2)
        return [lambda: np.add(reals[1], np.multiply(reals[0], factors, spare), reals[1])]
    if fusion is site_dot:
        return [lambda: np.vecdot(x, y, out=others[1][:, 0])]
    return [lambda: np.einsum("aibi->ab", (x.conj().T @ y).reshape(4, 3, 4, 3))]


def calls(precision, device):
    large, small = ((16,) * 4,) * 2 if device == "cpu" else ((32, 32, 32, 64), (24,) * 4)
    make = partial(LatticeField.random, precision=precision, device=device, noise="uniform")
    x, y = (make(Lattice(large), seed, (4, 3)) for seed in (1, 2))
    yield "⟨x,γ₅y⟩", g5_dot, (x, y)
    yield "y += aγ₅x", add_g5, (0.5, x, y)
    yield "A site-wise inner product", site_dot, (x, y, make(x.lattice, 3))
    yield "16 spin pairs", spin_pairs, (x, y)
    yield "tr(Γ S Γ′ S†)", meson, (make(Lattice(small), 4, (4, 4, 3, 3)),)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=0.03, help="for each round of a case")
    options = parser.parse_args()
    device = devices.resolve(options.device)
    print("| Case | First call, s | µs | × copy | × NumPy |\n|---|---|---|---|---|")
    for precision in ("double", "single"):
        for label, fusion, args in calls(precision, device):
            start = time.perf_counter()
            fusion(*args)
            first, forms = time.perf_counter() - start, {"latred": [partial(fusion, *args)]}
            if device == "cpu":
                forms["NumPy"] = numpy_forms(fusion, *args)
            times, size = timing.side_by_side(forms, device, options.seconds), fusion.bytes(*args)
            ours, copy = times["latred"], size / timing._copy_rate(device, size, options.seconds)
            lead = f"{times['NumPy'] / ours:.2f}" if "NumPy" in times else ""
            cells = f"{first:.1f} | {1e6 * ours:.0f} | {copy / ours:.2f} | {lead}"
            print(f"| {label}, {precision} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
