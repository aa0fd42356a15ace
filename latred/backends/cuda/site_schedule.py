"""How a GPU runs a body that sees sites: the choices, and the launch that follows from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from latred.backends import abi, rows
from latred.backends.abi import WARP_SIZE
from latred.backends.cuda import shapes, ways
from latred.backends.cuda.gpu import Gpu
from latred.backends.cuda.ways import InRows, InTeams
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
_MOST_STAGED_REALS = 288
_DRIFTING_SITES = 4096  # for each multiprocessor


def schedule(gpu: Gpu, fields: Sequence[Storage], outline: Outline) -> Schedule:
    """On an H100, a thread that fetches its own site takes up to twice as long as staging does."""
    is_roomy = max(field.site_reals for field in fields) <= _MOST_STAGED_REALS
    if outline.is_wide and not (outline.may_be_staged and is_roomy):
        return Schedule(fetches=True, has_loops=True, trays=0, shared_bytes=gpu.shared_bytes)
    fetches = not outline.may_be_staged or (rows.are_tiny(fields) and not outline.has_momenta)
    return Schedule(fetches=fetches, has_loops=outline.is_long)


@dataclass(frozen=True, kw_only=True)
class BlockSchedule:
    """How blocks go over the sites of one lattice. See `SitePolicy` in cuda/site_algebra.h."""

    way: str | InRows | InTeams
    threads: int
    tile: int  # the items that they take at a time
    team: int = 1  # warps that share out the body's outer loop, or threads that share a site
    min_blocks: int = 0  # for which a multiprocessor is to have registers
    pitches: tuple[int, ...] = (0, 0)  # of a thread's parts of the shared memory
    shared_bytes: int = 0
    buffer_bytes: int = 0  # in global memory
    deposits: int  # that a tile costs a thread's sums
    draws: int = 0  # the most tiles that a block takes from a queue
    streamed: int = 0  # a bit for each slot whose loads should leave the cache to the others
    slab: int = 0  # the sites of one parity that are followed through all times

    def __str__(self) -> str:
        knobs = f"{self.threads}, 1, 1, BlockAlgorithm::WARP_REDUCTIONS, LoadModifier::DEFAULT"
        base = f"Policy<{knobs}, {', '.join(map(str, self.pitches))}>"
        more = self.way, self.team, f"{self.streamed}ull", self.draws, self.min_blocks
        return f"SitePolicy<{base}, {', '.join(map(str, more))}>"


def site_launch(gpu: Gpu, work: Fused, functor: SiteFunctor, threads: int) -> Launch:
    first, program = work.tasks[0], functor.program
    blocks = block_schedule(gpu, first, functor, threads)
    first.packed.geometry.slab, threads = blocks.slab, blocks.threads
    kernel = gpu.load("site_algebra", work.site_definitions(str(blocks)))
    shared, block_bytes = blocks.shared_bytes, blocks.buffer_bytes
    partial_bytes = functor.partial_bytes
    resident = gpu.resident_blocks(kernel, shared)
    if program.has_momenta:  # see cuda/phased_sums.h
        width, taken = _summed_at_once(functor)
        rounds = -(-first.packed.momenta.count // (threads // -(-width // (2 * taken))))
        sums = -(-program.summands // width) * rounds * threads * 2 * taken
        partial_bytes = sums * abi.PARTIAL_SUM_BYTES
        resident = min(resident, max(1, _PHASED_PARTIALS_BYTES // partial_bytes))
    resident = min(resident, max(1, _BUFFERS_BYTES // (block_bytes or 1)))
    keeps_blocks = bool(block_bytes or blocks.draws)
    shapes.divide(gpu, work, resident, threads, blocks.tile, blocks.deposits, keeps_blocks)
    launch = work.site_launch(kernel, shared, partial_bytes)
    if block_bytes:
        launch.buffers = Area(Purpose.HANDOVER, launch.blocks * block_bytes)
    # A stencil that only reads ahead, as the plaquette does, takes a fifth longer backwards.
    steps = [step for read in functor.reads for step in read.offset if step]
    return launch if min(steps, default=0) > 0 else shapes.mirrored(gpu, launch, first, blocks.tile)


def block_schedule(gpu: Gpu, task: Task, functor: SiteFunctor, threads: int) -> BlockSchedule:
    threads = min(threads, _MAX_THREADS)
    room = gpu.shared_bytes - _MERGE_BYTES - (threads + 72) * len(functor.program.reductions)
    if functor.program.schedule.shared_bytes:
        return _in_teams(gpu, task, functor, threads, room)
    if length := rows.row_length(task, functor):
        return _in_rows(task, functor, min(threads, _with_boards(functor, room)), length)
    return _a_thread_each(gpu, task, functor, threads, room)


def _a_thread_each(
    gpu: Gpu, task: Task, functor: SiteFunctor, threads: int, room: int
) -> BlockSchedule:
    """Each warp has its own part of the shared memory, so large sites leave room for few."""
    program, board = functor.program, _board_bytes(functor)
    fetches = program.schedule.fetches
    pitches = (_tray_pitches if fetches else _staged_pitches)(task, functor)
    while WARP_SIZE * sum(pitches) + board > room:
        pitches[pitches.index(max(pitches))] = 0
    warp_bytes = max(WARP_SIZE * sum(pitches) + board, _merge_bytes(functor))
    warps = _warps_in_a_block(threads // WARP_SIZE, warp_bytes, room)
    if max(program.counts.values(), default=0) > abi.MAX_DEPOSITS:  # a block's counts fit 64 bits
        warps = 1
    team = math.gcd(program.outer_loop.length if program.outer_loop else 1, warps)
    # In single precision, 12 or 16 warps with fewer registers hide more of the loads than eight.
    is_light = fetches and not program.has_momenta and program.work == "float" and warps <= 4
    needs_registers = sum(pitches) > 512 or program.has_momenta or fetches
    buffered, deposits = functor.room.words, _deposits(functor)
    return BlockSchedule(
        way="Fetching" if fetches else "Staged",
        threads=warps * WARP_SIZE,
        tile=warps * WARP_SIZE // team,
        team=team,
        min_blocks=3 + (team > 1) if is_light else int(needs_registers),
        pitches=tuple(pitches),
        shared_bytes=warps * warp_bytes,
        buffer_bytes=8 * warps * WARP_SIZE * buffered * (buffered > abi.MAX_LOCAL_REALS),
        deposits=deposits,
        draws=abi.MAX_DEPOSITS // deposits * _is_queued(gpu, task, functor),
        streamed=_streamed_slots(gpu, task, functor),
        slab=_slab_sites(gpu, task, functor, WARP_SIZE),
    )


def _in_rows(task: Task, functor: SiteFunctor, threads: int, length: int) -> BlockSchedule:
    """From here on, the items of a segment are the pieces of its bands."""
    layout, geometry = task.packed.layout, task.packed.geometry
    way, height = ways.in_rows(task, functor, length), geometry.extent[1]
    pieces, in_a_plane = length // way.run, -(-height // way.rows)
    bands = layout.length // length * in_a_plane // height
    layout.pieces, layout.length = pieces, bands * pieces
    layout.pieces_inverse, layout.bands_inverse = abi.inverse(pieces), abi.inverse(in_a_plane)
    has_both = geometry.sites == 2 * geometry.slices * geometry.half_volume
    layout.paired_bands = bands // 2 * (has_both and bands % 2 == 0)
    return BlockSchedule(
        way=way,
        threads=threads,
        tile=threads,
        shared_bytes=threads // WARP_SIZE * _board_bytes(functor),
        deposits=way.run * way.rows * _deposits(functor),
    )


def _in_teams(gpu: Gpu, task: Task, functor: SiteFunctor, threads: int, room: int) -> BlockSchedule:
    """Only with momenta is a board in use beside the buffers, which a pitch then makes room for."""
    most, board = _with_boards(functor, room), _board_bytes(functor) * functor.program.has_momenta
    way = ways.in_teams(
        gpu, task, functor, threads, most, room - most // WARP_SIZE * (board + 512 * bool(board))
    )
    buffers, warps = way.sites * ways.site_bytes(functor), way.threads // WARP_SIZE
    on_chip = buffers * way.is_on_chip
    pitch = -(-on_chip // (16 * way.threads)) * 16 * bool(board)
    return BlockSchedule(
        way=way,
        threads=way.threads,
        tile=way.sites,
        team=way.team,
        min_blocks=ways.busy_threads(functor.program) // way.threads,
        pitches=(0, 0, pitch),
        shared_bytes=max(
            on_chip, way.threads * pitch + warps * board, warps * _merge_bytes(functor)
        ),
        buffer_bytes=buffers * (not way.is_on_chip),
        deposits=_deposits(functor),
        slab=_slab_sites(gpu, task, functor, way.sites),
    )


def _board_bytes(functor: SiteFunctor) -> int:
    """A warp's, for the sums of arrays. With momenta, a site has complex terms and coordinates."""
    width = _summed_at_once(functor)[0]
    if functor.program.has_momenta:
        return WARP_SIZE * 16 * ((width // 2 | 1) + 1)
    return -(-width * abi.BOARD_PITCH // 4) * 32


def _merge_bytes(functor: SiteFunctor) -> int:
    """A warp's, for the sums of arrays once all the sites are done with."""
    phased = 2 * WARP_SIZE * _summed_at_once(functor)[1] * abi.TOTAL_SUM_BYTES
    return max(phased * functor.program.has_momenta, _board_bytes(functor))


def _with_boards(functor: SiteFunctor, room: int) -> int:
    """The most threads whose sums of arrays have room."""
    return min(_MAX_THREADS, room // max(1, _merge_bytes(functor)) * WARP_SIZE)


def _deposits(functor: SiteFunctor) -> int:
    program = functor.program
    counts = [
        WARP_SIZE if program.summands else 1,
        *(program.counts[x] for x in program.reductions),
    ]
    return 1 if program.has_momenta else min(max(counts), abi.MAX_DEPOSITS)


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


def _slab_sites(gpu: Gpu, task: Task, functor: SiteFunctor, stretch: int) -> int:
    """The sites of one parity in a few planes of fixed z and t, or 0 if whole slices will do."""
    geometry, length = task.packed.geometry, task.packed.layout.length
    x, y, z, t = geometry.extent
    slab, slice_bytes = x * y * _SLAB_DEPTH >> geometry.even_odd, task.traffic / max(t, 1)
    is_whole = geometry.slices == 1 and geometry.half_volume <= length < 1 << 31
    fits = is_whole and z % _SLAB_DEPTH == 0 and slab % stretch == 0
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
