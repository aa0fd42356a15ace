"""Which stores may change which loads. Every load means the value from before the call.

A load from another site is never safe from a store, so the two need separate passes. A load from
the site itself is safe if it comes first, and statements/check.py makes sure that it does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from latred.compiler.arrays.nodes import Array, Load
from latred.compiler.kinds import SlotSites
from latred.compiler.positions import values_of


class Overlap:
    def __init__(self, slots: Sequence[SlotSites], stored: Collection[int]) -> None:
        self._slots = slots
        self.stored_reals = {slot: slots[slot].reals for slot in stored}  # of a whole site

    def stores_under(self, slot: int, has_calls_parity: bool = True) -> list[int]:
        """The stored slots that share memory with some site of this one."""
        halves = self._slots[slot].halves * has_calls_parity
        return [other for other in (slot, *halves) if other in self.stored_reals]

    def changing(self, array: Array) -> list[int]:
        """If it is a load, the slots whose stores at the same site it must come before."""
        op = array.op
        if isinstance(op, Load) and not np.all(values_of(op.offset)):  # offset 0 is the site itself
            return self.stores_under(op.slot)
        return []
