"""At which sites each step of a tape is needed, seen from the site that is being worked on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from latred.compiler.positions import HERE, moved_by
from latred.compiler.trace.steps import Scatter, Shift, Step
from latred.geometry.halo import Offset


class Recall(NamedTuple):
    """A read of what an earlier step has stored, in the same field or in a half of it."""

    store: int
    is_of_half: bool


def needed_offsets(
    steps: Sequence[Step], ends: Iterable[int], recalls: Mapping[int, Recall]
) -> Iterator[tuple[int, set[Offset]]]:
    """The number of each step that the ends need, from the last on, with its offsets."""
    needed = {end: {HERE} for end in ends}
    for number in reversed(range(len(steps))):
        if not (offsets := needed.pop(number, None)):
            continue
        yield number, offsets
        op, inputs = steps[number]
        if isinstance(op, Shift):
            offsets = {moved_by(offset, op.axis, op.steps) for offset in offsets}
        elif isinstance(op, Scatter) and op.places is None:
            inputs = inputs[1:]
        elif recall := recalls.get(number):
            inputs = (recall.store,)
            offsets = {x for x in offsets if not (recall.is_of_half and sum(x[:4]) % 2)}
        for source in inputs:
            needed.setdefault(source, set()).update(offsets)
