"""The subscripts of an einsum."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np

Labels = tuple[Hashable, ...]


def labels_of(subscripts: str, shapes: Sequence[tuple[int, ...]]) -> tuple[list[Labels], Labels]:
    """Those of each operand's axes, and of the result's. An ellipsis's count down to 1."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))

    def labels(text: str, spare: int) -> Labels:
        before, dots, after = text.partition("...")
        return (*before, *range(spare * bool(dots), 0, -1), *after)

    texts = inputs.split(",")
    spares = [len(s) - len(t.replace("...", "")) for t, s in zip(texts, shapes, strict=True)]
    return list(map(labels, texts, spares)), labels(output, max(spares))


@lru_cache(256)
def check(subscripts: str, *shapes: tuple[int, ...]) -> None:
    """Have NumPy find what is wrong, without working through many terms."""
    np.einsum_path(subscripts, *(np.broadcast_to(0.0, s) for s in shapes), optimize=False)
    labelled, _ = labels_of(subscripts, shapes)
    axes = (pair for own in zip(labelled, shapes, strict=True) for pair in zip(*own, strict=True))
    if math.prod({label: n for label, n in axes if n > 1}.values()) <= 1 << 16:
        np.einsum(subscripts, *map(np.zeros, shapes))
