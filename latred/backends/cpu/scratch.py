"""A thread's working memory on the CPU."""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import NDArray

from latred.storage import devices


class Scratch(threading.local):
    """Named areas that only grow. A prepared call keeps alive the ones that it was given."""

    def __init__(self) -> None:
        self._areas: dict[str, NDArray[np.uint8]] = {}

    def reserve(self, name: str, size: int) -> NDArray[np.uint8]:
        """At least `size` bytes, zero when new."""
        if name not in self._areas or self._areas[name].size < size:
            self._areas[name] = devices.zeros((1 << size.bit_length(),), np.uint8, "cpu")
        return self._areas[name]
