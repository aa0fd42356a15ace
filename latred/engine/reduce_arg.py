"""ReduceArg: a prepared call."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.backends import backend
from latred.engine.completion import Run
from latred.engine.operation import Operation, Outs, Recipe
from latred.engine.outline import outline_of
from latred.engine.profile import observed
from latred.engine.staging import Copy, staged
from latred.float_mode import default_arithmetic
from latred.storage.owners import in_step
from latred.storage.storage import Storage
from latred.workspace import context

Pointers = list[tuple[Any, str, int]]  # a structure, its member, and an address

# What Python takes to hold these, for the cache's accounts.
_CALL_BYTES, _LAUNCH_BYTES, _ARRAY_BYTES, _LINK_BYTES, _POINTER_BYTES = 8192, 2048, 448, 512, 112
_BINDING_BYTES = 384


class _Held(NamedTuple):
    """What the caller's own ReduceArg keeps."""

    operation: Operation
    values: list[Any]
    out: Any
    outs: Outs
    arrays: list[Storage]
    kind: object
    is_direct: bool


def _slot(number: int) -> property:
    def array(self: ReduceArg) -> Any:
        return self.fields[number].array if number < len(self.fields) else None

    return property(array, doc=f"The array in slot {number}, or None if the slot is unused.")


class ReduceArg:
    """A prepared call: checked, planned and bound once, and launched often.

    X, Y, Z, W and V are the arrays of the first five distinct fields, in the order of the
    arguments (for half and quarter, their codes). `reducer` is the functor, whose `.source` is its
    C++. `length` counts each segment's items: elements, or sites. Blocks leave their accumulators
    in `partial`, and the last one writes the results to `complete`. `packed` is the structure
    that the kernel gets, byte for byte.

    One from `operation.reduce_arg(*args)` is the caller's own, and keeps its fields alive. Those
    in latred's cache hold no fields, and are bound anew to each call's.
    """

    X, Y, Z, W, V = map(_slot, range(5))
    _held: _Held
    _lock: threading.Lock

    def __init__(
        self, name: str, recipe: Recipe, arrays: Sequence[Storage], scratch: dict[str, Any]
    ) -> None:
        plan, numbers = recipe.plan, {id(array): k for k, array in enumerate(arrays)}
        written = {id(use.storage) for use in recipe.uses if use.written}
        copied = {
            id(use.storage): use.widened
            for use in recipe.uses
            if use.widened or not (use.storage.is_dense or use.is_result or recipe.in_place)
        }
        plan.writes_fields = any(use.written and not use.is_result for use in recipe.uses)
        self._copies = [
            Copy(k, copied[id(array)], id(array) in written)
            for k, array in enumerate(arrays)
            if id(array) in copied
        ]
        self.written = [k for k, array in enumerate(arrays) if id(array) in written]
        self._links = [(*pointer, numbers[array], which) for pointer, array, which in plan.links]
        self.pointers: Pointers | None = None
        self.needs_copies, self.lasts = bool(self._copies), recipe.lasts

        launch = backend(plan.device).runner(plan, scratch)
        self._name, self._plan, self._traffic = name, plan, recipe.traffic
        self._run = recipe.delivery.around(recipe.load, launch)
        self.run = observed(self._run, name, plan.device, recipe.traffic)

        self.fields: Sequence[Storage] = ()
        self.complete: Any = recipe.delivery.records
        stage = recipe.stage
        self.reducer: Any = stage and stage.functor
        self.packed: Any = stage and stage.packed
        self.length: int = stage.packed.layout.length if stage else 0
        self.members = stage.members if stage else 0
        self._slots = [numbers[id(field)] for field in stage.fields] if stage else []

        keys = _ARRAY_BYTES * len(arrays)
        self.binding_bytes = _BINDING_BYTES + keys + _POINTER_BYTES * len(self._links)
        self.nbytes = _CALL_BYTES + self.binding_bytes + _LINK_BYTES * len(self._links)
        self.nbytes += sum(_LAUNCH_BYTES + ctypes.sizeof(launch.arg) for launch in plan.launches)
        self.nbytes += sum(area.size for area in plan.areas) + recipe.extra_bytes

    @classmethod
    def prepared(
        cls, operation: Operation, values: list[Any], outs: Outs, scratch: dict[str, Any]
    ) -> ReduceArg:
        arrays = outline_of(values, outs)[0]
        with default_arithmetic(), in_step(arrays):  # tracing computes, and tuning runs
            recipe = operation.prepare(values, outs)
            if not operation.waits:
                recipe.delivery.defer()
            return cls(operation.name, recipe, arrays, scratch)

    def pointers_into(self, arrays: Sequence[Storage]) -> Pointers:
        return [
            (structure, member, getattr(arrays[number], which) + offset)
            for structure, member, offset, number, which in self._links
        ]

    def bind(self, pointers: Pointers) -> None:
        self.pointers = None  # in case this is interrupted
        for structure, member, address in pointers:
            setattr(structure, member, address)
        self.pointers = pointers

    def run_on(
        self, values: list[Any], arrays: list[Storage], out: Any, run: Run | None = None
    ) -> Any:
        """Bind and run, in step with the arrays' owners and through any copies."""
        run = run or self.run
        with in_step(arrays, [arrays[k] for k in self.written]):
            if not self._copies:
                self.bind(self.pointers_into(arrays))
                return run(values, out)
            with staged(arrays, self._copies) as taken:
                self.bind(self.pointers_into(taken))
                copies = dict(zip(map(id, arrays), taken, strict=True))

                def copy_of(value: Any) -> Any:
                    is_batch = isinstance(value, list)
                    return list(map(copy_of, value)) if is_batch else copies.get(id(value), value)

                return run(copy_of(values), out)

    @classmethod
    def held(cls, operation: Operation, values: list[Any], out: Any, outs: Outs) -> ReduceArg:
        """One for the caller to keep, with scratch memory of its own."""
        values = [value.copy() if isinstance(value, np.ndarray) else value for value in values]
        arg = cls.prepared(operation, values, outs, {})
        arg._held = _Held(operation, values, out, outs, *arg._outline(values, outs))
        arrays = arg._held.arrays
        arg._lock, arg.fields = threading.Lock(), [arrays[k] for k in arg._slots]
        arg.complete = arg.complete if outs is None else [result.array for result in outs]
        arg.bind(arg.pointers_into(arrays))
        return arg

    def _outline(self, values: list[Any], outs: Outs) -> tuple[list[Storage], object, bool]:
        arrays, kind = outline_of(values, outs)
        return arrays, kind, not (self.needs_copies or any(array.owner for array in arrays))

    def launch(self, *coefficients: Any) -> Any:
        """Run the whole call on the caller's memory, and return its results.

        The coefficients come in the order of the parameters. With none, the last ones stay.
        """
        held = self._held
        if coefficients:
            held = self._with(held, coefficients)
        if not self._lock.acquire(False):  # by another thread, or by the call that this is inside
            return self.held(*held[:4]).launch()
        try:
            if held.kind != self._held.kind:
                other = self.held(*held[:4])
                result = other.launch()
                vars(self).update(vars(other), _lock=self._lock)
                return result
            run = self._run
            if context.observers:
                run = observed(run, self._name, self._plan.device, self._traffic)
            if held.is_direct and held.arrays is self._held.arrays and self.pointers is not None:
                result = run(held.values, held.out)
            else:
                try:
                    result = self.run_on(held.values, held.arrays, held.out, run)
                except BaseException:
                    self.pointers = None  # they may be those of coefficients that were refused
                    raise
            self._held = held
            return result
        finally:
            self._lock.release()

    def _with(self, held: _Held, coefficients: Sequence[Any]) -> _Held:
        operation, values, out, outs, arrays, kind, is_direct = held
        places = operation.coefficient_places
        if len(coefficients) != len(places):
            labels = ", ".join(label for _, label in places) or "none"
            raise TypeError(
                f"{self._name}: launch got {len(coefficients)} coefficients. Pass {labels}"
                f"{', or none' * bool(places)}."
            )
        values, are_numbers = values.copy(), True
        for (position, label), value in zip(places, coefficients):  # noqa: B905
            if type(value) is not type(values[position]) or isinstance(value, np.ndarray | list):
                wrap = operation.roles[label].wrap
                value, are_numbers = wrap(value, f"{self._name}: {label}"), False
            values[position] = value.copy() if isinstance(value, np.ndarray) else value
        if not are_numbers:
            arrays, kind, is_direct = self._outline(values, outs)
        return _Held(operation, values, out, outs, arrays, kind, is_direct)

    @property
    def partial(self) -> Any:
        return self._plan.partial

    def traffic(self) -> int:
        """The bytes that the call reads and writes."""
        return self._traffic

    def __repr__(self) -> str:
        return f"ReduceArg({len(self.fields)} fields, length={self.length})"
