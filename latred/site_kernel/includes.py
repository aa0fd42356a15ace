"""A kernel is cached under its text, so that must change when a header of the user's does."""

from __future__ import annotations

import hashlib
import re
import secrets
from pathlib import Path

from latred.backends.sources import KERNELS

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<(/[^>\n]+)>)', re.MULTILINE)


def with_digest(source: str) -> str:
    """A header that only the compiler can find, as through CPATH, is compiled each time."""
    texts, pending = dict[Path, bytes](), [(KERNELS, source.encode())]
    while pending:
        folder, text = pending.pop()
        for quoted, absolute in _INCLUDE.findall(text):
            path = (folder / (quoted or absolute).decode(errors="replace")).resolve()
            if not path.is_file():
                texts[path] = secrets.token_bytes()
            elif path not in texts:
                texts[path] = path.read_bytes()
                pending.append((path.parent, texts[path]))
    digest = hashlib.sha256(repr([*texts.values()]).encode()).hexdigest()
    return f"{source}\n// {digest}" if texts else source
