"""The first half of a fusion's first call: its arguments are checked, and its body is traced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient, wrong_seeds
from latred.backends.segmentation import Segmentation
from latred.compiler.arithmetic.nodes import Level
from latred.compiler.scalars.program import Program
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace.parameters import COEFFICIENT_ROLES
from latred.compiler.trace.tape import Trace
from latred.fusions.formula import Formula
from latred.fusions.sites import Member, Sites, halves_of, sees_sites
from latred.fusions.tracing import Traced, fields_of, members_of, on_elements, on_sites
from latred.geometry.domain import Domain
from latred.regions import WHOLE, Region
from latred.storage.storage import Storage


@dataclass(frozen=True, kw_only=True)
class CheckedCall:
    """A call that nothing is wrong with. `values` has an entry for each parameter.

    `trace` and `program` are the first member's. The others' differ at most in which fields
    are the same.
    """

    name: str
    formula: Formula
    region: Region
    values: list[Any]
    outs: Sequence[Any] | None
    batched: bool
    members: list[Member]
    reference_field: Storage  # the one that says most about the sites
    sites: Sites | None  # if the kernel takes whole sites
    trace: Trace
    program: Program
    field_uses: list[Use]
    coefficients: list[Coefficient]
    segmentation: Segmentation
    comm: Any  # that the results are merged over
    domains: dict[Member, Domain | None] = field(default_factory=dict)  # of each member's sites
    halo_comm: Any = None
    new_fields: Sequence[Storage] = ()  # in which returned values are stored, without `out`
    first_index: int = 0  # of this rank's share of the fields
    may_step: bool = True  # through strided fields, in place of copying them
    as_tuple: bool  # whether its results are returned as one

    @property
    def uses(self) -> list[Use]:
        return all_uses(self.field_uses, self.coefficients, self.outs)

    @property
    def in_one_launch(self) -> bool:
        """Whether members are the segments of a launch. Over a region, each has its own."""
        is_plain = not any(field.holds_sums for field in self.members[0])
        return self.batched and self.region is WHOLE and is_plain

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.members),) * self.batched + self.segmentation.result_shape

    @property
    def flops(self) -> int:
        program, reference = self.program, self.reference_field
        if isinstance(program, SiteProgram):
            phased = program.summands * (4 * self.segmentation.momenta - 1)
            each = (program.site_flops + program.has_momenta * phased) * reference.sites
        else:
            each = (
                program.flops(Level.ELEMENT) * reference.size
                + program.flops(Level.SITE) * reference.sites
            )
        return each * len(self.members)


def check_call(
    name: str, formula: Formula, region: Region, values: list[Any], outs: Sequence[Any] | None
) -> CheckedCall | None:
    """None stands for an empty batch."""
    if not (member_uses := members_of(name, formula, values)):
        return None
    batched = is_batch(formula, values)
    is_on_sites = sees_sites(formula, region, fields_of(member_uses[0]))
    traced = (on_sites if is_on_sites else on_elements)(name, formula, region, member_uses, outs)
    program, reference, member_uses = traced.program, traced.reference_field, traced.member_uses

    field_uses = [use for uses in member_uses for use in uses]
    check_batch(name, member_uses)
    has_shift = isinstance(traced.trace, SiteTrace) and traced.trace.has_shift
    spread = checks.communicator(name, field_uses) if has_shift or not region._is_local else None
    comm = None if region._is_local else spread
    item_elements = reference.site_elements if program.by_site else 1
    segmentation = region._segmentation(name, reference, item_elements, comm is not None)
    region._check(name, traced.placed)

    count = len(member_uses) if batched else None
    coefficients = coefficients_of(name, formula, values, program.parts, segmentation.shape, count)
    for coefficient in coefficients:
        _check_shifted(name, coefficient, traced, region)

    call = CheckedCall(
        name=name,
        formula=formula,
        region=region,
        values=values,
        outs=traced.outs,
        batched=batched,
        members=list(map(fields_of, member_uses)),
        reference_field=reference,
        sites=traced.sites,
        trace=traced.trace,
        program=program,
        field_uses=field_uses,
        coefficients=coefficients,
        segmentation=segmentation,
        comm=comm,
        domains=traced.domains,
        halo_comm=spread if has_shift else None,
        new_fields=traced.new_fields,
        as_tuple=traced.trace.returns_tuple,
    )
    if all(isinstance(out, Storage) for out in call.outs or ()):
        checks.results(
            name, call.outs, [output.dtype for output in program.outputs], call.result_shape
        )
    checks.same_device(name, call.uses)
    checks.outputs(name, [half for use in call.uses for half in _by_halves(use, traced)])
    return call


def all_uses(
    fields: list[Use], coefficients: Sequence[Coefficient], outs: Sequence[Any] | None
) -> list[Use]:
    """All of the caller's memory that a call touches."""
    return fields + [use for x in coefficients for use in x.use] + checks.result_uses(outs)


def is_batch(formula: Formula, values: Sequence[Any]) -> bool:
    arguments = zip(formula.parameters, values, strict=True)
    return any(x.role == "field" and isinstance(value, list) for x, value in arguments)


def check_batch(name: str, member_uses: list[list[Use]]) -> None:
    for column in zip(*member_uses, strict=True) if len(member_uses) > 1 else ():
        checks.precisions(name, column, ())


def coefficients_of(
    name: str,
    formula: Formula,
    values: Sequence[Any],
    parts: int,
    shape: tuple[int, ...],
    members: int | None,
) -> list[Coefficient]:
    """The checked ones of a call whose fields have so many parts, and whose region this shape."""
    found = []
    for position, (x, value) in enumerate(zip(formula.parameters, values, strict=True)):
        if x.role in COEFFICIENT_ROLES:
            found.append(
                Coefficient(
                    x.name, position, x.parts(parts), value, shape + (x.value or ()), members
                )
            )
            if x.role == "seed" and isinstance(value, Storage) and value.size != (members or 1):
                raise wrong_seeds(f"{name}: {x.name}", members)
            found[-1].check(name, x.role == "real")
    return found


def _by_halves(use: Use, traced: Traced) -> list[Use]:
    """In a call on one parity, the half of a full field that has those sites may also be stored."""
    if not (traced.sites and isinstance(use.group, int)):
        return [use]
    domain = traced.domains[fields_of(traced.member_uses[use.group])]
    halves = halves_of(use.storage) if domain and domain.subset != "full" else []
    return [
        use._replace(storage=half, group=use.group if (k,) == domain.parities else None)
        for k, half in enumerate(halves)
        if domain
    ] or [use]


def _check_shifted(name: str, coefficient: Coefficient, traced: Traced, region: Region) -> None:
    """A kernel has only its own segment's value of a coefficient."""
    if (
        isinstance(traced.trace, SiteTrace)
        and coefficient.shape
        and (coefficient.steps or (0, 0))[1]
    ):
        for position, axis in traced.trace.shifted_coefficients:
            if position == coefficient.position and region._varies_along(
                name, traced.reference_field, axis
            ):
                raise ValueError(
                    f"{name}: {coefficient.label} has a value for each slice or box, and cannot be "
                    "shifted to another. Shift the fields alone, or pass it as a field."
                )
