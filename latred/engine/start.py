"""`operation.start`: the same call, with its results left for later."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from latred.engine.call import caller
from latred.engine.operation import Operation, Outs, Recipe


def starter(operation: Operation) -> Callable[..., Any]:
    """An operation's `.start`."""
    start = caller(_Started(operation))
    start.__doc__ = "Make the call without waiting for the device or other ranks. Return a Pending."
    return start


class _Started(Operation):
    waits = False

    def __init__(self, plain: Operation) -> None:
        super().__init__(plain.name, plain.roles)
        self._plain, self.signature = plain, plain.signature

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        recipe = self._plain.prepare(values, outs)
        recipe.delivery.defer()
        return recipe

    def variant(self, values: list[Any]) -> Hashable:
        return self._plain.variant(values)

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        return self._plain.meets_ranks(args)
