"""The Wilson operator's kernels, in the DeGrand–Rossi basis.

A site of `hops` has eight matrices. Hop 2μ comes from n + μ, and hop 2μ + 1 from n − μ.
The fused multiply-adds are spelled out, because their order fixes the released bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from latred import Array, Constant, Real, coordinate, extent, fma, shift
from latred.fusions.decorators import kernel

# γ_μ = [[0, b], [b†, 0]]. In space, b† = −b.
_BLOCKS = np.array([[[0, 1j], [1j, 0]], [[0, -1], [1, 0]], [[1j, 0], [0, -1j]], [[1, 0], [0, 1]]])
_GAMMAS = np.array([np.block([[0 * b, b], [b.conj().T, 0 * b]]) for b in _BLOCKS]) + 0  # with no −0
GAMMA = np.frombuffer(_GAMMAS.tobytes(), complex).reshape(4, 4, 4)  # which nothing can change


@kernel
def prepare_hops(
    hops: Array, gauge: Array, w_x: Real, w_y: Real, w_z: Real, w_t: Real, walls: Constant
) -> None:
    """−½ w_μ U_μ(n) and −½ w_μ U_μ(n − μ)†, with the sign of the time boundary.

    With all eight at the site, the operator needs a halo only for the spinor. Along an axis whose
    entry in `walls` is not zero, no hop crosses a multiple of that entry.
    """
    for mu, weight in enumerate((w_x, w_y, w_z, w_t)):
        links = gauge[mu], shift(gauge[mu], mu, -1).conj().T
        for k, link in enumerate(links):
            half = np.where(_crosses(mu, k, extent(mu)), 0.5, -0.5) if mu == 3 else -0.5
            kept = np.where(_crosses(mu, k, walls[mu]), 0, weight) if walls[mu] else weight
            hops[2 * mu + k] = half * kept * link


def _crosses(mu: int, backward: int, period: int) -> Any:
    return (coordinate(mu) + (1 - backward)) % period == 0


def _add_hops(total: Any, x: Any, hops: Any, sign: Any) -> Any:
    """total + H x with sign = −1, or total + H† x with sign = 1. H is D without its diagonal.

    The lower spins of (1 ± γ_μ) U ψ are ±b† times the upper ones, so U is applied to two only.
    """
    upper, lower = total[:2], total[2:]
    for k, link in enumerate(hops):
        mu, step = k // 2, (1, -1)[k % 2]
        there, b = shift(x, mu, step), step * _BLOCKS[mu]
        projected, moved = fma(sign, b @ there[2:], there[:2]), 0j
        for color in range(3):
            moved = fma(link[:, color], projected[:, color, None], moved)
        upper, lower = upper + moved, fma(sign, b.conj().T @ moved, lower)
    return np.concatenate([upper, lower])


@kernel
def wilson(out: Array, x: Array, hops: Array, diagonal: Real, sign: Real) -> None:
    out[...] = _add_hops(diagonal * x, x, hops, sign)


@kernel
def hop(out: Array, x: Array, hops: Array, factor: Real, sign: Real) -> None:
    out[...] = factor * _add_hops(np.zeros((4, 3), complex), x, hops, sign)


@kernel
def hop_and_add(out: Array, x: Array, hops: Array, y: Array, diagonal: Real, sign: Real) -> None:
    out[...] = _add_hops(diagonal * y, x, hops, sign)
