"""ReduceArg: what one launch of the fused kernel receives."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import Any

from latred.backends import abi, backend
from latred.backends.protocol import Launch
from latred.dispatch import coefficients, plan
from latred.dispatch.plan import Functor
from latred.dispatch.request import Request
from latred.dispatch.results import Delivery
from latred.storage.storage import Storage, address_of
from latred.tuning.policy import AnyPolicy, Policy

# On the CPU, a unit of double complex fields stays in the second-level cache.
_CPU_UNIT_ELEMENTS = 16384

_WRITING_UNIT_BYTES, _MAX_BLOCKS = 512 << 10, 1 << 30

# Columns up to this long go to a few threads each, not to a block.
_SHORT_COLUMN = 256


def _slot(number: int) -> property:
    def array(self: ReduceArg) -> Any:
        return self.fields[number].array if number < len(self.fields) else None

    return property(array, doc=f"The array in slot {number}, or None if the slot is unused.")


class ReduceArg:
    """One launch of the fused kernel, as `operation.reduce_arg(*args)` returns it.

    X, Y, Z, W and V are the arrays of the first five distinct fields, in the order of the
    arguments (for half and quarter, their codes). `reducer` is the functor, whose `.source` is its
    C++. `length` counts each segment's items: elements, or sites. Blocks leave their accumulators
    in `partial`, and the last one writes the results to `complete`. `packed` is the structure
    that the kernel gets, byte for byte.
    """

    X, Y, Z, W, V = map(_slot, range(5))

    def __init__(
        self,
        request: Request,
        reducer: Functor,
        members: Sequence[tuple[Storage, ...]],
        first_member: int,
        delivery: Delivery,
    ) -> None:
        segmentation = request.segmentation
        self.reducer = reducer
        self.fields = plan.distinct(members[0])
        self.length = segmentation.length
        self.members = len(members)
        self.complete = (
            delivery.complete if request.outs is None else [o.array for o in request.outs]
        )
        self.launch: Launch | None = None
        self._segmentation = segmentation

        self.packed = packed = reducer.arg_type()
        refs = [plan.field_ref(field) for member in members for field in plan.distinct(member)]
        packed.fields[: len(refs)] = refs
        first = first_member + segmentation.first
        coefficients.point(packed.sources, request.coefficients, first)
        for k, (address, stride) in enumerate(delivery.targets[: len(packed.complete)]):
            packed.complete[k] = address + first * stride, stride
        if delivery.totals is not None:
            packed.completion.totals = address_of(delivery.totals) + first * reducer.total_bytes
        packed.layout = abi.Layout(
            length=self.length,
            segments=len(members) if request.batched else segmentation.count,
            **segmentation.layout | _global_indices(request, reducer),
        )

    @property
    def partial(self) -> Any:
        return self.launch and self.launch.partial

    def traffic(self) -> int:
        """The bytes that the launch reads and writes."""
        program = self.reducer.program
        passes = ((k in program.reads) + (k in program.stores) for k in range(len(self.fields)))
        return self.members * sum(n * f.nbytes for n, f in zip(passes, self.fields, strict=True))

    def __repr__(self) -> str:
        return f"ReduceArg({len(self.fields)} fields, length={self.length})"


def _global_indices(request: Request, reducer: Functor) -> dict[str, Any]:
    """The members of Layout behind global_index."""
    model, row = request.model, request.segmentation.elements_in_a_row
    if not (reducer.skips and model.domain):
        return {"first_index": request.first_index // max(row, 1)}
    lattice = model.domain.lattice
    local, whole, origin = (
        [dims[0] // 2, *dims[1:]] for dims in (lattice.local_dims, lattice.dims, lattice.origin)
    )
    site = model.site_elements // row
    strides = [site * math.prod(whole[:axis]) for axis in range(4)]
    return {
        "first_index": sum(o * stride for o, stride in zip(origin, strides, strict=True)),
        "spans": tuple(site * math.prod(local[: axis + 1]) for axis in range(4)),
        "skips": tuple((w - n) * s for w, n, s in zip(whole, local, strides, strict=True)),
    }


def reduce_args(request: Request, delivery: Delivery) -> list[ReduceArg]:
    """One for each launch. A batch needs several if it is long, or its members alias unalike."""
    alignment = plan.alignment([use.storage for use in request.field_uses])
    args: list[ReduceArg] = []
    for _, group in itertools.groupby(request.members, key=request.kind):
        members = list(group)
        reducer = plan.functor_of(request, members[0], alignment)
        for start in range(0, len(members), reducer.members):
            share = members[start : start + reducer.members]
            args.append(ReduceArg(request, reducer, share, sum(a.members for a in args), delivery))
    return args


def launch_of(stages: Sequence[ReduceArg], policy: AnyPolicy) -> Launch:
    """One launch that takes each work unit through the stages in turn."""
    first = stages[0]
    device, layout, segmentation = (
        backend(first.fields[0].device),
        first.packed.layout,
        first._segmentation,
    )
    listed, reduces = "table" in segmentation.layout, bool(first.reducer.program.reductions)
    on_gpu = isinstance(policy, Policy)
    short = segmentation.map == "Columns" and first.length <= _SHORT_COLUMN and layout.segments > 64
    policy = plan.fitted(policy, segmentation.run)
    functors = [stage.reducer for stage in stages]
    text = plan.kernel_text(
        functors, policy, segmentation.map, listed, on_gpu and (listed or short)
    )
    kernel = device.load("fused", text)

    if not listed:
        tile, longest = _item_counts(first.reducer, policy)
        division = (1, 0, first.length, 0)
        if not short:
            wanted = _wanted_units(first)
            division = device.divide(kernel, first.length, layout.segments, tile, longest, wanted)
        layout.units, layout.unit_stride, layout.unit_length, layout.tile_stride = division
        layout.short_units = layout.segments * short
        layout.long_units = layout.units * layout.segments - layout.short_units
    sharing = policy.block_threads // abi.SHORT_UNIT_THREADS if isinstance(policy, Policy) else 1
    blocks = layout.long_units + -(-layout.short_units // sharing)

    launch = Launch(kernel, _joined(stages), blocks, sum(stage.traffic() for stage in stages))
    if reduces and len(stages) == 1:
        launch.completion = first.packed.completion
        partials = layout.long_units if layout.units > 1 else 0
        launch.partial_bytes = partials * first.reducer.partial_bytes
        launch.counters = 1 + (partials if listed else min(partials, layout.segments))
    first.launch = launch
    return launch


def _item_counts(reducer: Functor, policy: AnyPolicy) -> tuple[int, int]:
    """The items of a tile, and the most of a unit."""
    by_site = reducer.program.by_site
    if isinstance(policy, Policy):
        threads = policy.block_threads
        return threads * (1 if by_site else policy.items_per_thread), threads * abi.MAX_DEPOSITS
    sites = 64 * max(1, _CPU_UNIT_ELEMENTS // reducer.site_elements // 64)
    return policy.tile, sites if by_site else _CPU_UNIT_ELEMENTS


def _wanted_units(arg: ReduceArg) -> int:
    """Blocks that live long drift apart in memory, which slows writes; but each costs a merge."""
    program = arg.reducer.program
    if not program.reductions:
        return _MAX_BLOCKS
    return arg.traffic() // _WRITING_UNIT_BYTES if program.stores else 0


def _joined(stages: Sequence[ReduceArg]) -> Any:
    if len(stages) == 1:
        return stages[0].packed
    return ctypes.create_string_buffer(b"".join(bytes(stage.packed) for stage in stages))
