"""Running an operation: find its prepared call, or check the arguments and prepare one."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from latred.backends import backend
from latred.dispatch import coefficients, policies
from latred.dispatch.memo import key_of, remember
from latred.dispatch.operation import Operation
from latred.dispatch.profile import observed
from latred.dispatch.reduce_arg import ReduceArg, launch_of, reduce_args
from latred.dispatch.relocation import Relocatable, outline_of
from latred.dispatch.request import Request
from latred.dispatch.results import Delivery
from latred.dispatch.segmentation import WHOLE, Cut
from latred.dispatch.staging import staged
from latred.fusion.lower import CallKind
from latred.settings import context
from latred.storage import devices
from latred.storage.foreign import in_step
from latred.sums import totals_of

Run = Callable[[Sequence[Any], Any], Any]

# More results than this are gathered on the device, and then copied in one piece.
_MAX_MAILED = 4096


def call(operation: Operation, args: Sequence[Any], out: Any = None, cut: Cut = WHOLE) -> Any:
    key = (operation, cut.key, out is not None and key_of(out), *map(key_of, args))
    run = context.calls.get(key)
    return first_call(operation, args, out, cut, key) if run is None else run(args, out)


def first_call(
    operation: Operation, args: Sequence[Any], out: Any, cut: Cut, key: tuple[Hashable, ...]
) -> Any:
    """Make a call that `key` did not find, and remember it there if that key says enough."""
    keyed = None not in key[2:]
    given = outline_of((out, *args)) if keyed else None
    given_key = "given", operation, cut.key, given and given.key
    if given and (like := context.calls.get(given_key)):
        return remember(key, like(given))(args, out)

    request = Request.of(operation, args, out, cut)
    if not request.members:
        return _no_results(request, out)
    if cut is not WHOLE:
        request = _with_uploads(request)
    with in_step(use.storage for use in request.uses):
        wrapped = outline_of((request.outs, *request.values))
        wrapped_key = operation, cut.key, request.first_index, wrapped and wrapped.key
        like = context.calls.get(wrapped_key)
        if like is None:
            request.check()
            if out is None and request.segmentation.count > _MAX_MAILED and request.program.outputs:
                return _gathered(request)
            if request.needs_staging:
                with staged(request.field_uses) as dense:
                    return prepare(request.with_fields(dense))[0](request.values, out)
            run, launched = prepare(request)
            if wrapped:
                packed = [arg.packed for arg in launched]
                like = remember(wrapped_key, Relocatable(run, packed, wrapped))
        if like and wrapped:
            run = like(wrapped)
        if keyed and _is_direct(request, args):
            remember(key, run)
            if like and given and wrapped and given.spans == wrapped.spans:
                remember(given_key, like)
        return run(request.values, out)


def _is_direct(request: Request, args: Sequence[Any]) -> bool:
    """Whether the prepared call would be right for any arguments with the same keys."""
    if "index" in request.operation.steps and request.comm is not None:
        return False  # the other ranks' sizes are in no key
    return coefficients.are_in_place(request.coefficients, args)


def _with_uploads(request: Request) -> Request:
    """A value for each slice is too much to pass by value."""
    values = list(request.values)
    for c in request.coefficients:
        if isinstance(c.value, np.ndarray) and c.value.size != 1:
            real = c.value.real if c.parts == 1 and not c.value.imag.any() else c.value
            is_real = request.operation.parameters[c.position].role == "real"
            values[c.position] = coefficients.upload(
                c.value if is_real else real, request.model.device
            )
    return Request(request.operation, values, request.outs, request.cut, request.first_index)


def _gathered(request: Request) -> Any:
    shape, device = request.segmentation.shape, request.model.device
    outs = tuple(devices.zeros(shape, output.dtype, device) for output in request.program.outputs)
    call(request.operation, request.values, outs, request.cut)
    results = tuple(map(devices.to_host, outs))
    return results if request.operation.trace.returns_tuple else results[0]


def _no_results(request: Request, out: Any) -> Any:
    """What an empty batch gives."""
    operation = request.operation
    slots = tuple(0 if role == "field" else None for _, role in operation.parameters)
    outputs = operation.program(CallKind(slots, "double", 2, False)).outputs
    if out is not None or not outputs:
        return out
    empty = tuple(np.empty(0, output.dtype) for output in outputs)
    return empty if operation.trace.returns_tuple else empty[0]


def prepare(request: Request) -> tuple[Run, list[ReduceArg]]:
    """Pack a checked request on dense fields. The function holds no reference to them."""
    device, segmentation = request.model.device, request.segmentation
    dtypes = [output.dtype for output in request.program.outputs]
    as_tuple, comm = request.operation.trace.returns_tuple, request.comm if dtypes else None

    delivery = Delivery(device, dtypes, segmentation.shape, as_tuple, request.outs)
    if comm is not None:
        reducer = reduce_args(request, delivery)[0].reducer
        totals = totals_of(reducer.source, reducer.total_bytes)
        delivery.over_ranks(comm, totals, reducer.total_bytes, reals_apart=False)
    args = reduce_args(request, delivery)
    launches = [launch_of([arg], policies.choose(request, arg)) for arg in args]
    launch = backend(device).runner(launches, delivery.waits and segmentation.count > 0)
    tables = [(arg.packed.values, arg.members) for arg in args]
    load = coefficients.loader(request.name, request.coefficients, tables)
    collect = delivery.collect

    if delivery.totals is not None and segmentation.count < math.prod(segmentation.shape):
        launch = _after_clearing(delivery.totals, launch)

    def run(values: Sequence[Any], out: Any) -> Any:
        if load:
            load(values)
        launch()
        return collect(out)

    return observed(run, request.name, device, sum(arg.traffic() for arg in args)), args


def _after_clearing(totals: Any, launch: Callable[[], object]) -> Callable[[], object]:
    """The slices of other ranks count as empty here, and an empty total is all zeros."""
    return lambda: (totals.fill(0), launch())


def call_in_stages(requests: Sequence[Request], in_one_launch: bool) -> None:
    """Run operations on the same segments, each of which leaves its results in `outs`.

    In one launch, each segment must be a single work unit.
    """
    for request in requests:
        request.check()
    device = requests[0].model.device
    uses = [use for request in requests for use in request.field_uses]
    with in_step(use.storage for use in uses), staged(uses) as dense:
        stages = []
        for request in (request.with_fields(dense) for request in requests):
            dtypes = [output.dtype for output in request.program.outputs]
            delivery = Delivery(device, dtypes, request.segmentation.shape, False, request.outs)
            (arg,) = reduce_args(request, delivery)
            stages.append((arg, policies.choose(request, arg)))
        if in_one_launch:
            launches = [launch_of([arg for arg, _ in stages], stages[0][1])]
        else:
            launches = [launch_of([arg], policy) for arg, policy in stages]
        run = backend(device).runner(launches, wait=False)
        observed(run, requests[0].name, device, sum(arg.traffic() for arg, _ in stages))()
