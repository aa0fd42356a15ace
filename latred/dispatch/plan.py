"""Plans: the generated text for a kind of call, and the kernel built from it."""

from __future__ import annotations

import ctypes
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from latred.backends import abi
from latred.dispatch.request import Request
from latred.fusion import printer
from latred.fusion.ir import Program, c_type
from latred.storage.storage import Storage
from latred.tuning.policy import AnyPolicy, Policy

_MAX_MEMBERS = 64


def alignment(fields: Sequence[Storage]) -> int:
    """The widest access, in bytes, that suits every plain field. Only a GPU needs to know."""
    return math.gcd(16, *(f.address for f in fields if not f.is_fixed and f.device != "cpu"))


def storage_format(field: Storage, reals: int, alignment: int) -> str:
    """The field's format in kernels/common/storage.h, for sites of so many reals."""
    if field.is_fixed:
        return f"Fixed<{c_type(field.array.dtype)}, {reals}, {field.array.shape[2]}>"
    return f"Plain<{c_type(field.dtype)}, {reals}, {max(alignment, field.dtype.alignment)}>"


def field_ref(field: Storage) -> tuple[int, int | None, int]:
    """The members of abi.FieldRef."""
    if not field.is_fixed:
        return field.address, None, 0
    plane_stride = field.array.strides[0] // (field.array.shape[2] * field.array.itemsize)
    return field.address, field.scales_address, plane_stride


def distinct(member: Sequence[Storage]) -> list[Storage]:
    """The field in each slot."""
    return list({field.identity: field for field in member}.values())


@dataclass(eq=False)
class Functor:
    """A program with its storage formats: the reducer of a ReduceArg."""

    program: Program
    formats: tuple[str, ...]
    site_elements: int
    batched: bool
    skips: bool

    @cached_property
    def members(self) -> int:
        """How many members of a batch fit in one launch."""
        if not self.batched:
            return 1
        one, two = (ctypes.sizeof(self._arg_type(members)) for members in (1, 2))
        return min(_MAX_MEMBERS, 1 + (abi.MAX_ARG_BYTES - one - 8) // (two - one))

    def _arg_type(self, members: int) -> Any:
        outputs = sum(len(output.parts) for output in self.program.outputs)
        return abi.reduce_arg_type(members, len(self.formats), self.program.coefficients, outputs)

    @cached_property
    def arg_type(self) -> Any:
        return self._arg_type(self.members)

    @cached_property
    def partial_bytes(self) -> int:
        return self.program.record_bytes(abi.PARTIAL_SUM_BYTES)

    @cached_property
    def total_bytes(self) -> int:
        return self.program.record_bytes(abi.TOTAL_SUM_BYTES)

    @cached_property
    def source(self) -> str:
        """The C++ text. It is named Op whatever the operation, so users' names are never code."""
        members = [
            abi.declaration(self.arg_type),
            f"using Slots = Tuple<{', '.join(map(self._slot, range(len(self.formats))))}>;",
            f"static constexpr int members = {self.members}, site_elements = {self.site_elements};",
            f"static constexpr int partial_bytes = {self.partial_bytes};",
            f"static constexpr int total_bytes = {self.total_bytes};",
            f"static constexpr bool skips = {str(self.skips).lower()};",
        ]
        return printer.functor(self.program, "Op", members)

    def _slot(self, slot: int) -> str:
        source = self.program.moved_from(slot)
        if source is None or self.formats[source] != self.formats[slot]:
            source = -1
        read, written = slot in self.program.reads, slot in self.program.stores
        return f"Slot<{self.formats[slot]}, {int(read)}, {int(written)}, {source}>"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]


def functor_of(request: Request, member: tuple[Storage, ...], alignment: int) -> Functor:
    kind, model = request.kind(member), request.model
    program = request.operation.program(kind)
    has_sites = program.by_site or any(field.is_fixed for field in member)
    elements = model.site_elements if has_sites else 1
    formats = tuple(storage_format(f, elements * model.parts, alignment) for f in distinct(member))
    skips = program.indexed and request.comm is not None and model.domain is not None
    key = kind, formats, request.batched, skips
    functors = request.operation.functors
    if key not in functors:
        functors[key] = Functor(program, formats, elements, request.batched, skips)
    functor: Functor = functors[key]
    return functor


def fitted(policy: AnyPolicy, run: int) -> AnyPolicy:
    """The policy with a vector length that divides its items and the segments' runs."""
    if not isinstance(policy, Policy):
        return policy
    length = math.gcd(policy.vector_load_length, policy.items_per_thread, run)
    return (
        policy
        if length == policy.vector_load_length
        else replace(policy, vector_load_length=length)
    )


def kernel_text(
    functors: Sequence[Functor], policy: AnyPolicy, map: str, listed: bool, short_units: bool
) -> str:
    """The definitions of a fused kernel that runs the functors one after another."""
    if isinstance(policy, Policy):
        # One stage may write what another only reads.
        unsafe = len(functors) > 1 and policy.load_modifier == "LDG"
        knobs = (
            f"{policy.block_threads}, {policy.items_per_thread}, {policy.vector_load_length}, "
            f"BlockAlgorithm::{policy.block_algorithm}, "
            f"LoadModifier::{'DEFAULT' if unsafe else policy.load_modifier}"
        )
    else:
        knobs = f"{policy.tile}, {policy.prefetch_bytes}, {policy.prefetch_level}"
    stages = [f"namespace stage{k} {{\n{functor.source}}}\n" for k, functor in enumerate(functors)]
    ops = ", ".join(f"stage{k}::Op" for k in range(len(functors)))
    kernel = f"FusedKernel<Policy<{knobs}>, {map}, {int(listed)}, {int(short_units)}, {ops}>"
    return "".join(stages) + f"using Kernel = {kernel};"
