"""The values of a body. None of them ever changes, so any pass may work one out, or load it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from latred.compiler import operations as op
from latred.compiler.trace.steps import Complete, Fitted, Gather, Joined, Shape, Shift, StepOp
from latred.storage.precision import MAX_PLAIN_SITE_REALS


@dataclass(frozen=True)
class Original:
    """What the field with this number among the call's held before the call."""

    field: int


ValueOp: TypeAlias = StepOp | Original


@dataclass(eq=False, kw_only=True, repr=False)
class Value:
    """One that neither `varies` over the sites nor `has_sums` is made of coefficients alone."""

    op: ValueOp
    inputs: tuple[Value, ...]
    number: int = 0  # which is higher than its inputs'
    shape: Shape
    parts: int
    type: str
    is_element: bool  # whether a field in the working precision would hold it just as it is
    has_fifth: bool | None
    cost: float = 0
    varies: bool
    has_sums: bool
    parities: int = 0  # on which it is needed, or over which it sums
    stored_in: int | None = None  # a field that the body stores it in, with no rounding
    precision: str = ""  # of its memory if it is kept, where that is not the usual one

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reals(self) -> int:
        return self.size * self.parts

    @property
    def is_sum(self) -> bool:
        return isinstance(self.op, Complete)

    @property
    def is_original(self) -> bool:
        return isinstance(self.op, Original)

    @property
    def is_view(self) -> bool:
        """Whether it only moves the numbers of one other value, but for a sign."""
        moves = isinstance(self.op, Shift | Gather | Fitted) or self.op is op.AS_ELEMENT
        return len(self.inputs) == 1 and (moves or self.op in (op.REAL, op.IMAG, op.CONJUGATE))

    @property
    def can_be_kept(self) -> bool:
        is_made = not isinstance(self.op, Original | Joined)
        fits = 0 < self.reals <= MAX_PLAIN_SITE_REALS
        return self.varies and self.is_element and is_made and fits


def in_order(roots: Iterable[Value]) -> list[Value]:
    """The values that the roots need, each after its inputs."""
    found, pending = set[Value](), list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.inputs
    return sorted(found, key=lambda value: value.number)
