"""How block products, block updates and transfers are cut into blocks for a GPU."""

from __future__ import annotations

import math
from typing import Any

from latred.backends import abi
from latred.backends.cuda.gpu import Gpu
from latred.backends.cuda.shapes import in_waves, reversible_if_cached
from latred.backends.plan import Launch, Plan
from latred.backends.segmentation import CONTIGUOUS
from latred.backends.work import BlockProduct, BlockUpdate, Transfer
from latred.storage.storage import Storage

_THREADS = abi.BLOCK_KERNEL_THREADS
_STAGE_BYTES = 48 << 10  # leaves room for two blocks on a multiprocessor
_BESIDE_PIPELINE_BYTES = 11 << 10  # of shared memory, for barriers and merges
_FEW_RESULTS = 64  # which one block completes sooner than a second launch would
_MAX_TILED_OUTPUTS = 512


def block_product(gpu: Gpu, work: BlockProduct, plan: Plan) -> list[Launch]:
    fields, reals = [*work.xs, *work.ys], work.reference.site_reals
    alignment = gpu.alignment(fields)
    in_groups = work.reference.is_complex and reals % 8 == 0 and alignment == 16
    on_matrix_unit = gpu.has_matrix_unit and in_groups

    def load(method: str) -> Any:
        products = f"{method}Products<{work.formats(alignment)}>"
        return gpu.load("block_dot", f"using Kernel = BlockDotKernel<{products}>;")

    # Both are loaded, so that a set that grows or shrinks compiles nothing.
    kernel, is_thin = load("MatrixUnit" if on_matrix_unit else "Staged"), False
    is_small = reals <= 2 or (reals <= 24 and all(field.is_fixed for field in fields))
    if is_small and work.segmentation.map == CONTIGUOUS:
        thin = load("Thin")
        if is_thin := len(work.xs) * len(work.ys) <= thin.threads // abi.WARP_SIZE:
            kernel = thin
    # Large sites leave room for fewer fields.
    if on_matrix_unit:
        site_bytes = max(_pitch(field, 1) for field in (work.xs[0], work.ys[0]))
        room = min(
            abi.MAX_PRODUCT_FIELDS,
            _pipeline_bytes(gpu, work) // abi.PRODUCT_PIPELINE_DEPTH // site_bytes,
        )
        most = (128, 64) if room >= 96 else (max(2, min(room // 2, 32)),) * 2
    else:
        room = (_STAGE_BYTES // _float64_pitch(reals) - 1) // 2
        most = (max(1, min(abi.LISTED_FIELDS // 2, room)),) * 2

    launches = []
    for arg in work.tiles(plan, *most):
        if is_thin:
            tiles, lanes, shared = _thin(arg, reals)
        elif on_matrix_unit:
            tiles, lanes, shared = _on_matrix_unit(gpu, arg, work, room)
        else:
            tiles, lanes, shared = _in_float64(arg, reals)
        stages, longest = -(-arg.sites // arg.stage_sites), abi.MAX_DEPOSITS * lanes
        resident, tiles = gpu.resident_blocks(kernel, shared), tiles * work.matrices
        arg.units = in_waves(resident, stages, longest // arg.stage_sites, tiles)
        results = arg.n * arg.m * work.sums * work.matrices
        partials = results * arg.units * abi.PARTIAL_SUM_BYTES
        launch = Launch(kernel, arg, tiles * arg.units, 0, shared, arg.completion, partials, 2)
        launches.append(
            reversible_if_cached(gpu, launch, arg, work.reference.nbytes * (arg.n + arg.m))
        )
        if results > _FEW_RESULTS:
            arg = type(arg).from_buffer_copy(arg)
            is_serial = work.segmentation.count > 1 and arg.units <= abi.FEW_PRODUCT_UNITS
            width = 1 if is_serial else abi.WARP_SIZE
            arg.passing, blocks = False, -(-results // (kernel.threads // width))
            launches.append(Launch(kernel, arg, blocks, 0, 0, arg.completion, partials, 2))
        work.complete_in(arg, plan)
    return launches


def _pipeline_bytes(gpu: Gpu, work: BlockProduct | BlockUpdate) -> int:
    """For one block or two."""
    has_phases = isinstance(work, BlockProduct) and bool(work.segmentation.phases)
    return gpu.shared_bytes - _BESIDE_PIPELINE_BYTES - has_phases * 2 * 16 * abi.MAX_PHASED_SITES


def _thin(arg: Any, reals: int) -> tuple[int, int, int]:
    """Set a block's stretch. Return the tiles, the threads to an entry, and the shared memory."""
    lanes = abi.MATRIX_PRODUCT_THREADS // abi.WARP_SIZE // (arg.n * arg.m) * abi.WARP_SIZE
    arg.stage_sites = lanes * (abi.THIN_PRODUCT_ELEMENTS if reals <= 2 else abi.THIN_PRODUCT_SITES)
    return 1, lanes, 0


def _pitch(field: Storage, sites: int) -> int:
    """The bytes of a field in a stage, padded so that neighbours start in different banks."""
    size = field.array.itemsize if field.is_fixed else field.dtype.itemsize // 2
    return int(-(-sites * (size * field.site_reals + 4 * field.is_fixed) // 128) * 128 + 8 * size)


def _on_matrix_unit(gpu: Gpu, arg: Any, work: BlockProduct, room: int) -> tuple[int, int, int]:
    """Shape the tiles and stages. Return the tiles, the warps to a patch, and the shared memory."""
    warps = abi.MATRIX_PRODUCT_THREADS // abi.WARP_SIZE
    rows, columns = abi.PATCH_ROWS, abi.PATCH_COLUMNS
    across = _evenly(-(-arg.m // columns), 4)
    most_down = max(1, min(warps // across, (room - columns * across) // rows))
    down = _evenly(-(-arg.n // rows), most_down)
    arg.tile_rows, arg.tile_columns = min(arg.n, rows * down), min(arg.m, columns * across)
    lanes, all_bytes = warps // (down * across), _pipeline_bytes(gpu, work)

    def stage_bytes(sites: int) -> int:
        arg.x_pitch, arg.y_pitch = (_pitch(side[0], sites) for side in (work.xs, work.ys))
        arg.x_pitch += -arg.x_pitch % 16 * (arg.y_pitch % 16 == 0)  # as aligned as the others
        arg.y_pitch += -arg.y_pitch % 16 * (arg.x_pitch % 16 == 0)
        arg.stage_sites = sites
        return int(arg.tile_rows * arg.x_pitch + arg.tile_columns * arg.y_pitch)

    # Where there is little to compute, short stages waste less at the start and the end.
    is_thin = down * across <= 2 and abi.THIN_PIPELINE_DEPTH * stage_bytes(lanes) <= all_bytes
    arg.depth = abi.THIN_PIPELINE_DEPTH if is_thin else abi.PRODUCT_PIPELINE_DEPTH
    wanted = all_bytes // arg.depth >> 10 << 10 if is_thin else all_bytes // arg.depth
    choices = [*range(lanes * (abi.MAX_PHASED_SITES // lanes), 0, -lanes), *range(lanes - 1, 0, -1)]
    limit = max(wanted, stage_bytes(lanes) * is_thin)
    size = next(size for sites in choices if (size := stage_bytes(sites)) <= limit)
    posted = abi.MATRIX_PRODUCT_THREADS * 4 * work.sums * abi.PARTIAL_SUM_BYTES
    tiles = -(-arg.n // arg.tile_rows) * -(-arg.m // arg.tile_columns)
    return tiles, min(lanes, arg.stage_sites), max(arg.depth * size, posted)


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal pieces that are no larger than `most`."""
    return -(-count // -(-count // most))


def _float64_pitch(reals: int) -> int:
    """The bytes of one field's site in shared memory: an odd number of 16-byte banks."""
    return 16 * ((reals + 1) // 2 | 1)


def _in_float64(arg: Any, reals: int) -> tuple[int, int, int]:
    """The same for StagedProducts, whose pitches are those of a field and of a site."""
    arg.x_pitch = _float64_pitch(reals)
    arg.y_pitch = (arg.n + arg.m | 1) * arg.x_pitch
    room = max(1, _STAGE_BYTES // arg.y_pitch)
    room = min(room, abi.MAX_PHASED_SITES) if arg.momenta.order else room
    lanes = min(room, _THREADS // (-(-arg.n // 2) * -(-arg.m // 2)))
    arg.stage_sites = room // lanes * lanes
    return 1, lanes, max(arg.stage_sites * arg.y_pitch, _THREADS * abi.PARTIAL_SUM_BYTES)


def block_update(gpu: Gpu, work: BlockUpdate, plan: Plan) -> list[Launch]:
    """A launch for the items that fill a vector, and one for the elements left over."""
    alignment, m = gpu.alignment(work.fields), len(work.ys)
    can_tile = gpu.has_matrix_unit if work.work == "double" else gpu.has_bulk_copies
    can_tile &= not work.slices and alignment == 16 and not work.reference.is_fixed
    can_tile &= work.ys[0].dtype.itemsize == work.real_bytes * work.reference.parts
    is_tiled = can_tile and 1 < m <= _MAX_TILED_OUTPUTS and bool(work.xs) and not work.triangle
    vector, launches = 16 // min(field.dtype.itemsize for field in work.fields), []
    for elements, arg in work.ranges(vector):
        item_bytes = elements * work.reference.parts * work.real_bytes
        group = max(1, min(8, 192 // item_bytes))
        update = work.update_type(elements, alignment, group)
        # Both are loaded, so that a set that grows or shrinks compiles nothing.
        kernel = gpu.load("block_update", f"using Kernel = BlockUpdateKernel<{update}>;")
        if can_tile and elements == vector:
            tiled = gpu.load("block_update", f"using Kernel = TiledUpdateKernel<{update}>;")
        if is_tiled and elements == vector:
            launch = _tiled(gpu, tiled, arg, work, elements)
        else:
            work.check_room(gpu.processor, gpu.shared_bytes, item_bytes)
            groups = -(-m // group)
            staged = arg.n * item_bytes * (work.in_place and groups > 1)
            # Items to a block: a power of two that leaves threads for each group, and room.
            most = min(_THREADS // min(groups, 8), max(1, _STAGE_BYTES // (staged or 1)))
            arg.lanes = 1 << most.bit_length() - 1
            blocks = -(-(arg.end_item - arg.first_item) // arg.lanes)
            launch = Launch(kernel, arg, blocks, 0, staged * arg.lanes)
        launches.append(reversible_if_cached(gpu, launch, arg, work.reference.nbytes * (arg.n + m)))
    pitch = _tiled_pitch(m) if is_tiled else m
    work.place(plan, launches, pitch, may_inline=not is_tiled)
    return launches


def _tiled_pitch(m: int) -> int:
    """Whole groups of eight entries, and four more to put the next row in other banks."""
    return -(-m // 8) * 8 + 4


def _tiled(gpu: Gpu, kernel: Any, arg: Any, work: BlockUpdate, elements: int) -> Launch:
    entry_bytes = work.real_bytes * (1 + work.is_complex)
    if work.work == "double":  # a warp takes a step of fields at once
        groups, step = -(-arg.m // abi.WARP_UPDATE_OUTPUTS), 64 // entry_bytes
        threads = 256 if groups <= 2 else 512
        arg.lanes = threads // abi.WARP_SIZE // groups * abi.WARP_UPDATE_PAIRS
    else:
        groups, step = -(-arg.m // abi.THREAD_UPDATE_OUTPUTS), 1
        threads = 128 if groups <= 8 else 256 if groups <= 16 else 512
        arg.lanes = threads // groups // 4 * 4 * abi.THREAD_UPDATE_PAIRS
    pair_bytes = 2 * work.xs[0].dtype.itemsize // work.reference.parts
    arg.x_pitch = (arg.lanes + 2 * (step > 1)) * pair_bytes
    field_bytes = arg.x_pitch + _tiled_pitch(arg.m) * entry_bytes
    chunk_bytes = _pipeline_bytes(gpu, work) * threads // 512 // abi.UPDATE_PIPELINE_DEPTH
    room = max(step, chunk_bytes // field_bytes)
    arg.chunk_fields = step * _evenly(-(-arg.n // step), min(room, 128) // step)
    shared = (
        min(abi.UPDATE_PIPELINE_DEPTH, -(-arg.n // arg.chunk_fields))
        * arg.chunk_fields
        * field_bytes
    )
    tiles = -(-arg.end_item * elements * work.reference.parts // (2 * arg.lanes))
    return Launch(kernel._replace(threads=threads), arg, tiles, 0, shared)


def transfer(gpu: Gpu, work: Transfer, plan: Plan) -> Launch:
    """A thread's piece of a site is one load from a plain basis."""
    arg, vector, reals = work.argument(plan), work.basis[0], work.fine.site_reals
    kind = work.transfer_type(gpu.alignment([*work.basis, work.fine]))
    wanted = 8 if vector.is_fixed else 16 * vector.parts // vector.dtype.itemsize
    if work.restricts:
        count = math.gcd(reals, wanted)
        boxes = max(1, abi.TRANSFER_THREADS // (reals // count))
        group = 1 + (2 * boxes * 16 * (reals | 1) <= _STAGE_BYTES)
        kernel = f"RestrictionKernel<{kind}, {count}, {group}>"
        blocks = -(-work.segmentation.count // boxes) * -(-arg.n // group)
    else:
        by_site = vector.is_fixed or work.fine.is_fixed
        count = reals if by_site else math.gcd(reals // work.chiralities, wanted)
        kernel = f"ProlongationKernel<{kind}, {count}>"
        blocks = -(-work.fine.sites * (reals // count) // abi.TRANSFER_THREADS)
    return Launch(gpu.load("transfer", f"using Kernel = {kernel};"), arg, blocks)
