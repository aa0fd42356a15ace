"""From a flow of values to the passes of a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latred.compiler.passes import costs, keeping
from latred.compiler.passes.flow import End, Flow, Held
from latred.compiler.passes.homes import Home, Scratch, homes_of
from latred.compiler.passes.parities import BOTH
from latred.compiler.passes.placing import Cell, Placing, Task, cells_of
from latred.compiler.passes.tapes import Pass, PassWriter, first_slice_into
from latred.compiler.passes.values import Value, in_order
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace.steps import Joined

_MOST_DELIVERED = 8  # results that are sure to fit one interlude


class Cut(NamedTuple):
    """Unless the results are just the sums of the last pass, the last passes deliver them."""

    passes: list[Pass]
    homes: dict[Value, Home]
    scratch: list[Scratch]
    numbers: list[Value]
    deliveries: int


def ends_of(flow: Flow) -> list[Value]:
    last = _lasting([*flow.stores], flow.setting.fields)
    return [*(end.value for end in (*last, *flow.returned)), *flow.numbers]


def may_be_cut(trace: SiteTrace) -> bool:
    """Whether it is worth a look, even if its sites allow one pass."""
    return trace.has_shift or trace.uses_sums or trace.is_derived


def uses_sums(flow: Flow) -> bool:
    """Whether it does more with any than to return it."""
    is_used = any(x.is_sum for value in in_order(ends_of(flow)) for x in value.inputs)
    results = zip(flow.trace.results, flow.trace.are_fields, strict=True)
    return is_used or any(flow.trace.is_made_of_sums(step) for step, _ in results)


def dtype_of(number: Value) -> np.dtype[Any]:
    return np.dtype((complex if number.parts == 2 else float, number.shape))


def costly_values(flow: Flow) -> set[Value]:
    return costs.costly(ends_of(flow), flow.kept) if flow.trace.has_shift else set()


def refusal(flow: Flow, fields: Sequence[Held]) -> ValueError | None:
    """What is wrong with the call's parities. Its `fields` end with those for returned values."""
    needed = set(in_order(ends_of(flow)))
    wanted = [(x.supply, fields[x.field or 0]) for x in _stores(flow, fields)]
    errors = [flow.refusal(supply, held.parities, held.label) for supply, held in wanted]
    errors += [flow.refusal(flow.sums[x], x.parities, "a sum") for x in flow.sums if x in needed]
    return next(filter(None, errors), None)


def cut(flow: Flow, fields: Sequence[Held], costly: set[Value]) -> Cut:
    stores = [
        Task(end.value, fields[end.field or 0].parities, end.field)
        for end in _lasting(_stores(flow, fields), fields)
    ]
    ends = [*(task.value for task in stores), *flow.numbers]
    values = _with_parities(flow, stores, ends)
    joins = (x for x in values if isinstance(x.op, Joined) and x.parities == BOTH)
    in_wholes = {half for join in joins for half in join.inputs if not half.is_original}
    kept = {x for x in values if x.is_sum} | flow.kept | costly | in_wholes
    if len(flow.numbers) > _MOST_DELIVERED:  # an early one might replace a later one's coefficient
        kept.update(flow.numbers)
    stored = {fields[task.field or 0].memory for task in stores}
    written = {k for k, held in enumerate(fields) if held.memory in stored}
    kept = keeping.with_crossing(ends, kept | keeping.shifted_stores(ends), written)

    placing = Placing(flow, fields, (x for x in values if x in kept), stores)
    last = placing.passes.get(placing.last_place, [])
    own = [task.value for task in last if task.keeps and task.value.is_sum]
    is_direct = len(own) == len(flow.numbers) and set(own) == set(flow.numbers)
    is_direct &= not (own and any(held.lacks_fifth for held in fields))
    if not is_direct:
        placing.deliver(flow.numbers)
    homes = homes_of(placing, fields, flow.precision, in_wholes)

    def order(task: Task) -> tuple[int, int]:
        is_result = is_direct and task.value in own
        return is_result, flow.numbers.index(task.value) if is_result else task.value.number

    # A pass with a fifth dimension cannot store to a field that has none, so that gets a copy.
    end = placing.last_place[0] + 1, 0
    slices = {
        x.field: Scratch(x.value.shape, x.value.parts, flow.precision, x.parities, x.place, end)
        for x in stores
        if x.field is not None and fields[x.field].lacks_fifth
    }
    writer = PassWriter(flow, fields, placing, homes, slices)
    groups = [sorted(tasks, key=order) for _, tasks in sorted(placing.passes.items()) if tasks]
    deliveries = sum(tasks[0].result is not None for tasks in groups)
    passes = list(map(writer.write, groups))
    sweeps = len(passes) - deliveries
    passes[sweeps:sweeps] = map(first_slice_into, slices, slices.values())
    memories = [*(home.memory for home in homes.values()), *slices.values()]
    scratch = list(dict.fromkeys(x for x in memories if isinstance(x, Scratch)))
    return Cut(passes, homes, scratch, flow.numbers, deliveries)


def _stores(flow: Flow, fields: Sequence[Held]) -> list[End]:
    first = len(fields) - len(flow.returned)
    return [*flow.stores, *(end._replace(field=k) for k, end in enumerate(flow.returned, first))]


def _lasting(stores: list[End], fields: Sequence[Held]) -> list[End]:
    """Those that later ones do not wholly replace."""
    found, covered = [], set[Cell]()
    for end in reversed(stores):
        if not covered.issuperset(cells := cells_of(fields[end.field or 0])):
            found.append(end)
            covered.update(cells)
    return found[::-1]


def _with_parities(flow: Flow, stores: Sequence[Task], ends: Sequence[Value]) -> list[Value]:
    """The values that are needed, each of which now says on which parities."""
    needed = dict.fromkeys(ends, 0)
    for task in stores:
        needed[task.value] |= task.parities
    for value in reversed(values := in_order(ends)):
        if value in needed:
            value.parities = value.parities if value.is_sum else needed[value]
            for x, parities in flow.inputs_on(value, value.parities):
                needed[x] = needed.get(x, 0) | parities
    return [value for value in values if value in needed]
