"""The path that ranks save to or load from."""

from __future__ import annotations

import os
from typing import Any

from latred.ranks.channel import agreed


def check_path(name: str, comm: Any, path: object) -> str:
    """Only rank 0 opens the file, so another rank's own path would be passed over."""

    def text() -> str:
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"{name}: path is a {type(path).__name__}. Pass the file's name first.")
        if os.path.basename(found := os.fsdecode(path)) in ("", ".", ".."):
            raise ValueError(f"{name}: path is {found!r}, which names a folder. Add a file's name.")
        return found

    if len(paths := list(dict.fromkeys(agreed(name, comm, text)))) > 1:
        raise ValueError(
            f"{name}: the ranks name different files, {paths[0]!r} and {paths[1]!r}. "
            "One file holds all their parts, so pass one path."
        )
    return paths[0]
