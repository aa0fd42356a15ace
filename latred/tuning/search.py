"""The search for the fastest policy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

from latred.tuning.policy import AnyPolicy
from latred.workspace import scope

# A smaller gain may be noise.
_MIN_GAIN = 0.01


def enabled() -> AbstractContextManager[None]:
    """Tune, in this thread, what is not yet in the cache, as LATRED_TUNE=1 does.

    Examples
    --------
    >>> with tuning.enabled():
    ...     blas.norm2(np.ones(1000))
    1000.0
    """
    return scope(tune=True)


def search(
    start: AnyPolicy, knobs: Iterable[tuple[str, Any]], seconds: Callable[[Any], float]
) -> AnyPolicy:
    """Improve one knob at a time. Each candidate costs a compilation, so there is one round."""
    timed = cache(seconds)
    best = start
    for knob, values in knobs:
        rival = min((replace(best, **{knob: value}) for value in values), key=timed)
        # The fastest of several is also the luckiest, so both are timed afresh.
        if rival != best and seconds(rival) < (1 - _MIN_GAIN) * min(timed(best), seconds(best)):
            best = rival
    return best
