"""Values that hold NumPy arrays, and are equal if their contents are."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from latred.lazy import lazy


class ByContent:
    def content(self) -> Hashable:
        raise NotImplementedError

    @lazy
    def _key(self) -> object:
        return type(self), self.content()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContent) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def content_of(array: NDArray[Any]) -> Hashable:
    return array.shape, array.dtype.str, array.tobytes()


@dataclass(frozen=True, eq=False)
class Table(ByContent):
    """Constants."""

    values: NDArray[Any]

    def content(self) -> Hashable:
        return content_of(self.values)
