"""A solver's vectors: fields to the solver, and the kind of object that b was to its caller."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from latred import Field, as_field, blas
from latred.hints import Precision
from latred.storage import devices
from latred.storage.foreign import is_tensor


def array_library(field: Field) -> str:
    """The name of the library whose arrays lie on the field's device."""
    return str(devices.library(devices.resolve(field.device)).__name__)


def type_name(obj: object) -> str:
    """The element type that a field, an array, a tensor or a matrix declares, as in "float64"."""
    dtype = getattr(obj, "dtype", "")
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def holds_complex(obj: object) -> bool:
    return "complex" in type_name(obj)


def decoded(precision: Precision) -> Precision:
    """The precision of an ordinary array that holds the same values."""
    return "single" if precision in ("half", "quarter") else precision


def converted(field: Field, dtype: np.dtype[Any]) -> Field:
    """The field with elements of another type, which may be the field itself."""
    if field.dtype == dtype:
        return field
    values = field.to(decoded(field.precision)).data
    return as_field(values.astype(dtype), field.comm, field.site_shape)


class Space:
    """Makes vectors like `model`, which stands for the caller's object `original`."""

    def __init__(self, original: Any, model: Field) -> None:
        self.model, self._original = model, original
        self._is_pyquda = hasattr(original, "latt_info")
        self._shown: dict[Field, Any] = {}

    def can_show(self, precision: Precision) -> bool:
        """Whether the caller's kind of object exists in this precision."""
        return not self._is_pyquda or precision == self.model.precision

    def zeros(self, precision: Precision | None = None) -> Field:
        shown: Any
        if self._is_pyquda and self.can_show(precision or self.model.precision):
            shown = self._original.copy()
            field = as_field(shown)
            blas.zero(field)
        else:
            field = shown = self.model.zeros_like(precision)
            if is_tensor(self._original):
                shown = sys.modules["torch"].from_dlpack(field.data)
                field = as_field(shown)  # which keeps PyTorch's stream in step with ours
            elif not (self._is_pyquda or isinstance(self._original, Field)):
                shown = field.data
        self._shown[field] = shown
        return field

    def show(self, field: Field) -> Any:
        """One of this space's vectors as the caller's kind of object, over the same memory."""
        return self._shown[field]
