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

# The operations for each real number that are worth doing again: if their inputs must be loaded
# for that, and if the pass loads them anyway.
_CHEAP, _CHEAP_AT_HAND = 5 * LOAD, 12 * LOAD
_MOST_SOURCES = 16


class _Origin(NamedTuple):
    """What lies between a value and the memory that it would be worked out from."""

    level: int  # the first pass that could do so
    newest: int  # the last level of any kept value there
    weight: float
    sources: frozenset[Value]  # up to some number of the values there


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
    lasting = {x for x in values if isinstance(x.op, Original) and x.op.field not in stored}
    while found := _crossing(values, ends, kept, uses, lasting):
        kept = kept | found
    return kept


def _crossing(
    values: Sequence[Value],
    ends: Sequence[Value],
    kept: set[Value],
    uses: Counter[Value],
    lasting: set[Value],
) -> set[Value]:
    origins, viewed = _origins(values, kept), dict[Value, Value]()
    for value in values:
        viewed[value] = viewed[value.inputs[0]] if value.is_view and value not in kept else value
    loaded: dict[Value, int] = {}  # the last level that is known to need each
    for _ in range(2):  # so that the first of some like values knows as much as the last
        levels, found = {end: {origins[end].level} for end in ends}, set[Value]()
        for value in reversed(values):
            needed, origin = levels.pop(value), origins[value]
            if value.is_sum:
                needed = {origin.level - 1}
            elif value in kept:
                needed = {origin.level}
            elif max(needed) > origin.level and not _is_part(value, kept, uses):
                is_at_hand = all(loaded.get(x, -1) >= max(needed) for x in origin.sources)
                if not _can_wait(value, origin, len(needed), is_at_hand, origin.sources - lasting):
                    found.add(value)
                    needed = {origin.level}
            for x in value.inputs:
                levels.setdefault(x, set()).update(needed)
                loaded[viewed[x]] = max(loaded.get(viewed[x], -1), *needed)
    return found


def _origins(values: Sequence[Value], kept: set[Value]) -> dict[Value, _Origin]:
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
        sources = sorted({source for x in inputs for source in x.sources}, key=lambda x: x.number)
        own[value] = seen[value] = _Origin(
            level, newest, weight, frozenset(sources[:_MOST_SOURCES])
        )
        if not value.varies:
            seen[value] = _Origin(level, -1, 0, frozenset())
        elif value.is_original or value in kept:
            newest = -1 if value.is_original else level
            seen[value] = _Origin(level, newest, LOAD * value.reals, frozenset([value]))
    return own


def _is_part(value: Value, kept: set[Value], uses: Counter[Value]) -> bool:
    """Whether it is rather what it is made from that would be kept."""
    if not value.is_view or value.stored_in is not None:
        return not value.can_be_kept
    (whole,) = value.inputs
    is_there = whole.is_original or whole in kept or uses[whole] > 1
    return is_there or whole.reals <= value.reals or not value.can_be_kept


def _can_wait(
    value: Value, origin: _Origin, passes: int, is_at_hand: bool, perishable: frozenset[Value]
) -> bool:
    """Whether the passes that need it had better work it out themselves.

    They would keep its `perishable` sources in memory that could serve for others.
    """
    if perishable and (value.stored_in is not None or len(origin.sources) == _MOST_SOURCES):
        return False
    if is_at_hand and (passes == 1 or origin.weight <= _CHEAP_AT_HAND * value.reals):
        return True
    is_cheap = origin.weight <= _CHEAP * value.reals
    if perishable:
        return is_cheap and len(perishable) == 1 and not value.has_sums
    return is_cheap or (passes == 1 and not value.has_sums)
