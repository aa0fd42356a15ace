"""ReduceArg: a prepared call that the caller keeps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latred.backends.work import Task
from latred.engine.call import refuse_on_all_ranks
from latred.engine.kinds import kind_of
from latred.engine.operation import Operation, Outs
from latred.engine.prepared import Pointers, PreparedCall, prepare
from latred.engine.profile import observed
from latred.storage.storage import Storage
from latred.workspace import context

_MAX_PROGRAMS = 16


class _Arguments(NamedTuple):
    values: list[Any]
    arrays: list[Storage]
    kind: object


class _Bound(NamedTuple):
    """A prepared call, with its pointers for these arrays if it can run on them as they are."""

    call: PreparedCall
    task: Task | None
    arrays: list[Storage]  # of the arguments
    outside: Sequence[Storage]
    pointers: Pointers | None
    operation: Operation | None  # as it was, if the call serves for as long as it stays so


_Earlier: TypeAlias = dict[Hashable, tuple[PreparedCall, Task | None]]


def _slot(number: int) -> property:
    def array(self: ReduceArg) -> Any:
        return self.fields[number].array if number < len(self.fields) else None

    return property(array, doc=f"The array in slot {number}, or None if the slot is unused.")


class ReduceArg:
    """A call that is checked and compiled once, and launched often. `Fusion.reduce_arg` makes one.

    It keeps its fields alive. X, Y, Z, W and V are the arrays of the first five distinct ones, in
    the order of the arguments. For half and quarter, they are the codes.

    Attributes
    ----------
    reducer
        The functor, whose `.source` is its C++.
    length : int
        The number of elements, or of sites, in each segment.
    partial : array
        Where the blocks of threads leave their accumulators.
    complete
        Where the last block writes the results.
    packed
        The structure that the kernel gets, byte for byte.

    Examples
    --------
    >>> x, y = np.ones(2), np.zeros(2)
    >>> step = blas.axpy_norm.reduce_arg(1.0, x, y)
    >>> step.launch(), step.launch(2.0), step.Y
    (2.0, 18.0, array([3., 3.]))
    """

    # Sealed would check each of a launch's assignments, and slow it.
    __slots__ = (
        "__weakref__",
        "_arguments",
        "_bound",
        "_earlier",
        "_launches",
        "_now",
        "_operation",
        "_out",
        "_outs",
    )

    X, Y, Z, W, V = map(_slot, range(5))

    def __init__(self, operation: Operation, values: list[Any], out: Any, outs: Outs) -> None:
        self._operation, self._out, self._outs = operation, out, outs
        self._launches: list[object] = []  # under way; a lock could be left held by an interrupt
        self._arguments = _Arguments(values, *kind_of(values, outs))
        self._now = operation.now if operation.changes else None
        self._earlier: _Earlier = {}  # for each program, with the present kind
        self._bound = self._prepared(operation.now(), self._arguments, self._earlier)

    def _prepared(self, operation: Operation, arguments: _Arguments, earlier: _Earlier) -> _Bound:
        settled = operation.settled(arguments.values)
        arrays, kind = kind_of(values := [*arguments.values, *settled.outside], self._outs)
        if (found := earlier.get(key := (settled.program, kind))) is None:
            call, spec = prepare(operation, settled, values, self._outs, {})
            if len(earlier) == _MAX_PROGRAMS:
                del earlier[next(iter(earlier))]
            found = earlier[key] = call, spec.task
        call = found[0]
        call.bind(call.pointers_into(arrays))
        pointers = None if call.copies or any(array.owner for array in arrays) else call.pointers
        lasting = operation if settled.lasts else None
        return _Bound(*found, arguments.arrays, settled.outside, pointers, lasting)

    def _prepared_to_launch(
        self, operation: Operation, arguments: _Arguments, earlier: _Earlier
    ) -> _Bound:
        try:
            return self._prepared(operation, arguments, earlier)
        except Exception:
            refuse_on_all_ranks(operation, arguments.values)
            raise

    def launch(self, *coefficients: Any) -> Any:
        """Run the whole call on the caller's memory, and return its results.

        The values that the body takes from outside are read anew.

        Parameters
        ----------
        *coefficients
            In the order of the parameters. With none, the last ones stay, and an array among them
            is read anew.
        """
        arguments = self._with(coefficients) if coefficients else self._arguments
        operation = self._now() if self._now else self._operation
        launches, this = self._launches, object()
        try:
            launches.append(this)
            if launches[0] is not this:  # but another thread's, or the one that this is inside
                return self._run(self._prepared_to_launch(operation, arguments, {}), arguments)
            bound, earlier = self._bound, self._earlier
            if arguments is not self._arguments and arguments.kind != self._arguments.kind:
                bound = self._prepared_to_launch(operation, arguments, earlier := {})
            elif operation is not bound.operation:
                bound = self._prepared_to_launch(operation, arguments, earlier)
            result = self._run(bound, arguments)
            self._arguments, self._bound, self._earlier = arguments, bound, earlier
            return result
        finally:
            launches.remove(this)

    def _run(self, bound: _Bound, arguments: _Arguments) -> Any:
        call, _, arrays, outside, pointers, _ = bound
        run = call.unobserved
        if context.observers:
            run = observed(run, call.plan.device, call.account)
        if arguments.arrays is arrays and call.pointers is pointers:
            return run(arguments.values, self._out)
        values = [*arguments.values, *outside]
        arrays = kind_of(values, self._outs)[0] if outside else arguments.arrays
        return call.run_on(values, arrays, self._out, run)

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
        return tuple(self._bound.task.fields) if self._bound.task else ()

    @property
    def reducer(self) -> Any:
        return self._bound.task and self._bound.task.functor

    @property
    def packed(self) -> Any:
        return self._bound.task and self._bound.task.packed

    @property
    def length(self) -> int:
        return self.packed.layout.length if self.packed else 0

    @property
    def members(self) -> int:
        return self._bound.task.members if self._bound.task else 0

    @property
    def partial(self) -> Any:
        return self._bound.call.partial

    @property
    def complete(self) -> Any:
        return self._bound.call.records if self._outs is None else [x.array for x in self._outs]

    def traffic(self) -> int:
        """The bytes that the call reads and writes."""
        return self._bound.call.account.bytes

    def __repr__(self) -> str:
        return f"ReduceArg({len(self.fields)} fields, length={self.length})"
