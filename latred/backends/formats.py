"""How fields are stored, in the terms of kernels/common/storage.h."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from latred.compiler.arithmetic.nodes import c_type
from latred.storage.storage import Storage
from latred.storage.views import Axes, alignment_of


class Layout(StrEnum):
    PLAIN = "Plain"
    PLANES = "Planes"
    STEPPED = "Stepped"
    FIXED = "Fixed"


class Format(NamedTuple):
    """Its text is its C++ type."""

    layout: Layout
    stored: str
    reals: int
    traits: tuple[int, ...]  # the rest of that template's arguments

    @property
    def is_plain(self) -> bool:
        return self.layout is Layout.PLAIN

    def __str__(self) -> str:
        return f"{self.layout}<{', '.join(map(str, (self.stored, self.reals, *self.traits)))}>"


def storage_format(field: Storage, reals: int, alignment: int, axes: Axes = ()) -> Format:
    """The field's format, for sites of so many reals. It is a view if it has axes."""
    if field.is_fixed:
        return Format(Layout.FIXED, c_type(field.array.dtype), reals, (field.array.shape[-1],))
    stored = c_type(field.dtype)
    if not axes:
        return Format(Layout.PLAIN, stored, reals, (max(alignment, field.dtype.alignment),))
    traits = alignment_of(field, axes), field.parts
    if len(axes) == 2 and axes[0][0] * field.parts == reals and axes[1][1] == field.dtype.itemsize:
        return Format(Layout.PLANES, stored, reals, traits)
    return Format(Layout.STEPPED, stored, reals, (*traits, len(axes)))


def work_type(fields: Iterable[Storage]) -> str:
    """The C++ type that the fields are worked in."""
    types = {c_type(field.dtype) for field in fields}
    return next((type for type in ("double", "float", "u64") if type in types), "i64")
