"""ReduceArg: a prepared call that the caller keeps."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.backends.work import Stage
from latred.engine.kinds import kind_of
from latred.engine.operation import Operation, Outs
from latred.engine.prepared import Pointers, PreparedCall, prepare
from latred.engine.profile import observed
from latred.storage.storage import Storage
from latred.workspace import context


class _Arguments(NamedTuple):
    values: list[Any]
    arrays: list[Storage]
    kind: object


class _Bound(NamedTuple):
    """A prepared call, with its pointers for these arrays if it can run on them as they are."""

    call: PreparedCall
    stage: Stage | None
    arrays: list[Storage]
    pointers: Pointers | None


def _slot(number: int) -> property:
    def array(self: ReduceArg) -> Any:
        return self.fields[number].array if number < len(self.fields) else None

    return property(array, doc=f"The array in slot {number}, or None if the slot is unused.")


class ReduceArg:
    """A call that is checked, planned and bound once, and launched often.

    It keeps its fields alive. X, Y, Z, W and V are the arrays of the first five distinct ones, in
    the order of the arguments (for half and quarter, their codes). `reducer` is the functor, whose
    `.source` is its C++. `length` counts each segment's items: elements, or sites. Blocks leave
    their accumulators in `partial`, and the last one writes the results to `complete`. `packed` is
    the structure that the kernel gets, byte for byte.
    """

    X, Y, Z, W, V = map(_slot, range(5))

    def __init__(self, operation: Operation, values: list[Any], out: Any, outs: Outs) -> None:
        self._operation, self._out, self._outs, self._lock = operation, out, outs, threading.Lock()
        self._arguments = _Arguments(values, *kind_of(values, outs))
        self._bound = self._prepared(self._arguments)

    def _prepared(self, arguments: _Arguments) -> _Bound:
        call, spec = prepare(self._operation, arguments.values, self._outs, {})
        call.bind(call.pointers_into(arguments.arrays))
        is_direct = not (call.copies or any(array.owner for array in arguments.arrays))
        return _Bound(call, spec.stage, arguments.arrays, call.pointers if is_direct else None)

    def launch(self, *coefficients: Any) -> Any:
        """Run the whole call on the caller's memory, and return its results.

        The coefficients come in the order of the parameters. With none, the last ones stay, and
        an array among them is read anew.
        """
        arguments = self._with(coefficients) if coefficients else self._arguments
        if not self._lock.acquire(False):  # by another thread, or by the call that this is inside
            return self._run(self._prepared(arguments), arguments)
        try:
            is_alike = arguments.kind == self._arguments.kind
            bound = self._bound if is_alike else self._prepared(arguments)
            result = self._run(bound, arguments)
            self._arguments, self._bound = arguments, bound
            return result
        finally:
            self._lock.release()

    def _run(self, bound: _Bound, arguments: _Arguments) -> Any:
        call, _, arrays, pointers = bound
        run = call.unobserved
        if context.observers:
            run = observed(run, call.name, call.plan.device, call.traffic)
        if arguments.arrays is arrays and call.pointers is pointers:
            return run(arguments.values, self._out)
        return call.run_on(arguments.values, arguments.arrays, self._out, run)

    def _with(self, coefficients: Sequence[Any]) -> _Arguments:
        operation, (values, arrays, kind) = self._operation, self._arguments
        places = operation.coefficient_places
        if len(coefficients) != len(places):
            labels = ", ".join(label for _, label in places) or "none"
            raise TypeError(
                f"{operation.name}: launch got {len(coefficients)} coefficients. Pass {labels}"
                f"{', or none' * bool(places)}."
            )
        values, are_numbers = values.copy(), True
        for (position, label), value in zip(places, coefficients):  # noqa: B905
            if type(value) is not type(values[position]) or isinstance(value, np.ndarray | list):
                wrap = operation.roles[label].wrap
                value, are_numbers = wrap(value, f"{operation.name}: {label}"), False
            values[position] = value
        if not are_numbers:
            found, kind = kind_of(values, self._outs)
            arrays = arrays if found == arrays else found
        return _Arguments(values, arrays, kind)

    @property
    def fields(self) -> Sequence[Storage]:
        return self._bound.stage.fields if self._bound.stage else ()

    @property
    def reducer(self) -> Any:
        return self._bound.stage and self._bound.stage.functor

    @property
    def packed(self) -> Any:
        return self._bound.stage and self._bound.stage.packed

    @property
    def length(self) -> int:
        return self.packed.layout.length if self.packed else 0

    @property
    def members(self) -> int:
        return self._bound.stage.members if self._bound.stage else 0

    @property
    def partial(self) -> Any:
        return self._bound.call.plan.partial

    @property
    def complete(self) -> Any:
        return self._bound.call.records if self._outs is None else [x.array for x in self._outs]

    def traffic(self) -> int:
        """The bytes that the call reads and writes."""
        return self._bound.call.traffic

    def __repr__(self) -> str:
        return f"ReduceArg({len(self.fields)} fields, length={self.length})"
