"""A body that is one loop as a whole, such as a smearing step over the four directions.

If no iteration needs what another stores, they may run in any order, or side by side.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import Array, Gather, Load, Map, in_order
from latred.compiler.arrays.overlap import Overlap
from latred.compiler.positions import Counter, Position, Varying, aligned, varying

_MOST_REPEATED = 1 / 8  # of an iteration's cost, for what is the same in all of them


def as_iterations(
    graph: Graph, stored: Mapping[int, Array], overlap: Overlap
) -> tuple[Counter, dict[int, Array]] | None:
    """The loop's counter, and what an iteration stores in each slot. A site has those in a row."""
    loops = set(stored.values())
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

    arrays = in_order(new[x] for x in loops)
    repeated = sum(x.cost for x in arrays if joined not in x.counters)
    if repeated > _MOST_REPEATED * sum(x.cost for x in arrays):
        return None
    return joined, {slot: new[x] for slot, x in stored.items()}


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
