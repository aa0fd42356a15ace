"""Putting generated text and the hand-written kernels together."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path

from latred.backends import abi

KERNELS = Path(__file__).parent.parent / "kernels"

_INCLUDE = re.compile(r'^#include "((?:common|cpu|cuda)/\w+\.h)"', re.MULTILINE)


def translation_unit(kind: str, family: str, definitions: str | None) -> str:
    """A whole source file. The definitions name the `Kernel`; a support library has none."""
    lines = ['#include "common/base.h"', _inside(abi.prelude()), f'#include "{kind}/{family}.h"']
    if definitions is not None:
        lines += [_inside(definitions), f'#include "{kind}/entry.h"']
    text = "\n".join(lines)
    return f"{text}\n// {_headers_digest(tuple(_INCLUDE.findall(text)))}\n"


def _inside(text: str) -> str:
    return f"namespace latred {{\n{text}\n}}"


@cache
def _headers_digest(included: tuple[str, ...]) -> str:
    """Makes a source's text, and so its place in the cache, change when one of its headers does."""
    texts, pending = dict[str, str](), list(included)
    while pending:
        if (name := pending.pop()) not in texts and (KERNELS / name).exists():
            texts[name] = (KERNELS / name).read_text("utf-8")
            pending += _INCLUDE.findall(texts[name])
    return hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()
