"""The operation that `reduce`, `transform_reduce` and `Segments.reduce` share."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from latred.arguments.roles import OUTS, Role
from latred.compiler.trace import primitives as p
from latred.compiler.trace.annotations import Array
from latred.compiler.trace.steps import Fragments
from latred.engine.call import caller
from latred.engine.operation import CallSpec, Operation, Outs
from latred.float_mode import default_arithmetic
from latred.fusions.formula import Formula
from latred.fusions.formula_call import check_and_plan
from latred.reductions.reducer import Reducer, fragments_of
from latred.reductions.transforms import Steps, Transform
from latred.regions import Region
from latred.scalars import scalar
from latred.storage import devices
from latred.storage.owners import in_step
from latred.storage.storage import Storage

Op: TypeAlias = str | Reducer
How: TypeAlias = str | Fragments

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
_MAX_KEPT = 256

RegionOf = Callable[[Storage], Region]


class _Plain(dict[str, Callable[..., Any]]):
    """The call for each op's name, with no transform and no `init`."""

    def __init__(self, call_of: Callable[..., Any]) -> None:
        self._call_of = call_of

    def __missing__(self, op: str) -> Any:
        return self.setdefault(op, self._call_of(op, None, False))


class Reductions:
    """The reductions of one function, whose array gets the region that `region_of` chooses."""

    def __init__(
        self, name: str, roles: dict[str, Role], region_of: RegionOf, is_local: bool = False
    ) -> None:
        self._name = name

        @lru_cache(_MAX_KEPT)
        def call_of(how: How, steps: Steps | None, has_init: bool) -> Callable[..., Any]:
            if isinstance(how, str) and how not in _REDUCTIONS:
                raise _unknown(name, how)
            return caller(_Reduction(name, roles, region_of, how, steps, has_init, is_local))

        self._call_of = call_of
        self.plain = _Plain(call_of)

    def run(self, array: Any, op: Op, steps: Steps | None, init: Any, out: Any) -> Any:
        if not isinstance(op, (str, Reducer)):
            raise _unknown(self._name, op)
        how = op if isinstance(op, str) else fragments_of(op)
        call = self._call_of(how, steps, init is not None)
        if init is None:
            return call(array, out=out)
        init = scalar(init)
        outs = None if out is None else OUTS.wrap(out, f"{self._name}: out")
        combine = _check_init(self._name, how, init, outs)
        result = call(array, out=out)
        with default_arithmetic(), np.errstate(all="ignore"):
            if not outs:
                combined = getattr(np, combine)(np.asarray(result), init)
                return combined if isinstance(result, np.ndarray) else combined.item()
            with devices.current(outs[0].device), in_step(outs):
                array, library = outs[0].array, devices.library(outs[0].device)
                getattr(library, combine)(array, outs[0].dtype.type(init), array)
        return out


class _Reduction(Operation):
    def __init__(
        self,
        name: str,
        roles: dict[str, Role],
        region_of: RegionOf,
        how: How,
        steps: Steps | None,
        has_init: bool,
        is_local: bool,
    ) -> None:
        super().__init__(name, roles)
        self._is_local = is_local
        self._region_of, self._how, self._steps, self._has_init = region_of, how, steps, has_init

    def variant(self, values: list[Any]) -> Hashable:
        """Where this rank's share starts, and the size of all. A sum has no need to ask."""
        first = _first(values)
        if (
            self._how == "sum"
            or not first
            or first.comm is None
            or self._region_of(first)._is_local
        ):
            return None
        return first.global_range()

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        return not self._is_local

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, how, first = self.name, self._how, _first(values)
        if first is None:
            formula = _formula(name, how, None, self._steps)
            return check_and_plan(name, formula, Region(), values, outs)
        region, dtype = self._region_of(first), None
        if isinstance(how, str):
            if how != "sum" and not self._has_init and region._has_empty_segment(first):
                way_out = "Pass init." if how in _WITH_INIT else "Leave the empty input out."
                raise ValueError(f"{name}: the {how} of no elements does not exist. {way_out}")
            if outs:
                dtype = _type_for_out(name, how, first.dtype, outs[0].dtype)
            elif how in _EXTREMES and first.dtype.kind in "iub":
                dtype = None if self._steps or self._has_init else first.dtype
        first_index = 0 if how == "sum" or region._is_local else first.global_range()[0]
        formula = _formula(name, how, dtype, self._steps)
        return check_and_plan(name, formula, region, values, outs, first_index)


def _first(values: list[Any]) -> Storage | None:
    return values[0] if isinstance(values[0], Storage) else next(iter(values[0]), None)


def _unknown(name: str, op: object) -> ValueError:
    return ValueError(f"{name}: op is {op!r}. Use {', '.join(_REDUCTIONS)} or a Reducer object.")


def _check_init(name: str, how: How, init: Any, outs: Outs) -> str:
    """Return the name of the ufunc that combines it with the result."""
    if not isinstance(how, str) or how not in _WITH_INIT:
        raise TypeError(f"{name}: init goes only with sum, min and max. Leave it out.")
    if not isinstance(init, numbers.Complex if how == "sum" else numbers.Real):
        raise TypeError(f"{name}: init is {init!r}. Pass a number, and a real one for min and max.")
    for target in (out.dtype for out in outs or () if not out.dtype.names):
        if not np.can_cast(np.result_type(target, init), target, "same_kind"):  # type: ignore[arg-type]
            raise TypeError(f"{name}: init is {init!r}, which does not fit an out of {target}.")
    return _WITH_INIT[how]


def _type_for_out(
    name: str, how: str, source: np.dtype[Any], target: np.dtype[Any]
) -> np.dtype[Any] | None:
    """The type to deliver, or None if only the result's own will do."""
    if target.kind in "iub" and source.kind in "fc" and how in _WITH_INIT:
        raise TypeError(f"{name}: out has type {target}, which would cut the {how}. Pass float64.")
    return target if target.kind in "iufb" and (target.itemsize == 8 or how in _EXTREMES) else None


def _formula(name: str, how: How, dtype: np.dtype[Any] | None, steps: Steps | None) -> Formula:
    return _formula_for(name, how, None if dtype is None else dtype.str, steps)


@lru_cache(_MAX_KEPT)
def _formula_for(name: str, how: How, dtype: str | None, steps: Steps | None) -> Formula:
    def function(array: Array) -> Any:
        value = steps.replay(array) if steps else array.copy()
        result = p.custom(value, how) if isinstance(how, Fragments) else _REDUCTIONS[how](value)
        return result if dtype is None else p.converted(result, np.dtype(dtype))

    return Formula(name, function, takes_integers=True)
