"""Which values cost more to work out again at each offset than to store and load."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

import numpy as np

from latred.compiler.limits import MAX_READS
from latred.compiler.operations import Operation
from latred.compiler.passes.values import Value, in_order
from latred.compiler.positions import HERE, Places, moved_by
from latred.compiler.trace.steps import Joined, Shift, sources_of
from latred.geometry.halo import Offset

# In operations for each real number on an H100: a load from the cache, a load or a store that goes
# to memory, and one in a pass of its own, which must also pay for its launch and its compile.
LOAD, _STREAM, _STREAM_IN_NEW_PASS = 4, 24, 96

Need = dict[Offset, int]  # a bit for each element that is needed at an offset


def costly(ends: Sequence[Value], kept: Collection[Value]) -> set[Value]:
    """Once a pass is there anyway, it may as well take its values a little further."""
    values = in_order(ends)
    if not (found := _chosen(values, ends, kept, ())):
        return found
    levels, newest = dict[Value, int](), dict[Value, int]()  # and of the kept ones behind each
    for value in values:
        behind = max((newest[x] for x in value.inputs), default=-1)
        level = max((levels[x] for x in value.inputs), default=0) + value.is_sum
        levels[value] = max(level, behind + 1) if isinstance(value.op, Shift) else level
        newest[value] = levels[value] if value in found else behind
    return _chosen(values, ends, kept, {x for x in values if newest[x] == levels[x]})


def _chosen(
    values: Sequence[Value], ends: Sequence[Value], kept: Collection[Value], near: Collection[Value]
) -> set[Value]:
    """From the ends backwards, since what is kept is needed only at the site itself."""
    found = set[Value]()
    uses = Counter([*ends, *(x for value in values for x in value.inputs)])
    needs = {end: _whole(end) for end in ends}
    for value in reversed(values):
        need = needs.pop(value, {})
        if len(need) > MAX_READS:  # and the pass will be refused
            break
        if value.is_sum or value in kept:
            need = _whole(value)
        elif len(need) > 1 and _is_worth_keeping(value, need, uses, value in near):
            found.add(value)
            need = _whole(value)
        _hand_down(value, need, needs)
    return found


def _whole(value: Value) -> Need:
    return {HERE: _all(value)}


def _all(value: Value) -> int:
    return (1 << value.size) - 1


def _is_worth_keeping(value: Value, need: Need, uses: Counter[Value], has_pass: bool) -> bool:
    """Only the work counts that nothing else needs. The rest has its own turn."""
    needed = reduce(or_, need.values()).bit_count()
    times = sum(elements.bit_count() for elements in need.values()) / value.size if needed else 0
    if times <= 1 or not value.can_be_kept or isinstance(value.op, Shift):
        return False
    price = (_STREAM if has_pass else _STREAM_IN_NEW_PASS) * value.reals
    price *= 1 + (value.stored_in is None)
    operations, loads, seen, pending = 0.0, -value.reals, Counter[Value](), [value]
    while pending:
        step = pending.pop()
        operations += step.cost
        for x in (x for x in step.inputs if x.varies):
            seen[x] += 1
            if seen[x] == uses[x] and not x.is_original:
                pending.append(x)
                loads -= x.reals * (seen[x] > 1)
            elif isinstance(step.op, Shift) or seen[x] == 1:
                loads += min(x.reals, step.reals) if step.is_view else x.reals
        if (times - 1) * operations > 2 * price:
            return True
    return (times - 1) * operations + times * LOAD * loads > price


def _hand_down(value: Value, need: Need, needs: dict[Value, Need]) -> None:
    op, places, by_elements = value.op, _places(value), dict[int, list[int]]()
    for offset, elements in need.items():
        if elements not in by_elements:
            by_elements[elements] = _of_inputs(value, elements, places)
        there = moved_by(offset, op.axis, op.steps) if isinstance(op, Shift) else offset
        for x, chosen in zip(value.inputs, by_elements[elements], strict=True):
            if chosen and not x.is_original:
                theirs = needs.setdefault(x, {})
                theirs[there] = theirs.get(there, 0) | chosen


def _places(value: Value) -> Places | None:
    """Where each element comes from, if it only rearranges its inputs' and any of them is made."""
    if all(x.is_original for x in value.inputs):
        return None
    return sources_of(value.op, [x.shape for x in value.inputs])


def _of_inputs(value: Value, elements: int, places: Places | None) -> list[int]:
    if places is None:
        is_alike = isinstance(value.op, Operation | Shift | Joined)
        return [elements if is_alike and x.shape == value.shape else _all(x) for x in value.inputs]
    octets = np.frombuffer(elements.to_bytes(-(-value.size // 8), "little"), np.uint8)
    chosen = np.zeros(sum(x.size for x in value.inputs), bool)
    chosen[places[np.unpackbits(octets, count=value.size, bitorder="little") > 0]] = True
    bits, found = int.from_bytes(np.packbits(chosen, bitorder="little"), "little"), []
    for x in value.inputs:
        found.append(bits & _all(x))
        bits >>= x.size
    return found
