"""NumPy's, PyTorch's, JAX's and a C loop's ways to do what the bodies on sites do."""

import ctypes
import itertools
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.bodies import sites, stencils
from benchmarks.bodies.stencils import C_G5, EPSILON, PROJECTOR
from benchmarks.peers.planes import import_jax
from latred import LatticeField
from latred.backends.cpu import cxx


def numpy_forms(fusion, *fields):
    """Several ways to the same result, of which the fastest stands for NumPy."""
    x, *others = (f.data.reshape(f.sites, -1) for f in fields if isinstance(f, LatticeField))
    if fusion is sites.meson:
        s, signs = x.reshape(-1, 4, 4, 9), np.fliplr(sites.G1).diagonal()[:, None] * sites.SIGNS
        pairs = [(a, d) for a in range(4) for d in range(4)]
        return [
            lambda: (np.vecdot(s, s[:, ::-1]).sum(0) * signs).sum(),
            lambda: sum(signs[a, d] * np.vdot(s[:, a, d], s[:, 3 - a, d]) for a, d in pairs),
        ]
    y, signs = others[0], np.repeat(sites.SIGNS, 3).astype(x.real.dtype)
    if fusion is sites.g5_dot:
        return [
            lambda: np.vdot(x, signs * y),
            lambda: np.vdot(x, y) - 2 * np.vecdot(x[:, 6:], y[:, 6:]).sum(),
            lambda: (x.conj().T @ y).diagonal() @ signs,
        ]
    if fusion is sites.add_g5:
        reals, spare = [a.view(signs.dtype) for a in (x, y)], np.empty_like(x).view(signs.dtype)
        factors = 0.5 * np.repeat(signs, 2)
        return [lambda: np.add(reals[1], np.multiply(reals[0], factors, spare), reals[1])]
    if fusion is sites.site_dot:
        return [lambda: np.vecdot(x, y, out=others[1][:, 0])]
    return [lambda: np.einsum("aibi->ab", (x.conj().T @ y).reshape(4, 3, 4, 3))]


def torch_forms(body, *fields):
    import torch

    if body is stencils.nucleon.__wrapped__:
        return nucleon(torch, torch.from_dlpack(fields[0].data))
    out, a, *b = (torch.from_dlpack(x.data) for x in fields)
    n = a.shape[-1]
    if body is sites.inverse:
        return [partial(torch.linalg.inv_ex, a.view(-1, n, n))]
    if body is stencils.matrix_product.__wrapped__:
        return [partial(torch.bmm, a.view(-1, n, n), b[0].view(-1, n, n), out=out.view(-1, n, n))]
    index = torch.arange(out.numel() // n, device=a.device).view(fields[0].lattice.dims[::-1])
    index = [index, *(index.roll(-s, 3 - m) for m in range(4) for s in (1, -1))]
    index, wide = torch.stack(index, -1), a.view(-1, 9, n, n).transpose(1, 2).reshape(-1, n, 9 * n)
    return [lambda: torch.bmm(wide, b[0].view(-1, n)[index].view(-1, 9 * n, 1))]


def nucleon(torch, S):
    """With the sites last, through the diquark, and with only the constants' nonzero terms."""
    S = torch.moveaxis(S.reshape(-1, 4, 4, 3, 3), 0, -1)
    S, orders = S.contiguous(), list(itertools.permutations(range(3)))
    partner = abs(C_G5).argmax(1).tolist()
    signs, projector = (
        torch.asarray(m, dtype=S.dtype, device=S.device)
        for m in (np.outer(*[C_G5.sum(1)] * 2)[..., None, None, None], PROJECTOR)
    )

    def run():
        turned, total = signs * S[partner][:, partner], 0
        for (a, b, c), (d, e, f) in itertools.product(orders, orders):
            first, second, third = S[:, :, a], turned[:, :, b, e], S[:, :, c]
            closed = torch.tensordot(projector.T, third[:, :, f], 2)
            open_ = torch.tensordot(projector, third[:, :, d], 1)
            crossed = (first[:, :, None, f] * open_).sum(1)
            terms = ((first[:, :, d] * closed - crossed) * second).sum()
            total = total + EPSILON[a, b, c] * EPSILON[d, e, f] * terms
        return complex(total)

    return [run]


def jax_forms(density, is_summed, field):
    jax = import_jax()
    x = jax.numpy.asarray(field.to_numpy())
    value = partial(
        density, axes=x.ndim, shift=lambda x, m, s: jax.numpy.roll(x, -s, x.ndim - 1 - m)
    )
    compiled = jax.jit(lambda x: value(x).sum() if is_summed else value(x))
    return [partial(compiled, x)]


def c_forms(out, x):
    """Built as latred's kernels are, with -O3 -march=native."""
    loop = cxx.load(Path(__file__).with_name("laplacian.cpp").read_text()).laplacian
    pointers = (ctypes.c_void_p(field.data.ctypes.data) for field in (out, x))
    return [partial(loop, *pointers, ctypes.c_long(x.lattice.dims[0]))]
