"""A solver as one body."""

import numpy as np

from latred import Real, blas, fused


def cg_iterations(D):
    """CG on D†D. It takes ‖r‖², and returns the new one."""

    @fused
    def cg(rr: Real, x, r, p, iterations: int):
        for _ in range(iterations):
            t, s = np.zeros_like(p), np.zeros_like(p)
            D(t, p)
            alpha = rr / blas.norm2(t)
            D.dagger(s, t)
            r -= alpha * s
            previous, rr = rr, blas.norm2(r)
            x += alpha * p
            p[...] = r + rr / previous * p
        return rr

    return cg
