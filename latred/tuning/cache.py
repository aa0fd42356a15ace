"""The tune cache: one JSON file, replaced whole under a lock."""

from __future__ import annotations

import json
import os
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from latred import settings
from latred.atomic import AtomicWrite
from latred.tuning.policy import AnyPolicy, CpuPolicy, Policy

# Each version has a file of its own, so that several releases can share a folder.
VERSION = 1

_DAMAGE = ValueError, TypeError, KeyError, RecursionError


@dataclass(frozen=True)
class TuneKey:
    """What a tuned policy is for: one kernel, on one model of processor, at about one size.

    Attributes
    ----------
    name : str
        The operation.
    kernel : str
        A digest of its generated code.
    device : str
        The model of GPU or processor.
    size_class : int
        The entry serves up to `2**size_class` elements.
    flops, bytes : int
        Those of a call with that many elements.

    Examples
    --------
    >>> sizes = {key.name: 2**key.size_class for key in tuning.entries()}
    """

    name: str
    kernel: str
    device: str
    size_class: int
    flops: int
    bytes: int


def entries() -> dict[TuneKey, AnyPolicy]:
    """Map each tuned key in the cache to its policy.

    Returns
    -------
    dict
        It has a Policy or a CpuPolicy for each TuneKey.

    Examples
    --------
    >>> all(isinstance(key, latred.TuneKey) for key in tuning.entries())
    True
    """
    return _read(_path())


def lookup(key: TuneKey) -> AnyPolicy | None:
    return _remembered(_path()).get(key)


def save(key: TuneKey, policy: AnyPolicy) -> None:
    """Add an entry, and keep those that other processes have added meanwhile."""
    import filelock

    path = _path()
    _remembered(path)[key] = policy
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), timeout=30):
            merged = _read(path) | {key: policy}
            rows = [{"key": asdict(k), "policy": asdict(p)} for k, p in merged.items()]
            with AtomicWrite(path, 0o666) as handle, open(handle, "w", encoding="utf-8") as file:
                json.dump({"version": VERSION, "entries": rows}, file, indent=1)
                file.flush()
                os.fsync(handle)
    except OSError as error:
        warnings.warn(f"latred could not save its tuning in {path}: {error}", stacklevel=1)


def _path() -> Path:
    return settings.cache_folder() / f"tune-v{VERSION}.json"


@cache
def _remembered(path: Path) -> dict[TuneKey, AnyPolicy]:
    return _read(path)


def _read(path: Path) -> dict[TuneKey, AnyPolicy]:
    """A missing or damaged file or entry costs only speed, so it is passed over."""
    found = {}
    with suppress(OSError, *_DAMAGE):
        content = json.loads(path.read_bytes())
        for row in content["entries"] if content["version"] == VERSION else []:
            with suppress(*_DAMAGE):
                found[TuneKey(**row["key"])] = _policy(row["policy"])
    return found


def _policy(knobs: dict[str, Any]) -> AnyPolicy:
    return Policy(**knobs) if "block_threads" in knobs else CpuPolicy(**knobs)
