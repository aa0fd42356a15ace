"""An exchange of halos, as a transport sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from latred.backends.protocol import Marker

Step = Callable[[], object]


@dataclass
class Buffers:
    """Those of a thread's calls on one device. They only grow."""

    sent: Any
    received: Any
    halos: Any
    last_use: Marker | None = None


@dataclass
class Exchange:
    """`sends` and `receives` each have an array of words for each other rank."""

    name: str
    pack: Step
    sends: list[tuple[Any, int]]
    receives: list[tuple[Any, int]]
    unpack: Step
    buffers: Buffers
    tables: object  # which its kernels read
    is_captured: bool = False
