"""What each family of kernels is asked to do. How to launch it is the back end's to say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latred.backends import abi
from latred.backends.formats import storage_format, work_type
from latred.backends.functor import Functor
from latred.backends.plan import Area, Launch, Plan, Purpose
from latred.backends.segmentation import COLUMNS, Map, Segmentation
from latred.storage.storage import Storage

# Columns and boxes of up to so many elements go to a few threads each, not to a block.
_SHORT_SEGMENT = 256


@dataclass
class Task:
    """A functor on the segments of some members, with its argument packed but for the units."""

    functor: Functor
    packed: Any
    fields: Sequence[Storage]  # of the first member
    members: int
    map: Map
    run: int  # a vector load must divide this many elements, unless it is 0
    sweeps: int = 1  # 2 if its interior and its boundary each have a launch

    @property
    def traffic(self) -> int:
        """The bytes that it reads and writes."""
        return self.members * self.functor.traffic(self.fields)

    @property
    def footprint(self) -> int:
        return self.members * sum(field.nbytes for field in self.fields)

    @property
    def is_listed(self) -> bool:
        """Whether a table has cut it into units already."""
        return bool(self.packed.layout.columns)

    @property
    def is_short(self) -> bool:
        layout = self.packed.layout
        columns = self.map == COLUMNS and not self.is_listed
        boxes = self.map.is_boxes and not self.functor.program.by_site
        return (columns or boxes) and layout.length <= _SHORT_SEGMENT and layout.segments > 64


@dataclass
class Fused:
    """Tasks that each work unit goes through in order. `arg` holds their arguments."""

    tasks: Sequence[Task]
    arg: Any

    def definitions(self, knobs: str, short_units: bool) -> str:
        first, numbered = self.tasks[0], list(enumerate(self.tasks))
        functors = [f"namespace task{k} {{\n{task.functor.source}}}\n" for k, task in numbered]
        ops = ", ".join(f"task{k}::Op" for k, _ in numbered)
        shape = f"Policy<{knobs}>, {first.map}, {int(first.is_listed)}, {int(short_units)}"
        return "".join(functors) + f"using Kernel = FusedKernel<{shape}, {ops}>;"

    def divide(self, units: int, stride: int, length: int, tile_stride: int = 0) -> None:
        """Unit k of a segment has the items from k·stride on, with a tile at each tile_stride."""
        first = self.tasks[0]
        layout = first.packed.layout
        if first.is_short:
            layout.units, layout.unit_length, layout.short_units = 1, layout.length, layout.segments
        elif not first.is_listed:
            units *= first.sweeps
            layout.units, layout.unit_stride, layout.unit_length = units, stride, length
            layout.tile_stride, layout.long_units = tile_stride, units * layout.segments

    def launch(self, kernel: Any, short_units_a_block: int) -> Launch:
        first = self.tasks[0]
        layout = first.packed.layout
        blocks = layout.long_units + -(-layout.short_units // short_units_a_block)
        launch = Launch(kernel, self.arg, blocks, sum(task.traffic for task in self.tasks))
        if first.functor.program.outputs and len(self.tasks) == 1:
            partials = layout.long_units if layout.units > 1 else 0
            launch.completion = first.packed.completion
            launch.partial_bytes = partials * first.functor.partial_bytes
            launch.counters = 1 + (partials if first.is_listed else min(partials, layout.segments))
        return launch

    def site_definitions(self, knobs: str) -> str:
        first = self.tasks[0]
        return f"{first.functor.source}using Kernel = SiteAlgebraKernel<{knobs}, {first.map}, Op>;"

    def site_launch(self, kernel: Any, buffer_bytes: int, partial_bytes: int) -> Launch:
        """The sums of an array always go through partials, and have counters of their own.

        So does each segment's queue of tiles.
        """
        first, launch = self.tasks[0], self.launch(kernel, 1)
        launch.buffer_bytes = buffer_bytes
        if launch.completion is not None:
            launch.partial_bytes = launch.blocks * partial_bytes
            launch.counters = 1 + 4 * first.packed.layout.segments
        return launch


@dataclass
class BlockProduct:
    """The inner products of each x with each y, in each segment."""

    xs: Sequence[Storage]
    ys: Sequence[Storage]
    reference: Storage
    segmentation: Segmentation
    is_complex: bool
    hermitian: bool
    target: Storage | Area
    unrounded: bool

    @property
    def sums(self) -> int:
        return 1 + bool(self.is_complex or self.segmentation.phases)

    @property
    def matrices(self) -> int:
        return self.segmentation.count * self.segmentation.momenta

    def formats(self, alignment: int) -> str:
        sets = self.xs, self.ys
        formats = (
            storage_format(fields[0], self.reference.site_reals, alignment) for fields in sets
        )
        phased = (
            "NOTHING"
            if not self.segmentation.phases
            else ("REAL_PARTS", "PRODUCTS")[self.is_complex]
        )
        traits = self.reference.parts, self.sums, self.segmentation.map, f"Phased::{phased}"
        return ", ".join(map(str, (*formats, *traits)))

    def tiles(self, plan: Plan, most_rows: int, most_columns: int) -> Iterator[Any]:
        """The kernel's argument for each of some even tiles of the matrix."""

        def cuts(count: int, most: int) -> list[range]:
            size = -(-count // -(-count // most))
            return [range(start, min(start + size, count)) for start in range(0, count, size)]

        across = cuts(len(self.ys), most_columns)
        for rows, columns in itertools.product(cuts(len(self.xs), most_rows), across):
            if self.hermitian and rows.start >= columns.stop:
                continue
            arg = abi.BlockDotArg(n=len(rows), m=len(columns), sites=self.segmentation.length)
            arg.first_row, arg.first_column = rows.start, columns.start
            arg.rows, arg.columns = len(self.xs), len(self.ys)
            arg.hermitian, arg.passing = self.hermitian, True
            self.segmentation.pack(arg, self.reference.domain, plan)
            plan.list_fields(arg, [*(self.xs[i] for i in rows), *(self.ys[j] for j in columns)])
            yield arg

    def complete_in(self, arg: Any, plan: Plan) -> None:
        """Have this launch complete its tile, and send the results to the target."""
        arg.completing = True
        first = self.segmentation.first * arg.rows * arg.columns * self.sums
        if self.unrounded:
            plan.point(arg.completion, "totals", self.target, first * abi.TOTAL_SUM_BYTES)
        else:
            arg.complete[0].stride = 8
            plan.point(arg.complete[0], "data", self.target)


class SliceMatrices(NamedTuple):
    """Each slice along this axis has its own."""

    axis: int
    segmentation: Segmentation  # in elements


@dataclass
class BlockUpdate:
    """z = y + X·A, or in place, z = X·A with z the first of the x."""

    name: str
    xs: Sequence[Storage]
    ys: Sequence[Storage]
    zs: Sequence[Storage]
    is_complex: bool  # of the matrix, whose entries are in working precision
    triangle: int
    in_place: bool
    on_host: bool  # the matrix
    slices: SliceMatrices | None = None

    def __post_init__(self) -> None:
        self.fields = [*self.xs, *self.ys, *self.zs]
        self.reference = max(self.fields, key=lambda field: field.is_fixed)
        self.work = work_type(self.fields)
        self.real_bytes = 8 if self.work == "double" else 4
        self.dtype = np.dtype(("dD" if self.work == "double" else "fF")[self.is_complex])

    def place(self, plan: Plan, launches: list[Launch], pitch: int, may_inline: bool) -> None:
        """Find room for the table of fields, and for a matrix whose rows are `pitch` apart.

        `matrix` is then the host's array to write it to, or the area to lend its memory to.
        """
        table_bytes = -(-len(self.fields) * abi.FIELD_REF_BYTES // 16) * 16
        rows = len(self.xs) * (self.slices.segmentation.shape[0] if self.slices else 1)
        self.padded_shape = rows, pitch
        size = table_bytes + rows * pitch * self.dtype.itemsize * self.on_host
        inbox = Area(Purpose.INBOX, size)
        is_inlined = may_inline and len(launches) == 1 and size <= abi.INLINED_BYTES
        host = np.frombuffer(launches[0].arg.inlined, np.uint8, size) if is_inlined else inbox.host
        refs = (abi.FieldRef * len(self.fields)).from_buffer(host)
        for ref, field in zip(refs, self.fields, strict=True):
            plan.point_at_field(ref, field)
        self.matrix: Any = Area(Purpose.BORROWED)
        for arg in (launch.arg for launch in launches):
            arg.pitch, arg.table_bytes = pitch, table_bytes
            if not is_inlined:
                plan.point(arg, "fields", inbox)
            if not self.on_host:
                plan.point(arg, "matrix", self.matrix)
            elif not is_inlined:
                plan.point(arg, "matrix", inbox, table_bytes)
        if self.on_host:
            self.matrix = host[table_bytes:].view(self.dtype).reshape(self.padded_shape)

    def ranges(self, vector: int) -> Iterator[tuple[int, Any]]:
        """The elements of an item and the argument, for whole items and for what is left over."""
        reference, slices = self.reference, {}
        if self.slices and (domain := next(f.domain for f in self.fields if f.domain)):
            axis, segmentation = self.slices
            vector = math.gcd(vector, segmentation.run)
            slices = {
                "slice_axis": axis,
                "first_slice": segmentation.first,
                "site_reals": reference.size * reference.parts // math.prod(domain.shape),
                "geometry": abi.geometry(domain.geometry()),
            }
        vector = reference.site_elements if reference.is_fixed else vector
        whole = reference.size // vector
        for elements, first, end in ((vector, 0, whole), (1, whole * vector, reference.size)):
            if first < end:
                shape = {"n": len(self.xs), "m": len(self.ys), "triangle": self.triangle}
                yield (
                    elements,
                    abi.BlockUpdateArg(first_item=first, end_item=end, **shape, **slices),
                )

    def update_type(self, elements: int, alignment: int, group: int) -> str:
        reals, sides = elements * self.reference.parts, (self.fields[0], self.ys[0])
        formats = ", ".join(str(storage_format(field, reals, alignment)) for field in sides)
        traits = f"{self.work}, {int(self.is_complex)}, {int(self.in_place)}, {group}"
        return f"BlockUpdate<{formats}, {traits}, {int(bool(self.slices))}>"

    def check_room(self, processor: str, limit: int, item_bytes: int) -> None:
        if self.in_place and len(self.xs) * item_bytes > limit:
            raise ValueError(
                f"{self.name}: {processor} can rotate {limit // item_bytes} such fields, not "
                f"{len(self.xs)}. Use block.caxpy into a second set."
            )


@dataclass
class Transfer:
    """A restriction to a coarse field, or a prolongation from it."""

    restricts: bool
    basis: Sequence[Storage]
    fine: Storage
    coarse: Storage
    chiralities: int
    segmentation: Segmentation

    def transfer_type(self, alignment: int) -> str:
        fields = self.basis[0], self.fine
        formats = [storage_format(field, field.site_reals, alignment) for field in fields]
        types = work_type([self.coarse]), work_type([self.coarse, *fields])
        traits = *formats, *types, self.fine.parts, self.chiralities, self.segmentation.map
        return f"Transfer<{', '.join(map(str, traits))}>"

    def argument(self, plan: Plan) -> Any:
        arg = abi.TransferArg(n=len(self.basis))
        self.segmentation.pack(arg, self.fine.domain, plan)
        plan.list_fields(arg, self.basis)
        plan.point_at_field(arg.fine, self.fine)
        plan.point(arg, "coarse", self.coarse)
        return arg

    @property
    def traffic(self) -> int:
        return sum(field.nbytes for field in (*self.basis, self.fine, self.coarse))
