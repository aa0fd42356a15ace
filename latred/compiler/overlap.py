"""Which stores may change which loads. Every load means the value from before the call.

A load from another site is never safe from a store, and such a call is refused. A load from the
site itself is safe if it comes first, and `check_order` makes sure that it does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latred.compiler.graph import Array
from latred.compiler.positions import Counter, Position, aligned, counters_of, values_of
from latred.compiler.site_lowering import SlotSites


class Access(NamedTuple):
    """Some reals of a site, counted from `base`. A load has the number of its `offset`."""

    slot: int
    offset: Position | None
    base: Position
    reals: range


class Repeated(NamedTuple):
    counter: Counter
    accesses: Accesses
    in_any_order: bool = False


Accesses: TypeAlias = Sequence["Access | Repeated"]  # in the order in which they run


class Overlap:
    def __init__(self, slots: Sequence[SlotSites], stored: Collection[int]) -> None:
        self._slots, self._stored = slots, frozenset(stored)

    def stores_under(self, slot: int, has_calls_parity: bool = True) -> list[int]:
        """The stored slots that share memory with some site of this one."""
        halves = self._slots[slot].halves * has_calls_parity
        return [other for other in (slot, *halves) if other in self._stored]

    def changing(self, array: Array) -> list[int]:
        """If it is a load, the slots whose stores at the same site it must come before."""
        is_own = array.operation == "load" and not np.all(values_of(array.detail.offset))
        return self.stores_under(array.detail.slot) if is_own else []

    def check_order(self, name: str, accesses: Accesses) -> None:
        for is_backwards in (False, True):
            first_stores = {k: np.full(self._slots[k].reals, np.inf) for k in self._stored}
            last_loads = {k: np.full(self._slots[k].reals, -np.inf) for k in self._stored}
            for access, start, periods in _timed(accesses, is_backwards):
                if access.offset is None:
                    np.minimum.at(first_stores[access.slot], *_times(access, start, periods))
                    continue
                for slot in self.stores_under(access.slot):
                    np.maximum.at(last_loads[slot], *_times(access, start, periods))
            if any((last_loads[k] > first_stores[k]).any() for k in self._stored):
                raise RuntimeError(
                    f"{name}: latred has put a load after a store that may change it, and will not "
                    "run that. Nothing was written. Store to a second field, and please report "
                    "this body."
                )


Periods: TypeAlias = dict[Counter, float]  # the time that each turn adds, for the loops around


def _duration(accesses: Accesses) -> int:
    return sum(
        x.counter.turns * _duration(x.accesses) if isinstance(x, Repeated) else 1 for x in accesses
    )


def _timed(accesses: Accesses, is_backwards: bool) -> Iterator[tuple[Access, float, Periods]]:
    """Each access, and its time in the first turn of each loop.

    Turns that may run in any order are safe if they are so both forwards and backwards.
    """
    now = 0
    for entry in accesses:
        if isinstance(entry, Access):
            yield entry, now, {}
        else:
            start, period = now, _duration(entry.accesses)
            if is_backwards and entry.in_any_order:
                start, period = now + (entry.counter.turns - 1) * period, -period
            for access, time, periods in _timed(entry.accesses, is_backwards):
                yield access, start + time, periods | {entry.counter: period}
        now += _duration([entry])


def _times(access: Access, start: float, periods: Periods) -> tuple[Any, Any]:
    """The reals that it touches at the site itself, and when: a store first, and a load last."""
    offset, choose = (0, min) if access.offset is None else (access.offset, max)
    named = {*counters_of(access.base), *counters_of(offset)}
    start += sum(choose(0, p * (c.turns - 1)) for c, p in periods.items() if c not in named)
    _, (offsets, bases, *turns) = aligned(offset, access.base, *(c.position for c in named))
    times = np.full(bases.shape, start) + sum(
        periods[c] * k for c, k in zip(named, turns, strict=True)
    )
    return np.add.outer(bases[offsets == 0], access.reals), times[offsets == 0][:, None]
