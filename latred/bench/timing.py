"""Timing calls side by side, each from the Python call until its result is there."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from latred import settings
from latred.bench.cases import Case
from latred.bench.peers import Call
from latred.storage import devices

_ROUNDS = 5
_SAMPLE_SECONDS = 1e-4
_COPIES_A_WAIT = 8
_REST_SECONDS, _MOST_RESTS = 0.02, 25


@dataclass
class Timing:
    """The median time of latred and of each peer's best form, and a copy's for as many bytes."""

    bytes: int
    seconds: dict[str, float]
    copy_seconds: float

    @property
    def share_of_copy(self) -> float:
        return self.copy_seconds / self.seconds["latred"]


def measure(case: Case, seconds: float, only: str | None = None) -> Timing:
    """Spend about so many seconds on each form."""
    device, forms = case.setting.device, case.forms(only)
    medians = side_by_side(forms, device, seconds)
    return Timing(case.bytes, medians, case.bytes / _copy_rate(device, case.bytes, seconds))


def completed(call: Call, device: str) -> Call:
    """Warm the call up, and return it with a wait for the GPU unless it has one of its own."""
    result = call()
    if device == "cpu" or isinstance(result, int | float | complex | tuple | list | np.ndarray):
        return call
    wait = devices.library(device).cuda.runtime.deviceSynchronize
    wait()
    return lambda: (call(), wait())


def fastest(forms: list[Call], device: str) -> Call:
    ready = [completed(form, device) for form in forms]
    return min(ready, key=lambda call: min(timeit.repeat(call, number=1, repeat=5)))


def side_by_side(forms: dict[str, list[Call]], device: str, seconds: float) -> dict[str, float]:
    """Each name's median time, with as many threads as latred has."""
    with threadpool_limits(settings.threads()):  # here, since it binds only what is loaded by now
        return _in_turns(forms, device, seconds)


def _in_turns(forms: dict[str, list[Call]], device: str, seconds: float) -> dict[str, float]:
    """The forms take turns, so that a change in the machine's speed meets them all."""
    entrants = []
    together = 1 if device == "cpu" else 2  # every other launch may run backwards, at another speed
    for name, ways in forms.items():
        _let_threads_rest(device)
        timers = [timeit.Timer(completed(way, device)) for way in ways]
        guesses = [min(timer.repeat(2, 1)) for timer in timers]
        entrants += [
            (name, timer, together * (1 + int(_SAMPLE_SECONDS / together / guess)), list[float]())
            for timer, guess in zip(timers, guesses, strict=True)
            if guess < 2 * min(guesses) + _SAMPLE_SECONDS
        ]
    for _ in range(_ROUNDS):
        for _, timer, calls, samples in entrants:
            _let_threads_rest(device)
            deadline = time.perf_counter() + seconds / _ROUNDS
            samples.append(timer.timeit(calls) / calls)
            while time.perf_counter() < deadline:
                samples.append(timer.timeit(calls) / calls)
    return {
        name: min(statistics.median(samples) for who, _, _, samples in entrants if who == name)
        for name in forms
    }


def _let_threads_rest(device: str) -> None:
    """A library's threads spin for a while after a call, on cores that the next one needs."""
    for _ in range(_MOST_RESTS if device == "cpu" and settings.threads() > 1 else 0):
        before = time.process_time()
        time.sleep(_REST_SECONDS)
        if time.process_time() - before < _REST_SECONDS / 4:
            return


def _copy_rate(device: str, traffic: int, seconds: float) -> float:
    """The bytes a second that back-to-back copies read and write, with up to 1 GB in each."""
    return _measured_copy_rate(device, min(traffic // 2, 1 << 30), settings.threads(), seconds)


@cache
def _measured_copy_rate(device: str, size: int, threads: int, seconds: float) -> float:
    xp = devices.library(device)
    source = xp.random.default_rng(0).random(-(-size // 8))
    target = xp.empty_like(source)
    pieces = [np.array_split(array, threads) for array in (target, source)]
    with ThreadPoolExecutor(threads) as pool:
        ways: list[Callable[[], object]]
        if device == "cpu":
            ways = [partial(np.copyto, target, source), lambda: list(pool.map(np.copyto, *pieces))]
        else:
            ways = [partial(target.data.copy_from_device_async, source.data, source.nbytes)]
        copies = 1 if device == "cpu" else _COPIES_A_WAIT
        repeated: list[Call] = [partial(_repeat, way, copies) for way in ways]
        median = side_by_side({"copy": repeated}, device, seconds)["copy"]
    return float(2 * source.nbytes * copies / median)


def _repeat(call: Call, times: int) -> None:
    for _ in range(times):
        call()
