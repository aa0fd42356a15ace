"""How block products and updates are cut into blocks for a GPU."""

from __future__ import annotations

from typing import Any

from latred.backends import abi
from latred.backends.cuda.gpu import Gpu
from latred.backends.cuda.shapes import in_waves
from latred.backends.plan import Launch, Plan
from latred.backends.work import BlockProduct, BlockUpdate

# Each leaves room for two blocks on a multiprocessor.
_STAGE_BYTES, _COPY_BYTES = 48 << 10, 30 << 10
_THREADS = abi.BLOCK_KERNEL_THREADS


def block_product(gpu: Gpu, work: BlockProduct, plan: Plan) -> list[Launch]:
    """For each tile, a launch that leaves its partials, and one that completes them."""
    fields, reals = [*work.xs, *work.ys], work.model.site_reals
    alignment = gpu.alignment(fields)
    plain = alignment == 16 and not any(field.is_fixed for field in fields)
    on_matrix_unit = gpu.has_matrix_unit and plain and work.model.is_complex and reals % 8 == 0
    method = "MatrixUnitProducts" if on_matrix_unit else "StagedProducts"
    products = f"{method}<{work.formats(alignment)}>"
    kernel = gpu.load("block_dot", f"using Kernel = BlockDotKernel<{products}>;")
    most = max(1, min(abi.BLOCK_DOT_FIELDS, (_STAGE_BYTES // _pitch(reals) - 1) // 2))
    launches = []
    for arg in work.tiles(plan, most, most):
        lanes, staged = (_staged_as_stored if on_matrix_unit else _staged_in_float64)(arg, work)
        stages, longest = -(-arg.sites // arg.stage_sites), abi.MAX_DEPOSITS * lanes
        arg.units = in_waves(gpu.resident_blocks(kernel), stages, longest // arg.stage_sites)
        last = type(arg).from_buffer_copy(arg)
        last.completing = True
        work.aim(plan, last)
        entries = arg.n * arg.m * work.sums
        partials = entries * arg.units * abi.PARTIAL_SUM_BYTES
        shared = max(staged, _THREADS * abi.PARTIAL_SUM_BYTES)
        launches += [
            Launch(kernel, arg, arg.units, 0, shared, arg.completion, partials, 1),
            Launch(kernel, last, entries, 0, 0, last.completion, partials, 1),
        ]
    return launches


def _pitch(reals: int) -> int:
    """The bytes of one field's site in shared memory."""
    return 16 * ((reals + 1) // 2 | 1)


def _staged_in_float64(arg: Any, work: BlockProduct) -> tuple[int, int]:
    """Set the sites of a stage of StagedProducts. Return its lanes and its shared memory."""
    site_bytes = (arg.n + arg.m | 1) * _pitch(work.model.site_reals)
    room = max(1, _STAGE_BYTES // site_bytes)
    lanes = min(room, _THREADS // (-(-arg.n // 2) * -(-arg.m // 2)))
    arg.stage_sites = room // lanes * lanes
    return lanes, arg.stage_sites * site_bytes


def _staged_as_stored(arg: Any, work: BlockProduct) -> tuple[int, int]:
    """The same for MatrixUnitProducts."""
    reals, sides = work.model.site_reals, ((arg.n, work.xs[0]), (arg.m, work.ys[0]))
    sizes = [(count, field.dtype.itemsize // 2) for count, field in sides]
    room = max(1, _COPY_BYTES // sum(count * size * reals for count, size in sizes))
    lanes = min(room, _THREADS // (32 * -(-arg.n // 16) * -(-arg.m // 8)))
    arg.stage_sites = sites = room // lanes * lanes
    pitches = [(count, -(-sites * size * reals // 128) * 128 + 8 * size) for count, size in sizes]
    return lanes, abi.BLOCK_PIPELINE_DEPTH * sum(count * pitch for count, pitch in pitches)


def block_update(gpu: Gpu, work: BlockUpdate) -> list[Launch]:
    launches = []
    for elements, arg in work.ranges(16 // min(field.dtype.itemsize for field in work.fields)):
        item_bytes = elements * work.model.parts * work.real_bytes
        work.check_room(gpu.processor, gpu.shared_bytes, item_bytes)
        group, staged = max(1, min(8, 192 // item_bytes)), arg.n * item_bytes * work.in_place
        # Items to a block: a power of two that leaves threads for each group, and room to stage.
        most = min(_THREADS // min(-(-arg.m // group), 8), max(1, _STAGE_BYTES // (staged or 1)))
        arg.lanes = 1 << most.bit_length() - 1
        definitions = work.definitions(elements, gpu.alignment(work.fields), group)
        blocks = -(-(arg.end_item - arg.first_item) // arg.lanes)
        kernel = gpu.load("block_update", definitions)
        launches.append(Launch(kernel, arg, blocks, 0, staged * arg.lanes))
    return launches
