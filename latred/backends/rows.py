"""Which calls may go over their sites by rows, as kernels/common/rows.h does."""

from __future__ import annotations

from collections.abc import Sequence

from latred.backends.segmentation import CONTIGUOUS, SLICES
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Task
from latred.storage.storage import Storage

_TINY_REALS = 12
_MAX_NODES, _MAX_TERMS = 2000, 96  # each of which is repeated for every lane


def are_tiny(fields: Sequence[Storage]) -> bool:
    return all(x.domain and x.site_reals <= _TINY_REALS and not x.is_fixed for x in fields)


def in_a_run(task: Task) -> int:
    """How many sites of a segment follow one another in the fields."""
    layout = task.packed.layout
    return int({CONTIGUOUS: layout.length, SLICES: layout.width}.get(task.map, 1))


def row_length(task: Task, functor: SiteFunctor) -> int:
    """The sites in a row, or 0. An inexact Reducer keeps the order that it has always had."""
    program, geometry = functor.program, task.packed.geometry
    schedule, length = program.schedule, geometry.extent[0] >> geometry.even_odd
    is_straight = schedule.fetches and not (schedule.has_loops or program.buffers)
    is_short = len(program.nodes) <= _MAX_NODES and sum(program.counts.values()) <= _MAX_TERMS
    is_plain = not (program.has_momenta or program.fragments)
    if not (is_straight and is_short and is_plain and are_tiny(task.fields) and length > 1):
        return 0
    is_cut = functor.has_halos and geometry.extent[0] != geometry.global_extent[0]
    has_whole_rows = in_a_run(task) % length == 0 and not (is_cut or task.is_listed)
    return int(length * (has_whole_rows and geometry.sites < 1 << 30))
