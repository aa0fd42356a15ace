"""How the fused kernel and site kernels are cut into blocks for a GPU."""

from __future__ import annotations

import math
from typing import Any

from latred.backends import abi
from latred.backends.cuda.gpu import Gpu
from latred.backends.plan import Launch
from latred.backends.work import Fused

_WRITING_UNIT_BYTES, _MAX_BLOCKS = 512 << 10, 1 << 30


def fused(gpu: Gpu, work: Fused, policy: Any) -> Launch:
    first, threads = work.stages[0], policy.block_threads
    program, layout = first.functor.program, first.packed.layout
    vector = math.gcd(policy.vector_load_length, policy.items_per_thread, first.run)
    # One stage may write what another only reads.
    unsafe = len(work.stages) > 1 and policy.load_modifier == "LDG"
    knobs = (
        f"{threads}, {policy.items_per_thread}, {vector}, "
        f"BlockAlgorithm::{policy.block_algorithm}, "
        f"LoadModifier::{'DEFAULT' if unsafe else policy.load_modifier}"
    )
    kernel = gpu.load("fused", work.definitions(knobs, first.is_listed or first.is_short))

    # Blocks that live long drift apart in memory, which slows writes; but each costs a merge.
    wanted = first.traffic // _WRITING_UNIT_BYTES if program.stores else 0
    wanted = wanted if program.reductions else _MAX_BLOCKS
    tile = threads * (1 if program.by_site else policy.items_per_thread)
    tiles, most = -(-layout.length // tile), threads * abi.MAX_DEPOSITS // tile
    units = in_waves(gpu.resident_blocks(kernel), tiles, most, layout.segments, wanted)
    work.divide(units, tile, layout.length, units * tile)
    return work.launch(kernel, threads // abi.SHORT_UNIT_THREADS)


def in_waves(resident: int, tiles: int, most: int, segments: int = 1, wanted: int = 0) -> int:
    """The units of a segment, each of up to `most` tiles, for about `wanted` units in all.

    They come in whole waves of blocks: a part-filled last one would leave the memory idle.
    """
    needed = -(-tiles // most)
    waves = max(1, wanted // resident, -(-needed * segments // resident))
    return max(1, min(tiles, max(needed, waves * resident // max(segments, 1))))


def site_kernel(gpu: Gpu, definitions: str, arg: Any, traffic: int) -> Launch:
    blocks = -(-arg.geometry.sites // abi.SITE_KERNEL_THREADS)
    return Launch(gpu.load("site_kernel", definitions), arg, blocks)
