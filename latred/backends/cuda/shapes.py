"""How the fused kernel and site kernels are cut into blocks for a GPU."""

from __future__ import annotations

import math
from typing import Any

from latred.backends import abi
from latred.backends.cuda import fetching
from latred.backends.cuda.gpu import Gpu
from latred.backends.plan import Area, Launch, Pointer, Purpose
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Fused, Stage

HUGE_FOOTPRINT, _MAX_BLOCKS = 1 << 30, 1 << 30
_CACHED_THREADS = 512  # on a multiprocessor
_MERGE_BYTES = 6 << 10  # of shared memory, for a few sums
_POSTED_BYTES, _MAX_SUMS = 16 << 10, 384
_PHASED_PARTIALS_BYTES, _BUFFERS_BYTES = 256 << 20, 1 << 30
_SMALL_SHARED_BYTES = 128 << 10
_FEW_ROUNDS = 16  # of tiles, for which no more blocks are started than it takes
_SITE_BYTES_IN_FLIGHT = 224  # for one thread
_MAX_COLUMN_TOTAL_BYTES, _WIDE_STRIP = 128, 64


def fused(gpu: Gpu, work: Fused, policy: Any) -> Launch:
    first = work.stages[0]
    threads = _with_room_to_merge(first, policy.block_threads)
    if isinstance(functor := first.functor, SiteFunctor):
        return _site_algebra(gpu, work, functor, threads)
    program, items, pitches = functor.program, policy.items_per_thread, []
    if program.by_site:
        pitches = site_pitches(first)
        pitches = pitches if threads * sum(pitches) <= staging_room(gpu, first, threads) else []
        items = min(items, most_sites(first))
    # One stage may write what another only reads.
    unsafe = len(work.stages) > 1 and policy.load_modifier == "LDG"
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
    _divide(gpu, work, gpu.resident_blocks(kernel, shared), threads, tile, items)
    launch = work.launch(kernel, threads // abi.SHORT_UNIT_THREADS)
    launch.buffer_bytes = shared
    return _turning(gpu, launch, first, tile)


def _with_room_to_merge(stage: Stage, threads: int) -> int:
    """Each warp posts its sums in the 48 KiB of static shared memory, so many allow few warps."""
    count = len(stage.functor.program.reductions)
    if count > _MAX_SUMS:
        raise ValueError(
            f"a fusion may have {_MAX_SUMS} real sums on a GPU, but this has {count}. "
            "Stack their terms, and return latred.sum of that array."
        )
    most = _POSTED_BYTES // (abi.TOTAL_SUM_BYTES * count or 1)
    return min(threads, 32 * max(1, most - 1)) if count > 8 else threads


def _divide(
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
    first = work.stages[0]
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


def _turning(gpu: Gpu, launch: Launch, stage: Stage, tile: int) -> Launch:
    # An inexact Reducer's result would depend on the direction.
    layout, has_reducer = stage.packed.layout, stage.functor.program.fragments
    may_turn = not (stage.is_listed or stage.is_short or has_reducer) and layout.length > 2 * tile
    if may_turn and not stage.map.startswith("Half") and stage.footprint in _partly_cached(gpu):
        launch.turn = Pointer(layout, "mirror", (layout.length // tile - 1) * tile)
    return launch


def _site_algebra(gpu: Gpu, work: Fused, functor: SiteFunctor, threads: int) -> Launch:
    """Each warp has its own part of the shared memory, so large sites leave room for few."""
    first, program = work.stages[0], functor.program
    pitches = [
        _pitch(len(functor.held(slot)) * field.dtype.itemsize // field.parts)
        * format.startswith("Plain")
        for slot, (field, format) in enumerate(zip(first.fields, functor.formats, strict=True))
    ]
    if program.fetches:
        pitches = fetching.pitches(first, functor)
    width = min(program.summands, 2 * abi.PHASED_ROUND_TERMS if program.has_momenta else 32)
    taken = max(1, min(width // 2, abi.PHASED_TERMS))
    board = -(-width * abi.BOARD_PITCH // 4) * 32
    if program.has_momenta:  # each site has a row of complex terms, and its coordinates
        board = 32 * 16 * ((width // 2 | 1) + 1)
    room = gpu.shared_bytes - _MERGE_BYTES - (threads + 72) * len(program.reductions)
    while 32 * sum(pitches) + board > room:
        pitches[pitches.index(max(pitches))] = 0
    warp_bytes = max(
        32 * sum(pitches) + board, program.has_momenta * 64 * taken * abi.TOTAL_SUM_BYTES
    )
    threads = 32 * _warps_in_a_block(min(threads, 256) // 32, warp_bytes, room)
    if max(program.counts.values(), default=0) > abi.MAX_DEPOSITS:  # a block's counts fit 64 bits
        threads = 32
    knobs = f"{threads}, 1, 1, BlockAlgorithm::WARP_REDUCTIONS, LoadModifier::DEFAULT"
    team = math.gcd(program.turn.turns if program.turn else 1, threads // 32)
    deposits = max([32 if board else 1, *(program.counts[x] for x in program.reductions)])
    deposits = min(deposits, abi.MAX_DEPOSITS)
    draws = abi.MAX_DEPOSITS // deposits * fetching.is_queued(gpu, first, functor)
    text = f"Policy<{knobs}, {', '.join(map(str, pitches))}>"
    text = f"SitePolicy<{text}, {team}, {fetching.streamed_slots(gpu, first, functor)}ull, {draws}>"
    first.packed.geometry.slab = fetching.slab_sites(gpu, first, functor)
    kernel = gpu.load("site_algebra", work.site_definitions(text))
    shared, partial_bytes = threads // 32 * warp_bytes, functor.partial_bytes
    resident = gpu.resident_blocks(kernel, shared)
    if program.has_momenta:  # see cuda/phased_sums.h
        passes = -(-first.packed.momenta.count // (threads // -(-width // (2 * taken))))
        sums = -(-program.summands // width) * passes * threads * 2 * taken
        partial_bytes, deposits = sums * abi.PARTIAL_SUM_BYTES, 1
        resident = min(resident, max(1, _PHASED_PARTIALS_BYTES // partial_bytes))
    buffered = sum(buffer.size for buffer in program.buffers)
    block_bytes = 8 * threads * buffered * (buffered > abi.MAX_LOCAL_REALS)
    resident = min(resident, max(1, _BUFFERS_BYTES // (block_bytes or 1)))
    tile = threads // team
    _divide(gpu, work, resident, threads, tile, deposits, bool(block_bytes or draws))
    launch = work.site_launch(kernel, shared, partial_bytes)
    if block_bytes:
        launch.buffers = Area(Purpose.HANDOVER, launch.blocks * block_bytes)
    return launch if fetching.only_reads_ahead(functor) else _turning(gpu, launch, first, tile)


def _warps_in_a_block(wanted: int, warp_bytes: int, room: int) -> int:
    """Where a block would be alone in a small shared memory, two smaller ones hold more warps."""
    alone = min(wanted, room // max(warp_bytes, 1))
    paired = (room - _MERGE_BYTES) // 2 // max(warp_bytes, 1)
    return paired if paired < alone < 2 * paired and room < _SMALL_SHARED_BYTES else alone


def _partly_cached(gpu: Gpu) -> range:
    """Smaller fields stay in the second-level cache anyway, and of larger ones it holds little."""
    return range(gpu.cache_bytes * 4 // 5, gpu.cache_bytes * 61)


def turn_if_cached(gpu: Gpu, launch: Launch, structure: Any, footprint: int) -> Launch:
    if footprint in _partly_cached(gpu):
        launch.turn = Pointer(structure, "backwards", 1)
    return launch


def site_pitches(stage: Stage) -> list[int]:
    """The bytes of each slot's site in shared memory, or 0 if its threads read it directly."""
    pitches = []
    for field, format in zip(stage.fields, stage.functor.formats, strict=True):
        size = stage.functor.site_elements * field.dtype.itemsize
        pitches.append(_pitch(size) * (format.startswith("Plain") and stage.map == "Contiguous"))
    return pitches if any(pitches) else []


def _pitch(site_bytes: int) -> int:
    access = math.gcd(site_bytes, 32)  # a copy that splits a sector of 32 bytes fetches it twice
    return (site_bytes // access | 1) * access * (site_bytes > 16)  # odd, to spread over the banks


def staging_room(gpu: Gpu, stage: Stage, threads: int) -> int:
    """The shared memory that the merges leave."""
    return gpu.shared_bytes - threads * 32 - (threads // 32 + 2) * stage.functor.total_bytes * 2


def most_sites(stage: Stage) -> int:
    """How many sites a thread may load at once."""
    if not all(field.is_fixed and field.site_elements <= 48 for field in stage.fields):
        return 1
    site_bytes = sum(field.site_reals * field.array.itemsize + 4 for field in stage.fields)
    most = 2 if stage.functor.site_elements >= 12 else 8  # which the registers hold once decoded
    return max(1, min(most, _SITE_BYTES_IN_FLIGHT // site_bytes))


def has_many_mixed_fields(stage: Stage) -> bool:
    """A thread then holds several decoded sites, and its registers decide how many warps fit."""
    fixed = sum(field.is_fixed for field in stage.fields)
    return 3 <= fixed < len(stage.fields) and not isinstance(stage.functor, SiteFunctor)


def is_in_strips(stage: Stage) -> bool:
    columns = stage.map == "Columns" and not (stage.is_listed or stage.is_short)
    return columns and stage.functor.total_bytes <= _MAX_COLUMN_TOTAL_BYTES


def _in_strips(gpu: Gpu, work: Fused, knobs: str, threads: int, items: int) -> Launch:
    functor, packed = work.stages[0].functor, work.stages[0].packed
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
    return turn_if_cached(gpu, launch, arg.geometry, traffic)


def halo_moves(gpu: Gpu, arg: Any) -> Launch:
    words = max(m.site_count * m.run_count * m.run_bytes // (m.word_bytes or 1) for m in arg.moves)
    blocks = min(-(-words // abi.HALO_THREADS), 4 * gpu.multiprocessors)
    return Launch(gpu.load("halo", "using Kernel = HaloKernel;"), arg, arg.count * blocks)
