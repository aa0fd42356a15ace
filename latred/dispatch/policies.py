"""Choosing a call's policy: forced, tuned or the default."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from latred import settings
from latred.backends import backend
from latred.dispatch import coefficients, results
from latred.dispatch.reduce_arg import ReduceArg, launch_of, reduce_args
from latred.dispatch.request import Request
from latred.dispatch.results import Delivery
from latred.fusion.ir import Level
from latred.storage import devices
from latred.storage.storage import Storage
from latred.tuning import cache, search
from latred.tuning.defaults import Workload, default_policy
from latred.tuning.policy import AnyPolicy, Policy

_SECONDS_A_TRIAL = 0.002
_MANY_SHORT_UNITS = 16384


def choose(request: Request, arg: ReduceArg) -> AnyPolicy:
    on_gpu, forced = request.model.device != "cpu", settings.context.policy
    if forced is not None and isinstance(forced, Policy) == on_gpu:
        return forced  # type: ignore[no-any-return]
    key = _key(request, arg)
    if tuned := cache.lookup(key):
        return tuned

    program, fields = arg.reducer.program, arg.fields
    policy = default_policy(
        Workload(
            on_gpu,
            key.device,
            request.model.size * arg.members,
            sum(field.nbytes for field in fields) * arg.members,
            min(field.dtype.itemsize for field in fields),
            sum(fields[slot].dtype.itemsize for slot in program.reads),
            len(program.reductions),
            bool(program.stores),
            program.by_site,
            request.segmentation.layout.get("short_units", 0) > _MANY_SHORT_UNITS,
        )
    )
    wanted = settings.context.tune or settings.tuning_wanted()
    if not wanted or not request.model.size or backend(request.model.device).is_capturing():
        return policy
    try:
        seconds = partial(_seconds, request)
        policy = search.search(policy, program.by_site, bool(program.reductions), seconds)
    except MemoryError:  # there is no room for the copies, which is no reason to fail the call
        return policy
    cache.save(key, policy)
    return policy


def flops(request: Request) -> int:
    program, model = request.program, request.model
    per_member = program.flops(Level.ELEMENT) * model.size + program.flops(Level.SITE) * model.sites
    return per_member * len(request.members)


def _key(request: Request, arg: ReduceArg) -> cache.TuneKey:
    elements = max(1, request.model.size * arg.members)
    size_class = (elements - 1).bit_length()
    members = len(request.members)
    return cache.TuneKey(
        request.name,
        f"{request.segmentation.map}-{arg.reducer.digest}",
        backend(request.model.device).processor,
        size_class,
        (flops(request) * arg.members << size_class) // (elements * members),
        (arg.traffic() << size_class) // elements,
    )


def _seconds(request: Request, policy: AnyPolicy) -> float:
    """Time the call on copies of its outputs, with results that go nowhere and to no other rank."""
    device, shape = request.model.device, request.segmentation.shape
    copies = {use.storage.identity: use.storage.copy() for use in request.field_uses if use.written}

    def stand_in(field: Storage) -> Storage:
        return copies.get(field.identity, field)

    dtypes = [output.dtype for output in request.program.outputs]
    outs = results.wrap(request.name, [devices.zeros(shape, dtype, device) for dtype in dtypes])
    trial = replace(request.with_fields(stand_in), outs=outs)
    delivery = Delivery(device, dtypes, shape, False, outs)
    args = reduce_args(trial, delivery)
    tables = [(arg.packed.values, arg.members) for arg in args]
    if load := coefficients.loader(request.name, request.coefficients, tables):
        load(request.values)
    run = backend(device).runner([launch_of([arg], policy) for arg in args], wait=False)

    def timed(repeats: int) -> float:
        backend(device).synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        backend(device).synchronize()
        return (time.perf_counter() - start) / repeats

    timed(1)
    repeats = min(20, 1 + int(_SECONDS_A_TRIAL / timed(1)))
    return min(timed(repeats) for _ in range(3))
