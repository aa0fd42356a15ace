"""Kernels and calls that several topics share."""

import latred
from latred import (
    blas,
    block,
)

SHIFT = latred.SiteKernel(
    """
    template <class Out, class In>
    LATRED_INLINE void shift(const Site& site, Out out, In x, double axis, double step) {
      out.store(site, x.load(site.neighbour(int(axis), int(step))));
    }
    """,
    "shift",
    out="write",
    x="stencil",
    axis="real",
    step="real",
)


@latred.fused
def spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


def started(x, y):
    """With one message, with two, and with one that depends on the values."""
    tiny = x * 1e-140
    return [
        (blas.axpy_norm, 0.5, x, y),
        (block.c_dot_product, [x, y], [x, y]),
        (blas.max_deviation, x, y),
        (blas.c_dot_product_norm_a, tiny, tiny),
        (spin_pairs.over(latred.Slices("t", [(1, 0, 0)])), x, y),
    ]
