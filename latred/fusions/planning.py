"""The second half of a fusion's first call: a checked call is planned as launches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from latred.backends import abi, backend, binaries
from latred.backends.functor import Functor
from latred.backends.plan import Link, Plan
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Fused, Task
from latred.compiler.trace.digests import meaning_digest
from latred.engine.coefficients import in_sequence, writer_for
from latred.engine.completion import Ranks, kinds_of
from latred.engine.operation import CallSpec
from latred.engine.results import ResultRoute
from latred.fusions import policies
from latred.fusions.checked_call import CheckedCall
from latred.fusions.functors import Functors
from latred.fusions.new_fields import ReturnedFields
from latred.fusions.sites import Member
from latred.geometry import halo
from latred.geometry.domain import Domain
from latred.geometry.halo import Read
from latred.ranks.halo import Halos
from latred.ranks.merge import Totals
from latred.regions import Region
from latred.storage.devices import HOST
from latred.storage.storage import Storage, distinct

_UNREAD = Read((0,) * 5, frozenset())
_NODES_IN_A_SECOND = 4000


def plan_calls(
    calls: Sequence[CheckedCall],
    policy: Any = None,
    alone: bool = False,
    links: list[Link] | None = None,
) -> CallSpec:
    """Plan calls that run in order. The last has the results, and only one alone may meet ranks.

    A trial of a `policy` runs `alone`, with no word to other ranks.
    """
    first, functors = calls[0], list(map(Functors, calls))
    plan, groups = Plan(first.reference_field.device, links), list(map(list, functors))
    # Where each segment is a single work unit, one launch takes it through all the tasks.
    together = len(calls) > 1 and all(x.segmentation.layout.get("units") == 1 for x in calls)
    types = [functor.arg_type for group in groups for functor, _ in group]
    joined = abi.struct("Tasks", **{f"task{k}": kind for k, kind in enumerate(types)})()
    args = (getattr(joined, name) for name, _ in joined._fields_)

    tasks, writers = [], []
    halos = Halos(first.name, None if alone else first.halo_comm, functors[0].in_place)
    for call, its_functors, group in zip(calls, functors, groups, strict=True):
        route, own, start = _route(call, group[0][0], alone), [], 0
        segmentation = call.segmentation
        for functor, members in group:
            own.append(_task(call, its_functors, functor, members, next(args), plan))
            _find_halos(own[-1], members, call.domains.get(members[0]), halos)
            first_result = start * math.prod(segmentation.result_shape) + segmentation.first
            _aim(own[-1], route, first_result, plan)
            start += len(members)
        tables = [(task.packed, task.members) for task in own]
        writers.append(writer_for(call.name, call.coefficients, tables, plan, segmentation.first))
        tasks += [(call, task) for task in own]

    for call, task in tasks[:1] if together else tasks:
        work = Fused([s for _, s in tasks], joined) if together else Fused([task], task.packed)
        with binaries.before_building(partial(_warn_if_long, call)):
            chosen = policy or policies.choose(call, task, partial(plan_calls, alone=True))
            plan.launches.append(backend(plan.device).fused(work, chosen))
        if buffers := plan.launches[-1].buffers:
            plan.point(task.packed, "buffers", buffers)
    summing = (task for _, task in reversed(tasks) if task.functor.program.outputs)
    returned = any(first.trace.are_fields) and ReturnedFields(
        first.name,
        plan,
        first.trace.are_fields,
        first.trace.returns_tuple,
        len(first.members) if first.batched else None,
        first.new_fields,
    )
    return CallSpec(
        plan,
        [use for call in calls for use in call.uses],
        in_sequence([write for write in writers if write]),
        route,
        sum(task.traffic for _, task in tasks),
        in_place=functors[0].in_place,
        cacheable=all(call.segmentation.cacheable for call in calls),
        extra_bytes=2 * len(tasks[0][1].functor.source) * bool(route.totals),  # for the merge
        task=next((x for x in summing if len(calls) > 1), tasks[0][1]),
        around=returned.around if returned else None,
        halos=halos or None,
    )


def _warn_if_long(call: CheckedCall) -> None:
    """What is not rolled into loops takes a compiler some time for each operation."""
    count = len(call.program.nodes)
    if (seconds := count / _NODES_IN_A_SECOND) > 15:
        warnings.warn(
            f"{call.name}: this takes {count} operations that do not repeat, and its kernel may "
            f"take some {seconds:.0f} s to compile. Shorter fusions compile sooner.",
            stacklevel=1,
        )


def _route(call: CheckedCall, functor: Functor, alone: bool) -> ResultRoute:
    dtypes, ranks = [output.dtype for output in call.program.outputs], None
    field = call.reference_field
    if dtypes and call.comm is not None and not alone:
        totals = Totals(functor.source, functor.total_bytes, functor.program.record)
        region, kinds = (
            call.region._meaning(call.name, field),
            kinds_of(field, call.members[0][: len(call.formula.field_names)]),
        )
        ranks = Ranks(call.name, call.comm, totals, meaning_digest(call.trace), region, kinds)
    as_field = field_maker(call.region, field, call.batched)
    shape = call.result_shape
    return ResultRoute(field.device, dtypes, shape, call.as_tuple, call.outs, ranks, as_field)


def field_maker(region: Region, reference: Storage, batched: bool) -> Callable[[Any], Any] | None:
    """Where results are fields, the function that wraps an array of them."""
    as_field = region._field_maker(reference)
    return partial(_each, as_field) if as_field and batched else as_field


def _each(function: Callable[[Any], Any], members: Any) -> list[Any]:
    return list(map(function, members))


def _task(
    call: CheckedCall,
    functors: Functors,
    functor: Functor,
    members: list[Member],
    packed: Any,
    plan: Plan,
) -> Task:
    segmentation, reference = call.segmentation, call.reference_field
    fields = [field for member in members for field in distinct(member)]
    for ref, field in zip(packed.fields, fields, strict=False):
        plan.point_at_field(ref, field)
        for k, (extent, stride) in enumerate(functors.axes(field)):
            ref.axes[k] = extent, abi.inverse(extent), stride
    row = max(segmentation.elements_in_a_row, 1)
    indices = {"first_index": call.first_index // row}
    if functor.has_global_indices and reference.domain:
        indices = reference.domain.global_indices(reference.site_elements // row)
    domain, segments = (
        call.domains.get(members[0], reference.domain),
        len(members) * segmentation.count,
    )
    segmentation.pack(packed, domain, plan, segments=segments, **indices)
    if call.sites:
        packed.geometry.is_alone = reference.comm is None
    if isinstance(functor, SiteFunctor) and functor.has_open_offset:
        packed.geometry.offset[:5] = functor.reads[0].offset
    return Task(
        functor, packed, distinct(members[0]), len(members), segmentation.map, segmentation.run
    )


def _find_halos(task: Task, members: list[Member], sites: Domain | None, halos: Halos) -> None:
    functor = task.functor
    if not (isinstance(functor, SiteFunctor) and functor.has_halos and sites):
        return
    fields = [field for member in members for field in distinct(member)]
    # Launches share the memory for their partial sums, so only one may stop halfway.
    waits = bool(halos and functor.program.outputs)
    # On a GPU, nearly every warp has a site at an end of its row.
    waits |= fields[0].device != HOST and halo.split_axes(sites)[0]
    for slot in functor.program.reads:
        reads = [Read(r.offset, r.reals) if r.slot == slot else _UNREAD for r in functor.reads]
        for k in range(slot, len(fields), len(functor.reals)):
            halos.need(task.packed, k, fields[k], sites, reads, waits)
    task.sweeps = 1 + bool(halos and not waits)


def _aim(task: Task, route: ResultRoute, first: int, plan: Plan) -> None:
    """Send a task's results to the route's, from result `first` on."""
    if route.totals:
        offset = first * task.functor.total_bytes
        plan.point(task.packed.completion, "totals", route.totals, offset)
        return
    for complete, (memory, offset, stride) in zip(
        task.packed.complete, route.targets, strict=False
    ):
        complete.stride = stride
        plan.point(complete, "data", memory, offset + first * stride)
