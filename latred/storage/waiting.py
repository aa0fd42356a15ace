"""Waiting for a GPU whose work may never end, as when a link of NCCL's has failed."""

from __future__ import annotations

import time
from collections.abc import Callable

NOT_READY = 600  # cudaErrorNotReady
_LOOKS_BEFORE_SLEEP = 2000  # some 5 ms

checks: list[Callable[[], object]] = []  # each raises once such work has failed


def check() -> None:
    for one in checks:
        one()


def watch(query: Callable[[int], int], handle: int) -> None:
    """Precede a wait for a stream or an event, since the wait itself could make no checks."""
    looks = 0
    while checks and query(handle) == NOT_READY:
        check()
        if (looks := looks + 1) > _LOOKS_BEFORE_SLEEP:
            time.sleep(1e-5)
    check()
