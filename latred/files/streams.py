"""A dataset on its way between all ranks and rank 0, which alone has the file.

A rank that meets an error keeps it, and stays in step until the dataset ends. Then all raise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from latred.files.hdf5 import Reader
from latred.files.slabs import Box, Share, overlap, shape_of, slabs, within
from latred.ranks.channel import agreed, channel_of


class Writer(Protocol):
    """It gets a dataset's slabs in order."""

    def begin(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> None: ...
    def write(self, box: Box, values: NDArray[Any], /) -> None: ...
    def end(self) -> None: ...


class Stream:
    def __init__(self, name: str, share: Share, comm: Any) -> None:
        self._name, self._share, self._comm = name, share, comm
        self._private = comm and channel_of(name, comm).private(name)
        self._rank = comm.Get_rank() if comm else 0
        self._boxes = agreed(name, comm, lambda: share.box)
        self._error: Exception | None = None
        self._extents = tuple(max(r.stop for r in axis) for axis in zip(*self._boxes, strict=True))

    def write(self, writer: Writer | None) -> None:
        share = self._share
        if writer:
            self._attempt(writer.begin, share.path, self._extents + share.row, share.dtype)
        for slab, shares in self._slabs():
            if not writer:
                for box in shares.values():
                    values = self._attempt(share.get, box)
                    self._private.Send(_bytes(self._room(box) if values is None else values), 0)
                continue
            values = self._attempt(share.get, slab) if shares.get(0) == slab else self._room(slab)
            for rank, box in () if shares.get(0) == slab else shares.items():
                if rank:
                    self._private.Recv(_bytes(piece := self._room(box)), rank)
                elif (piece := self._attempt(share.get, box)) is None:
                    continue
                values[within(box, slab)] = piece
            self._attempt(writer.write, slab, values)
        if writer:
            self._attempt(writer.end)
        self._end()

    def read(self, reader: Reader | None) -> None:
        if reader:
            self._attempt(reader.begin, self._share.path)
        for slab, shares in self._slabs():
            values = self._attempt(reader.read, slab) if reader else None
            for rank, box in shares.items():
                piece = self._room(box) if values is None else values[within(box, slab)]
                if rank and reader:
                    self._private.Send(_bytes(np.ascontiguousarray(piece)), rank)
                    continue
                if rank:
                    self._private.Recv(_bytes(piece), 0)
                self._attempt(self._share.set, box, piece)
        if reader:
            self._attempt(reader.verify)
        self._end()

    def _slabs(self) -> Iterator[tuple[Box, dict[int, Box]]]:
        """Each slab, with this rank's share of it, or on rank 0 with every rank's."""
        ranks = [self._rank] if self._rank else range(len(self._boxes))
        for slab in slabs(self._extents, self._share.dtype.itemsize * math.prod(self._share.row)):
            shares = {rank: overlap(slab, self._boxes[rank]) for rank in ranks}
            yield slab, {rank: box for rank, box in shares.items() if all(box)}

    def _room(self, box: Box) -> NDArray[Any]:
        return np.empty(shape_of(box) + self._share.row, self._share.dtype)

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self._error else action(*args)
        except Exception as error:
            self._error = error
            return None

    def _end(self) -> None:
        def report() -> None:
            if self._error:
                raise self._error

        agreed(self._name, self._comm, report)


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.reshape(-1).view(np.uint8)
