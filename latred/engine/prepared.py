"""A prepared call: a CallSpec made ready to run on any arrays of its kind."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from latred.engine.completion import Run
from latred.engine.copies import Copy, copied
from latred.engine.kinds import kind_of
from latred.engine.operation import CallSpec, Operation, Outs, Settled
from latred.engine.profile import Account, observed
from latred.engine.stages import whole_run
from latred.float_mode import default_arithmetic
from latred.storage.owners import in_step
from latred.storage.storage import Storage

Pointers = list[tuple[Any, str, int]]  # a structure, its member, and an address

# What Python takes to hold these, for the cache's accounts.
_CALL_BYTES, _LAUNCH_BYTES, _ARRAY_BYTES, _LINK_BYTES, _POINTER_BYTES = 8192, 2048, 448, 512, 112
_BINDING_BYTES = 384


class PreparedCall:
    """It holds no arrays. It is bound to a call's by setting the pointers in its structures."""

    def __init__(
        self, name: str, spec: CallSpec, arrays: Sequence[Storage], scratch: dict[str, Any]
    ) -> None:
        plan, numbers = spec.plan, {id(array): k for k, array in enumerate(arrays)}
        written = {id(use.storage) for use in spec.uses if use.written}
        copied = {
            id(use.storage): use.widened
            for use in spec.uses
            if use.widened or not (use.storage.is_dense or use.is_result or spec.in_place)
        }
        stages = *spec.earlier, spec
        for stage in stages:
            stage.plan.writes_fields = any(use.written and not use.is_result for use in spec.uses)
        self.copies = [
            Copy(k, copied[id(array)], id(array) in written)
            for k, array in enumerate(arrays)
            if id(array) in copied
        ]
        self.written = [k for k, array in enumerate(arrays) if id(array) in written]
        self.plan = plan
        self._plans = [stage.plan for stage in stages]
        self.cacheable, self.pointers = spec.cacheable, list[tuple[Any, str, int]]()

        run = whole_run(spec, scratch)
        self.unobserved = spec.around(run) if spec.around else run
        self.account = Account(name, spec.traffic, spec.passes, sum(x.route.waits for x in stages))
        self.run = observed(self.unobserved, plan.device, self.account)
        self.records = spec.route.records
        self._links = [(*pointer, numbers[array], which) for pointer, array, which in plan.links]

        keys = _ARRAY_BYTES * len(arrays)
        self.binding_bytes = _BINDING_BYTES + keys + _POINTER_BYTES * len(self._links)
        self.nbytes = _CALL_BYTES + self.binding_bytes + _LINK_BYTES * len(self._links)
        for stage in stages:
            self.nbytes += sum(_LAUNCH_BYTES + ctypes.sizeof(x.arg) for x in stage.plan.launches)
            self.nbytes += sum(area.size for area in stage.plan.areas if area is not spec.room)
            self.nbytes += stage.extra_bytes

    @property
    def partial(self) -> Any:
        """The accumulators of the last launch that sums."""
        return next((x.partial for x in reversed(self._plans) if x.partial is not None), None)

    def pointers_into(self, arrays: Sequence[Storage]) -> Pointers:
        return [
            (structure, member, getattr(arrays[number], which) + offset)
            for structure, member, offset, number, which in self._links
        ]

    def bind(self, pointers: Pointers) -> None:
        self.pointers = []  # in case this is interrupted
        for structure, member, address in pointers:
            setattr(structure, member, address)
        self.pointers = pointers

    def run_on(self, values: list[Any], arrays: list[Storage], out: Any, run: Run) -> Any:
        """Bind and run, in step with the arrays' owners and through any copies."""
        with in_step(arrays, [arrays[k] for k in self.written]):
            if not self.copies:
                self.bind(self.pointers_into(arrays))
                return run(values, out)
            with copied(arrays, self.copies) as taken:
                self.bind(self.pointers_into(taken))
                copies = dict(zip(map(id, arrays), taken, strict=True))

                def copy_of(value: Any) -> Any:
                    is_batch = isinstance(value, list)
                    return list(map(copy_of, value)) if is_batch else copies.get(id(value), value)

                return run(copy_of(values), out)


def prepare(
    operation: Operation, settled: Settled, values: list[Any], outs: Outs, scratch: dict[str, Any]
) -> tuple[PreparedCall, CallSpec]:
    """The first call of a kind: have its family check and plan it, and find the plan its memory."""
    arrays = kind_of(values, outs)[0]
    with default_arithmetic(), in_step(arrays):  # tracing computes, and tuning runs
        spec = settled.prepare(values, outs)
        if not operation.waits:
            spec.route.defer(spec.plan.device)
        return PreparedCall(operation.name, spec, arrays, scratch), spec
