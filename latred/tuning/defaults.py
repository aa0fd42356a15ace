"""The policies that serve until a kernel is tuned. The figures behind them are from an H100."""

from __future__ import annotations

from typing import NamedTuple

from latred.tuning.policy import AnyPolicy, CpuPolicy, Policy

_SMALL_FIELD, _CACHED_FIELD = 4 << 20, 32 << 20


class Workload(NamedTuple):
    """What the choice of a policy depends on. Sizes are those of one element."""

    on_gpu: bool
    elements: int
    narrowest_bytes: int
    loaded_bytes: int
    reduces: bool
    writes: bool
    by_site: bool
    short_segments: bool


def default_policy(workload: Workload) -> AnyPolicy:
    if not workload.on_gpu:
        return CpuPolicy()
    if workload.by_site:
        return Policy(256, 1, 1)

    # A pack is one 16-byte load from the narrowest field; a thread's packs must fit its registers.
    vector = min(16 // workload.narrowest_bytes, 8)
    pack_bytes, field_bytes = workload.loaded_bytes * vector, workload.elements * 16 // vector
    most = 8 if pack_bytes <= 32 else 4 if pack_bytes <= 64 else 2 if pack_bytes <= 128 else 1
    if workload.short_segments:
        threads, packs = 64, 4
    elif not workload.reduces or field_bytes < _SMALL_FIELD:
        threads, packs = 256, 2 if workload.writes else 4  # many blocks, to fill the GPU
    elif workload.writes:
        threads, packs = 512, 2 if field_bytes < _CACHED_FIELD else 8
    else:
        threads, packs = 512, 4 if pack_bytes <= 32 else 2
    return Policy(threads, min(min(packs, most) * vector, 16 if vector <= 2 else 8), vector)
