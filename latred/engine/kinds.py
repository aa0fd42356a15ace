"""Wrapped arguments apart from their addresses: all that checks and plans depend on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from latred.storage.storage import Storage


def kind_of(values: Sequence[Any], outs: Any) -> tuple[list[Storage], Hashable]:
    """The call's arrays in order, and its kind."""
    arrays: list[Storage] = []
    kinds: list[Any] = []
    for value in (*values, outs):
        kind = type(value)
        if kind is Storage:
            arrays.append(value)
            kinds.append(value.kind)
        elif kind is list:
            arrays += value
            kinds.append(tuple([field.kind for field in value]))
        else:
            kinds.append((value.shape, value.dtype) if kind is np.ndarray else kind)

    # Arrays that meet keep their distances, so that any others of this kind overlap just as these.
    meetings, reach, leader, origin = [], 0, 0, 0
    for start, number, end in sorted([(a.span[0], k, a.span[1]) for k, a in enumerate(arrays)]):
        if start == end:
            continue
        if start < reach:
            meetings.append((number, leader, start - origin))
        else:
            leader, origin = number, start
        if end > reach:
            reach = end
    return arrays, (*kinds, *sorted(meetings))
