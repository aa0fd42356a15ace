"""The policies that serve until a kernel is tuned. The figures behind them are from an H100."""

from __future__ import annotations

from typing import NamedTuple

from latred.tuning.policy import AnyPolicy, CpuPolicy, Policy


class Workload(NamedTuple):
    """What the choice of a policy depends on. Sizes are those of one element."""

    on_gpu: bool
    elements: int
    narrowest_bytes: int
    loaded_bytes: int
    reductions: int
    by_site: bool


def default_policy(workload: Workload) -> AnyPolicy:
    if not workload.on_gpu:
        return CpuPolicy()
    if workload.by_site:
        return Policy(128, 1, 1)
    vector = min(16 // workload.narrowest_bytes, 8)
    loaded = max(workload.loaded_bytes * vector, 16)
    packs = 4 if loaded <= 32 else 2
    return Policy(256, min(packs * vector, 16), vector)
