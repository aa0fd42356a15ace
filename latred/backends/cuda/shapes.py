"""How the fused kernel on elements, and site kernels, are cut into blocks for a GPU."""

from __future__ import annotations

import math
from typing import Any

from latred.backends import abi
from latred.backends.abi import WARP_SIZE
from latred.backends.cuda.gpu import Gpu
from latred.backends.plan import Launch, Pointer
from latred.backends.segmentation import COLUMNS, CONTIGUOUS
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Fused, Task

HUGE_FOOTPRINT, _MAX_BLOCKS = 1 << 30, 1 << 30
_CACHED_THREADS = 512  # on a multiprocessor
_POSTED_BYTES, _MAX_SUMS = 16 << 10, 384
_FEW_ROUNDS = 16  # of tiles, for which no more blocks are started than it takes
_SITE_BYTES_IN_FLIGHT = 224  # for one thread
_MAX_COLUMN_TOTAL_BYTES, _WIDE_STRIP = 128, 64


def element_launch(gpu: Gpu, work: Fused, policy: Any, threads: int) -> Launch:
    first, functor = work.tasks[0], work.tasks[0].functor
    program, items, pitches = functor.program, policy.items_per_thread, []
    if program.by_site:
        pitches = site_pitches(first)
        pitches = pitches if threads * sum(pitches) <= staging_room(gpu, first, threads) else []
        items = min(items, most_sites(first))
    # One task may write what another only reads.
    unsafe = len(work.tasks) > 1 and policy.load_modifier == "LDG"
    knobs = [
        *(threads, items, math.gcd(policy.vector_load_length, items, first.run)),
        f"BlockAlgorithm::{policy.block_algorithm}",
        f"LoadModifier::{'DEFAULT' if unsafe else policy.load_modifier}",
        *pitches,
    ]
    text = ", ".join(map(str, knobs))
    if is_in_strips(first) and threads * functor.total_bytes <= gpu.shared_bytes:
        return _in_strips(gpu, work, text, threads, items)
    kernel = gpu.load("fused", work.definitions(text, first.is_listed or first.is_short))

    tile, shared = threads * items, threads * sum(pitches)
    divide(gpu, work, gpu.resident_blocks(kernel, shared), threads, tile, items)
    launch = work.launch(kernel, threads // abi.SHORT_UNIT_THREADS)
    launch.buffer_bytes = shared
    return mirrored(gpu, launch, first, tile)


def with_room_to_merge(task: Task, threads: int) -> int:
    """Each warp posts its sums in the 48 KiB of static shared memory, so many allow few warps."""
    count = len(task.functor.program.reductions)
    if count > _MAX_SUMS:
        raise ValueError(
            f"a fusion may have {_MAX_SUMS} real sums on a GPU, but this has {count}. "
            "Stack their terms, and return latred.sum of that array."
        )
    most = _POSTED_BYTES // (abi.TOTAL_SUM_BYTES * count or 1)
    return min(threads, WARP_SIZE * max(1, most - 1)) if count > 8 else threads


def divide(
    gpu: Gpu,
    work: Fused,
    resident: int,
    threads: int,
    tile: int,
    deposits: int,
    keeps_blocks: bool = False,
) -> None:
    """Share out the tiles, each of which costs a thread's sums so many deposits.

    With `keeps_blocks` there are no more than need be, as where each block costs memory.
    """
    first = work.tasks[0]
    program, layout = first.functor.program, first.packed.layout
    # Blocks that live long drift apart in memory, which slows writes; but each costs a merge.
    is_drifting = first.footprint >= HUGE_FOOTPRINT and not has_many_mixed_fields(first)
    unit_bytes = 1 << 18 if is_drifting else 1 << 20
    wanted = first.traffic // unit_bytes if program.stores else 0
    wanted = (
        0 if program.has_momenta or keeps_blocks else wanted if program.outputs else _MAX_BLOCKS
    )
    if program.outputs and first.footprint < _partly_cached(gpu).start and layout.segments == 1:
        # From the cache, a few threads load as fast as many, and leave less to merge.
        resident = min(resident, gpu.multiprocessors * max(1, _CACHED_THREADS // threads))
    tiles, most = -(-layout.length // tile), abi.MAX_DEPOSITS // deposits
    units = in_waves(resident, tiles, most, layout.segments, wanted)
    work.divide(units, tile, layout.length, units * tile)


def mirrored(gpu: Gpu, launch: Launch, task: Task, tile: int) -> Launch:
    # An inexact Reducer's result would depend on the direction.
    layout, has_reducer = task.packed.layout, task.functor.program.fragments
    may_reverse = not (task.is_listed or task.is_short or has_reducer) and layout.length > 2 * tile
    if may_reverse and not task.map.has_gaps and task.footprint in _partly_cached(gpu):
        launch.reversal = Pointer(layout, "mirror", (layout.length // tile - 1) * tile)
    return launch


def _partly_cached(gpu: Gpu) -> range:
    """Smaller fields stay in the second-level cache anyway, and of larger ones it holds little."""
    return range(gpu.cache_bytes * 4 // 5, gpu.cache_bytes * 61)


def reversible_if_cached(gpu: Gpu, launch: Launch, structure: Any, footprint: int) -> Launch:
    if footprint in _partly_cached(gpu):
        launch.reversal = Pointer(structure, "backwards", 1)
    return launch


def site_pitches(task: Task) -> list[int]:
    """The bytes of each slot's site in shared memory, or 0 if its threads read it directly."""
    pitches = []
    for field, format in zip(task.fields, task.functor.formats, strict=True):
        size = task.functor.site_elements * field.dtype.itemsize
        pitches.append(pitch(size) * (format.is_plain and task.map == CONTIGUOUS))
    return pitches if any(pitches) else []


def pitch(site_bytes: int) -> int:
    access = math.gcd(site_bytes, 32)  # a copy that splits a sector of 32 bytes fetches it twice
    return (site_bytes // access | 1) * access * (site_bytes > 16)  # odd, to spread over the banks


def staging_room(gpu: Gpu, task: Task, threads: int) -> int:
    """The shared memory that the merges leave."""
    return (
        gpu.shared_bytes - threads * 32 - (threads // WARP_SIZE + 2) * task.functor.total_bytes * 2
    )


def most_sites(task: Task) -> int:
    """How many sites a thread may load at once."""
    if not all(field.is_fixed and field.site_elements <= 48 for field in task.fields):
        return 1
    site_bytes = sum(field.site_reals * field.array.itemsize + 4 for field in task.fields)
    most = 2 if task.functor.site_elements >= 12 else 8  # which the registers hold once decoded
    return max(1, min(most, _SITE_BYTES_IN_FLIGHT // site_bytes))


def has_many_mixed_fields(task: Task) -> bool:
    """A thread then holds several decoded sites, and its registers decide how many warps fit."""
    fixed = sum(field.is_fixed for field in task.fields)
    return 3 <= fixed < len(task.fields) and not isinstance(task.functor, SiteFunctor)


def is_in_strips(task: Task) -> bool:
    columns = task.map == COLUMNS and not (task.is_listed or task.is_short)
    return columns and task.functor.total_bytes <= _MAX_COLUMN_TOTAL_BYTES


def _in_strips(gpu: Gpu, work: Fused, knobs: str, threads: int, items: int) -> Launch:
    functor, packed = work.tasks[0].functor, work.tasks[0].packed
    layout, shared = packed.layout, threads * functor.total_bytes
    kernel = gpu.load("fused", f"{functor.source}using Kernel = ColumnKernel<Policy<{knobs}>, Op>;")
    layout.strip = max(
        1, layout.segments if layout.segments <= threads else min(threads, _WIDE_STRIP)
    )
    strips, tile = -(-layout.segments // layout.strip), threads // layout.strip * items
    tiles, most = -(-layout.length // tile), abi.MAX_DEPOSITS // items
    units = in_waves(gpu.resident_blocks(kernel, shared), tiles, most, strips)
    work.divide(units, tile, layout.length, units * tile)
    partials = units * layout.segments * functor.partial_bytes * (units > 1)
    return Launch(
        kernel, packed, units * strips, 0, shared, packed.completion, partials, 1 + strips
    )


def in_waves(resident: int, tiles: int, most: int, segments: int = 1, wanted: int = 0) -> int:
    """The units of a segment, each of up to `most` tiles, for about `wanted` units in all.

    They come in whole waves of blocks: a part-filled last one would leave the memory idle.
    """
    needed = -(-tiles // most)
    waves = max(1, wanted // resident, -(-needed * segments // resident))
    units = max(1, min(tiles, max(needed, waves * resident // max(segments, 1))))
    rounds = max(1, -(-tiles // units))
    return max(1, -(-tiles // rounds)) if waves == 1 and rounds <= _FEW_ROUNDS else units


def site_kernel(gpu: Gpu, definitions: str, arg: Any, traffic: int) -> Launch:
    blocks = -(-arg.geometry.sites * arg.members // abi.SITE_KERNEL_THREADS)
    launch = Launch(gpu.load("site_kernel", definitions), arg, blocks)
    return reversible_if_cached(gpu, launch, arg.geometry, traffic)


def halo_moves(gpu: Gpu, arg: Any) -> Launch:
    words = max(m.site_count * m.run_count * m.run_bytes // (m.word_bytes or 1) for m in arg.moves)
    blocks = min(-(-words // abi.HALO_THREADS), 4 * gpu.multiprocessors)
    return Launch(gpu.load("halo", "using Kernel = HaloKernel;"), arg, arg.count * blocks)
