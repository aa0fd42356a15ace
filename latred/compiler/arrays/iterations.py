"""A body that is one loop as a whole, such as a smearing step over the four directions.

If no iteration needs what another stores, they may run in any order, or side by side.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import Array, Gather, Load, Map, cost_of, in_order
from latred.compiler.arrays.overlap import Overlap
from latred.compiler.arrays.rolling import as_one_loop
from latred.compiler.arrays.slicing import sliced
from latred.compiler.positions import Counter, Position, Varying, aligned, varying

_MOST_REPEATED = 1 / 8  # of an iteration's cost, for what is the same in all of them


def outermost_length(roots: Iterable[Array]) -> int:
    """That of the costliest loop that lies in no other, or 0."""
    loops = {x: x.op for x in in_order(roots) if isinstance(x.op, Map) and not x.counters}
    return loops[max(loops, key=lambda x: cost_of([x]))].counter.length if loops else 0


def as_iterations(
    graph: Graph, stored: Mapping[int, Array], count: int, overlap: Overlap
) -> tuple[Counter, dict[int, Array]] | None:
    """The loop's counter, and what an iteration stores in each slot. A site has those in a row."""
    stored = _as_loops(graph, stored, count)
    loops = set(stored.values())
    loops |= {
        x
        for x in in_order(loops)
        if isinstance(x.op, Map) and not x.counters and _is_indexed(x, loops)
    }
    counters = {x.op.counter for x in loops if isinstance(x.op, Map)}
    if len(counters) != len(loops) or len({counter.length for counter in counters}) != 1:
        return None
    joined, new = min(counters), dict[Array, Array]()

    def renamed(position: Position) -> Position:
        if not isinstance(position, Varying):
            return position
        names = tuple(joined if c in counters else c for c in position.counters)
        return varying(names, position.values)

    for array in in_order(loops):
        inputs, op = [new[x] for x in array.inputs], array.op
        if isinstance(op, Load):
            op = Load(op.slot, renamed(op.offset))
        elif isinstance(op, Gather):
            op = Gather(op.places, renamed(op.base))
        if any(x in loops or overlap.changing(x) for x in array.inputs):
            if not isinstance(op, Gather) or len(inputs) > 1:
                return None
            if not (own := _within_iteration(op, joined, array.inputs[0].size // joined.length)):
                return None
            if array.inputs[0] in loops:
                new[array] = _gathered(graph, array, inputs[0], own)
                continue
        new[array] = inputs[0] if array in loops else graph.like(array, op, inputs)

    arrays = in_order(new[x] for x in stored.values())
    repeated = sum(x.cost for x in arrays if joined not in x.counters)
    if repeated > _MOST_REPEATED * sum(x.cost for x in arrays):
        return None
    return joined, {slot: new[x] for slot, x in stored.items()}


def _is_indexed(loop: Array, stored: set[Array]) -> bool:
    """Whether it is as long as a stored loop, whose iterations each take their own part of it."""
    counters = {x.op.counter for x in stored if isinstance(x.op, Map)}
    return isinstance(loop.op, Map) and any(
        loop.op.counter.length == counter.length
        and isinstance(x.op, Gather)
        and _within_iteration(x.op, counter, loop.size // counter.length)
        for x in in_order(stored)
        if x.inputs == (loop,)
        for counter in counters & x.counters
    )


def _as_loops(graph: Graph, stored: Mapping[int, Array], count: int) -> Mapping[int, Array]:
    """What is no loop becomes one of so many iterations, if it can."""
    others = [x for x in stored.values() if not isinstance(x.op, Map)]
    made = dict(zip(others, sliced(graph, others, count) or (), strict=False))
    return {slot: (x in made and as_one_loop(graph, made[x])) or x for slot, x in stored.items()}


def _within_iteration(gather: Gather, counter: Counter, size: int) -> Gather | None:
    """The same places, counted from the start of this iteration's, if they are among those."""
    counters, (bases, iterations) = aligned(gather.base, counter.position)
    bases = bases - iterations * size
    places = np.add.outer([bases.min(), bases.max()], gather.places)
    if places.size and (places.min() < 0 or places.max() >= size):
        return None
    return Gather(gather.places, varying(counters, bases))


def _gathered(graph: Graph, like: Array, source: Array, gather: Gather) -> Array:
    if isinstance(gather.base, int):
        return graph.gather([source], gather.places + gather.base)
    return graph.like(like, gather, [source])
