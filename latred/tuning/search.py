"""The search for the fastest policy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

from latred import settings
from latred.tuning.policy import AnyPolicy, BlockAlgorithm, CpuPolicy, LoadModifier, Policy

# A smaller gain may be noise.
_MIN_GAIN = 0.01


def enabled() -> AbstractContextManager[None]:
    """Tune, in this thread, what is not yet in the cache, as LATRED_TUNE=1 does."""
    return settings.scope(tune=True)


def search(
    start: AnyPolicy, by_site: bool, reduces: bool, seconds: Callable[[Any], float]
) -> AnyPolicy:
    """Improve one knob at a time. Each candidate costs a compilation, so there is one round."""
    timed = cache(seconds)
    best = start
    for knob, values in _candidates(start, by_site, reduces):
        rival = min((replace(best, **{knob: value}) for value in values), key=timed)
        # The fastest of several is also the luckiest, so both are timed afresh.
        if rival != best and seconds(rival) < (1 - _MIN_GAIN) * min(timed(best), seconds(best)):
            best = rival
    return best


def _candidates(start: AnyPolicy, by_site: bool, reduces: bool) -> Iterator[tuple[str, Any]]:
    if not isinstance(start, Policy):
        yield from ((k, v) for k, v in CpuPolicy.VALUES.items() if k != "tile" or not by_site)
        return
    vector = start.vector_load_length
    if not by_site:
        yield "items_per_thread", [n * vector for n in (1, 2, 4, 8) if n * vector <= 32]
        yield "vector_load_length", [n for n in (vector // 2, vector, 2 * vector) if n]
    yield "block_threads", (128, 256, 512, 1024)
    yield (
        "load_modifier",
        (LoadModifier.DEFAULT, LoadModifier.CG, LoadModifier.CS, LoadModifier.LDG),
    )
    if reduces:
        yield "block_algorithm", tuple(BlockAlgorithm)
