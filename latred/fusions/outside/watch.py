"""Watching what a body takes from outside, and keeping something for each state that it had."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from latred.fusions.outside.bytecode import Unwatchable
from latred.fusions.outside.reach import comparison_for

Kept = TypeVar("Kept")

MAX_STATES = 16


def _never(function: Any) -> bool:
    return False


class Watch:
    """`holds(function)` is true only if the function would do what the watched one did then."""

    def __init__(self, function: Any = None) -> None:
        self.holds: Callable[[Any], bool] = _never
        if function is not None:
            try:
                self.holds = comparison_for(function)
            # Such as an empty cell or slot, endless nesting, or another thread's change.
            except (Unwatchable, AttributeError, LookupError, RuntimeError, ValueError):
                self.give_up()

    @property
    def lasts(self) -> bool:
        """Whether what is traced under it may serve a later call."""
        return self.holds is not _never

    def give_up(self) -> None:
        self.holds = _never


class States(Generic[Kept]):
    """What is kept for a body's latest states. Threads that race here lose an entry at worst."""

    def __init__(self) -> None:
        self._entries: tuple[tuple[Watch, Kept], ...] = ()

    def find(self, function: Any) -> Kept | None:
        entries = self._entries
        for entry in entries:
            if entry[0].holds(function):
                if entry is not entries[0]:
                    self._entries = entry, *(other for other in entries if other is not entry)
                return entry[1]
        return None

    def add(self, watch: Watch, kept: Kept) -> None:
        if watch.lasts:
            others = [entry for entry in self._entries if entry[0].lasts]
            self._entries = (watch, kept), *others[: MAX_STATES - 1]
