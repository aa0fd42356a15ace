"""Which fields share memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latred.storage.storage import Storage, skeleton

# The exact question is NP-complete. Slices settle far sooner; other views count as shared.
_MAX_WORK = 100_000


class _Box(NamedTuple):
    """The bytes from `start` to `end`, among which an array has its (stride, extent) axes."""

    start: int
    end: int
    axes: tuple[tuple[int, int], ...]
    number: int
    written: bool


def overlapping(storages: Sequence[Storage], written: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """The pairs that share memory, and of which at least one is written."""
    arrays = [storage.scales if storage.is_fixed else storage.array for storage in storages]
    boxes = []
    for k, (storage, array) in enumerate(zip(storages, arrays, strict=True)):
        axes = tuple((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
        boxes += [_Box(*storage.span, axes, k, written[k])] if array.size else []
    for i, j in _suspects(boxes):
        try:
            shared = np.shares_memory(skeleton(arrays[i]), skeleton(arrays[j]), max_work=_MAX_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            yield min(i, j), max(i, j)


def _suspects(boxes: list[_Box]) -> Iterator[tuple[int, int]]:
    """The pairs whose boxes meet. Readers are never compared, so one may be shared by thousands."""
    clusters: list[list[_Box]] = []
    reach = 0
    for box in sorted(boxes):
        if not clusters or box.start >= reach:
            clusters.append([])
        clusters[-1].append(box)
        reach = max(reach, box.end)
    for cluster in clusters:
        if len(cluster) > 2 and (folded := _folded(cluster)):
            yield from _suspects(folded)
            continue
        writers: list[_Box] = []
        readers: list[_Box] = []
        for box in cluster:
            for others in (writers, readers) if box.written else (writers,):
                others[:] = _meeting(box, others)
                yield from ((other.number, box.number) for other in others)
            (writers if box.written else readers).append(box)


def _meeting(box: _Box, earlier: list[_Box]) -> list[_Box]:
    return [other for other in earlier if other.end > box.start]


def _folded(cluster: list[_Box]) -> list[_Box] | None:
    """The boxes modulo their longest stride, which parts the columns of a matrix; if all fit."""
    period = max((stride for box in cluster for stride, _ in box.axes), default=0)
    folded = []
    for box in cluster if period else ():
        start = (box.start - cluster[0].start) % period
        dropped = sum(stride * (extent - 1) for stride, extent in box.axes if stride == period)
        end = start + box.end - box.start - dropped
        if end > period:
            return None
        axes = tuple(axis for axis in box.axes if axis[0] != period)
        folded.append(box._replace(start=start, end=end, axes=axes))
    return folded


def overlaps_itself(storage: Storage) -> bool:
    """Whether two elements may lie in one place, as in a broadcast array or a sliding window."""
    if storage.is_dense or storage.is_fixed or not storage.size:
        return False
    reach = storage.array.itemsize
    axes = zip(map(abs, storage.array.strides), storage.shape, strict=True)
    for stride, extent in sorted(axis for axis in axes if axis[1] > 1):
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
