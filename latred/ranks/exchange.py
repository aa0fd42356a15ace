"""An exchange of halos, as a transport sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from latred.backends.protocol import Marker

Step = Callable[[], object]
Parcels = list[tuple[Any, int]]  # an array of words for each other rank


@dataclass
class Buffers:
    """Those of a thread's calls on one device. They only grow."""

    sent: Any
    received: Any
    halos: Any
    last_use: Marker | None = None
    on_host: Any = None  # room for what is sent and received, if that must pass there


@dataclass
class Exchange:
    """`pack` fills the arrays of the `sends` on the device, and `unpack` empties the `receives`.

    Ranks that exchange the same halos have the same `tag`.
    """

    name: str
    tag: int
    pack: Step
    sends: Parcels
    receives: Parcels
    unpack: Step
    buffers: Buffers
    tables: object  # which its kernels read
    is_captured: bool = False
    on_host: tuple[Parcels, Parcels] | None = None
