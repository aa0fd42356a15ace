"""Choosing a task's policy: forced, tuned or the default."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from latred import settings
from latred.arguments.coefficients import is_wide
from latred.backends import backend
from latred.backends.plan import Handover, Placeholder
from latred.backends.work import Task
from latred.engine.kinds import kind_of
from latred.engine.operation import CallSpec
from latred.engine.prepared import PreparedCall
from latred.fusions.checked_call import CheckedCall, check_call
from latred.storage.storage import Storage
from latred.tuning import cache, search
from latred.workspace import context, scope

_SECONDS_A_TRIAL = 0.002

Planner = Callable[[list[CheckedCall], Any], CallSpec]


def choose(call: CheckedCall, task: Task, plan_trial: Planner) -> Any:
    device = backend(call.reference_field.device)
    if isinstance(context.policy, device.policy_type):
        return context.policy
    key = _key(call, task)
    if tuned := cache.lookup(key):
        return tuned
    policy = device.default_policy(task)
    wanted = context.tune or settings.tuning_wanted()
    if not wanted or not call.reference_field.size or device.is_capturing():
        return policy
    try:
        knobs = device.policy_knobs(policy, task.functor.program)
        policy = search.search(policy, knobs, partial(_seconds, _on_copies(call), plan_trial))
    except MemoryError:  # there is no room for the copies, which is no reason to fail the call
        return policy
    cache.save(key, policy)
    return policy


def _key(call: CheckedCall, task: Task) -> cache.TuneKey:
    elements = max(1, call.reference_field.size * task.members)
    size_class = (elements - 1).bit_length()
    return cache.TuneKey(
        call.name,
        f"{task.map}-{task.functor.digest}",
        backend(call.reference_field.device).processor,
        size_class,
        (call.flops * task.members << size_class) // (elements * len(call.members)),
        (task.traffic << size_class) // elements,
    )


def _on_copies(call: CheckedCall) -> CheckedCall:
    """The call on copies of its outputs and dense inputs, with results that go nowhere."""
    loose = (u for u in call.field_uses if u.written or not u.storage.is_dense)
    copies = {use.storage.identity: use.storage.copy() for use in loose if _is_real(use.storage)}
    for field in (use.storage for use in call.field_uses if not _is_real(use.storage)):
        blank = field.blank(in_planes=field.in_planes)
        copies[field.identity] = replace(blank, holds_sums=field.holds_sums)

    def stand_in(value: Any, role: str) -> Any:
        if isinstance(value, list) and role == "field":
            return [stand_in(field, role) for field in value]
        if role == "constant":
            return value
        if role == "field":
            return copies.get(value.identity, value)
        is_resident = isinstance(value, Storage | Handover | list)
        is_readable = isinstance(value, Storage) and is_wide(value) and _is_real(value)
        return value if not is_resident or is_readable else 1.0

    roles = (role for _, role, *_ in call.formula.parameters)
    outs = [Handover.of(call.result_shape, o.dtype) for o in call.program.outputs]
    values = list(map(stand_in, call.values, roles))
    trial = cast(
        CheckedCall, check_call(call.name, call.formula, call.region, values, outs or None)
    )
    return replace(trial, may_step=call.may_step)


def _is_real(field: Storage) -> bool:
    return not isinstance(field, Placeholder)


def _seconds(call: CheckedCall, plan_trial: Planner, policy: Any) -> float:
    device, arrays = backend(call.reference_field.device), kind_of(call.values, None)[0]
    with scope(observers=()):
        trial = PreparedCall(call.name, plan_trial([call], policy), arrays, {})
    trial.bind(trial.pointers_into(arrays))

    def timed(repeats: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            trial.run(call.values, None)
        device.synchronize()
        return (time.perf_counter() - start) / repeats

    timed(1)
    repeats = min(20, 1 + int(_SECONDS_A_TRIAL / timed(1)))
    return min(timed(repeats) for _ in range(3))
