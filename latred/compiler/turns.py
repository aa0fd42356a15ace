"""A body that is one loop as a whole, such as a smearing step over the four directions.

If no turn of it needs what another stores, the turns may run in any order, or side by side.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from latred.compiler.graph import Array, Gather, Graph, Load, in_order
from latred.compiler.overlap import Overlap
from latred.compiler.positions import Counter, Position, Varying, aligned, varying

_MOST_REPEATED = 1 / 8  # of a turn's cost, for what is the same in all of them


def as_turns(
    graph: Graph, stored: Mapping[int, Array], overlap: Overlap
) -> tuple[Counter, dict[int, Array]] | None:
    """The loop's counter, and what a turn stores in each slot. A site holds those in a row."""
    loops = set(stored.values())
    if any(x.operation != "map" for x in loops) or len({x.detail.turns for x in loops}) != 1:
        return None
    counters = {x.detail for x in loops}
    turn, new = min(counters), dict[Array, Array]()

    def renamed(position: Position) -> Position:
        if not isinstance(position, Varying):
            return position
        return varying(
            tuple(turn if c in counters else c for c in position.counters), position.values
        )

    def is_stored(array: Array) -> bool:
        return array in loops or bool(overlap.changing(array))

    for array in in_order(loops):
        inputs, detail = [new[x] for x in array.inputs], array.detail
        if array.operation == "load":
            detail = Load(detail.slot, renamed(detail.offset))
        elif array.operation == "gather":
            detail = Gather(detail.places, renamed(detail.base))
        if any(map(is_stored, array.inputs)):
            if array.operation != "gather" or len(inputs) > 1:
                return None
            if (within := _within_turn(detail, turn, array.inputs[0].size // turn.turns)) is None:
                return None
            if array.inputs[0] in loops:
                new[array] = _gathered(graph, array, inputs[0], within)
                continue
        new[array] = inputs[0] if array in loops else graph.like(array, inputs, detail)

    arrays = in_order(new[x] for x in loops)
    repeated = sum(x.cost for x in arrays if turn not in x.counters)
    if repeated > _MOST_REPEATED * sum(x.cost for x in arrays):
        return None
    return turn, {slot: new[x] for slot, x in stored.items()}


def _within_turn(gather: Gather, turn: Counter, size: int) -> Gather | None:
    """The same places, counted from the start of the present turn's, if they are among those."""
    counters, (bases, turns) = aligned(gather.base, turn.position)
    bases = bases - turns * size
    places = np.add.outer([bases.min(), bases.max()], gather.places)
    if places.size and (places.min() < 0 or places.max() >= size):
        return None
    return Gather(gather.places, varying(counters, bases))


def _gathered(graph: Graph, like: Array, source: Array, gather: Gather) -> Array:
    if isinstance(gather.base, int):
        return graph.gather([source], gather.places + gather.base)
    return graph.like(like, [source], gather)
