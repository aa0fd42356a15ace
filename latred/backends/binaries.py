"""The disk cache of compiled kernels."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from latred import settings
from latred.atomic import AtomicWrite

Loaded = TypeVar("Loaded")

_DIGEST_BYTES = 32
_PATIENCE_SECONDS = 20
_announcement = ContextVar[Callable[[], object]]("announcement", default=lambda: None)


@contextmanager
def before_building(announce: Callable[[], object]) -> Iterator[None]:
    """Call a function before each binary is built that the cache lacks."""
    token = _announcement.set(announce)
    try:
        yield
    finally:
        _announcement.reset(token)


def load(key: object, build: Callable[[], bytes], open_file: Callable[[Path], Loaded]) -> Loaded:
    """Open the binary that `key` describes, building it unless the cache has it whole."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32] + ".bin"
    binary = None
    try:
        path = _private_folder() / name
        if not _is_whole(path):
            with _turn_to_build(path):
                if not _is_whole(path):
                    _announcement.get()()
                    binary = build()
                    _write(path, binary)
        return open_file(path)
    except OSError as error:
        warnings.warn(f"latred cannot cache its kernels: {error.strerror or error}", stacklevel=1)
    with tempfile.TemporaryDirectory(prefix="latred-") as folder:
        _write(Path(folder, name), binary or build())
        return open_file(Path(folder, name))


@contextmanager
def _turn_to_build(path: Path) -> Iterator[None]:
    """So that ranks which need one kernel compile it once. Without the lock, each merely does."""
    import filelock  # slow to import

    lock = filelock.FileLock(path.with_suffix(".lock"))
    with suppress(OSError, NotImplementedError):  # a timeout, or a file system without locks
        lock.acquire(_PATIENCE_SECONDS, poll_interval=0.01)
    try:
        yield
    finally:
        path.with_suffix(".lock").unlink(missing_ok=True)
        lock.release()


def _private_folder() -> Path:
    """The cache's folder, provided that no other user can put code in it, or swap it."""
    root = settings.cache_folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.resolve() / "kernels"
    folder.mkdir(mode=0o700, exist_ok=True)
    folder = folder.resolve()
    for path in (folder, *folder.parents):
        status = path.stat()
        sticky = path != folder and status.st_mode & stat.S_ISVTX
        if not _is_ours(status, strict=path == folder) and not (sticky and _owned(status)):
            raise PermissionError(f"other users can write to {path}. Set LATRED_CACHE_DIR.")
    return folder


def _owned(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid())


def _is_ours(status: os.stat_result, strict: bool) -> bool:
    # Many systems give each user a group of the same number, and a umask that lets it write.
    own_group = not strict and status.st_gid == os.getegid() == os.geteuid()
    return _owned(status) and not status.st_mode & (0o002 if own_group else 0o022)


def _is_whole(path: Path) -> bool:
    if not path.is_file() or not _is_ours(path.stat(), strict=True):
        return False
    content = path.read_bytes()
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _write(path: Path, binary: bytes) -> None:
    """Loaders ignore the checksum at the end. The draft keeps readers from seeing half a file.

    The first writer wins. On NFS, replacing a file that another node has mapped gives bus errors.
    """
    with AtomicWrite(path, 0o600, keeps=_is_whole) as handle, open(handle, "wb") as file:
        file.write(binary + hashlib.sha256(binary).digest())
