"""Choosing a stage's policy: forced, tuned or the default."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from latred import settings
from latred.arguments.coefficients import is_wide
from latred.backends import backend
from latred.backends.plan import Handover
from latred.backends.work import Stage
from latred.engine.operation import Recipe
from latred.engine.outline import outline_of
from latred.engine.reduce_arg import ReduceArg
from latred.storage.storage import Storage
from latred.traced.request import Request
from latred.tuning import cache, search
from latred.workspace import context, scope

_SECONDS_A_TRIAL = 0.002

Planner = Callable[[list[Request], Any], Recipe]


def choose(request: Request, stage: Stage, plan_trial: Planner) -> Any:
    device = backend(request.model.device)
    if isinstance(context.policy, device.policy_type):
        return context.policy
    key = _key(request, stage)
    if tuned := cache.lookup(key):
        return tuned
    policy = device.default_policy(stage)
    wanted = context.tune or settings.tuning_wanted()
    if not wanted or not request.model.size or device.is_capturing():
        return policy
    try:
        knobs = device.policy_knobs(policy, stage.functor.program)
        policy = search.search(policy, knobs, partial(_seconds, _on_copies(request), plan_trial))
    except MemoryError:  # there is no room for the copies, which is no reason to fail the call
        return policy
    cache.save(key, policy)
    return policy


def _key(request: Request, stage: Stage) -> cache.TuneKey:
    elements = max(1, request.model.size * stage.members)
    size_class = (elements - 1).bit_length()
    return cache.TuneKey(
        request.name,
        f"{stage.map}-{stage.functor.digest}",
        backend(request.model.device).processor,
        size_class,
        (request.flops() * stage.members << size_class) // (elements * len(request.members)),
        (stage.traffic << size_class) // elements,
    )


def _on_copies(request: Request) -> Request:
    """The call on copies of its outputs and dense inputs, with results that go nowhere."""
    loose = (u for u in request.field_uses if u.written or not u.storage.is_dense)
    copies = {use.storage.identity: use.storage.copy() for use in loose}

    def stand_in(value: Any, role: str) -> Any:
        if isinstance(value, list) and role == "field":
            return [stand_in(field, role) for field in value]
        if role == "field":
            return copies.get(value.identity, value)
        is_resident = isinstance(value, Storage | Handover | list)
        return value if not is_resident or (isinstance(value, Storage) and is_wide(value)) else 1.0

    roles = (role for _, role in request.formula.parameters)
    outs = [Handover.of(request.result_shape, o.dtype) for o in request.program.outputs]
    return replace(request, values=list(map(stand_in, request.values, roles)), outs=outs)


def _seconds(request: Request, plan_trial: Planner, policy: Any) -> float:
    device, arrays = backend(request.model.device), outline_of(request.values, None)[0]
    with scope(observers=()):
        arg = ReduceArg(request.name, plan_trial([request], policy), arrays, {})
    arg.bind(arg.pointers_into(arrays))

    def timed(repeats: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            arg.run(request.values, None)
        device.synchronize()
        return (time.perf_counter() - start) / repeats

    timed(1)
    repeats = min(20, 1 + int(_SECONDS_A_TRIAL / timed(1)))
    return min(timed(repeats) for _ in range(3))
