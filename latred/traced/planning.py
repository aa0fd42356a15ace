"""From checked requests to the launches of the fused kernel."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from latred.backends import abi, backend
from latred.backends.functor import Functor
from latred.backends.plan import Plan
from latred.backends.work import Fused, Stage
from latred.engine.completion import Ranks
from latred.engine.delivery import Delivery
from latred.engine.loading import in_turn, loader
from latred.engine.operation import Recipe
from latred.ranks.exchange import Totals
from latred.storage.storage import distinct
from latred.traced import policies
from latred.traced.request import Member, Request

# The traced program behind a functor takes about this much for each character of its source.
_PROGRAM_BYTES = 16
_NODES_IN_A_SECOND = 2200


def recipe_of(requests: Sequence[Request], policy: Any = None, alone: bool = False) -> Recipe:
    """Plan requests that run in turn on the same segments, each handing over to the next.

    A trial of a `policy` runs `alone`, with no word to other ranks.
    """
    first = requests[0]
    _warn_if_long(first)
    plan, groups = Plan(first.model.device), [list(request.groups()) for request in requests]
    # Where each segment is a single work unit, one launch takes it through all the stages.
    together = len(requests) > 1 and first.segmentation.layout.get("units") == 1
    types = [functor.arg_type for group in groups for functor, _ in group]
    joined = abi.struct("Stages", **{f"stage{k}": kind for k, kind in enumerate(types)})()
    args = (getattr(joined, name) for name, _ in joined._fields_)

    stages, loaders = [], []
    for request, group in zip(requests, groups, strict=True):
        delivery, own, start = _delivery(request, group[0][0], alone), [], 0
        cut = request.segmentation
        for functor, members in group:
            own.append(_stage(request, functor, members, next(args), plan))
            _aim(own[-1], delivery, start * math.prod(cut.result_shape) + cut.first, plan)
            start += len(members)
        tables = [(stage.packed, stage.members) for stage in own]
        loaders.append(loader(request.name, request.coefficients, tables, plan, cut.first))
        stages += [(request, stage) for stage in own]

    for request, stage in stages[:1] if together else stages:
        work = Fused([s for _, s in stages], joined) if together else Fused([stage], stage.packed)
        chosen = policy or policies.choose(request, stage, partial(recipe_of, alone=True))
        plan.launches.append(backend(plan.device).fused(work, chosen))
    return Recipe(
        plan,
        [use for request in requests for use in request.uses],
        in_turn([load for load in loaders if load]),
        delivery,
        sum(stage.traffic for _, stage in stages),
        in_place=first.in_place,
        lasts=all(request.segmentation.lasts for request in requests),
        extra_bytes=_PROGRAM_BYTES * len(stages[0][1].functor.source),
        stage=stages[0][1],
    )


def _warn_if_long(request: Request) -> None:
    """Compilers' time grows with the square of a function's length."""
    count = len(request.program.nodes)
    if (seconds := (count / _NODES_IN_A_SECOND) ** 2) > 5:
        warnings.warn(
            f"{request.name}: this takes {count} operations, and unless it is in the cache its "
            f"kernel may take some {seconds:.0f} s to compile. Shorter fusions compile far sooner.",
            stacklevel=1,
        )


def _delivery(request: Request, functor: Functor, alone: bool) -> Delivery:
    dtypes, ranks = [output.dtype for output in request.program.outputs], None
    if dtypes and request.comm is not None and not alone:
        totals = Totals(functor.source, functor.total_bytes, functor.program.term_types)
        meaning = request.region.meaning(request.name, request.model)
        ranks = Ranks(request.name, request.comm, totals, meaning)
    shape, as_tuple = request.result_shape, request.trace.returns_tuple
    as_field = request.region.field_maker(request.model)
    if as_field and request.batched:
        as_field = partial(_each, as_field)
    return Delivery(request.model.device, dtypes, shape, as_tuple, request.outs, ranks, as_field)


def _each(function: Callable[[Any], Any], members: Any) -> list[Any]:
    return list(map(function, members))


def _stage(
    request: Request, functor: Functor, members: list[Member], packed: Any, plan: Plan
) -> Stage:
    cut, model = request.segmentation, request.model
    fields = [field for member in members for field in distinct(member)]
    for ref, field in zip(packed.fields, fields, strict=False):
        plan.point_at_field(ref, field)
        for k, (extent, stride) in enumerate(request.axes(field)):
            ref.axes[k] = extent, abi.inverse(extent), stride
    row = max(cut.elements_in_a_row, 1)
    indices = {"first_index": request.first_index // row}
    if functor.skips and model.domain:
        indices = model.domain.global_indices(model.site_elements // row)
    cut.pack(packed, model.domain, plan, segments=len(members) * cut.count, **indices)
    return Stage(functor, packed, distinct(members[0]), len(members), cut.map, cut.run)


def _aim(stage: Stage, delivery: Delivery, first: int, plan: Plan) -> None:
    """Send a stage's results to the delivery's, from result `first` on."""
    for complete, (memory, offset, stride) in zip(
        stage.packed.complete, delivery.targets, strict=False
    ):
        complete.stride = stride
        plan.point(complete, "data", memory, offset + first * stride)
    if delivery.totals:
        offset = first * stage.functor.total_bytes
        plan.point(stage.packed.completion, "totals", delivery.totals, offset)
