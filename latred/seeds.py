"""Seeds, each of which stands for a key of 64 bits."""

from __future__ import annotations

import hashlib
import json
import numbers
from typing import Any, TypeAlias

import numpy as np

from latred.scalars import scalar

Seed: TypeAlias = int | tuple[Any, ...] | list[Any]


def key_of(seed: Any, what: str) -> int:
    """An integer is its own key. That of a tuple is a hash, and so is part of the numbers' bits."""
    if type(seed) is not int:
        if type(seed) is np.ndarray and seed.size == 1 and seed.dtype.str[1:] == "u8":
            seed = seed.item()
        if isinstance(seed := _plain(seed, what), list):
            text = json.dumps(seed, separators=(",", ":"))
            return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
    if not isinstance(seed, int):
        raise _wrong(seed, what)
    if not 0 <= seed < 2**64:
        raise ValueError(f"{what} is {seed}. Use an integer from 0 to 2**64 - 1, or a tuple.")
    return seed


def _plain(seed: Any, what: str) -> int | str | list[Any]:
    seed = scalar(seed)
    if isinstance(seed, tuple | list):
        return [_plain(part, what) for part in seed]
    if isinstance(seed, numbers.Integral):
        return int(seed)
    if isinstance(seed, str):
        return str(seed)
    raise _wrong(seed, what)


def _wrong(seed: object, what: str) -> TypeError:
    return TypeError(f"{what} is {seed!r:.80}. Use an integer, or a tuple of integers and strings.")
