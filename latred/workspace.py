"""What each thread keeps between calls: its prepared calls, scratch memory and settings."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from latred.lazy import lazy

MAX_CACHE_BYTES = 32 << 20
_LARGE_ENTRIES = 6  # as many as the calls of a solver's iteration


class Workspace:
    """The memory of one call at a time.

    A signal handler or a finaliser may make a call inside another. It finds this one `busy`, and
    takes the `inner` one, so that the two share nothing.
    """

    def __init__(self, scratch: dict[str, Any] | None = None) -> None:
        self.busy = False
        self.scratch = {} if scratch is None else scratch  # for each device
        self.prepared: dict[Hashable, Any] = {}  # a PreparedCall for each kind of call
        self.bound: dict[Hashable, Any] = {}  # its pointers, for each set of addresses
        self._prepared, self._bound = _Account(), _Account()

    @lazy
    def inner(self) -> Workspace:
        return Workspace()

    def remember_prepared(self, kind: Hashable, call: Any, size: int) -> None:
        if self._prepared.overflows(size):
            self.prepared, self.bound, self._bound = {}, {}, _Account()
        self.prepared[kind] = call

    def remember_bound(self, key: Hashable, binding: Any, size: int) -> None:
        if self._bound.overflows(size):
            self.bound = {}
        self.bound[key] = binding


class _Account:
    """The bytes in one half of the cache. It has room for a few entries, however large they are."""

    def __init__(self) -> None:
        self._bytes = self._largest = 0

    def overflows(self, size: int) -> bool:
        """Count a new entry. Return whether all the others must go."""
        self._bytes, self._largest = self._bytes + size, max(self._largest, size)
        if is_full := self._bytes > max(MAX_CACHE_BYTES // 2, _LARGE_ENTRIES * self._largest):
            self._bytes = self._largest = size
        return is_full


class Context(threading.local):
    def __init__(self) -> None:
        self.workspace = Workspace()
        self.policy: Any = None
        self.tune = False
        self.observers: tuple[Callable[[Any, float], None], ...] = ()


context = Context()


@contextmanager
def scope(**changes: object) -> Iterator[None]:
    """Change the context for a while. Calls prepared on one side are not reused on the other."""
    saved, outer = dict(vars(context)), context.workspace
    try:
        vars(context).update(changes, workspace=Workspace(None if outer.busy else outer.scratch))
        yield
    finally:
        vars(context).update(saved)
