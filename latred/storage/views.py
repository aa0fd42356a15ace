"""Strided arrays, as the few axes along which a kernel must step."""

from __future__ import annotations

import math
from collections.abc import Sequence

from latred.storage.storage import Storage

Axes = tuple[tuple[int, int], ...]  # extents and strides in bytes, the fastest first


def memory_order(field: Storage) -> list[int]:
    """The field's axes, from the one with the longest stride down."""
    strides = field.array.strides
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def axes_of(field: Storage, order: Sequence[int] | None) -> Axes:
    """What is left once neighbouring axes are joined: nothing, if it is dense in that order."""
    if field.is_fixed or not field.size or (order is None and field.is_dense):
        return ()
    axes: list[tuple[int, int]] = []
    for axis in reversed(order or range(len(field.shape))):
        extent, stride = field.shape[axis], field.array.strides[axis]
        if axes and stride == math.prod(axes[-1]):
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        elif extent > 1:
            axes.append((extent, stride))
    return () if axes == [(field.size, field.dtype.itemsize)] else tuple(axes)


def alignment_of(field: Storage, axes: Axes) -> int:
    """The widest access, in bytes, that never straddles a gap."""
    (extent, stride), size = axes[0], field.dtype.itemsize
    first = (extent * size,) if stride == size else (size, stride)
    return math.gcd(16, field.address, *first, *(stride for _, stride in axes[1:]))
