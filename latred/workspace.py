"""What each thread keeps between calls: its prepared calls, scratch memory and settings."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from latred.lazy import lazy

MAX_CACHE_BYTES = 32 << 20


class Workspace:
    """The memory of one call at a time.

    A signal handler or a finaliser may make a call inside another. It finds this one `busy`, and
    takes the `inner` one, so that the two share nothing.
    """

    def __init__(self, scratch: dict[str, Any] | None = None) -> None:
        self.busy = False
        self.scratch = {} if scratch is None else scratch  # for each device
        self.prepared: dict[Hashable, Any] = {}  # a ReduceArg for each kind of call
        self.bound: dict[Hashable, Any] = {}  # its pointers, for each set of addresses
        self._prepared_bytes = self._bound_bytes = 0

    @lazy
    def inner(self) -> Workspace:
        return Workspace()

    def remember_prepared(self, kind: Hashable, arg: Any, size: int) -> bool:
        """Keep a prepared call, unless it alone would take too much of the room."""
        if size > MAX_CACHE_BYTES // 2:
            return False
        if self._prepared_bytes + size > MAX_CACHE_BYTES // 2:
            self.prepared, self.bound = {}, {}
            self._prepared_bytes = self._bound_bytes = 0
        self.prepared[kind] = arg
        self._prepared_bytes += size
        return True

    def remember_bound(self, key: Hashable, binding: Any, size: int) -> None:
        if self._bound_bytes + size > MAX_CACHE_BYTES // 2:
            self.bound, self._bound_bytes = {}, 0
        if size <= MAX_CACHE_BYTES // 2:
            self.bound[key] = binding
            self._bound_bytes += size


class Context(threading.local):
    def __init__(self) -> None:
        self.workspace = Workspace()
        self.policy: Any = None
        self.tune = False
        self.observers: tuple[Callable[[str, float, int], None], ...] = ()


context = Context()


@contextmanager
def scope(**changes: object) -> Iterator[None]:
    """Change the context for a while. Calls prepared on one side are not reused on the other."""
    saved, outer = dict(vars(context)), context.workspace
    vars(context).update(changes, workspace=Workspace(None if outer.busy else outer.scratch))
    try:
        yield
    finally:
        vars(context).update(saved)
