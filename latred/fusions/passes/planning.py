"""Planning the passes of a call. Those that need no other rank run back to back, as one plan."""

from __future__ import annotations

import itertools
from dataclasses import replace

from latred.backends.plan import Link, Plan
from latred.engine.coefficients import in_sequence
from latred.engine.operation import CallSpec
from latred.fusions.checked_call import CheckedCall
from latred.fusions.functors import Functors
from latred.fusions.new_fields import ReturnedFields
from latred.fusions.passes.calls import CheckedPasses
from latred.fusions.planning import plan_calls
from latred.fusions.tracing import fields_of
from latred.storage.storage import distinct


def plan_passes(passes: CheckedPasses) -> CallSpec:
    whole, links = passes.whole, list[Link]()
    groups = itertools.groupby(passes.calls, lambda call: _meets_ranks(call) and id(call))
    stages = [plan_calls(list(calls), links=links) for _, calls in groups]
    if passes.route and _meets_ranks(passes.calls[-1]):  # which has its own route, into `out`
        stages.append(CallSpec(Plan(stages[0].plan.device, links), (), None, passes.route, 0))
    *earlier, last = stages
    trace, tasks = whole.trace, [stage.task for stage in stages if stage.task]
    task = next((x for x in reversed(tasks) if x.functor.program.outputs), tasks[0])
    returned = any(trace.are_fields) and ReturnedFields(
        whole.name,
        last.plan,
        trace.are_fields,
        trace.returns_tuple,
        whole.members,
        whole.new_fields,
    )
    return replace(
        last,
        uses=whole.uses,
        write=in_sequence([stage.write for stage in stages if stage.write]),
        route=passes.route or last.route,
        traffic=sum(Functors(call).traffic for call in passes.sweeps),
        in_place=passes.in_place,
        task=replace(task, fields=distinct(fields_of(whole.member_uses[0]))),
        around=returned.around if returned else None,
        earlier=earlier,
        room=passes.room,
        passes=len(passes.sweeps),
    )


def _meets_ranks(call: CheckedCall) -> bool:
    return call.halo_comm is not None or (call.comm is not None and bool(call.program.outputs))
