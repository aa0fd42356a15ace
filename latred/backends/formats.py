"""How fields are stored, in the terms of kernels/common/storage.h."""

from __future__ import annotations

from collections.abc import Iterable

from latred.compiler.ir import c_type
from latred.storage.storage import Storage
from latred.storage.views import Axes, alignment_of


def storage_format(field: Storage, reals: int, alignment: int, axes: Axes = ()) -> str:
    """The field's format, for sites of so many reals. It is a view if it has axes."""
    if field.is_fixed:
        return f"Fixed<{c_type(field.array.dtype)}, {reals}, {field.array.shape[-1]}>"
    if len(axes) == 2 and axes[0][0] * field.parts == reals and axes[1][1] == field.dtype.itemsize:
        return f"Planes<{c_type(field.dtype)}, {reals}, {alignment_of(field, axes)}, {field.parts}>"
    if axes:
        traits = reals, alignment_of(field, axes), field.parts, len(axes)
        return f"Stepped<{c_type(field.dtype)}, {', '.join(map(str, traits))}>"
    return f"Plain<{c_type(field.dtype)}, {reals}, {max(alignment, field.dtype.alignment)}>"


def work_type(fields: Iterable[Storage]) -> str:
    """The C++ type that the fields are worked in."""
    types = {c_type(field.dtype) for field in fields}
    return next((type for type in ("double", "float", "u64") if type in types), "i64")
