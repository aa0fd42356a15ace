"""The first half of a fusion's first call: its arguments are checked, and its body is traced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient
from latred.backends.segmentation import Segmentation
from latred.compiler.ir import Level, Program, SiteProgram
from latred.compiler.tape import Trace
from latred.fusions.formula import Formula
from latred.fusions.sites import Member, Sites, sees_sites
from latred.regions import WHOLE, Region
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage


@dataclass(frozen=True)
class CheckedCall:
    """A call that nothing is wrong with. `values` has an entry for each parameter.

    `program` is that of the first member. The others' differ at most in which fields are the same.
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
    program: Program
    returns_tuple: bool
    field_uses: list[Use]
    coefficients: list[Coefficient]
    segmentation: Segmentation
    comm: Any  # that the results are merged over
    first_index: int = 0  # of this rank's share of the fields
    may_step: bool = True  # through strided fields, in place of copying them

    @property
    def uses(self) -> list[Use]:
        """All of the caller's memory that the kernel touches."""
        scalars = [use for coefficient in self.coefficients for use in coefficient.use]
        return self.field_uses + scalars + checks.result_uses(self.outs)

    @property
    def in_one_launch(self) -> bool:
        """Whether members are the segments of a launch. Over a region, each has its own."""
        return self.batched and self.region is WHOLE

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.members),) * self.batched + self.segmentation.result_shape

    @property
    def flops(self) -> int:
        program, field = self.program, self.reference_field
        if isinstance(program, SiteProgram):
            phased = len(program.summands) * (4 * self.segmentation.momenta - 1)
            each = (program.site_flops + program.has_momenta * phased) * field.sites
        else:
            each = (
                program.flops(Level.ELEMENT) * field.size + program.flops(Level.SITE) * field.sites
            )
        return each * len(self.members)


def check_call(
    name: str, formula: Formula, region: Region, values: list[Any], outs: Sequence[Any] | None
) -> CheckedCall | None:
    """None stands for an empty batch."""
    arguments = list(zip(formula.parameters, values, strict=True))
    fields = {label: value for (label, role), value in arguments if role == "field"}
    batched = any(isinstance(value, list) for value in fields.values())
    if not (member_uses := checks.members(name, fields)):
        return None
    members = [tuple(use.storage for use in uses) for uses in member_uses]

    program: Program
    trace: Trace
    if sees_sites(formula, region, members[0]):
        sites = Sites(name, formula, region, member_uses)
        trace = site_trace = formula.site_trace(sites.kind(members[0]))
        reference_field, program = sites.reference_field, site_trace.program
    else:
        sites, trace = None, formula.trace
        reference_field = _check_elements(name, formula, member_uses)
        program = formula.program(formula.kind(members[0], reference_field.parts, region))
        _check_per_site(name, program, member_uses[0][0].label, reference_field)
    pairs = (pair for uses in member_uses for pair in zip(uses, trace.written, strict=True))
    field_uses = [use._replace(written=True) if is_written else use for use, is_written in pairs]
    for column in range(len(fields) if batched else 0):
        checks.precisions(name, field_uses[column :: len(fields)], ())

    comm = None if region._is_local else checks.communicator(name, field_uses)
    item_elements = reference_field.site_elements if program.by_site else 1
    segmentation = region._segmentation(name, reference_field, item_elements, comm is not None)
    region._check(name, [use.storage for use in field_uses])

    coefficients, count = [], len(members) if batched else None
    for position, ((label, role), value) in enumerate(arguments):
        if role != "field":  # real fields take real coefficients
            parts = program.parts if role == "complex" else 1
            coefficients.append(
                Coefficient(label, position, parts, value, segmentation.shape, count)
            )
            coefficients[-1].check(name, role == "real")

    call = CheckedCall(
        *(name, formula, region, values, outs, batched, members, reference_field, sites),
        *(program, trace.returns_tuple, field_uses, coefficients, segmentation, comm),
    )
    if all(isinstance(out, Storage) for out in outs or ()):
        checks.results(name, outs, [output.dtype for output in program.outputs], call.result_shape)
    checks.same_device(name, call.uses)
    checks.outputs(name, call.uses)
    return call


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
