"""Putting generated text and the hand-written kernels together."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from latred.backends import abi

KERNELS = Path(__file__).parent.parent / "kernels"


def translation_unit(kind: str, family: str, definitions: str | None) -> str:
    """A whole source file. The definitions name the `Kernel`; a support library has none."""
    lines = ['#include "common/base.h"', _inside(abi.prelude()), f'#include "{kind}/{family}.h"']
    if definitions is not None:
        lines += [_inside(definitions), f'#include "{kind}/entry.h"']
    return "\n".join([*lines, f"// {_headers_digest(kind)}\n"])


def _inside(text: str) -> str:
    return f"namespace latred {{\n{text}\n}}"


@cache
def _headers_digest(kind: str) -> str:
    """Makes a source's text, and so its place in the cache, change when a header does."""
    paths = sorted([*KERNELS.glob("common/*.h"), *KERNELS.glob(f"{kind}/*.h")])
    texts = (path.read_bytes() for path in paths)
    return hashlib.sha256(b"".join(texts)).hexdigest()
