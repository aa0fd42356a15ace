"""A GPU's default policies, which come from an H100, and what a search may change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from latred.backends.abi import WARP_SIZE
from latred.backends.cuda import shapes
from latred.backends.cuda.gpu import Gpu
from latred.backends.rows import row_length
from latred.backends.segmentation import MapKind
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Task
from latred.compiler.scalars.program import Program
from latred.compiler.scalars.site_program import SiteProgram
from latred.tuning.policy import BlockAlgorithm, LoadModifier, Policy

_SMALL_FIELD = 4 << 20
_MANY_SHORT_UNITS = 16384


def default_policy(gpu: Gpu, task: Task) -> Policy:
    program, fields = task.functor.program, task.fields
    sums, writes = len(program.reductions), bool(program.stores)
    # Fields that just overflow the second-level cache evict each other, unless loads stream.
    cached = gpu.cache_bytes * 16 // 25
    streams = writes and cached <= task.footprint < cached * 11 // 4
    modifier = LoadModifier.CS if streams else LoadModifier.DEFAULT
    if isinstance(task.functor, SiteFunctor) and (row := row_length(task, task.functor)):
        return Policy(128 if row % 2 else 256, 1, 1)
    if isinstance(task.functor, SiteFunctor):
        is_heavy = task.functor.program.summands or task.functor.program.schedule.fetches
        threads = 128 if is_heavy or program.stores else 256
        return Policy(_for_boxes(task, threads), 1, 1)
    if program.by_site:
        return _by_site(gpu, task, modifier)
    if shapes.is_in_strips(task):
        return Policy(256, 16 if fields[0].dtype.itemsize <= 8 else 8, 1)

    # A pack is one 16-byte load from the narrowest field; a thread's packs must fit its registers.
    # But a wider output would then be stored in halves of sectors.
    sizes = [
        min(f.dtype.itemsize for f in fields),
        *(fields[k].dtype.itemsize for k in program.stores),
    ]
    vector = min(16 // max(sizes), 8)
    pack_bytes = vector * sum(fields[slot].dtype.itemsize for slot in program.reads)
    field_bytes = fields[0].size * task.members * 16 // vector
    most = 8 if pack_bytes <= 32 else 4 if pack_bytes <= 64 else 2 if pack_bytes <= 128 else 1
    if task.packed.layout.short_units > _MANY_SHORT_UNITS:
        threads, packs = 64, 4
    elif task.map.is_boxes:
        threads, packs = 128, 4
    elif not sums or field_bytes < _SMALL_FIELD:
        threads, packs = 256, 2 if writes else 4  # many blocks, to fill the GPU
    elif field_bytes < cached:
        threads, packs = 512, max(1, 4 // vector)
    elif writes and task.footprint >= shapes.HUGE_FOOTPRINT:
        threads, packs = 512, 8
    elif writes:
        threads, packs = (512, 4) if streams else (256, max(1, 4 // vector))
    elif pack_bytes <= 32:
        threads, packs = (
            256 if task.map.kind is MapKind.CHECKERED or (pack_bytes > 16 and sums <= 2) else 512,
            4,
        )
    else:
        threads, packs = 512, 2
    items = min(min(packs, most) * vector, 16 if vector <= 2 else 8)
    return Policy(threads, items, vector, load_modifier=modifier)


def _by_site(gpu: Gpu, task: Task, modifier: LoadModifier) -> Policy:
    """Few sites are spread over all the multiprocessors, and many take several to a thread."""
    each = task.fields[0].sites * task.members // gpu.multiprocessors
    items = max(1, min(shapes.most_sites(task), each // 2048))
    staged = sum(shapes.site_pitches(task))
    program = task.functor.program
    if items > 1 and program.stores and program.reductions:  # each of many blocks pays a merge
        threads = 512 if task.footprint >= shapes.HUGE_FOOTPRINT else 256
    elif items > 1:
        threads = 128
    elif each > 128 and shapes.has_many_mixed_fields(task):
        threads = 128 if staged <= 192 else 384 if program.reductions else 192
    else:
        threads = 128 if each <= 128 else 512 if 0 < staged <= 192 else 256
    while threads > WARP_SIZE and threads * staged > shapes.staging_room(gpu, task, threads):
        threads = threads // (2 * WARP_SIZE) * WARP_SIZE
    threads, items = _for_boxes(task, threads), 1 if task.map.is_boxes else items
    return Policy(threads, 1 << items.bit_length() - 1, 1, load_modifier=modifier)


def _for_boxes(task: Task, threads: int) -> int:
    """A block has one box, and needs no more threads than that has sites."""
    enough = max(WARP_SIZE, 1 << int(task.packed.layout.length - 1).bit_length())
    return min(threads, enough) if task.map.is_boxes else threads


def policy_knobs(gpu: Gpu, start: Any, program: Program) -> Iterator[tuple[str, Sequence[Any]]]:
    if isinstance(program, SiteProgram):
        yield "block_threads", (32, 64, 128, 256)
        return
    vector = start.vector_load_length
    if program.by_site:
        yield "items_per_thread", (1, 2, 4)
    else:
        yield "items_per_thread", [n * vector for n in (1, 2, 4, 8) if n * vector <= 32]
        yield "vector_load_length", [n for n in (vector // 2, vector, 2 * vector) if n]
    yield "block_threads", (128, 256, 512, 1024)
    yield "load_modifier", [LoadModifier[name] for name in ("DEFAULT", "CG", "CS", "LDG")]
    if program.reductions:
        yield "block_algorithm", tuple(BlockAlgorithm)
