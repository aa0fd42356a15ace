"""The formula of a pass, and the region of an interlude."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from latred.backends.abi import inverse
from latred.backends.segmentation import SLICES, Segmentation
from latred.compiler.kinds import CallKind
from latred.compiler.limits import MAX_PASS_FIELDS
from latred.compiler.passes.tapes import Pass
from latred.compiler.trace.parameters import Parameter
from latred.compiler.trace.steps import Coefficient, Step
from latred.compiler.trace.symbols import Result, Symbol
from latred.fusions.formula import Formula
from latred.regions import Region
from latred.storage.storage import Storage


def formula_of(part: Pass, whole: Formula, kind: CallKind, has_anchor: bool) -> Formula:
    """Its precision, and whether its sums have a term for each site, are those of the call.

    An *anchor* is a last field, which only says what the sites are.
    """
    counts = [operand.parts for operand in part.operands] + [0] * has_anchor
    if counts.count(0) > MAX_PASS_FIELDS:
        raise ValueError(f"{whole.name}: one pass may have {MAX_PASS_FIELDS} fields. Split it.")
    how: Mapping[str, Any] = {
        "works_in_double": kind.work == "double" or not part.parities,
        "sums_by_site": kind.fixed_point and bool(part.sums),
    }

    def make() -> Formula:
        parameters = tuple(
            Parameter(f"operand {k}", "complex" if parts else "field", own_parts=parts)
            for k, parts in enumerate(counts)
        )
        replay = _replaying(part.steps, list(part.sums.values()), part.needs_sites)
        return Formula(whole.name, replay, is_users=True, parameters=parameters, **how)

    return whole.of_pass((part.form, has_anchor, *how.values()), make)


def _replaying(steps: Sequence[Step], sums: Sequence[int], needs_sites: bool) -> Callable[..., Any]:
    def replay(*operands: Symbol) -> Any:
        tape, done = operands[0].tape, list[Symbol]()
        if needs_sites:
            tape.need_sites()
        for op, inputs in steps:
            if isinstance(op, Coefficient):
                done.append(operands[op.position])
            else:
                done.append(Symbol(tape, tape.record(op, *(done[k] for k in inputs)), True))
        return tuple(Result(tape, done[step].read()) for step in sums) or None

    return replay


@dataclass(frozen=True)
class Entries(Region):
    """Each site of a flat array is a segment, as in a call whose results have this shape."""

    shape: tuple[int, ...]
    _is_local = True

    def _segmentation(
        self, name: str, reference: Storage, item_elements: int, over_ranks: bool
    ) -> Segmentation:
        run = reference.site_elements // item_elements
        layout = {"segment_stride": run, "width": run, "width_inverse": inverse(run)}
        return Segmentation(SLICES, math.prod(self.shape), run, self.shape, layout, 0, run)
