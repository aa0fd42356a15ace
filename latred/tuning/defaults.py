"""The policies that serve until a kernel is tuned. They come from an H100, Xeons and EPYCs."""

from __future__ import annotations

from typing import NamedTuple

from latred.tuning.policy import AnyPolicy, CpuPolicy, LoadModifier, Policy

_SMALL_FIELD, _CACHED_FIELD = 4 << 20, 32 << 20
# Fields that just overflow the second-level cache evict each other in turn, unless loads stream.
_JUST_OVERFLOWING = range(32 << 20, 88 << 20)
_ZEN_5 = "family 26"


class Workload(NamedTuple):
    """What the choice of a policy depends on. Sizes, but for the footprint, are one element's."""

    on_gpu: bool
    processor: str
    elements: int
    footprint: int
    narrowest_bytes: int
    loaded_bytes: int
    sums: int
    writes: bool
    by_site: bool
    short_segments: bool


def default_policy(workload: Workload) -> AnyPolicy:
    if not workload.on_gpu:
        return _on_amd(workload) if "AMD" in workload.processor else CpuPolicy()
    streams = workload.writes and workload.footprint in _JUST_OVERFLOWING
    modifier = LoadModifier.CS if streams else LoadModifier.DEFAULT
    if workload.by_site:
        return Policy(256, 1, 1, load_modifier=modifier)

    # A pack is one 16-byte load from the narrowest field; a thread's packs must fit its registers.
    vector = min(16 // workload.narrowest_bytes, 8)
    pack_bytes, field_bytes = workload.loaded_bytes * vector, workload.elements * 16 // vector
    most = 8 if pack_bytes <= 32 else 4 if pack_bytes <= 64 else 2 if pack_bytes <= 128 else 1
    if workload.short_segments:
        threads, packs = 64, 4
    elif not workload.sums or field_bytes < _SMALL_FIELD:
        threads, packs = 256, 2 if workload.writes else 4  # many blocks, to fill the GPU
    elif workload.writes:
        threads, packs = 512, 4 if streams else 2 if field_bytes < _CACHED_FIELD else 8
    elif pack_bytes <= 32:
        threads, packs = 256 if pack_bytes > 16 and workload.sums <= 2 else 512, 4
    else:
        threads, packs = 512, 2
    items = min(min(packs, most) * vector, 16 if vector <= 2 else 8)
    return Policy(threads, items, vector, load_modifier=modifier)


def _on_amd(workload: Workload) -> CpuPolicy:
    if _ZEN_5 in workload.processor and not workload.by_site:
        return CpuPolicy(tile=32, prefetch_bytes=4096)
    # Zen 4's own prefetcher does best left alone on several plain fields, and lags on the rest.
    if workload.loaded_bytes > workload.narrowest_bytes and not workload.by_site:
        return CpuPolicy(prefetch_bytes=0)
    return CpuPolicy(prefetch_bytes=4096, prefetch_level=2)
