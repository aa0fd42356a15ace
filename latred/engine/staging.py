"""Copies of the arguments that a kernel cannot take where they lie, for the length of one call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from latred.backends import backend
from latred.storage import devices
from latred.storage.storage import Storage


class Copy(NamedTuple):
    """One of a call's arrays, to be made dense or, if it is a coefficient, float64 too."""

    number: int
    widened: bool
    written: bool


@contextmanager
def staged(arrays: Sequence[Storage], copies: Sequence[Copy]) -> Iterator[list[Storage]]:
    """Yield the arrays with some replaced by copies, and afterwards copy the outputs back."""
    taken, made, outputs = list(arrays), {}, {}
    for number, widened, written in copies:
        array = arrays[number]
        if (key := (array.identity, widened)) not in made:
            dtype = array.dtype if not widened else complex if array.is_complex else float
            made[key] = dense = devices.empty(array.shape, dtype, array.device)
            devices.assign(dense, array.array, array.device)
            backend(array.device).keep_for_graph(dense)
        taken[number] = replace(array, array=made[key], dtype=made[key].dtype)
        if written:
            outputs[key] = array
    try:
        yield taken
    finally:  # even after Ctrl-C, since the outputs that were not copied have changed
        for key, array in outputs.items():
            devices.assign(array.array, made[key], array.device)
