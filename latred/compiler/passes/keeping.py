"""Which values a later pass loads from memory. It works all others out again.

No choice here changes a bit, since only values that memory holds exactly are kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from latred.compiler.passes.costs import LOAD
from latred.compiler.passes.values import Original, Value, in_order
from latred.compiler.trace.steps import Shift

_CHEAP = 5 * LOAD  # for each real number: a few loads, and a few operations
_MOST_PERISHABLE = 16


class _Origin(NamedTuple):
    """What lies between a value and the memory that it would be worked out from."""

    level: int  # the first pass that could do so
    newest: int  # the last level of any kept value there
    weight: float
    perishable: frozenset[Value]  # some of those in memory that could serve for others


def shifted_stores(ends: Sequence[Value]) -> set[Value]:
    """What the body stores and then shifts can be loaded from its field, as it was written."""
    found, moved = set[Value](), set[Value]()
    for value in reversed(in_order(ends)):
        if value in moved and value.stored_in is not None:
            found.add(value)
        elif isinstance(value.op, Shift) or (value in moved and not value.is_sum):
            moved.update(value.inputs)
    return found


def with_crossing(ends: Sequence[Value], kept: set[Value], stored: set[int]) -> set[Value]:
    """Add those that are made in one pass and needed in a later one. `stored` are fields."""
    values = in_order(ends)
    uses = Counter([*ends, *(x for value in values for x in value.inputs)])
    while True:
        origins = _origins(values, kept, stored)
        levels, found = {end: {origins[end].level} for end in ends}, set[Value]()
        viewed, loaded = dict[Value, Value](), dict[Value, int]()  # the last level so far
        for value in values:
            viewed[value] = (
                viewed[value.inputs[0]] if value.is_view and value not in kept else value
            )
        for value in reversed(values):
            needed, origin = levels.pop(value), origins[value]
            if value.is_sum:
                needed = {origin.level - 1}
            elif value in kept:
                needed = {origin.level}
            elif max(needed) > origin.level and not _is_part(value, kept, uses):
                last = min((loaded.get(x, -1) for x in origin.perishable), default=-1)
                if not _can_wait(value, origin, len(needed), last >= max(needed)):
                    found.add(value)
                    needed = {origin.level}
            for x in value.inputs:
                levels.setdefault(x, set()).update(needed)
                loaded[viewed[x]] = max(loaded.get(viewed[x], -1), *needed)
        if not found:
            return kept
        kept = kept | found


def _origins(values: Sequence[Value], kept: set[Value], stored: set[int]) -> dict[Value, _Origin]:
    own, seen = dict[Value, _Origin](), dict[Value, _Origin]()  # and as its users see it
    for value in values:
        inputs = [seen[x] for x in value.inputs]
        newest = max((x.newest for x in inputs), default=-1)
        level = max((x.level for x in inputs), default=0) + value.is_sum
        if isinstance(value.op, Shift):
            level = max(level, newest + 1)
        weight = min(1e18, value.cost + sum(x.weight for x in inputs))
        if value.is_view and value.inputs[0].reals:
            weight *= min(1, value.reals / value.inputs[0].reals)
        leaves = sorted({leaf for x in inputs for leaf in x.perishable}, key=lambda x: x.number)
        own[value] = seen[value] = _Origin(
            level, newest, weight, frozenset(leaves[:_MOST_PERISHABLE])
        )
        if not value.varies:
            seen[value] = _Origin(level, -1, 0, frozenset())
        elif isinstance(value.op, Original):
            perishable = frozenset([value] * (value.op.field in stored))
            seen[value] = _Origin(0, -1, LOAD * value.reals, perishable)
        elif value in kept:
            seen[value] = _Origin(level, level, LOAD * value.reals, frozenset([value]))
    return own


def _is_part(value: Value, kept: set[Value], uses: Counter[Value]) -> bool:
    """Whether it is rather what it is made from that would be kept."""
    if not value.is_view or value.stored_in is not None:
        return not value.can_be_kept
    (whole,) = value.inputs
    is_there = whole.is_original or whole in kept or uses[whole] > 1
    return is_there or whole.reals <= value.reals or not value.can_be_kept


def _can_wait(value: Value, origin: _Origin, passes: int, is_loaded_anyway: bool) -> bool:
    """Whether the passes that need it had better work it out themselves."""
    is_cheap = origin.weight <= _CHEAP * value.reals
    if not origin.perishable:
        return is_cheap or (passes == 1 and not value.has_sums)
    if value.stored_in is not None or len(origin.perishable) == _MOST_PERISHABLE:
        return False
    is_no_larger = len(origin.perishable) == 1 and not value.has_sums
    return (is_loaded_anyway and (is_cheap or passes == 1)) or (is_cheap and is_no_larger)
