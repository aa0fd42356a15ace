"""What Python and the kernels must agree on. The C++ declarations are printed from these."""

from __future__ import annotations

import ctypes
from ctypes import Structure, c_double, c_int64, c_uint64, c_void_p
from functools import cache
from typing import Any

from latred.tuning import policy

# A bin takes 2^12 slices before its primer's exponent moves, and a block's counts must fit int64.
MAX_DEPOSITS = 2048
PARTIAL_SUM_BYTES, TOTAL_SUM_BYTES = 32, 64
MAX_ARG_BYTES = 4096  # the limit on a kernel's parameters in every CUDA version

WARP_SIZE = policy.WARP_SIZE
SHORT_UNIT_THREADS = 4
SITE_KERNEL_THREADS = 128
BLOCK_KERNEL_THREADS = 256
BLOCK_STAGE_SITES = 32
MATRIX_PRODUCT_THREADS = 512
MAX_PRODUCT_FIELDS = 160  # in a block's tile
PATCH_ROWS, PATCH_COLUMNS = 16, 8  # of a warp's share of that tile
UPDATE_PIPELINE_DEPTH, PRODUCT_PIPELINE_DEPTH, THIN_PIPELINE_DEPTH = 4, 3, 5
WARP_UPDATE_PAIRS, WARP_UPDATE_OUTPUTS = 16, 32  # of a tiled update in double
THREAD_UPDATE_PAIRS, THREAD_UPDATE_OUTPUTS = 4, 8  # and in single
THIN_PRODUCT_ELEMENTS, THIN_PRODUCT_SITES = 8, 2  # which a thread loads at once

FEW_PRODUCT_UNITS, MAX_PHASED_SITES = 8, 256  # which one thread merges; in a stage
PHASED_TERMS, PHASED_ROUND_TERMS = 4, 16  # which share a thread and its phases; a board
BOARD_PITCH = WARP_SIZE + 1  # the doubles from a warp's terms of one sum to those of the next
TRANSFER_THREADS, TRANSFER_ROW_BOXES = 128, 32

OPENING_WORDS, HEADER_WORDS = 64, 3  # of the first message of every reduction over ranks
REFUSAL_BIT = 41  # of its first word
FEW_SUMS, GRID_BINS = 4, 53  # which fit that message; all the bins that a sum can have
MERGE_THREADS = 128

ALL_SITES, INTERIOR, BOUNDARY, NO_SITES = range(4)  # what a launch sweeps
MAX_LOCAL_REALS = 1024  # that a GPU thread buffers for itself
MAX_HALO_MOVES, HALO_THREADS = 60, 256
# What a block kernel's argument has room for. More is uploaded, which takes a few microseconds.
LISTED_FIELDS, INLINED_BYTES = 64, 1280

# Kernels see all of the above, in lower case.
_CONSTANTS = {name.lower(): value for name, value in dict(globals()).items() if type(value) is int}


class _FloatPointer(c_void_p):
    c_name = "float*"


class _CounterPointer(c_void_p):
    c_name = "u32*"


class _TablePointer(c_void_p):
    c_name = "const i64*"


class _HaloTablePointer(c_void_p):
    c_name = "const i32*"


class _FieldsPointer(c_void_p):
    c_name = "const FieldRef*"


def struct(name: str, /, **members: Any) -> Any:
    """A ctypes structure. All members are made of 8-byte words, so there is no padding."""
    return type(name, (Structure,), {"_fields_": list(members.items())})


def inverse(divisor: int) -> int:
    """What a kernel multiplies by, in place of dividing."""
    return (2**64 - 1) // divisor


def _integers(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), c_int64)


FieldRef = struct("FieldRef", data=c_void_p, scales=_FloatPointer, plane_stride=c_int64)
FIELD_REF_BYTES = ctypes.sizeof(FieldRef)

HaloRef = struct("HaloRef", field=FieldRef, table=_HaloTablePointer)

# One axis of a view. The stride is in bytes.
Axis = struct("Axis", extent=c_uint64, inverse=c_uint64, stride=c_int64)

# One value for each segment; the stride is in bytes.
Strided = struct("Strided", data=c_void_p, stride=c_int64)

# arrivals[0] counts finished segments, and the rest finished units. A null flag means that nobody
# waits. With totals, the accumulators go there unrounded.
Completion = struct(
    "Completion", partial=c_void_p, arrivals=_CounterPointer, flag=_CounterPointer, totals=c_void_p
)

# kernels/common/segments.h says what each of these means. Members come in pairs: moving what
# follows by an odd number of words makes the plaquette spill, and up to a sixth slower.
Layout = struct(
    "Layout",
    **_integers("length segments units unit_stride unit_length tile_stride long_units short_units"),
    **_integers("segment_stride width columns parity half_stride first_index mirror strip"),
    **_integers("boxes_are_checkered first_box_parity"),  # whether they are in even-odd order
    width_inverse=c_uint64,
    wraps=c_uint64 * 3,
    spans=c_int64 * 4,
    gaps=c_int64 * 4,
    extent=c_int64 * 4,
    table=_TablePointer,
    **_integers("pieces paired_bands"),  # for these four, see kernels/cuda/row_site.h
    pieces_inverse=c_uint64,
    bands_inverse=c_uint64,
)

Geometry = struct(
    "Geometry",
    **_integers("sites even_odd half_volume slices first_parity backwards sweep is_alone"),
    slab=c_int64,  # how many sites of one time slice a GPU takes in a row, if not all
    extent=c_int64 * 4,
    origin=c_int64 * 4,
    global_extent=c_int64 * 4,
    behind=c_int64 * 4,  # how far reads reach into halos
    ahead=c_int64 * 4,
    offset=c_int64 * 6,  # five steps of a read that the functor leaves open, and one for the pairs
    half_volume_inverse=c_uint64,
    slices_inverse=c_uint64,
    extent_inverse=c_uint64 * 3,  # the first is that of a row of one parity
)


def geometry(members: dict[str, Any]) -> Any:
    """A Geometry with these members, and the inverses that spare a kernel its divisions."""
    x, y, z, _ = members["extent"]
    return Geometry(
        **members,
        half_volume_inverse=inverse(members["half_volume"]),
        slices_inverse=inverse(members["slices"]),
        extent_inverse=tuple(map(inverse, (x >> members["even_odd"], y, z))),
    )


# One momentum's results are `stride` segments after the last one's. There are `order` roots.
Momenta = struct("Momenta", steps=c_void_p, roots=c_void_p, **_integers("count order stride"))

BlockDotArg = struct(
    "BlockDotArg",
    fields=_FieldsPointer,
    **_integers("n m sites units unit_length passing completing backwards"),
    **_integers("stage_sites depth tile_rows tile_columns x_pitch y_pitch"),
    **_integers("first_row first_column rows columns hermitian"),
    layout=Layout,
    geometry=Geometry,
    momenta=Momenta,
    complete=Strided * 1,
    completion=Completion,
    listed=FieldRef * LISTED_FIELDS,
)

BlockUpdateArg = struct(
    "BlockUpdateArg",
    fields=_FieldsPointer,
    matrix=c_void_p,
    **_integers("n m pitch triangle first_item end_item lanes backwards"),
    **_integers("chunk_fields x_pitch table_bytes chunk_items"),
    inlined=c_int64 * (INLINED_BYTES // 8),  # on a multiple of 16 bytes
    **_integers("slice_axis first_slice site_reals"),  # where each slice has its own matrix
    geometry=Geometry,
)

TransferArg = struct(
    "TransferArg",
    fields=_FieldsPointer,
    n=c_int64,
    fine=FieldRef,
    coarse=c_void_p,
    layout=Layout,
    geometry=Geometry,
    listed=FieldRef * LISTED_FIELDS,
)

# Runs of bytes at each sum of a site's offset and a run's. All are multiples of a word.
HaloMove = struct(
    "HaloMove",
    field=c_void_p,
    buffer=c_void_p,
    sites=_TablePointer,
    runs=_TablePointer,
    **_integers("site_count run_count run_bytes word_bytes"),
)
HaloArg = struct("HaloArg", moves=HaloMove * MAX_HALO_MOVES, **_integers("count packs"))

TotalsArg = struct(
    "TotalsArg",
    **dict.fromkeys(("totals", "words", "complete"), c_void_p),
    **_integers("step count ranks signature low bins has_only_sums"),
    **_integers("is_refused is_agreed is_summed is_done lowest_top highest_top"),
)


@cache
def merge_arg_type(outputs: int) -> Any:
    """That of the kernel which merges ranks' totals on the device."""
    return struct(
        "MergeArg",
        **dict.fromkeys(("totals", "opening", "keys", "sums", "gathered", "verdict"), c_void_p),
        **_integers("step count ranks signature records_apart"),
        complete=Strided * outputs,
    )


EigenproblemArg = struct("EigenproblemArg", matrix=c_void_p, vectors=c_void_p, n=c_int64)

# One launch on the CPU. It keeps in `rest` how many more launches are to go without estimates.
Job = struct(
    "Job",
    arg=c_void_p,
    pool=c_void_p,
    buffers=c_void_p,
    **_integers("blocks threads buffer_bytes misses rest last_rest"),
)


@cache
def view_ref_type(rank: int) -> Any:
    """A FieldRef with room for the axes of a view."""
    return struct("ViewRef", **dict(FieldRef._fields_), axes=Axis * rank) if rank else FieldRef


@cache
def reduce_arg_type(members: int, slots: int, rank: int, coefficients: int, outputs: int) -> Any:
    """The fused kernel's argument. A coefficient comes from its source if it has one."""
    return struct(
        "Arg",
        values=c_double * max(members * coefficients, 1),
        sources=Strided * max(coefficients, 1),
        fields=view_ref_type(rank) * (members * slots),
        complete=Strided * max(outputs, 1),
        layout=Layout,
        completion=Completion,
    )


@cache
def with_geometry(arg_type: Any, halos: int) -> Any:
    """The argument of a fused kernel that takes whole sites."""
    more = {"geometry": Geometry, "momenta": Momenta, "buffers": c_void_p}
    more |= {"halos": HaloRef * halos} if halos else {}
    return struct("Arg", **dict(arg_type._fields_), **more)


@cache
def site_arg_type(slots: int, coefficients: int, batched: bool) -> Any:
    """A site kernel's argument."""

    def holding(members: int) -> Any:
        return struct(
            "Arg",
            values=c_double * max(members * coefficients, 1),
            sources=Strided * max(coefficients, 1),
            fields=FieldRef * (members * slots),
            halos=HaloRef * (members * slots),
            geometry=Geometry,
            members=c_int64,
        )

    one, two = (ctypes.sizeof(holding(members)) for members in (1, 2))
    return holding(1 + batched * max(0, (MAX_ARG_BYTES - one - 8) // (two - one)))


def declaration(structure: Any) -> str:
    """The structure in C++."""
    names = {c_double: "double", c_int64: "i64", c_uint64: "u64", c_void_p: "void*"}
    members = []
    for name, kind in structure._fields_:
        base, extent = (kind._type_, f"[{kind._length_}]") if _is_array(kind) else (kind, "")
        members.append(
            f"{names.get(base) or getattr(base, 'c_name', base.__name__)} {name}{extent};"
        )
    return f"struct {structure.__name__} {{ {' '.join(members)} }};"


def _is_array(kind: type) -> bool:
    return issubclass(kind, ctypes.Array)


@cache
def prelude() -> str:
    """The declarations that every kernel starts with."""
    shared = FieldRef, HaloRef, HaloMove, Axis, Strided, Completion, Layout, Geometry, Momenta
    arguments = BlockDotArg, BlockUpdateArg, TransferArg, HaloArg, TotalsArg, EigenproblemArg, Job
    constants = [f"constexpr int {name} = {value};" for name, value in _CONSTANTS.items()]
    return "\n".join([*constants, *map(declaration, shared + arguments)])
