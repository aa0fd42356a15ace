"""How each family's work is cut into blocks for the CPU's threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from latred.backends import abi
from latred.backends.cpu import cxx
from latred.backends.plan import Launch, Plan
from latred.backends.protocol import Backend
from latred.backends.rows import row_length
from latred.backends.segmentation import CONTIGUOUS, SLICES
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import BlockProduct, BlockUpdate, Fused, Transfer
from latred.compiler.arithmetic.nodes import Accumulator
from latred.compiler.cpp.vector_terms import vector_terms
from latred.compiler.schedule import Outline, Schedule
from latred.storage.storage import Storage

# A unit of double complex fields stays in the second-level cache.
_UNIT_ELEMENTS = 16384
_UNIT_FLOPS = 1 << 20
_TILE_BYTES = 24 << 10  # which stay in the first

# Past these, forming the terms outweighs what a shortcut saves.
_MAX_SHORTCUT_STEPS, _MAX_SHORTCUT_TERMS = 64, 4

_TINY_SITE_REALS, _MOST_LANES = 16, 16

_FEW_UNITS, _STAGE_BYTES = 64, 1 << 20
_MAX_UNIT_SITES = 1 << 22  # whose counts fit 64 bits
_PHASED_SUMS_BYTES = 16 << 20
_SUM_BYTES = 256  # a running sum on the widest vectors
_WIDE_BYTES = 128  # a double for each of the most lanes
_GROUP, _WAITING_BYTES, _MAX_STAGED_BYTES = 4, 1 << 18, 1 << 24
_CHUNK_BYTES, _BLOCK_BYTES = 1 << 10, 1 << 16  # of each field in a block update

# A stencil does far more for each byte than a sum, so it is worth more threads.
_STENCIL_WORK_FOR_A_BYTE = 8


def fused(cpu: Backend, work: Fused, policy: Any) -> Launch:
    if isinstance(work.tasks[0].functor, SiteFunctor):
        return _site_algebra(cpu, work, work.tasks[0].functor)
    knobs = f"{policy.tile}, {policy.prefetch_bytes}, {policy.prefetch_level}"
    functor, length = work.tasks[0].functor, work.tasks[0].packed.layout.length
    sites = 64 * max(1, _UNIT_ELEMENTS // functor.site_elements // 64)
    longest = sites if functor.program.by_site else _UNIT_ELEMENTS
    # The cut ignores the thread count, so that even an inexact Reducer's result does.
    work.divide(max(1, -(-length // longest)), longest, longest)
    kernel = _shortcut(work, knobs) or ("fused", work.definitions(knobs, short_units=False))
    return work.launch(cpu.load(*kernel), 1)


def _shortcut(work: Fused, knobs: str) -> tuple[str, str] | None:
    """A reduction that stores nothing may look at its terms twice, and most need only a glance."""
    task, functor = work.tasks[0], work.tasks[0].functor
    program, terms = functor.program, [x.accumulator for x in functor.program.record]
    are_plain = functor.site_elements == 1 and all(f.is_plain for f in functor.formats)
    has_runs = task.map in (CONTIGUOUS, SLICES) and len(work.tasks) == 1
    if program.stores or program.by_site or not (are_plain and has_runs):
        return None
    if len(program.nodes) > _MAX_SHORTCUT_STEPS or not 0 < len(terms) <= _MAX_SHORTCUT_TERMS:
        return None
    shape = f"Policy<{knobs}>, {task.map}, {int(task.is_listed)}, Op"
    if set(terms) <= {Accumulator.LARGEST, Accumulator.TAGGED}:
        functors = f"{functor.source}namespace unkeyed {{\n{functor.source}}}\n"
        return "screening", f"{functors}using Kernel = ScreeningKernel<{shape}, unkeyed::Op>;"
    if set(terms) == {Accumulator.SUM} and (vectors := vector_terms(program)):
        kernel = f"using Kernel = EstimatingKernel<{shape}, VectorTerms>;"
        return "estimating", functor.source + vectors + kernel
    return None


def schedule(cpu: Backend, fields: Sequence[Storage], outline: Outline) -> Schedule:
    """Staging is quicker on tiny sites. Larger ones that lie in planes are better fetched."""
    in_planes = {x.is_fixed or x.in_planes for x in fields if x.site_reals > _TINY_SITE_REALS}
    fetches = not outline.may_be_staged or in_planes == {True}
    return Schedule(fetches=fetches, has_loops=outline.is_long)


def _site_algebra(cpu: Backend, work: Fused, functor: SiteFunctor) -> Launch:
    """A tile of sites is laid out with a row for each real number, and for each term."""
    program, packed = functor.program, work.tasks[0].packed
    length, momenta = packed.layout.length, packed.momenta.count
    rows = sum(max(1, len(functor.held(slot))) for slot in range(len(functor.reals))) + 8
    rows += program.summands + sum(program.counts[node] + 1 for node in program.reductions)
    rows += (2 + len(program.slot_reads)) * program.schedule.fetches  # of places
    tile = next((n for n in (128, 64, 32) if 8 * n * rows <= _TILE_BYTES), 16)
    longest = tile * max(1, 8 * _UNIT_ELEMENTS // rows // tile)
    if program.schedule.fetches:  # whose rows say little of the work
        longest = min(longest, tile * max(1, _UNIT_FLOPS // max(1, program.site_flops) // tile))
    if program.has_momenta:  # which make partials large
        longest = max(longest, _few_units(length * packed.layout.segments, tile))
    row = row_length(work.tasks[0], functor) * all(x.is_plain for x in functor.formats)
    if 0 < row <= longest:
        longest -= longest % row
    way = (
        f"InRows<{1 << min(row, _MOST_LANES).bit_length() - 1}, {packed.geometry.even_odd}>"
        if row
        else "void"
    )
    work.divide(max(1, -(-length // longest)), longest, longest)
    # GCC would put a long sum's arithmetic after all its fetches, which then spill.
    flags = ("-fno-tree-ter",) * program.schedule.fetches
    kernel = cpu.load("site_algebra", work.site_definitions(f"{tile}, {way}"), flags)
    sums = program.summands * momenta
    buffered = functor.room.words + 8
    buffer_bytes = 8 * tile * rows + _SUM_BYTES * (sums + 4) + _WIDE_BYTES * buffered
    launch = work.site_launch(kernel, buffer_bytes, functor.partial_bytes * momenta)
    launch.work = max(
        launch.work, (program.site_flops + 4 * sums) * length * packed.layout.segments
    )
    return launch


def _few_units(sites: int, step: int) -> int:
    """The length of a unit, for just enough of them to keep the threads busy."""
    return min(step * -(-sites // (_FEW_UNITS * step)), _MAX_UNIT_SITES)


def block_product(cpu: Backend, work: BlockProduct, plan: Plan) -> list[Launch]:
    """For each tile, a launch that leaves its partials, and one that completes them."""
    kernel = cpu.load("block_dot", f"using Kernel = BlockDotKernel<{work.formats(16)}>;")
    stage, reference, segmentation, launches = (
        abi.BLOCK_STAGE_SITES,
        work.reference,
        work.segmentation,
        [],
    )
    field_bytes = reference.site_reals * stage * 8
    room = math.isqrt(_PHASED_SUMS_BYTES // (2 * _SUM_BYTES * segmentation.momenta))
    most = max(1, min(abi.LISTED_FIELDS // 2, _STAGE_BYTES // (2 * field_bytes), room))
    for arg in work.tiles(plan, most, most):
        entries, fields = arg.n * arg.m * work.sums * segmentation.momenta, arg.n + arg.m
        arg.unit_length = max(16 * stage, _few_units(arg.sites * segmentation.count, stage))
        arg.units = max(1, -(-arg.sites // arg.unit_length))
        last, blocks = type(arg).from_buffer_copy(arg), arg.units * segmentation.count
        work.complete_in(last, plan)
        partials = entries * blocks * abi.PARTIAL_SUM_BYTES
        effort = reference.nbytes * (fields + entries // 4)
        buffer_bytes = (
            entries * _SUM_BYTES + fields * field_bytes + 16 * stage * segmentation.momenta
        )
        launches += [
            Launch(kernel, arg, blocks, effort, buffer_bytes, arg.completion, partials),
            Launch(kernel, last, work.matrices, partials, 0, last.completion, partials),
        ]
    return launches


def block_update(cpu: Backend, work: BlockUpdate, plan: Plan) -> list[Launch]:
    element_bytes, launches = work.reference.parts * work.real_bytes, []
    for elements, arg in work.ranges(_item_bytes() // element_bytes):
        item_bytes, items = elements * element_bytes, arg.end_item - arg.first_item
        work.check_room(cpu.processor, _MAX_STAGED_BYTES, item_bytes)
        update = work.update_type(elements, 16, _GROUP)
        kernel = cpu.load("block_update", f"using Kernel = BlockUpdateKernel<{update}>;")
        arg.chunk_items = max(1, min(_CHUNK_BYTES, _TILE_BYTES // 2 // (arg.n or 1)) // item_bytes)
        arg.lanes = arg.chunk_items * max(1, _BLOCK_BYTES // (arg.chunk_items * item_bytes))
        effort = items * item_bytes * (arg.n + 2 * arg.m + arg.n * arg.m // 4)
        staged = arg.n * item_bytes * arg.chunk_items
        launches.append(Launch(kernel, arg, -(-items // arg.lanes), effort, staged))
    work.place(plan, launches, len(work.ys), may_inline=False)
    return launches


def _item_bytes() -> int:
    """So that the items of a group of outputs fill half of the vector registers."""
    return 256 if "avx512f" in cxx.processor()[1] else 64


def transfer(cpu: Backend, work: Transfer, plan: Plan) -> Launch:
    arg, kind = work.argument(plan), work.transfer_type(16)
    if not work.restricts:
        site_bytes = 2 * work.fine.site_reals * 8 + 8  # two sums, and the number of a box
        arg.layout.unit_length = sites = max(1, _WAITING_BYTES // site_bytes)
        kernel = cpu.load("transfer", f"using Kernel = ProlongationKernel<{kind}, {_GROUP}>;")
        return Launch(kernel, arg, -(-work.fine.sites // sites), work.traffic, sites * site_bytes)
    arg.layout.unit_length = boxes = min(work.segmentation.shape[-1], abi.TRANSFER_ROW_BOXES)
    kernel = cpu.load("transfer", f"using Kernel = RestrictionKernel<{kind}, {_GROUP}>;")
    chain_bytes = boxes * _GROUP * 2 * work.fine.site_reals * 8
    return Launch(kernel, arg, -(-work.segmentation.count // boxes), work.traffic, chain_bytes)


def site_kernel(cpu: Backend, definitions: str, arg: Any, traffic: int) -> Launch:
    blocks = -(-arg.geometry.sites // abi.SITE_KERNEL_THREADS)
    kernel = cpu.load("site_kernel", definitions)
    return Launch(kernel, arg, blocks, _STENCIL_WORK_FOR_A_BYTE * traffic)


def halo_moves(cpu: Backend, arg: Any) -> Launch:
    moved = sum(move.site_count * move.run_count * move.run_bytes for move in arg.moves)
    return Launch(cpu.load("halo", "using Kernel = HaloKernel;"), arg, arg.count, 2 * moved)
