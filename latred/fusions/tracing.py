"""Tracing a body for a call's fields, element by element or on whole sites, with its checks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.compiler.scalars.program import Program
from latred.compiler.trace.tape import Trace
from latred.fusions import new_fields
from latred.fusions.formula import Formula, TakesField
from latred.fusions.parities import subset_of_call
from latred.fusions.sites import Member, Sites, on_subset, sees_sites
from latred.geometry.domain import Domain
from latred.regions import Region
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage, distinct


class Traced(NamedTuple):
    """What is known of a call once its body has been traced for its fields."""

    trace: Trace
    program: Program
    reference_field: Storage
    member_uses: list[list[Use]]  # with those of the returned values
    outs: Sequence[Any] | None  # of the reductions
    placed: list[Storage]  # whose sites a region must cut alike
    sites: Sites | None = None
    domains: dict[Member, Domain | None] = {}  # noqa: RUF012
    new_fields: Sequence[Storage] = ()


def fields_of(uses: Sequence[Use]) -> Member:
    return tuple(use.storage for use in uses)


def _with_stores(member_uses: list[list[Use]], trace: Trace) -> list[list[Use]]:
    written = trace.written
    return [
        [
            use._replace(written=True) if is_written else use
            for use, is_written in zip(uses, written, strict=True)
        ]
        for uses in member_uses
    ]


def members_of(name: str, formula: Formula, values: Sequence[Any]) -> list[list[Use]]:
    arguments = zip(formula.parameters, values, strict=True)
    return checks.members(name, {x.name: value for x, value in arguments if x.role == "field"})


def with_outside_fields(
    name: str, formula: Formula, region: Region, values: list[Any]
) -> tuple[Formula, Hashable]:
    """Trace a call's body, and do no more. Return the formula that also takes its outside fields.

    With it come the traces' digests. Calls of one kind that agree in those launch the same.
    """
    while True:
        member_uses = members_of(name, formula, [*values, *formula.outside])
        if not (member_uses and sees_sites(formula, region, fields_of(member_uses[0]))):
            return formula, formula.digests[formula.trace]
        sites = Sites(name, formula, region, member_uses)
        try:
            return formula, tuple(formula.digests[sites.trace(fields_of(x))] for x in member_uses)
        except TakesField as takes:
            formula = takes.formula


def on_elements(
    name: str, formula: Formula, region: Region, member_uses: list[list[Use]], outs: Any
) -> Traced:
    trace, reference = formula.trace, _check_elements(name, formula, member_uses)
    program = formula.program(formula.kind(fields_of(member_uses[0]), reference.parts, region))
    _check_per_site(name, program, member_uses[0][0].label, reference)
    placed = [use.storage for uses in member_uses for use in uses]
    return Traced(trace, program, reference, _with_stores(member_uses, trace), outs, placed)


def with_targets(
    name: str, sites: Sites, member_uses: list[list[Use]], outs: Any
) -> tuple[list[list[Use]], Any]:
    """The uses as the trace has them, and then any fields in `out`; and the rest of `out`."""
    trace = sites.trace(fields_of(member_uses[0]))
    member_uses, values = _with_stores(member_uses, trace), trace.returned_values
    if not (values and any(isinstance(out, Storage) for out in outs or ())):
        return member_uses, outs
    targets, outs = new_fields.dealt_out(name, outs, trace.are_fields, len(member_uses))
    for value, model, column in zip(values, trace.returned_models, targets, strict=True):
        for k, target in enumerate(column):
            like = None if model is None else member_uses[k][model].storage
            new_fields.check_target(name, value, target, like)
            member_uses[k].append(Use("out", target, written=True, group=k))
    for uses in member_uses:
        sites.check_member(uses, member_uses[0])
        if len(distinct(fields_of(uses[-len(values) :]))) < len(values):
            raise ValueError(f"{name}: out names one field twice. Pass one for each result.")
    return member_uses, outs


def on_sites(
    name: str, formula: Formula, region: Region, member_uses: list[list[Use]], outs: Any
) -> Traced:
    sites = Sites(name, formula, region, member_uses)
    trace = sites.trace(fields_of(member_uses[0]))
    member_uses, outs = with_targets(name, sites, member_uses, outs)
    values, is_into_out = trace.returned_values, len(member_uses[0]) > len(formula.field_names)

    references, made = [], []
    for k, uses in enumerate(member_uses):
        member, own = fields_of(uses), sites.trace(fields_of(uses))
        # What is read does not depend on where the values go, so any new field serves to find it.
        stand_ins = [
            new_fields.new_field(name, v, sites.reference_field, uses)
            for v in values * (not is_into_out)
        ]
        subset = subset_of_call(sites, uses, own, sites.program((*member, *stand_ins)))
        references.append(reference := on_subset(sites.reference_field, subset))
        if reference is not sites.reference_field:
            stand_ins = [
                new_fields.new_field(name, v, reference, uses) for v in values[: len(stand_ins)]
            ]
        uses += [Use("the new field", x, written=True, group=k) for x in stand_ins]
        made.append(stand_ins)

    members = list(map(fields_of, member_uses))
    halves = [x for member in members for x in member if x.domain and x.domain.subset != "full"]
    placed = references + halves * (not trace.has_shift)
    domains = {member: x.domain for member, x in zip(members, references, strict=True)}
    new = [field for column in zip(*made, strict=True) for field in column]
    return Traced(
        trace,
        sites.program(members[0]),
        references[0],
        member_uses,
        outs or None,
        placed,
        sites,
        domains,
        new,
    )


def _check_elements(name: str, formula: Formula, member_uses: list[list[Use]]) -> Storage:
    """The fields must pair element by element. Return the one that says most about the sites."""
    uses = [use for member in member_uses for use in member]
    checks.same_sites(name, uses, formula.takes_integers)
    if formula.higher is not None:
        checks.precisions(name, member_uses[0], formula.higher)
    return checks.reference(uses).storage


def _check_per_site(name: str, program: Program, label: str, field: Storage) -> None:
    if program.by_site:
        if field.site_shape is None:
            raise TypeError(
                f"{name}: this works site by site, but {label} is a plain array, which has no "
                "sites. Wrap it with as_field(array, site_shape=...)."
            )
        check_site_size(name, field.site_reals)
