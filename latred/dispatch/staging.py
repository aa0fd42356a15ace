"""Dense copies of strided, unaligned and big-endian arguments, for the length of one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from latred.backends import backend
from latred.dispatch.checks import Use
from latred.storage import devices
from latred.storage.storage import Storage


def in_one_order(fields: Sequence[Storage]) -> bool:
    """Whether the fields are all dense under one permutation of axes, as Fortran arrays are."""
    if any(field.is_fixed or not field.is_native for field in fields):
        return False
    strides = fields[0].array.strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return all(field.array.transpose(order).flags.c_contiguous for field in fields)


@contextmanager
def staged(uses: Sequence[Use]) -> Iterator[Callable[[Storage], Storage]]:
    """Yield a map from each field to a dense one, and afterwards copy the outputs back."""
    loose = {use.storage.identity: use.storage for use in uses if not use.storage.is_dense}
    copies = {identity: field.copy() for identity, field in loose.items()}
    for copy in copies.values():
        backend(copy.device).keep_for_graph(copy)

    def dense(field: Storage) -> Storage:
        copy = copies.get(field.identity)
        return field if copy is None else field.with_array(copy.array)

    yield dense
    for identity in {use.storage.identity for use in uses if use.written} & copies.keys():
        devices.assign(loose[identity].array, copies[identity].array, loose[identity].device)
