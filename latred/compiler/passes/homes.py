"""Where each kept value lies: in a field that the body stores it in, or else in scratch memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeAlias

from latred.compiler.operations import Operation
from latred.compiler.passes.flow import Held
from latred.compiler.passes.parities import BOTH, each_of
from latred.compiler.passes.placing import Cell, Placing, Task, cells_of
from latred.compiler.passes.values import Value, in_order
from latred.compiler.trace.steps import Einsum, Shape

Place: TypeAlias = tuple[int, int]


@dataclass(eq=False)
class Scratch:
    """A field, or with no `parities` an entry for each segment, which some passes use."""

    shape: Shape
    parts: int
    precision: str
    parities: int
    first: Place
    last: Place


class Home(NamedTuple):
    """In scratch memory, or in one of the call's fields. It may be a `row` of each site there."""

    memory: Scratch | int
    row: int | None = None


class _Stay(NamedTuple):
    """From the sweep that stores a value to the first that may store over it."""

    start: int
    end: float
    value: Value | None

    def leaves_room_for(self, other: _Stay) -> bool:
        first, second = sorted((self, other), key=lambda stay: stay.start)
        return self.value is other.value or (first.start < second.start >= first.end)


def homes_of(
    placing: Placing, fields: Sequence[Held], precision: str, in_wholes: Collection[Value]
) -> dict[Value, Home]:
    """Those `in_wholes` have one parity, but are also loaded in passes over all sites."""
    readers: dict[Value, list[Task]] = {}
    for task in placing.tasks:
        for value in task.reads:
            if value in placing.makers and placing.makers[value].place < task.place:
                readers.setdefault(value, []).append(task)

    stays = {cell: [_Stay(-1, end, None)] for cell, end in placing.last_loads().items()}
    for task in placing.stores:
        for cell in placing.cells_stored_by(task):
            stays.setdefault(cell, []).append(_Stay(task.place[0], math.inf, task.value))

    homes, homeless = dict[Value, Home](), []
    for maker in sorted(placing.makers.values(), key=lambda x: (x.place, x.value.number)):
        if (value := maker.value) in readers or value.is_sum:
            stores = (x.field for x in placing.stores if x.value is value)
            for field in (k for k in (value.stored_in, *stores) if k is not None):
                held = fields[field]
                has_whole = any(x.memory == held.memory and x.parities == BOTH for x in fields)
                suits = (held.precision, held.parities) == (precision, value.parities)
                suits &= (has_whole or value not in in_wholes) and not held.lacks_fifth
                if suits and _moves_in(maker, readers[value], cells_of(held), stays):
                    homes[value] = Home(field)
                    break
            else:
                homeless.append(maker)
    return homes | _in_scratch(placing, homeless, readers, precision, in_wholes)


def _moves_in(
    maker: Task, readers: list[Task], cells: list[Cell], stays: dict[Cell, list[_Stay]]
) -> bool:
    value, start = maker.value, maker.place[0]
    own = {c: _Stay(start, max(x.last_load(value, c[1]) for x in readers), value) for c in cells}
    if fits := all(x.leaves_room_for(own[cell]) for cell in cells for x in stays[cell]):
        for cell in cells:
            stays[cell].append(own[cell])
    return fits


def _products(placing: Placing, loaded: Collection[Value]) -> dict[Value, int]:
    """A bit for each product that a value's own pass makes for it, the earliest lowest."""
    found, bits = dict[Value, int](), (1 << k for k in itertools.count())
    for value in in_order(placing.makers):
        own = next(bits) if isinstance(value.op, Einsum) else 0
        found[value] = reduce(or_, (found[x] for x in value.inputs if x not in loaded), own)
    return found


def _in_rows(values: list[Value], products: dict[Value, int]) -> list[Value]:
    """By the first product that each has to itself, so those which share it get the same row."""
    seen = shared = 0
    for value in values:
        shared, seen = shared | (seen & products[value]), seen | products[value]
    return sorted(values, key=lambda x: (own := products[x] & ~shared) & -own)


def _last_step(value: Value) -> object:
    while value.is_view:
        (value,) = value.inputs
    return value.op if isinstance(value.op, Operation) else type(value.op)


def _in_scratch(
    placing: Placing,
    makers: list[Task],
    readers: dict[Value, list[Task]],
    usual: str,
    in_wholes: Collection[Value],
) -> dict[Value, Home]:
    """Like values of a stencil share one field, so that its loops can run over them."""
    products = _products(placing, readers)
    stencils = {x.place for x in placing.tasks if any(y.elsewhere for y in x.reads.values())}
    groups: dict[object, tuple[Scratch, list[Value]]] = {}
    for maker in sorted(makers, key=lambda x: (x.place, x.value.number)):
        value, tasks = maker.value, readers.get(maker.value, [maker])
        scratch = Scratch(
            value.shape,
            value.parts,
            value.precision or (usual if value.varies else "double"),
            BOTH if value in in_wholes else value.parities * value.varies,
            maker.place,
            max(task.place for task in tasks),
        )
        may_share = value.varies and not stencils.isdisjoint(x.place for x in (maker, *tasks))
        key = (astuple(scratch), _last_step(value)) if may_share and not value.precision else value
        groups.setdefault(key, (scratch, []))[1].append(value)

    homes, ending = dict[Value, Home](), dict[object, list[Scratch]]()
    for scratch, (value, *others) in groups.values():
        if others:
            scratch.shape = 1 + len(others), *scratch.shape
            homes |= {
                x: Home(scratch, row) for row, x in enumerate(_in_rows([value, *others], products))
            }
            continue
        *kind, first, last = astuple(scratch)
        if done := ending.get((*kind, first)):  # so that r -= αt stays where it is
            scratch = done.pop(0)
            scratch.last = last
        parities = each_of(scratch.parities)
        loads = (task.last_load(value, p) for task in readers.get(value, ()) for p in parities)
        if max(loads, default=-1) == last[0]:
            ending.setdefault((*kind, last), []).append(scratch)
        homes[value] = Home(scratch)
    return homes
