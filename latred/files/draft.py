"""A new file that takes the place of an earlier one only once it is whole."""

from __future__ import annotations

import io
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class Draft(io.FileIO):
    """HDF5 cannot close a file after a failed write, so it is never told. Ask `check` instead."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._target = Path(path).resolve()
        self._error: OSError | None = None
        if self._target.exists():
            self._target.open("r+b").close()  # a folder, or a protected file, is refused now
            if not self._target.is_file():
                raise ValueError(f"save: {self._target} is not an ordinary file. Choose another.")
        try:
            super().__init__(self._target.with_name(f".latred-{secrets.token_hex(8)}.draft"), "x+")
        except OSError as error:
            raise self._blamed(error) from None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data).cast("B")
        size = rest.nbytes
        while rest and not self._error:
            rest = rest[self._attempt(super().write, rest) :]
        return size

    def truncate(self, size: int | None = None, /) -> int:
        return self._attempt(super().truncate, size)

    def _attempt(self, action: Callable[[Any], int], argument: Any) -> int:
        try:
            return action(argument)
        except OSError as error:
            self._error = self._error or self._blamed(error)
            return 0

    def _blamed(self, error: OSError) -> OSError:
        return OSError(error.errno, error.strerror, str(self._target))

    def check(self) -> None:
        if self._error:
            raise self._error

    def commit(self) -> None:
        self.check()
        if self._target.exists():  # which a power cut must not take with it
            os.fsync(self.fileno())
            shutil.copymode(self._target, str(self.name))
        self.close()
        os.replace(str(self.name), self._target)

    def discard(self) -> None:
        with suppress(OSError):
            self.close()
        Path(str(self.name)).unlink(missing_ok=True)
