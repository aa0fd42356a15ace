"""In which pass each thing is done: a sum, a store to a field, or the keeping of a value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from dataclasses import field as member
from typing import NamedTuple

from latred.compiler.passes.flow import Flow, Held
from latred.compiler.passes.parities import each_of
from latred.compiler.passes.values import Original, Value
from latred.compiler.trace.steps import Shift

Cell = tuple[int, int]  # a field's memory, and a parity

# Of the fields and numbers that the tasks of one kernel may gather. Those of an interlude may be
# strided, and then take more room in its argument.
_MOST_IN_A_SWEEP, _MOST_IN_AN_INTERLUDE = 48, 24


class Reading(NamedTuple):
    """The parities of a value that are loaded at the site itself, and from other sites."""

    here: int = 0
    elsewhere: int = 0


@dataclass(eq=False)
class Task:
    """It stores its value in a `field` for good, or delivers it as a `result`, or else keeps it."""

    value: Value
    parities: int  # none if it works on numbers alone
    field: int | None = None
    result: int | None = None
    reads: dict[Value, Reading] = member(default_factory=dict)
    place: tuple[int, int] = (0, 0)  # a sweep, or with more than 0, an interlude after that

    @property
    def keeps(self) -> bool:
        return self.field is None and self.result is None

    def last_load(self, value: Value, parity: int) -> int:
        """The first sweep that may store over that value, or −1 if this loads none of it."""
        here, elsewhere = self.reads[value]
        return self.place[0] + 1 if elsewhere & parity else self.place[0] if here & parity else -1


def cells_of(held: Held) -> list[Cell]:
    return [(held.memory, parity) for parity in each_of(held.parities)]


class Placing:
    """Each task goes into the first pass that can take it, unless a later one loads its inputs."""

    def __init__(
        self, flow: Flow, fields: Sequence[Held], kept: Iterable[Value], stores: Sequence[Task]
    ) -> None:
        self._flow, self._fields = flow, fields
        self.passes: dict[tuple[int, int], list[Task]] = {}
        self.makers = {x: Task(x, x.parities * (x.varies or x.is_sum)) for x in kept}
        self.stores = list(stores)
        tasks = sorted([*self.makers.values(), *stores], key=lambda task: task.value.number)
        for task in tasks:
            task.reads = self._reads_of(task)
            self._put(task)
        self._move_to_their_inputs(tasks)
        for task in stores:
            self._wait_for_loads(task, ignored=stores[stores.index(task) :])
        for task in stores:
            self._go_through_memory(task)

    @property
    def tasks(self) -> list[Task]:
        return [task for tasks in self.passes.values() for task in tasks]

    @property
    def last_place(self) -> tuple[int, int]:
        return max((place for place, tasks in self.passes.items() if tasks), default=(0, 0))

    def _reads_of(self, task: Task) -> dict[Value, Reading]:
        found, start = dict[Value, Reading](), (task.value, task.parities, False)
        seen, pending = {start}, [start]
        while pending:
            value, parities, is_moved = state = pending.pop()
            if value.is_original or (value in self.makers and not (task.keeps and state is start)):
                here, elsewhere = found.get(value, Reading())
                moved = parities * is_moved
                found[value] = Reading(here | parities & ~moved, elsewhere | moved)
                continue
            is_moved |= isinstance(value.op, Shift)
            states = {(*x, is_moved) for x in self._flow.inputs_on(value, parities)} - seen
            seen |= states
            pending += states
        return found

    def _first_place(self, task: Task) -> tuple[int, int]:
        first = 0, int(not task.parities)
        for value, reading in task.reads.items():
            if maker := self.makers.get(value):
                sweep, interlude = maker.place
                is_at_hand = value.varies and not reading.elsewhere
                after = (sweep + (not is_at_hand), 0)
                first = max(first, after if task.parities else (sweep, max(interlude, 1)))
        return first

    def _put(self, task: Task, earliest: tuple[int, int] = (0, 0)) -> None:
        sweep, interlude = max(earliest, self._first_place(task))
        while not self._has_room((sweep, interlude), task):
            sweep, interlude = (sweep + 1, 0) if task.parities else (sweep, interlude + 1)
        task.place = sweep, interlude
        self.passes.setdefault(task.place, []).append(task)

    def _has_room(self, place: tuple[int, int], task: Task) -> bool:
        if not (others := self.passes.get(place)):
            return True
        operands = {x for other in (*others, task) for x in (other.value, *other.reads)}
        most = _MOST_IN_A_SWEEP if task.parities else _MOST_IN_AN_INTERLUDE
        return others[0].parities == task.parities and max(len(operands), len(others)) < most

    def _move(self, task: Task, earliest: tuple[int, int]) -> None:
        self.passes[task.place].remove(task)
        self._put(task, earliest)

    def _new_loads(self, task: Task, place: tuple[int, int]) -> int:
        others = (other for other in self.passes[place] if other is not task)
        at_hand = {x for other in others for x in (other.value, *other.reads)}
        return sum(x.reals for x in task.reads if x.varies and x not in at_hand)

    def _move_to_their_inputs(self, tasks: Sequence[Task]) -> None:
        """So x += αp waits for the pass of CG that loads p anyway."""
        first_use: dict[Value, tuple[int, int]] = {}
        for task in reversed(tasks):
            if task.value.varies:
                end = first_use.get(task.value) if task.keeps else None
                later = (x for x in sorted(self.passes) if task.place < x and (not end or x < end))
                places = [task.place, *(x for x in later if self._has_room(x, task))]
                self._move(task, min(places, key=lambda place: self._new_loads(task, place)))
            for value in task.reads:
                first_use[value] = min(first_use.get(value, task.place), task.place)

    # Stores must not overtake loads

    def last_loads(self, ignored: Sequence[Task] = ()) -> dict[Cell, int]:
        """The first sweep that may store over what each cell held before the call."""
        found: dict[Cell, int] = {}
        for task in (task for task in self.tasks if task not in ignored):
            for value in task.reads:
                if isinstance(value.op, Original):
                    for cell in cells_of(self._fields[value.op.field]):
                        found[cell] = max(found.get(cell, 0), task.last_load(value, cell[1]))
        return found

    def cells_stored_by(self, task: Task) -> list[Cell]:
        return [] if task.field is None else cells_of(self._fields[task.field])

    def _first_to_store(self, task: Task, ignored: Sequence[Task] = ()) -> tuple[int, int]:
        cells, loads = set(self.cells_stored_by(task)), self.last_loads(ignored)
        earlier = self.stores[: self.stores.index(task)]
        after = (x.place[0] + 1 for x in earlier if cells.intersection(self.cells_stored_by(x)))
        return max([*(loads.get(cell, 0) for cell in cells), *after]), 0

    def _wait_for_loads(self, task: Task, ignored: Sequence[Task]) -> None:
        if task.place < (first := self._first_to_store(task, ignored)):
            self._move(task, first)

    def _go_through_memory(self, task: Task) -> None:
        """A store that still comes too soon becomes a copy, which can wait as long as need be."""
        if task.place >= (first := self._first_to_store(task)):
            return
        if task.value not in self.makers and task.field is not None:
            precision = self._fields[task.field].precision  # so that it is rounded only once
            copy = self._flow.copy_of(task.value, task.parities, precision)
            self.makers[copy] = Task(copy, task.parities, reads=task.reads, place=task.place)
            self.passes[task.place].append(self.makers[copy])
            task.value, task.reads = copy, {copy: Reading(task.parities)}
        self._move(task, first)

    def deliver(self, numbers: Sequence[Value]) -> None:
        """Add the interlude that writes the results, after all else."""
        sweep, interlude = self.last_place
        for result, value in enumerate(numbers):
            task = Task(value, 0, result=result)
            task.reads = self._reads_of(task)
            self._put(task, (sweep, interlude + 1))
