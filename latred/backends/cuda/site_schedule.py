"""How a GPU runs a body that sees sites: the choices, and the launch that follows from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from latred.backends import abi
from latred.backends.abi import WARP_SIZE
from latred.backends.cuda import shapes
from latred.backends.cuda.gpu import Gpu
from latred.backends.formats import Layout
from latred.backends.plan import Area, Launch, Purpose
from latred.backends.site_functor import Sharing, SiteFunctor
from latred.backends.work import Fused, Task
from latred.compiler.schedule import Outline, Schedule
from latred.storage.storage import Storage

_MERGE_BYTES = 6 << 10  # of shared memory, for a few sums
_SMALL_SHARED_BYTES = 128 << 10
_PHASED_PARTIALS_BYTES, _BUFFERS_BYTES = 256 << 20, 1 << 30
_MAX_THREADS, _MAX_LISTED_READS = 256, 96
_UNCACHED, _CACHED_SLICE = 3, 0.45  # times the second-level cache
_SLAB_DEPTH = 4
_DRIFTING_SITES = 4096  # for each multiprocessor


def schedule(gpu: Gpu, fields: Sequence[Storage], outline: Outline) -> Schedule:
    """On an H100, fetching takes up to twice as long on large sites, and gains little anywhere."""
    return Schedule(fetches=not outline.may_be_staged, has_loops=outline.is_long)


@dataclass(frozen=True, kw_only=True)
class BlockSchedule:
    """How blocks go over the sites of one lattice. See `SitePolicy` in cuda/site_algebra.h."""

    threads: int
    team: int  # warps that have the same sites, and share out the body's outer loop
    pitches: tuple[int, ...]  # of a thread's parts of the shared memory
    warp_bytes: int  # of shared memory
    deposits: int  # that a tile costs a thread's sums
    draws: int  # the most tiles that a block takes from a queue, or 0
    streamed: int  # a bit for each slot whose loads should leave the cache to the others
    slab: int  # the sites of one parity that are followed through all times, or 0
    may_reverse: bool

    @property
    def tile(self) -> int:
        return self.threads // self.team

    def __str__(self) -> str:
        knobs = f"{self.threads}, 1, 1, BlockAlgorithm::WARP_REDUCTIONS, LoadModifier::DEFAULT"
        base = f"Policy<{knobs}, {', '.join(map(str, self.pitches))}>"
        return f"SitePolicy<{base}, {self.team}, {self.streamed}ull, {self.draws}>"


def site_launch(gpu: Gpu, work: Fused, functor: SiteFunctor, threads: int) -> Launch:
    first, program = work.tasks[0], functor.program
    blocks = block_schedule(gpu, first, functor, threads)
    first.packed.geometry.slab, threads = blocks.slab, blocks.threads
    kernel = gpu.load("site_algebra", work.site_definitions(str(blocks)))
    shared, partial_bytes = threads // WARP_SIZE * blocks.warp_bytes, functor.partial_bytes
    resident = gpu.resident_blocks(kernel, shared)
    if program.has_momenta:  # see cuda/phased_sums.h
        width, taken = _summed_at_once(functor)
        rounds = -(-first.packed.momenta.count // (threads // -(-width // (2 * taken))))
        sums = -(-program.summands // width) * rounds * threads * 2 * taken
        partial_bytes = sums * abi.PARTIAL_SUM_BYTES
        resident = min(resident, max(1, _PHASED_PARTIALS_BYTES // partial_bytes))
    buffered = program.buffered_reals
    block_bytes = 8 * threads * buffered * (buffered > abi.MAX_LOCAL_REALS)
    resident = min(resident, max(1, _BUFFERS_BYTES // (block_bytes or 1)))
    keeps_blocks = bool(block_bytes or blocks.draws)
    shapes.divide(gpu, work, resident, threads, blocks.tile, blocks.deposits, keeps_blocks)
    launch = work.site_launch(kernel, shared, partial_bytes)
    if block_bytes:
        launch.buffers = Area(Purpose.HANDOVER, launch.blocks * block_bytes)
    return shapes.mirrored(gpu, launch, first, blocks.tile) if blocks.may_reverse else launch


def block_schedule(gpu: Gpu, task: Task, functor: SiteFunctor, threads: int) -> BlockSchedule:
    """Each warp has its own part of the shared memory, so large sites leave room for few."""
    program, (width, taken) = functor.program, _summed_at_once(functor)
    pitches = (_tray_pitches if program.schedule.fetches else _staged_pitches)(task, functor)
    board = -(-width * abi.BOARD_PITCH // 4) * 32
    if program.has_momenta:  # each site has a row of complex terms, and its coordinates
        board = WARP_SIZE * 16 * ((width // 2 | 1) + 1)
    room = gpu.shared_bytes - _MERGE_BYTES - (threads + 72) * len(program.reductions)
    while WARP_SIZE * sum(pitches) + board > room:
        pitches[pitches.index(max(pitches))] = 0
    phased_bytes = program.has_momenta * 2 * WARP_SIZE * taken * abi.TOTAL_SUM_BYTES
    warp_bytes = max(WARP_SIZE * sum(pitches) + board, phased_bytes)
    warps = _warps_in_a_block(min(threads, _MAX_THREADS) // WARP_SIZE, warp_bytes, room)
    if max(program.counts.values(), default=0) > abi.MAX_DEPOSITS:  # a block's counts fit 64 bits
        warps = 1
    deposits = max([WARP_SIZE if board else 1, *(program.counts[x] for x in program.reductions)])
    deposits = 1 if program.has_momenta else min(deposits, abi.MAX_DEPOSITS)
    steps = [step for read in functor.reads for step in read.offset if step]
    return BlockSchedule(
        threads=warps * WARP_SIZE,
        team=math.gcd(program.outer_loop.length if program.outer_loop else 1, warps),
        pitches=tuple(pitches),
        warp_bytes=warp_bytes,
        deposits=deposits,
        draws=abi.MAX_DEPOSITS // deposits * _is_queued(gpu, task, functor),
        streamed=_streamed_slots(gpu, task, functor),
        slab=_slab_sites(gpu, task, functor),
        # A stencil that only reads ahead, as the plaquette does, takes a fifth longer backwards.
        may_reverse=min(steps, default=0) <= 0,
    )


def _summed_at_once(functor: SiteFunctor) -> tuple[int, int]:
    """The real sums of arrays that a warp takes in a round; and with momenta, a thread's terms."""
    program = functor.program
    width = min(program.summands, 2 * abi.PHASED_ROUND_TERMS if program.has_momenta else WARP_SIZE)
    return width, max(1, min(width // 2, abi.PHASED_TERMS))


def _warps_in_a_block(wanted: int, warp_bytes: int, room: int) -> int:
    """Where a block would be alone in a small shared memory, two smaller ones hold more warps."""
    alone = min(wanted, room // max(warp_bytes, 1))
    paired = (room - _MERGE_BYTES) // 2 // max(warp_bytes, 1)
    return paired if paired < alone < 2 * paired and room < _SMALL_SHARED_BYTES else alone


def _staged_pitches(task: Task, functor: SiteFunctor) -> list[int]:
    return [
        shapes.pitch(len(functor.held(slot)) * field.dtype.itemsize // field.parts)
        * format.is_plain
        for slot, (field, format) in enumerate(zip(task.fields, functor.formats, strict=True))
    ]


def _tray_pitches(task: Task, functor: SiteFunctor) -> list[int]:
    """Trays for a site's longest run, each an odd number of 16 bytes, and a list of places for
    reads that vary in a loop or may lead into a halo. Both take a site's number as an int32."""
    slots, schedule = (
        list(zip(task.fields, functor.formats, strict=True)),
        functor.program.schedule,
    )
    if any(field.size * field.parts >= format.reals << 31 for field, format in slots):
        return [0, 0]
    sizes = [
        min(format.reals, schedule.longest_run) * field.dtype.itemsize // field.parts
        for field, format in slots
        if format.is_plain and format.reals > 2
    ]
    tray = 16 * (-(-max(sizes) // 16) | 1) if sizes else 0
    is_listed = functor.program.has_varying_offsets or functor.has_halos
    is_listed &= len(functor.reads) <= _MAX_LISTED_READS
    return [schedule.trays * tray, 4 * len(functor.reads) * is_listed]


def _streamed_slots(gpu: Gpu, task: Task, functor: SiteFunctor) -> int:
    """A bit for each field that only its own site reads, beside others that neighbours share.

    Only in planes does a load take whole sectors, which no later one needs.
    """
    shifted = {read.slot for read in functor.reads if any(read.offset)}
    if not shifted or task.members > 1 or task.footprint < _UNCACHED * gpu.cache_bytes:
        return 0
    own = (k for k, sharing in enumerate(functor.sharing[:64]) if sharing is Sharing.NONE)
    return sum(
        1 << k for k in own if functor.formats[k].layout is Layout.PLANES and k not in shifted
    )


def _slab_sites(gpu: Gpu, task: Task, functor: SiteFunctor) -> int:
    """The sites of one parity in a few planes of fixed z and t, or 0 if whole slices will do."""
    geometry, length = task.packed.geometry, task.packed.layout.length
    x, y, z, t = geometry.extent
    slab, slice_bytes = x * y * _SLAB_DEPTH >> geometry.even_odd, task.traffic / max(t, 1)
    is_whole = geometry.slices == 1 and geometry.half_volume <= length < 1 << 31
    fits = is_whole and z % _SLAB_DEPTH == 0 and slab % WARP_SIZE == 0
    reaches = any(read.offset[3] for read in functor.reads)
    return slab if fits and reaches and slice_bytes > _CACHED_SLICE * gpu.cache_bytes else 0


def _is_queued(gpu: Gpu, task: Task, functor: SiteFunctor) -> bool:
    """Whether blocks draw their tiles from a queue. Only those with sums live long enough to drift.

    An inexact Reducer's result would depend on who drew what, and a sweep of the boundary would
    spend its time drawing.
    """
    program, layout = functor.program, task.packed.layout
    if not program.outputs or program.has_momenta or program.fragments or functor.has_halos:
        return False
    is_long = layout.length * layout.segments > _DRIFTING_SITES * gpu.multiprocessors
    has_blocks_to_share = layout.segments <= gpu.multiprocessors
    return is_long and has_blocks_to_share and any(any(read.offset) for read in functor.reads)
