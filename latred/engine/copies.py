"""Copies of the arguments that a kernel cannot take where they lie, for the length of one call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from latred.storage import devices
from latred.storage.storage import Storage


class Copy(NamedTuple):
    """One of a call's arrays, to be made dense or, if it is a coefficient, float64 too."""

    number: int
    widened: bool
    written: bool


@contextmanager
def copied(arrays: Sequence[Storage], copies: Sequence[Copy]) -> Iterator[list[Storage]]:
    """Yield the arrays with some replaced by copies, and afterwards copy the outputs back."""
    taken, made, outputs = list(arrays), {}, {}
    for number, widened, written in copies:
        array = arrays[number]
        if (key := (array.identity, widened)) not in made:
            made[key] = dense = _widened(array) if widened else array.copy()
        dense = made[key]
        taken[number] = replace(array, array=dense.array, scales=dense.scales, dtype=dense.dtype)
        if written:
            outputs[key] = array
    try:
        yield taken
    finally:  # even after Ctrl-C, since the outputs that were not copied have changed
        for key, array in outputs.items():
            array.assign(made[key])


def _widened(array: Storage) -> Storage:
    wide = devices.empty(array.shape, complex if array.is_complex else float, array.device)
    devices.assign(wide, array.array, array.device)
    return replace(array, array=wide, dtype=wide.dtype)
