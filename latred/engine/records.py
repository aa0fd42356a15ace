"""The layout of a call's results, as one record for each segment, and reading them on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.arguments.roles import OUTS
from latred.float_mode import in_default_mode
from latred.storage import devices


class Records:
    def __init__(
        self, device: str, dtypes: Sequence[np.dtype[Any]], shape: tuple[int, ...], as_tuple: bool
    ) -> None:
        self.device, self.shape, self.as_tuple = device, shape, as_tuple
        self.dtype = np.dtype([(f"f{k}", dtype) for k, dtype in enumerate(dtypes)], align=True)
        self.count = math.prod(shape)
        self.nbytes = self.count * self.dtype.itemsize

    def places(self) -> list[tuple[int, int]]:
        """The offset and the stride of each real number in the records."""
        members = (self.dtype.fields or {}).values()
        stride = self.dtype.itemsize
        return [(at + part, stride) for dtype, at, *_ in members for part in offsets_of(dtype)]

    def reader(self, records: NDArray[Any]) -> Callable[[], Any]:
        shape, columns = self.shape, _columns(records)
        if shape or any(column.ndim > 1 for column in columns):
            shaped = [column.reshape(shape + column.shape[1:]) for column in columns]
            reads = [array.copy if array.ndim else array.item for array in shaped]
            return (lambda: tuple([read() for read in reads])) if self.as_tuple else reads[0]
        if columns[0].dtype.names:
            return lambda: columns[0].copy()[0]
        item = records.item if self.as_tuple else columns[0].item
        return in_default_mode(item) if any(c.dtype.char in "fF" for c in columns) else item

    def assign(self, records: NDArray[Any], out: Any) -> Any:
        for target, column in zip(OUTS.wrap(out, ""), _columns(records), strict=True):
            devices.assign(target.array, column.reshape(target.shape), self.device)
        return out


def offsets_of(dtype: np.dtype[Any]) -> range:
    """The offsets of a result's reals. Those of an array follow its first."""
    return range(0, 16 if dtype.char == "D" else 8, 8)


def _columns(records: NDArray[Any]) -> list[NDArray[Any]]:
    return [records[name] for name in records.dtype.names or ()]
