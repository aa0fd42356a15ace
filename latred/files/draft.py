"""The file that is being written, which takes an earlier one's place and permissions."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from latred.atomic import AtomicWrite


class Draft(io.FileIO):
    """HDF5 cannot close a file after a failed write, so it is never told. Ask `check` instead."""

    def __init__(self, path: str | os.PathLike[str], name: str = "save") -> None:
        self._target = Path(path).resolve()
        self._error: OSError | None = None
        if is_replacing := self._target.exists():
            self._target.open("r+b").close()  # a folder, or a protected file, is refused now
            if not self._target.is_file():
                raise ValueError(f"{name}: {self._target} is not an ordinary file. Use another.")
        try:  # until it has the earlier file's permissions, it is private
            self._atomic = AtomicWrite(self._target, 0o600 if is_replacing else 0o666)
        except OSError as error:
            raise self._blamed(error) from None
        super().__init__(self._atomic.handle, "r+")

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
        with suppress(FileNotFoundError):
            self._take_permissions(self._target.stat())
        os.fsync(self.fileno())
        self.close()
        self._atomic.publish()
        with suppress(PermissionError):  # a folder may be writable and not readable
            _flush_folder(self._target.parent)

    def _take_permissions(self, earlier: os.stat_result) -> None:
        for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
            with suppress(OSError):
                os.fchown(self.fileno(), *owner)
        mode = stat.S_IMODE(earlier.st_mode)
        if os.fstat(self.fileno()).st_gid != earlier.st_gid:  # this group gets what others had
            mode &= ~0o070 | (mode & 0o007) << 3
        os.fchmod(self.fileno(), mode)

    def discard(self) -> None:
        with suppress(OSError):
            self.close()
        self._atomic.remove_draft()


def _flush_folder(path: Path) -> None:
    """A file's new name lasts only once its folder is on the disk."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno != errno.EINVAL:  # from a file system that cannot
            raise
    finally:
        os.close(folder)
