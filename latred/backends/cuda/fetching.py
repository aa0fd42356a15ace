"""How a kernel that fetches uses a GPU's shared memory and its second-level cache."""

from __future__ import annotations

from latred.backends.cuda.gpu import Gpu
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Stage
from latred.compiler.loop_printer import LONGEST_RUN, TRAYS

_MAX_LISTED_READS = 96
_UNCACHED, _CACHED_SLICE = 3, 0.45  # times the second-level cache
_SLAB_DEPTH = 4
_DRIFTING_SITES = 4096  # for each multiprocessor


def pitches(stage: Stage, functor: SiteFunctor) -> list[int]:
    """A thread's shared memory: trays for a site's longest run, each an odd number of 16 bytes, and
    a list of places for reads that vary in a loop or may lead into a halo. Both take a site's
    number as an int32."""
    if any(f.size * f.parts >= n << 31 for f, n in zip(stage.fields, functor.reals, strict=True)):
        return [0, 0]
    sizes = [
        min(reals, LONGEST_RUN) * field.dtype.itemsize // field.parts
        for field, reals, format in zip(stage.fields, functor.reals, functor.formats, strict=True)
        if format.startswith("Plain") and reals > 2
    ]
    tray = 16 * (-(-max(sizes) // 16) | 1) if sizes else 0
    is_listed = functor.program.has_varying_offsets or functor.has_halos
    is_listed &= len(functor.reads) <= _MAX_LISTED_READS
    return [TRAYS * tray, 4 * len(functor.reads) * is_listed]


def streamed_slots(gpu: Gpu, stage: Stage, functor: SiteFunctor) -> int:
    """A bit for each field that only its own site reads, beside others that neighbours share.

    Only in planes does a load take whole sectors, which no later one needs.
    """
    shifted = {read.slot for read in functor.reads if any(read.offset)}
    if not shifted or stage.members > 1 or stage.footprint < _UNCACHED * gpu.cache_bytes:
        return 0
    return sum(
        1 << slot
        for slot, format in enumerate(functor.formats[:64])
        if format.startswith("Planes") and slot not in shifted and functor.sharing[slot] == "NONE"
    )


def slab_sites(gpu: Gpu, stage: Stage, functor: SiteFunctor) -> int:
    """The sites of one parity in a few planes of fixed z and t, or 0 if whole slices will do."""
    geometry, length = stage.packed.geometry, stage.packed.layout.length
    x, y, z, t = geometry.extent
    slab, slice_bytes = x * y * _SLAB_DEPTH >> geometry.even_odd, stage.traffic / max(t, 1)
    is_whole = geometry.slices == 1 and geometry.half_volume <= length < 1 << 31
    fits = is_whole and z % _SLAB_DEPTH == 0 and slab % 32 == 0
    reaches = any(read.offset[3] for read in functor.reads)
    return slab if fits and reaches and slice_bytes > _CACHED_SLICE * gpu.cache_bytes else 0


def is_queued(gpu: Gpu, stage: Stage, functor: SiteFunctor) -> bool:
    """Whether blocks draw their tiles from a queue. Only those with sums live long enough to drift.

    An inexact Reducer's result would depend on who drew what, and a sweep of the boundary would
    spend its time drawing.
    """
    program, layout = functor.program, stage.packed.layout
    if not program.outputs or program.has_momenta or program.fragments or functor.has_halos:
        return False
    is_long = layout.length * layout.segments > _DRIFTING_SITES * gpu.multiprocessors
    has_blocks_to_share = layout.segments <= gpu.multiprocessors
    return is_long and has_blocks_to_share and any(any(read.offset) for read in functor.reads)


def only_reads_ahead(functor: SiteFunctor) -> bool:
    """Such a stencil, as the plaquette is, takes up to a fifth longer backwards."""
    steps = [step for read in functor.reads for step in read.offset if step]
    return min(steps, default=0) > 0
