"""`reduce` and `transform_reduce`."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from latred.dispatch import results
from latred.dispatch.call import call, first_call
from latred.dispatch.memo import key_of
from latred.dispatch.operation import Operation
from latred.dispatch.segmentation import WHOLE, Columnwise, Cut
from latred.fusion import primitives as p
from latred.fusion.ir import Fragments
from latred.fusion.parameters import Array
from latred.fusion.trace import Symbol
from latred.generic.reducer import Reducer, fragments_of
from latred.settings import context
from latred.storage import devices
from latred.storage.foreign import in_step, storage_of
from latred.storage.storage import Storage

Op: TypeAlias = str | Reducer
Transform: TypeAlias = Callable[[Any], Any]

# Adding 0 turns −0 into +0: as in NumPy, the two tie for an index.
_REDUCTIONS: dict[str, Transform] = {
    "sum": p.total,
    "max": lambda x: p.largest(p.real_only(x)),
    "min": lambda x: p.restored(p.largest(p.reverse(p.real_only(x)))),
    "argmax": lambda x: p.tagged_largest(p.real_only(x) + 0, p.index(x))[1],
    "argmin": lambda x: p.tagged_largest(p.reverse(p.real_only(x)) + 0, p.index(x))[1],
}
_WITH_INIT = {"sum": "add", "min": "minimum", "max": "maximum"}
_EXTREMES = ("min", "max")
_COLUMNS = Columnwise()


def reduce(
    array: Array, op: Op = "sum", axis: int | None = None, *, init: Any = None, out: Any = None
) -> Any:
    """Reduce with "sum", "min", "max", "argmin", "argmax" or a Reducer.

    `axis=0` reduces over the first axis, or over a field's sites, and keeps the other axes.
    Floating-point sums are float64, and integer sums wrap at 64 bits. NaN propagates, and the
    first index wins a tie. `init` is combined once with a sum, min or max.
    """
    key = short_key("reduce" if axis is None else axis == 0 and "columns", array, op, init, out)
    if run := context.calls.get(key):
        return run((), out)
    field = storage_of(array, "reduce: array")
    cut: Cut = WHOLE
    has_results = True
    if axis == 0 and field.shape and (len(field.shape) > 1 or field.site_shape is not None):
        cut, has_results = _COLUMNS, 0 not in (field.site_shape or field.shape[1:])
    elif axis is not None and not (
        axis in (0, -1) and len(field.shape) == 1 and not field.site_shape
    ):
        raise ValueError(f"reduce: axis is {axis!r}. Use None, or 0 after moving your axis first.")
    return reduced(
        "reduce", field, op, cut, _size(field, op) or not has_results, None, init, out, key
    )


def transform_reduce(
    arrays: Sequence[Array] | Array,
    transform: Transform | None,
    op: Op = "sum",
    init: Any = None,
    *,
    out: Any = None,
) -> Any:
    """Reduce transform(element) over each of a list of like arrays, and return a result for each.

    The transform is traced, as a fusion is: `lambda z: abs(z)`, for example.
    A single array, not in a list, gives a single result.
    """
    name = "transform_reduce"
    if transform is not None and not callable(transform):
        raise TypeError(f"{name}: transform is {transform!r}. Pass a function, or None.")
    if not isinstance(arrays, list | tuple):
        field = storage_of(arrays, f"{name}: arrays")
        return reduced(name, field, op, WHOLE, _size(field, op), transform, init, out)
    fields = [storage_of(array, f"{name}: arrays[{k}]") for k, array in enumerate(arrays)]
    return reduced(
        name, fields, op, WHOLE, not fields or _size(fields[0], op), transform, init, out
    )


def short_key(variant: Hashable, array: Array, op: Op, init: Any, out: Any) -> Any:
    """Finds a repeated call before its array is wrapped. It is None if the call needs more."""
    if not variant or type(op) is not str or init is not None or getattr(array, "comm", None):
        return None
    return variant, op, out is not None and key_of(out), key_of(array)


def _size(field: Storage, op: Op) -> int:
    """A sum has no need to ask the other ranks."""
    return 1 if op == "sum" else field.global_range()[1]


def reduced(
    name: str,
    fields: Storage | list[Storage],
    op: Op,
    cut: Cut,
    has_elements: object,
    transform: Transform | None = None,
    init: Any = None,
    out: Any = None,
    key: Any = None,
) -> Any:
    """What the generic reductions share."""
    how = fragments_of(op) if isinstance(op, Reducer) else op
    if not isinstance(how, Fragments) and not (isinstance(how, str) and how in _REDUCTIONS):
        raise ValueError(f"{name}: op is {op!r}. Use {', '.join(_REDUCTIONS)} or a Reducer object.")
    if init is not None:
        _check_init(name, how, init)
    elif not has_elements and isinstance(how, str) and how != "sum":
        way_out = "Pass init." if how in _WITH_INIT else "Leave the empty input out."
        raise ValueError(f"{name}: the {how} of no elements does not exist. {way_out}")

    outs = results.wrap(name, out) or ()
    first = fields if isinstance(fields, Storage) else next(iter(fields), None)
    dtype = None
    if first is not None and isinstance(how, str):
        if outs:
            dtype = _type_for_out(name, how, first.dtype, outs[0].dtype, init)
        elif how in _EXTREMES and first.dtype.kind in "iub" and not transform and init is None:
            dtype = first.dtype
    request = _operation(name, how, transform, dtype), (fields,), out, cut
    result = call(*request) if key is None or None in key else first_call(*request, key)
    if init is None or not isinstance(how, str):
        return result
    if not outs:
        return _with_init(how, result, init)
    with devices.current(outs[0].device), in_step(outs):
        combine = getattr(devices.library(outs[0].device), _WITH_INIT[how])
        combine(outs[0].array, outs[0].dtype.type(init), outs[0].array)
    return out


def _check_init(name: str, how: str | Fragments, init: Any) -> None:
    if how not in _WITH_INIT:
        raise TypeError(f"{name}: init goes only with sum, min and max. Leave it out.")
    if not isinstance(init, numbers.Complex if how == "sum" else numbers.Real):
        raise TypeError(f"{name}: init is {init!r}. Pass a number, and a real one for min and max.")


def _type_for_out(
    name: str, how: str, source: np.dtype[Any], target: np.dtype[Any], init: Any
) -> np.dtype[Any] | None:
    """The type to deliver, or None if only the result's own will do."""
    if target.kind in "iub" and source.kind in "fc" and how in _WITH_INIT:
        raise TypeError(f"{name}: out has type {target}, which would cut the {how}. Pass float64.")
    if init is not None and not np.can_cast(np.result_type(target, init), target, "same_kind"):
        raise TypeError(f"{name}: init is {init!r}, which does not fit an out of {target}.")
    return target if target.kind in "iufb" and (target.itemsize == 8 or how in _EXTREMES) else None


def _with_init(how: str, result: Any, init: Any) -> Any:
    values = np.asarray(result)
    with np.errstate(all="ignore"):
        combined = getattr(np, _WITH_INIT[how])(values, init)
    return combined if isinstance(result, np.ndarray) else combined.item()


def _operation(
    name: str, how: str | Fragments, transform: Transform | None, dtype: Any
) -> Operation:
    """A transform is traced at each call, since what it refers to may have changed."""
    if transform is None:
        return _for_steps(name, how, dtype, None)
    operation = _new_operation(name, how, dtype, transform)
    return _for_steps(name, how, dtype, _Traced(repr(operation.trace.steps), operation))


@dataclasses.dataclass(frozen=True)
class _Traced:
    steps: str
    operation: Operation = dataclasses.field(compare=False)


@lru_cache(maxsize=256)
def _for_steps(name: str, how: str | Fragments, dtype: Any, traced: _Traced | None) -> Operation:
    return traced.operation if traced else _new_operation(name, how, dtype, lambda x: x)


def _new_operation(name: str, how: str | Fragments, dtype: Any, transform: Transform) -> Operation:
    def function(array: Array) -> Any:
        value = transform(array.copy())
        if not isinstance(value, Symbol):
            raise TypeError(f"{name}: the transform must return a value made from its argument.")
        result = p.custom(value, how) if isinstance(how, Fragments) else _REDUCTIONS[how](value)
        return result if dtype is None else p.converted(result, dtype)

    return Operation(name, function, takes_integers=True)
