"""Rolling up what repeats: expressions that differ only in what they load become one loop.

Such expressions have one *form*. They are laid over each other, and wherever they differ, the
loop's counter chooses. Each is still computed as it was written, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import (
    Array,
    ArrayOp,
    Carried,
    Contract,
    Fold,
    Gather,
    Load,
    Map,
    cost_of,
    in_order,
    use_counts,
    weights_of,
)
from latred.compiler.positions import Counter, by_iteration

_SHORT_ENOUGH = 1600  # operations, which compile at once and run a little faster without loops
_LEAST_SAVING, _MAX_LOOPS = 400, 64
_MAX_VISITS = 200_000  # to arrays in one search, each of whose tries visits them all
_WORTH_KEEPING = 100  # operations, for a value that is needed outside a loop too


class _Repeat(NamedTuple):
    """Arrays of one form. In a chain, each takes the one before as input `link`."""

    members: list[Array]
    link: int | None = None


def rolled(graph: Graph, roots: list[Array], most_carried: int) -> list[Array]:
    """The same values, with loops from the outermost inward. A fold carries so many elements."""
    for _ in range(_MAX_LOOPS):
        if cost_of(roots) <= _SHORT_ENOUGH:
            break
        if not (new := _Search(graph, roots, most_carried).first_loop()):
            break
        for array in in_order(roots):
            if array not in new:
                new[array] = _rebuilt(graph, array, [new[x] for x in array.inputs])
        roots = [new[root] for root in roots]
    return roots


def as_one_loop(graph: Graph, members: list[Array]) -> Array | None:
    """A map with these as its iterations, however little that saves, if they have one form."""
    return _Search(graph, members, 0).over_roots()


def _rebuilt(graph: Graph, array: Array, inputs: list[Array]) -> Array:
    """A gather that merely lists a loop's iterations becomes that loop, and needs no buffer."""
    if len(inputs) > 1 and (places := array.fixed_places) is not None:
        return graph.gather(inputs, places)
    return graph.like(array, array.op, inputs)


class _Search:
    def __init__(self, graph: Graph, roots: list[Array], most_carried: int) -> None:
        self._graph, self._roots, self._arrays = graph, roots, in_order(roots)
        self._small = [x for x in self._arrays if x.size <= most_carried]
        self._uses, self._weights = use_counts(roots), weights_of(self._arrays)
        self._forms: dict[Array, int] = {}
        numbers: dict[Hashable, int] = {}
        for array in self._arrays:
            form = _own_form(array), *(self._forms[x] for x in array.inputs)
            self._forms[array] = numbers.setdefault(form, len(numbers))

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

    def over_roots(self) -> Array | None:
        is_alike = len({self._forms[x] for x in self._roots}) == 1
        return self._loop_over(self._roots, set()) if is_alike else None

    def _weight(self, repeat: _Repeat) -> int:
        last, link = repeat.members[-1], repeat.link
        if link is None:
            return self._weights[last]
        return 1 + last.cost + self._weights[last.inputs[1 - link]]

    def _chains(self) -> Iterator[_Repeat]:
        for link in (0, 1):
            chains: dict[Array, list[Array]] = {}  # by their last members
            for array in (x for x in self._small if _may_link(x, link)):
                before = array.inputs[link]
                goes_on = before in chains and self._uses[before] == 1
                goes_on = goes_on and self._step(before, link) == self._step(array, link)
                chains[array] = chains.pop(before) if goes_on else []
                chains[array].append(array)
            for members in chains.values():
                if members[0].op is op.ADD and link == 0:
                    members = self._with_first_term(members)
                yield from [_Repeat(members, link)] * (len(members) > 1)

    def _step(self, array: Array, link: int) -> Hashable:
        other = array.inputs[1 - link]
        return _own_form(array), self._forms[other], other.counters, array.counters

    def _with_first_term(self, sums: list[Array]) -> list[Array]:
        """A sum may as well start from −0, or have that added to what it starts from."""
        graph, first, term = self._graph, sums[0].inputs[0], sums[0].inputs[1]
        zero = graph.constants(np.full(term.size, (-0.0, complex(-0.0, -0.0))[term.parts - 1]))
        start = graph.elementwise(op.AS_ELEMENT, [zero])
        if first.op is op.ADD and self._uses[first] == 1 and first.inputs[0].size == 1:
            start, first = graph.elementwise(op.ADD, [first.inputs[0], start]), first.inputs[1]
        form = self._forms[term], term.counters, term.kind, term.size
        if form != (self._forms[first], first.counters, start.kind, sums[0].size):
            return sums
        return [graph.like(sums[0], op.ADD, [start, first]), *sums]

    def _needed_elsewhere(self, members: list[Array], link: int | None) -> set[Array]:
        """The costly arrays that are needed beside the members, and so stay outside their loop."""
        roots = self._roots + ([] if link is None else [members[0].inputs[link]])
        outside = in_order(roots, set(members).__contains__)
        return {x for x in outside if self._weights.get(x, 0) >= _WORTH_KEEPING}

    def _loop_over(self, members: list[Array], kept: set[Array]) -> Array:
        body = self._overlaid(members, counter := Counter(len(members)), kept)
        return self._graph.add(Map(counter), [body], counter.length * body.size, body.kind)

    def _map(self, members: list[Array], kept: set[Array]) -> dict[Array, Array]:
        graph, loop, size = self._graph, self._loop_over(members, kept), members[0].size
        return {m: graph.gather([loop], np.arange(size) + k * size) for k, m in enumerate(members)}

    def _fold(self, members: list[Array], link: int, kept: set[Array]) -> dict[Array, Array]:
        graph, counter, last = self._graph, Counter(len(members)), members[-1]
        start = members[0].inputs[link]
        inputs = [self._overlaid([m.inputs[1 - link] for m in members], counter, kept)]
        inputs.insert(link, graph.add(Carried(counter), [start], last.size, last.kind))
        step = graph.like(last, last.op, inputs)
        return {last: graph.add(Fold(counter), [start, step], last.size, last.kind)}

    def _overlaid(self, members: list[Array], counter: Counter, kept: set[Array]) -> Array:
        """The array that is another of these in each iteration."""
        graph, made, pending = self._graph, dict[tuple[Array, ...], Array](), [tuple(members)]
        while pending:
            first = (twins := pending[-1])[0]
            columns = list(zip(*(x.inputs for x in twins), strict=True))
            is_kept = kept.issuperset(twins) and not isinstance(first.op, Gather)
            if twins in made:
                pending.pop()
            elif len(set(twins)) == 1:
                made[twins] = first
            elif not isinstance(first.op, Load) and (is_kept or not first.inputs):
                stacked = graph.gather(twins, np.arange(first.size * len(twins)))
                base = by_iteration(counter, [*range(0, stacked.size, first.size)])
                row = Gather(np.arange(first.size), base)
                made[twins] = graph.add(row, [stacked], first.size, first.kind)
            elif missing := [column for column in columns if column not in made]:
                pending += missing
            else:
                inputs = [made[column] for column in columns]
                made[twins] = graph.like(first, _overlaid_op(twins, counter), inputs)
        return made[tuple(members)]


def _may_link(array: Array, link: int) -> bool:
    if not (array.is_elementwise or isinstance(array.op, Contract)) or len(array.inputs) != 2:
        return False
    before = array.inputs[link]
    is_alike = (before.size, before.kind) == (array.size, array.kind)
    return is_alike and not array.is_mixed


def _overlaid_op(twins: Sequence[Array], counter: Counter) -> ArrayOp:
    """Arrays of one form differ in the offset of a load, or in where a gather starts."""
    match first := twins[0].op:
        case Load(slot):
            offsets = [x.op.offset for x in twins if isinstance(x.op, Load)]
            return Load(slot, by_iteration(counter, offsets))
        case Gather():
            bases = [x.op.base + _lowest(x, x.op) for x in twins if isinstance(x.op, Gather)]
            base, places = by_iteration(counter, bases), first.places - _lowest(twins[0], first)
            return Gather(places + base) if isinstance(base, int) else Gather(places, base)
    return first


def _lowest(array: Array, gather: Gather) -> int:
    return int(gather.places.min()) if len(array.inputs) == 1 and array.size else 0


def _own_form(array: Array) -> Hashable:
    """All that must agree for arrays to share their code, beside their inputs' forms."""
    own = array.op
    if array.is_mixed or isinstance(own, Map | Fold | Carried) or not array.size:
        return array
    if isinstance(own, Load):
        own = Load(own.slot, 0)
    elif isinstance(own, Gather):
        own = Gather(own.places - _lowest(array, own))
    elif not array.inputs:
        return type(own).__name__, array.size, array.kind
    return own, array.size, array.kind
