"""Momenta, and their phases. Those come from integers alone, so every machine has the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latred.backends.segmentation import Phases
from latred.storage.foreign import host_values

Momenta: TypeAlias = tuple[tuple[int, ...], ...]

MAX_MOMENTA = 1 << 20
_TURN = 1 << 32  # in the kernels' units
_BITS = 192
_PI = 0x3_243F6A88_85A308D3_13198A2E_03707344_A4093822_299F31D0  # times 2¹⁹²


def checked_momenta(momenta: ArrayLike) -> Momenta:
    advice = "Pass a list of tuples of integers, such as [(0, 0, 0), (1, 0, 0)]."
    try:
        array = host_values(momenta, "Slices: momenta")
    except ValueError:
        raise ValueError(f"Slices: the momenta differ in length. {advice}") from None
    if array.ndim != 2 or not len(array):
        raise ValueError(f"Slices: momenta has shape {array.shape}. {advice}")
    if len(array) > MAX_MOMENTA:
        raise ValueError(f"Slices: {len(array)} momenta are more than the limit of {MAX_MOMENTA}.")
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or (array % 1).any():
        raise TypeError(f"Slices: momenta are in units of 2π/L, and these are not whole. {advice}")
    return tuple(tuple(map(int, row)) for row in array.tolist())


def phases_of(name: str, momenta: Momenta, dims: Sequence[int], axes: Sequence[int]) -> Phases:
    """The momenta have a component for each of these axes."""
    extents = [dims[axis] for axis in axes]
    order = math.lcm(*extents)
    if order * sum(extents) >= _TURN:
        raise ValueError(
            f"{name}: the extents {tuple(extents)} are past the limit for momenta. Their sum times "
            "their least common multiple must be under 2³²."
        )
    steps = np.zeros((len(momenta), 4), np.uint32)
    for k, (axis, extent) in enumerate(zip(axes, extents, strict=True)):
        steps[:, axis] = [-(-(p[k] % extent) * _TURN // extent) for p in momenta]
    return Phases(steps, _roots_of_unity(order))


@lru_cache(4)
def _roots_of_unity(order: int) -> NDArray[np.complex128]:
    """exp(2πik/order), correctly rounded."""
    angle, term, series = 2 * _PI // order, 1 << _BITS, [0, 0, 0, 0]
    for n in range(1, 128):
        series[(n - 1) % 4] += term
        term = term * angle // n >> _BITS
    cos, sin = series[0] - series[2], series[1] - series[3]
    roots, re, im, guard = np.empty(order, complex), 1 << _BITS, 0, 64
    for k in range(order):
        # Without its guard bits, what should be zero is.
        roots[k] = complex(*(((x >> guard - 1) + 1 >> 1) / (1 << _BITS - guard) for x in (re, im)))
        re, im = re * cos - im * sin >> _BITS, re * sin + im * cos >> _BITS
    return roots
