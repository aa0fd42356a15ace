"""A new file that gets its name only once it is whole."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class AtomicWrite:
    """Opens a hidden draft beside the target. The caller writes to its `handle`, and closes that.

    `with` gives the handle, and publishes the draft unless there was an error. An earlier file is
    replaced, unless `keeps` is true of it: then the first writer wins.
    """

    def __init__(
        self, target: Path, mode: int, keeps: Callable[[Path], bool] | None = None
    ) -> None:
        self._target, self._keeps = target, keeps
        self._draft = target.with_name(f".latred-{secrets.token_hex(8)}.draft")
        self.handle = os.open(self._draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    def publish(self) -> None:
        if self._keeps:
            with suppress(OSError):  # the file exists, or the file system has no links
                os.link(self._draft, self._target)
                return
            if self._keeps(self._target):
                return
        os.replace(self._draft, self._target)

    def remove_draft(self) -> None:
        self._draft.unlink(missing_ok=True)

    def __enter__(self) -> int:
        return self.handle

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if not error:
                self.publish()
        finally:
            self.remove_draft()
