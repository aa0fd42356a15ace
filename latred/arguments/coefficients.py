"""Coefficients: numbers go to a kernel by value, and arrays on its device by pointer."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latred.arguments.checks import Use
from latred.seeds import key_of
from latred.storage.foreign import host_values, is_on_gpu, storage_of
from latred.storage.storage import Operand, Storage

NUMBER_TYPES = frozenset(
    {int, float, complex, bool, np.float64, np.float32, np.complex128, np.complex64, np.int64}
)


class Seeds(NamedTuple):
    """One seed on the host, or one for each member. Its keys are passed as the bits of numbers."""

    given: Any
    dtype: np.dtype[Any] = np.dtype(float)


class Coefficient(NamedTuple):
    """One coefficient of one call. `parts` is 2 if the kernel takes an imaginary part.

    The call has a region of this `shape` and, if it is a batch, so many `members`. The value may
    be a list, with a field for each of those.
    """

    label: str
    position: int
    parts: int
    value: Any
    shape: tuple[int, ...] = ()
    members: int | None = None

    @property
    def use(self) -> list[Use]:
        """The memory that the kernel reads it from. A result may replace it there."""
        return [
            Use(self.label, array, group="scalars", widened=not is_wide(array))
            for array in (self.value if isinstance(self.value, list) else [self.value])
            if isinstance(array, Storage)
        ]

    @property
    def steps(self) -> tuple[int, int] | None:
        """How many values lie between two members' and between two segments', if its shape fits."""
        shape, is_field = shape_of(self.value), bool(getattr(self.value, "domain", None))
        if isinstance(self.value, list):
            kinds = {(field.shape, field.parts) for field in self.value}
            fits = len(self.value) == self.members and kinds == {(self.shape, self.value[0].parts)}
            return (0, 1) if fits else None
        if math.prod(shape) == 1:
            return 0, 0
        if self.members is None or is_field:
            return (0, 1) if shape == self.shape else None
        if shape == (self.members,):
            return 1, 0
        return (math.prod(self.shape), 1) if shape == (self.members, *self.shape) else None

    def check(self, name: str, is_real: bool) -> None:
        if self.steps is None:
            shapes = [self.shape]
            if self.members is not None:
                shapes = [(self.members,), (self.members, *self.shape)][: 1 + bool(self.shape)]
            counts = (s[0] if len(s) == 1 else f"an array of shape {s}" for s in shapes if s)
            wanted = ", or ".join(["one value", *map(str, counts)])
            shape = shape_of(self.value)
            raise ValueError(f"{name}: {self.label} has shape {shape}. Pass {wanted}.")
        if dtype_of(self.value).kind == "c" and self.parts == 1:
            if is_real:
                first = self.value[0] if isinstance(self.value, list) else self.value
                is_field = isinstance(first, Storage) and first.origin == "field"
                part = "the field's .data.real" if is_field else "its real part"
                raise TypeError(
                    f"{name}: {self.label} is complex, but this coefficient is real. "
                    f"Pass {part}, or use the operation's complex form, as caxpy is axpy's."
                )
            if self.use:
                raise needs_complex_fields(name, self.label)


def wrap(value: Any, what: str) -> Any:
    """Return a number, a NumPy array, or the Storage of an array to be read by the kernel."""
    if type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, Operand | Storage) or is_on_gpu(value, what):
        resident = storage_of(value, what)
        if resident.is_fixed:
            raise TypeError(f"{what} is a {resident.precision} field. Pass numbers.")
        return resident if is_wide(resident) else replace(resident)  # apart from a field's use
    if isinstance(value, list | tuple) and any(is_on_gpu(x, what) for x in value):
        raise TypeError(f"{what} is a list of GPU arrays. Pass one array with all the values.")
    if isinstance(value, numbers.Complex) and not isinstance(value, np.generic):
        return float(value) if isinstance(value, numbers.Real) else complex(value)
    array = host_values(value, what)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{what} is a {type(value).__name__}. Pass a number, or an array of them.")
    return array


def wrap_seeds(value: Any, what: str) -> Seeds | Storage:
    if isinstance(value, Seeds):
        return value
    if not is_on_gpu(value, what):
        return Seeds(value)
    keys = storage_of(value, what)
    if keys.dtype != np.uint64 or not keys.is_dense:
        raise TypeError(f"{what} is a GPU array of {keys.dtype}. Pass a contiguous one of uint64.")
    return replace(keys, array=keys.array.view(float), dtype=np.dtype(float))


def seed_keys(value: Any, members: int | None, what: str) -> int | list[int]:
    seeds = value.given if isinstance(value, Seeds) else value
    if members is None:
        return key_of(seeds, what)
    is_listed = isinstance(seeds, list) or (isinstance(seeds, np.ndarray) and seeds.ndim)
    if not is_listed or len(seeds) != members:
        raise wrong_seeds(what, members)
    return [key_of(seed, what) for seed in seeds]


def wrong_seeds(what: str, members: int | None) -> ValueError:
    if members is None:
        return ValueError(f"{what} has several seeds. Pass an array of one.")
    return ValueError(
        f"{what} needs a seed for each member of the batch. Pass a list of {members}."
    )


def is_wide(array: Storage) -> bool:
    """Whether a kernel can read it as it is."""
    return array.dtype.char in "dD" and array.is_dense


def shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, list):
        return (len(value), *value[0].shape)
    return getattr(value, "shape", ())


def dtype_of(value: Any) -> np.dtype[Any]:
    value = value[0] if isinstance(value, list) else value
    return np.dtype(getattr(value, "dtype", type(value)))


def needs_complex_fields(name: str, label: str) -> TypeError:
    return TypeError(f"{name}: {label} is complex but the fields are real. Use complex fields.")
