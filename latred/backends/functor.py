"""The functor of the fused kernel."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latred.backends import abi
from latred.backends.formats import Format
from latred.compiler.cpp.element_functor import element_functor
from latred.compiler.cpp.expressions import flag
from latred.compiler.scalars.program import Program
from latred.lazy import lazy
from latred.storage.storage import Storage

_MAX_MEMBERS = 64


@dataclass(eq=False, kw_only=True)
class Functor:
    """A program with its storage formats: the reducer of a ReduceArg."""

    program: Program
    formats: tuple[Format, ...]
    batched: bool
    site_elements: int = 1
    has_global_indices: bool = False
    rank: int = 0  # the most axes of a view among the fields

    @lazy
    def members(self) -> int:
        """How many members of a batch fit in one launch."""
        if not self.batched:
            return 1
        one, two = (ctypes.sizeof(self._arg_type(members)) for members in (1, 2))
        return min(_MAX_MEMBERS, 1 + max(0, abi.MAX_ARG_BYTES - one - 8) // (two - one))

    def _arg_type(self, members: int) -> Any:
        outputs = sum(len(output.parts) for output in self.program.outputs)
        return abi.reduce_arg_type(
            members, len(self.formats), self.rank, self.program.coefficients, outputs
        )

    @lazy
    def arg_type(self) -> Any:
        return self._arg_type(self.members)

    @lazy
    def partial_bytes(self) -> int:
        return self.program.record_bytes(abi.PARTIAL_SUM_BYTES)

    @lazy
    def total_bytes(self) -> int:
        return self.program.record_bytes(abi.TOTAL_SUM_BYTES)

    @lazy
    def source(self) -> str:
        """The C++ text. It is named Op whatever the operation, so users' names are never code."""
        members = [
            *[abi.declaration(abi.view_ref_type(self.rank))] * (self.rank > 0),
            abi.declaration(self.arg_type),
            f"using Slots = Tuple<{', '.join(map(self._slot, range(len(self.formats))))}>;",
            f"static constexpr int members = {self.members}, site_elements = {self.site_elements};",
            f"static constexpr int partial_bytes = {self.partial_bytes};",
            f"static constexpr int total_bytes = {self.total_bytes};",
            f"static constexpr bool has_global_indices = {flag(self.has_global_indices)};",
        ]
        return self._print(members)

    def _print(self, members: list[str]) -> str:
        return element_functor(self.program, members)

    def _slot(self, slot: int) -> str:
        source = self.program.moved_from(slot)
        if source is None or self.formats[source] != self.formats[slot]:
            source = -1
        read, written = slot in self.program.reads, slot in self.program.stores
        return f"Slot<{self.formats[slot]}, {int(read)}, {int(written)}, {source}>"

    def traffic(self, fields: Sequence[Storage]) -> int:
        """The bytes that it reads and writes, given the field in each slot."""
        reads, stores = self.program.reads, self.program.stores
        return sum(((k in reads) + (k in stores)) * field.nbytes for k, field in enumerate(fields))

    @lazy
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]
