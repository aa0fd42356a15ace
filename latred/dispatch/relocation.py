"""Reusing a prepared call for like arrays at other addresses, with no checks but for overlap."""

from __future__ import annotations

import bisect
import ctypes
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.dispatch.memo import NUMBER_TYPES
from latred.storage.foreign import is_cupy
from latred.storage.storage import Operand, Storage, address_of


class Outline(NamedTuple):
    """Arguments apart from their addresses, and the memory that each distinct array covers."""

    key: Hashable
    spans: list[tuple[int, int]]


class _Unsuitable(Exception):
    """An argument is strided, empty, or another library's."""


def outline_of(args: Iterable[Any]) -> Outline | None:
    """None unless all the arrays are contiguous, and any two are either the same or apart."""
    numbers: dict[tuple[int, int], int] = {}

    def place(start: int, size: int) -> tuple[int, int]:
        if not size:
            raise _Unsuitable
        return numbers.setdefault((start, start + size), len(numbers)), start % 16

    def describe(arg: Any) -> Hashable:
        traits: Hashable
        kind = type(arg)
        if kind in NUMBER_TYPES or arg is None:
            return id(kind)
        if kind is list or kind is tuple:
            return tuple(map(describe, arg))
        if kind is Storage or (isinstance(arg, Operand) and arg._key):
            field: Storage = arg if kind is Storage else arg._storage
            if field.is_fixed:  # a site's scale stands for its codes, which lie in the same order
                scales = place(field.scales_address, field.scales.nbytes)
                return field.kind, scales, place(field.address, 1)
            arg, traits = field.array, field.kind
        elif kind is np.ndarray:
            traits = arg.shape, arg.strides, arg.dtype, arg.flags.writeable
        elif is_cupy(arg):
            traits = arg.shape, arg.strides, arg.dtype, "GPU", arg.data.device_id
        else:
            raise _Unsuitable
        if not (arg.flags.c_contiguous or arg.flags.f_contiguous):
            raise _Unsuitable
        return traits, place(address_of(arg), arg.nbytes)

    try:
        key = tuple(map(describe, args))
    except _Unsuitable:
        return None
    reached = 0
    for start, end in sorted(numbers):
        if start < reached:
            return None
        reached = end
    return Outline(key, list(numbers))


class Relocatable:
    """A prepared call, and the words of its kernels' arguments that point into the arrays."""

    def __init__(self, run: Callable[..., Any], packed: Sequence[Any], outline: Outline) -> None:
        spans = sorted((*span, number) for number, span in enumerate(outline.spans))
        self._run = run
        self._pointers = []
        for arg in packed:
            words = memoryview(arg).cast("B").cast("Q")
            for word in _pointer_words(type(arg)):
                start, end, number = spans[bisect.bisect(spans, (words[word] + 1,)) - 1]
                if start <= words[word] < end:
                    self._pointers.append((words, word, number, words[word] - start))

    def __call__(self, outline: Outline) -> Callable[..., Any]:
        """The call for arguments with this outline. All such calls share one set of structures."""
        run, starts = self._run, [start for start, _ in outline.spans]
        pointers = [(words, word, starts[k] + offset) for words, word, k, offset in self._pointers]

        def relocated(args: Sequence[Any], out: Any) -> Any:
            for words, word, address in pointers:
                words[word] = address
            return run(args, out)

        return relocated


def _pointer_words(arg_type: Any) -> Iterator[int]:
    """The pointers in an argument's arrays of FieldRef and Strided."""
    for name, array in arg_type._fields_:
        members = getattr(getattr(array, "_type_", None), "_fields_", ())
        for member, kind in members:
            if issubclass(kind, ctypes.c_void_p):
                first = getattr(arg_type, name).offset + getattr(array._type_, member).offset
                step = ctypes.sizeof(array._type_)
                yield from range(first // 8, (first + step * array._length_) // 8, step // 8)
