"""Which fields share memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.storage.storage import Storage, address_of

# The exact question is NP-complete. Slices settle far sooner; other views count as shared.
_MAX_WORK = 100_000


def overlapping(storages: Sequence[Storage], written: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """The pairs that share memory, and of which at least one is written."""
    # A site's scale stands for its codes, which lie in the same order.
    arrays = [storage.scales if storage.is_fixed else storage.array for storage in storages]
    spans = sorted((*_span(array), k) for k, array in enumerate(arrays) if array.size)
    open_spans: list[tuple[int, int]] = []
    for start, end, k in spans:
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other in open_spans:
            if (written[k] or written[other]) and _share(arrays[k], arrays[other]):
                yield min(k, other), max(k, other)
        open_spans.append((end, k))


def overlaps_itself(storage: Storage) -> bool:
    """Whether two elements may lie in one place, as in a broadcast array or a sliding window."""
    if storage.is_dense or not storage.size:
        return False
    reach = storage.array.itemsize
    axes = zip(map(abs, storage.array.strides), storage.shape, strict=True)
    for stride, extent in sorted(axis for axis in axes if axis[1] > 1):
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def _span(array: Any) -> tuple[int, int]:
    start = address_of(array)
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    return np.lib.array_utils.byte_bounds(_outline(array))


def _outline(array: Any) -> NDArray[Any]:
    """A NumPy array with the addresses of an array on any device. It must never be read."""
    interface = {
        "version": 3,
        "data": (address_of(array), True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _share(a: Any, b: Any) -> bool:
    try:
        return np.shares_memory(_outline(a), _outline(b), max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
