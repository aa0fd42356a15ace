"""Rolling up what repeats: expressions that differ only in what they load become one loop.

Such expressions have one *form*. They are laid over each other, and wherever they differ, the
loop's counter chooses. Each is still computed as it was written, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latred.compiler.graph import (
    STRUCTURAL,
    Array,
    Gather,
    Graph,
    Load,
    in_order,
    is_plain_gather,
    key_of,
    use_counts,
)
from latred.compiler.positions import Counter, in_turns

_SHORT_ENOUGH = 1600  # operations, which compile at once and run a little faster without loops
_LEAST_SAVING, _MAX_LOOPS = 400, 64
_MAX_VISITS = 200_000  # to arrays in one search, each of whose tries visits them all
_MAX_CARRIED = 48  # elements, each of which is a variable
_WORTH_KEEPING = 100  # operations, for a value that is needed outside a loop too


class _Repeat(NamedTuple):
    """Arrays of one form. In a chain, each takes the one before as input `link`."""

    members: list[Array]
    link: int | None = None


def cost_of(roots: Sequence[Array]) -> int:
    return sum(array.cost for array in in_order(roots))


def rolled(graph: Graph, roots: list[Array]) -> list[Array]:
    """The same values, with loops from the outermost inward."""
    for _ in range(_MAX_LOOPS):
        if cost_of(roots) <= _SHORT_ENOUGH or not (new := _Search(graph, roots).first_loop()):
            break
        for array in in_order(roots):
            if array not in new:
                new[array] = _rebuilt(graph, array, [new[x] for x in array.inputs])
        roots = [new[root] for root in roots]
    return roots


def _rebuilt(graph: Graph, array: Array, inputs: list[Array]) -> Array:
    """A gather that merely lists a loop's turns becomes that loop, and needs no buffer."""
    if is_plain_gather(array) and len(inputs) > 1:
        return graph.gather(inputs, array.detail.places)
    return graph.like(array, inputs, array.detail)


class _Search:
    def __init__(self, graph: Graph, roots: list[Array]) -> None:
        self._graph, self._roots, self._arrays = graph, roots, in_order(roots)
        self._uses = use_counts(roots)
        self._forms: dict[Array, int] = {}
        self._weights: dict[Array, int] = {}  # the cost with all inputs, as if none were shared
        numbers: dict[Hashable, int] = {}
        for array in self._arrays:
            form = _own_form(array), *(self._forms[x] for x in array.inputs)
            self._forms[array] = numbers.setdefault(form, len(numbers))
            self._weights[array] = min(
                1 << 60, array.cost + sum(self._weights[x] for x in array.inputs)
            )

    def first_loop(self) -> dict[Array, Array]:
        """What stands for the members of the outermost repeat that is worth a loop, if one is."""
        alike: dict[tuple[int, object], list[Array]] = {}
        for array in self._arrays:
            alike.setdefault((self._forms[array], array.counters), []).append(array)
        repeats = [*self._chains(), *(_Repeat(group) for group in alike.values() if len(group) > 1)]
        repeats = [r for r in repeats if (len(r.members) - 1) * self._weight(r) >= _LEAST_SAVING]
        tries = max(4, min(_MAX_LOOPS, _MAX_VISITS // len(self._arrays)))
        for repeat in sorted(repeats, key=self._weight, reverse=True)[:tries]:
            members, link = repeat
            bodies = members if link is None else [m.inputs[1 - link] for m in members]
            kept = self._needed_elsewhere(members, link)
            inside = in_order(bodies, kept.__contains__)
            total = sum(x.cost for x in inside) + sum(m.cost for m in members if link is not None)
            one = sum(x.cost for x in in_order(bodies[:1], kept.__contains__))
            if total - one >= _LEAST_SAVING and total >= 1.5 * one:
                return self._map(members, kept) if link is None else self._fold(members, link, kept)
        return {}

    def _weight(self, repeat: _Repeat) -> int:
        last, link = repeat.members[-1], repeat.link
        return (
            self._weights[last]
            if link is None
            else 1 + last.cost + self._weights[last.inputs[1 - link]]
        )

    def _chains(self) -> Iterator[_Repeat]:
        for link in (0, 1):
            chains: dict[Array, list[Array]] = {}  # by their last members
            for array in (x for x in self._arrays if self._may_link(x, link)):
                before = array.inputs[link]
                goes_on = before in chains and self._uses[before] == 1
                goes_on = goes_on and self._step(before, link) == self._step(array, link)
                chains[array] = chains.pop(before) if goes_on else []
                chains[array].append(array)
            for members in chains.values():
                if members[0].operation == "add" and link == 0:
                    members = self._with_first_term(members)
                yield from [_Repeat(members, link)] * (len(members) > 1)

    def _may_link(self, array: Array, link: int) -> bool:
        if len(array.inputs) != 2 or array.is_mixed or array.operation in STRUCTURAL - {"contract"}:
            return False
        if array.size > _MAX_CARRIED:
            return False
        return (array.inputs[link].size, array.inputs[link].kind) == (array.size, array.kind)

    def _step(self, array: Array, link: int) -> Hashable:
        other = array.inputs[1 - link]
        return _own_form(array), self._forms[other], other.counters, array.counters

    def _with_first_term(self, sums: list[Array]) -> list[Array]:
        """A sum may as well start from −0, or have that added to what it starts from."""
        graph, first, term = self._graph, sums[0].inputs[0], sums[0].inputs[1]
        zero = graph.constants(np.full(term.size, (-0.0, complex(-0.0, -0.0))[term.parts - 1]))
        start = graph.elementwise("broadcast", [zero])
        if first.operation == "add" and self._uses[first] == 1 and first.inputs[0].size == 1:
            start, first = graph.elementwise("add", [first.inputs[0], start]), first.inputs[1]
        form = self._forms[term], term.counters, term.kind, term.size
        if form != (self._forms[first], first.counters, start.kind, sums[0].size):
            return sums
        return [graph.like(sums[0], [start, first], None), *sums]

    def _needed_elsewhere(self, members: list[Array], link: int | None) -> set[Array]:
        """The costly arrays that are needed beside the members, and so stay outside their loop."""
        roots = self._roots + ([] if link is None else [members[0].inputs[link]])
        outside = in_order(roots, set(members).__contains__)
        return {x for x in outside if self._weights.get(x, 0) >= _WORTH_KEEPING}

    def _map(self, members: list[Array], kept: set[Array]) -> dict[Array, Array]:
        graph, counter, size = self._graph, Counter(len(members)), members[0].size
        body = self._overlaid(members, counter, kept)
        loop = graph.add("map", [body], counter, counter.turns * size, body.kind)
        return {m: graph.gather([loop], np.arange(size) + k * size) for k, m in enumerate(members)}

    def _fold(self, members: list[Array], link: int, kept: set[Array]) -> dict[Array, Array]:
        graph, counter, last = self._graph, Counter(len(members)), members[-1]
        start = members[0].inputs[link]
        inputs = [self._overlaid([m.inputs[1 - link] for m in members], counter, kept)]
        inputs.insert(link, graph.add("carried", [start], counter, last.size, last.kind))
        step = graph.like(last, inputs, last.detail)
        return {last: graph.add("fold", [start, step], counter, last.size, last.kind)}

    def _overlaid(self, members: list[Array], counter: Counter, kept: set[Array]) -> Array:
        """The array that is each of these in turn."""
        graph, made, pending = self._graph, dict[tuple[Array, ...], Array](), [tuple(members)]
        while pending:
            first = (turns := pending[-1])[0]
            if turns in made:
                pending.pop()
            elif len(set(turns)) == 1:
                made[turns] = first
            elif first.operation == "load":
                offset = in_turns(counter, [x.detail.offset for x in turns])
                made[turns] = graph.like(first, (), Load(first.detail.slot, offset))
            elif not first.inputs or (kept.issuperset(turns) and first.operation != "gather"):
                stacked = graph.gather(turns, np.arange(first.size * len(turns)))
                row = Gather(
                    np.arange(first.size), in_turns(counter, [*range(0, stacked.size, first.size)])
                )
                made[turns] = graph.add("gather", [stacked], row, first.size, first.kind)
            elif missing := [
                c for c in zip(*(x.inputs for x in turns), strict=True) if c not in made
            ]:
                pending += missing
            else:
                inputs, detail = (
                    [made[c] for c in zip(*(x.inputs for x in turns), strict=True)],
                    first.detail,
                )
                if first.operation == "gather":
                    bases = [x.detail.base + _lowest(x) for x in turns]
                    base, places = in_turns(counter, bases), detail.places - _lowest(first)
                    detail = (
                        Gather(places + base) if isinstance(base, int) else Gather(places, base)
                    )
                made[turns] = graph.like(first, inputs, detail)
        return made[tuple(members)]


def _lowest(gather: Array) -> int:
    return int(gather.detail.places.min()) if len(gather.inputs) == 1 and gather.size else 0


def _own_form(array: Array) -> Hashable:
    """All that must agree for arrays to share their code, beside their inputs' forms."""
    operation, detail = array.operation, array.detail
    if array.is_mixed or operation in ("map", "fold", "carried") or not array.size:
        return array
    if operation in ("load", "gather"):
        detail = detail.slot if operation == "load" else detail.places - _lowest(array)
    elif not array.inputs:
        detail = None
    return operation, key_of(detail), array.size, array.kind
