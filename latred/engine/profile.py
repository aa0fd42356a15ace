"""`latred.profile()`: calls, time and bandwidth for each operation."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from latred.backends import backend
from latred.sealed import Sealed
from latred.workspace import context, scope


class Account(NamedTuple):
    """What each run of a prepared call adds to its tally."""

    name: str
    bytes: int
    passes: int
    waits: int


@dataclass
class Tally(Sealed):
    """One operation's totals in a Profile.

    Attributes
    ----------
    calls, seconds, bytes
        The number of its calls, their time, and the bytes that they read and wrote.
    passes : int
        How often they went over the fields.
    waits : int
        How often the host needed a sum.

    Examples
    --------
    >>> latred.Tally(seconds=0.5, bytes=10**9).gigabytes_per_second
    2.0
    """

    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0
    passes: int = field(default=0, compare=False)  # which older pickles lack
    waits: int = field(default=0, compare=False)

    _settable = ("calls", "seconds", "bytes", "passes", "waits")

    @property
    def gigabytes_per_second(self) -> float:
        """The bandwidth that the calls reached."""
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


class Profile(dict[str, Tally]):
    """Maps each operation's name to its Tally, and prints as a table.

    Examples
    --------
    >>> with latred.profile() as profile:
    ...     blas.zero(np.ones(3))
    >>> list(profile)
    ['zero']
    """

    __slots__ = ("__weakref__",)

    def _add(self, account: Account, seconds: float) -> None:
        tally = self.setdefault(account.name, Tally())
        tally.calls += 1
        tally.seconds += seconds
        tally.bytes += account.bytes
        tally.passes += account.passes
        tally.waits += account.waits

    def __str__(self) -> str:
        from tabulate import tabulate

        slowest_first = sorted(self.items(), key=lambda item: -item[1].seconds)
        rows = [
            (name, t.calls, t.passes, t.waits, 1e3 * t.seconds, t.gigabytes_per_second)
            for name, t in slowest_first
        ]
        heads = "operation", "calls", "passes", "waits", "time/ms", "GB/s"
        return tabulate(rows, heads, floatfmt=".3f")


@contextmanager
def profile() -> Iterator[Profile]:
    """Time this thread's operations. Each waits for the GPU, so that its time is its own.

    Checking and compiling are left out, and so are calls that a CUDA graph captures.

    Yields
    ------
    Profile
        It fills as the `with` block runs.

    Examples
    --------
    >>> with latred.profile() as profile:
    ...     total = blas.norm2(np.ones(100))
    >>> profile["norm2"].calls, profile["norm2"].bytes
    (1, 800)
    """
    tallies = Profile()
    with scope(observers=(*context.observers, tallies._add)):
        yield tallies


def observed(run: Callable[..., Any], device: str, account: Account) -> Callable[..., Any]:
    """Return a prepared call, timed if a profile is being taken."""
    observers, runner = context.observers, backend(device)
    if not observers:
        return run

    def timed(*args: Any) -> Any:
        if runner.is_capturing():
            return run(*args)
        runner.synchronize()
        start = time.perf_counter()
        result = run(*args)
        runner.synchronize()
        seconds = time.perf_counter() - start
        for observe in observers:
            observe(account, seconds)
        return result

    return timed
