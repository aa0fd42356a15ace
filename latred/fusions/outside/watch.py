"""Watching what a body takes from outside, and keeping something for each state that it had."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from latred.fusions.outside.bytecode import Unwatchable
from latred.fusions.outside.reach import comparison_for
from latred.storage.storage import Holder, Storage

Kept = TypeVar("Kept")

MAX_STATES = 16


def _never(function: Any) -> bool:
    return False


def _let_go(fields: list[Any], _: object) -> None:
    """The watch can never hold again, and must not keep the user's memory alive."""
    fields[:] = [None] * len(fields)


class Watch:
    """`holds(function)` is true only if the function would do what the watched one did then."""

    def __init__(self, function: Any = None) -> None:
        self.holds: Callable[[Any], bool] = _never
        self.fields: list[Storage] = []  # that the body has met, for as long as they are watched
        self._holders: list[weakref.ref[Holder]] = []
        if function is not None:
            try:
                self.holds, holders = comparison_for(function)
                self._holders = [weakref.ref(x, partial(_let_go, self.fields)) for x in holders]
            # Such as an empty cell or slot, endless nesting, or another thread's change.
            except (Unwatchable, AttributeError, LookupError, RuntimeError, ValueError):
                self.give_up()

    @property
    def lasts(self) -> bool:
        """Whether what is traced under it may serve a later call."""
        return self.holds is not _never

    @property
    def reaches_fields(self) -> bool:
        return bool(self._holders)

    def give_up(self) -> None:
        self.holds = _never

    def hold(self, field: Storage) -> int:
        """Return its place in `fields`. One that nothing watched owns may be another next time."""
        start, end = field.span
        holders = (holder for reference in self._holders if (holder := reference()) is not None)
        spans = (owned.span for holder in holders for owned in holder._held())
        if not any(first <= start and end <= last for first, last in spans):
            self.give_up()
        self.fields.append(field)
        return len(self.fields) - 1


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
