"""Whether a call is one pass or several, and the checks of one that is several."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.compiler.passes import cut
from latred.compiler.passes.flow import Flow, Held, Setting
from latred.compiler.passes.parities import BOTH, PARITIES_OF, SUBSET_OF
from latred.compiler.passes.values import Value
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace.steps import Coordinate
from latred.fusions import new_fields
from latred.fusions.checked_call import (
    CheckedCall,
    check_batch,
    check_call,
    coefficients_of,
    is_batch,
)
from latred.fusions.formula import Formula
from latred.fusions.parities import NeedsPasses, periods_of
from latred.fusions.passes.calls import CheckedPasses, Whole, checked_passes
from latred.fusions.sites import Sites, halves_of, on_subset, sees_sites
from latred.fusions.tracing import fields_of, members_of, with_targets
from latred.regions import Region
from latred.storage.storage import Storage


def check(
    name: str, formula: Formula, region: Region, values: list[Any], outs: Sequence[Any] | None
) -> CheckedCall | CheckedPasses | None:
    """None stands for an empty batch."""
    member_uses = members_of(name, formula, values) if formula.is_users else []
    if not (member_uses and sees_sites(formula, region, fields_of(member_uses[0]))):
        return check_call(name, formula, region, values, outs)
    call = _Call(name, formula, region, values, member_uses, outs)
    if not call.wants_passes():
        with suppress(NeedsPasses):
            return check_call(name, formula, region, values, outs)
    elif call.may_have_other_sites():
        with suppress(NeedsPasses, ValueError):  # which is also how one that is too long ends
            one = check_call(name, formula, region, values, outs)
            if one and not call.takes_the_sites_of(one):
                return one
    return call.in_passes()


class _Call:
    def __init__(
        self,
        name: str,
        formula: Formula,
        region: Region,
        values: list[Any],
        member_uses: list[list[Use]],
        outs: Sequence[Any] | None,
    ) -> None:
        self._name, self._formula, self._region, self._values = name, formula, region, values
        self._sites = sites = Sites(name, formula, region, member_uses)
        self._trace = sites.trace(fields_of(member_uses[0]))
        self._member_uses, self._outs = with_targets(name, sites, member_uses, outs)
        self._all_ends = 0

    def _flow(self) -> tuple[Flow, set[Value]]:
        """With its costly values. Its setting has no fields for returned values."""
        reference = self._sites.reference_field
        axes = range(5) if reference.domain else ()
        setting = Setting(
            self._held(self._member_uses[0])[: len(self._formula.field_names)],
            frozenset(k for k in axes if periods_of(reference)[k] % 2),
            self._sites.cut_axes,
            self._all_ends,
        )
        if (found := self._trace.flows.get(setting)) is None:
            flow = Flow(self._trace, setting)
            found = self._trace.flows[setting] = flow, cut.costly_values(flow)
        return found

    def _held(self, uses: Sequence[Use]) -> tuple[Held, ...]:
        """Beside parity fields, a plain array has the sites of one, which is stored if any is."""
        placed = [use for use in uses if self._sites.domains([use.storage])]
        subsets = [_subset(use.storage) for use in sorted(placed, key=lambda x: not x.written)]
        first = next((PARITIES_OF[subset] for subset in subsets if subset != "full"), BOTH)
        first = self._all_ends or first
        pairs = "full" not in subsets and _may_pair(self._trace)
        has_halves = set(subsets) - {"full"}
        wholes = {
            half.identity: use.storage.identity
            for use in placed * bool(has_halves)
            for half in halves_of(use.storage)
        }
        memories = [wholes.get(use.storage.identity, use.storage.identity) for use in uses]
        stored = {memory for memory, use in zip(memories, uses, strict=True) if use.written}
        return tuple(
            Held(
                use.label.partition("[")[0],
                memories.index(memory) if memory in stored else k,
                0
                if self._region._is_coarse(use.storage)
                else PARITIES_OF[_subset(use.storage)]
                if use in placed and not pairs
                else first,
                use.storage.precision,
            )
            for k, (use, memory) in enumerate(zip(uses, memories, strict=True))
        )

    def wants_passes(self) -> bool:
        if not cut.may_be_cut(self._trace):
            return False
        flow, costly = self._flow()
        return bool(costly) or cut.uses_sums(flow) or self._trace.is_derived

    def may_have_other_sites(self) -> bool:
        """A call that can be one pass has the sites of that, even if it is faster in several."""
        flow, fields = self._flow()[0], self._held(self._member_uses[0])
        if (
            cut.uses_sums(flow)
            or self._trace.is_derived
            or all(held.parities in (0, BOTH) for held in fields)
        ):
            return False
        supplies = [*flow.sums.values(), *(end.supply for end in flow.returned)]
        is_open = any(x.is_free or x.parities == BOTH for x in supplies)
        has_plain = not all(use.storage.domain for use in self._member_uses[0])
        return is_open or has_plain or self._refusal() is not None

    def takes_the_sites_of(self, one: CheckedCall) -> bool:
        self._all_ends = PARITIES_OF[_subset(one.reference_field)]
        return self._refusal() is None and len(set(one.domains.values())) == 1

    def _with_new_fields(self, uses: list[Use]) -> tuple[Held, ...]:
        flow, fields, count = self._flow()[0], self._held(uses), len(self._formula.field_names)
        given, precision, found = fields[count:], new_fields.precision_for(uses), []
        for k, (end, model) in enumerate(
            zip(flow.returned, self._trace.returned_models, strict=True)
        ):
            parities = flow.parities_of(end.supply) if model is None else fields[model].parities
            held = given[k] if given else Held("a returned value", count + k, parities, precision)
            is_flat = model is not None and flow.has_fifth and end.value.has_fifth is False
            found.append(held._replace(lacks_fifth=is_flat))
        return *fields[:count], *found

    def _new_fields(self, fields: Sequence[Held]) -> list[Storage]:
        """Value by value, those of each member. A gradient is like its field."""
        trace, reference = self._trace, self._sites.reference_field
        returned = zip(trace.returned_values, trace.returned_models, fields, strict=False)
        return [
            new_fields.new_field(
                self._name, value, on_subset(reference, SUBSET_OF[x.parities]), uses
            )
            if model is None
            else new_fields.new_gradient(uses[model].storage, uses)
            for value, model, x in returned
            for uses in self._member_uses
        ]

    def _refusal(self) -> ValueError | None:
        return cut.refusal(self._flow()[0], self._with_new_fields(self._member_uses[0]))

    def in_passes(self) -> CheckedPasses:
        name, region, member_uses = self._name, self._region, self._member_uses
        check_batch(name, member_uses)
        if error := self._refusal():
            raise error
        (flow, costly), reference = self._flow(), self._sites.reference_field
        fields = self._with_new_fields(member_uses[0])
        if any(self._with_new_fields(uses) != fields for uses in member_uses[1:]):
            raise ValueError(
                f"{name}: this takes several passes, so all members of its batch need the same "
                "parities, and must store to the same of their arguments. Make separate calls."
            )
        made = self._new_fields(fields[len(member_uses[0]) :])
        count = len(member_uses)
        member_uses = [
            uses + [Use("the new field", x, written=True, group=k) for x in made[k::count]]
            for k, uses in enumerate(member_uses)
        ]
        field_uses = [use for uses in member_uses for use in uses]
        comm = None if region._is_local else checks.communicator(name, field_uses)
        segments = region._segmentation(name, reference, reference.site_elements, comm is not None)
        members = count if is_batch(self._formula, self._values) else None
        parts = self._trace.kind.call.parts
        given = coefficients_of(name, self._formula, self._values, parts, segments.shape, members)
        whole = Whole(
            name=name,
            formula=self._formula,
            region=region,
            values=self._values,
            outs=self._outs or None,
            members=members,
            member_uses=member_uses,
            reference_field=reference,
            trace=self._trace,
            coefficients=given,
            segmentation=segments,
            comm=comm,
            new_fields=made,
        )
        checks.results(name, whole.outs, list(map(cut.dtype_of, flow.numbers)), whole.result_shape)
        checks.same_device(name, whole.uses)
        has_halves = any(held.parities not in (0, BOTH) for held in fields)
        checks.outputs(name, [x for use in whole.uses for x in _by_halves(use, has_halves)])
        return checked_passes(whole, cut.cut(flow, fields, costly))


def _subset(field: Storage) -> Any:
    return field.domain.subset if field.domain else "full"


def _may_pair(trace: SiteTrace) -> bool:
    """Whether an even field would meet an odd one element by element."""
    asks_where = any(isinstance(step.op, Coordinate) for step in trace.steps)
    return not (trace.has_shift or asks_where or None in trace.returned_models)


def _by_halves(use: Use, has_halves: bool) -> list[Use]:
    """Either half of a full field may be passed beside it."""
    halves = halves_of(use.storage) if has_halves and isinstance(use.group, int) else []
    return [use._replace(storage=half) for half in halves] or [use]
