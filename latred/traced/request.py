"""A call of a formula with its arguments wrapped, and the checks on it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient
from latred.backends import abi, backend
from latred.backends.formats import storage_format, work_type
from latred.backends.functor import Functor
from latred.backends.segmentation import Segmentation
from latred.fusion.ir import Level, Program
from latred.fusion.lower import CallKind
from latred.fusion.tape import Trace
from latred.lazy import lazy
from latred.regions import WHOLE, Region
from latred.storage import views
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage, distinct
from latred.traced.formula import Formula

Member = tuple[Storage, ...]

_MAX_REF_BYTES = 1536  # of a kernel's argument; an axis takes as much as a field


@dataclass
class Request:
    """`values` has an entry for each parameter; that of a field in a batch is a list."""

    name: str
    formula: Formula
    region: Region
    values: list[Any]
    outs: Sequence[Any] | None
    first_index: int = 0  # of this rank's part of the fields
    may_step: bool = True

    @lazy
    def _fields(self) -> dict[str, Any]:
        pairs = zip(self.formula.parameters, self.values, strict=True)
        return {label: value for (label, role), value in pairs if role == "field"}

    @lazy
    def batched(self) -> bool:
        return any(isinstance(value, list) for value in self._fields.values())

    @property
    def in_one_launch(self) -> bool:
        """Whether members are the segments of a launch. Over a region, each has its own."""
        return self.batched and self.region is WHOLE

    @lazy
    def _member_uses(self) -> list[list[Use]]:
        return checks.members(self.name, self._fields)

    @lazy
    def members(self) -> list[Member]:
        return [tuple(use.storage for use in uses) for uses in self._member_uses]

    @property
    def trace(self) -> Trace:
        return self.formula.trace

    @lazy
    def field_uses(self) -> list[Use]:
        written = self.trace.written
        pairs = (pair for uses in self._member_uses for pair in zip(uses, written, strict=True))
        return [use._replace(written=True) if is_written else use for use, is_written in pairs]

    @lazy
    def uses(self) -> list[Use]:
        """All of the caller's memory that the kernel touches."""
        scalars = [use for coefficient in self.coefficients for use in coefficient.use]
        return self.field_uses + scalars + checks.result_uses(self.outs)

    @lazy
    def model(self) -> Storage:
        return checks.reference(self.field_uses).storage

    @property
    def parts(self) -> int:
        """Those of a complex coefficient, which is real if the fields are."""
        return self.model.parts

    @lazy
    def comm(self) -> Any:
        return None if self.region.is_local else checks.communicator(self.name, self.field_uses)

    @lazy
    def coefficients(self) -> list[Coefficient]:
        pairs = enumerate(zip(self.formula.parameters, self.values, strict=True))
        call = self.segmentation.shape, len(self.members) if self.batched else None
        return [
            Coefficient(label, position, self.parts if role == "complex" else 1, value, *call)
            for position, ((label, role), value) in pairs
            if role != "field"
        ]

    def kind(self, member: Member) -> CallKind:
        slots: dict[object, int] = {}
        numbers = iter([slots.setdefault(field.identity, len(slots)) for field in member])
        return CallKind(
            tuple(
                next(numbers) if role == "field" else None for _, role in self.formula.parameters
            ),
            work_type(member),
            self.parts,
            any(field.is_fixed for field in member) and not self.region.by_element,
        )

    @lazy
    def program(self) -> Program:
        """That of the first member. The others' differ at most in which fields are the same."""
        return self.formula.program(self.kind(self.members[0]))

    @lazy
    def segmentation(self) -> Segmentation:
        item_elements = self.model.site_elements if self.program.by_site else 1
        return self.region.cut(self.name, self.model, item_elements, self.comm is not None)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.members),) * self.batched + self.segmentation.result_shape

    def _check_fields(self) -> None:
        name, formula, uses = self.name, self.formula, self.field_uses
        checks.same_sites(name, uses, formula.takes_integers)
        if formula.higher is not None:
            checks.precisions(name, uses[: len(formula.field_names)], formula.higher)
        if self.program.by_site:
            if self.model.site_shape is None:
                raise TypeError(
                    f"{name}: this works site by site, but {uses[0].label} is a plain array, which "
                    "has no sites. Wrap it with as_field(array, site_shape=...)."
                )
            check_site_size(name, self.model.site_reals)

    def check(self) -> None:
        self._check_fields()
        name, formula, uses = self.name, self.formula, self.field_uses
        width = len(formula.field_names)
        for column in range(width if self.batched else 0):
            checks.precisions(name, uses[column::width], ())
        shape = self.result_shape
        self.region.check(name, [use.storage for use in uses])
        for c in self.coefficients:
            c.check(name, formula.parameters[c.position].role == "real")
        if all(isinstance(out, Storage) for out in self.outs or ()):
            checks.results(
                name, self.outs, [output.dtype for output in self.program.outputs], shape
            )
        checks.same_device(name, self.uses)
        checks.outputs(name, self.uses)

    @lazy
    def in_place(self) -> bool:
        """Whether the kernel steps through fields that are not dense, so that they need no copy."""
        fields = [use.storage for use in self.field_uses]
        is_readable = (field.is_dense if field.is_fixed else field.is_native for field in fields)
        if not (self.may_step and all(is_readable)):
            return False
        rank = max(len(views.axes_of(field, self._order)) for field in fields)
        return (1 + rank) * len(self.formula.field_names) * abi.FIELD_REF_BYTES <= _MAX_REF_BYTES

    @lazy
    def _order(self) -> list[int] | None:
        """That of the axes, where any order of elements will do: Fortran's arrays are dense too."""
        if self.region is not WHOLE or self.program.by_site or self.program.indexed:
            return None
        return views.memory_order(max(self.field_uses, key=lambda use: use.written).storage)

    def axes(self, field: Storage) -> views.Axes:
        return views.axes_of(field, self._order) if self.in_place else ()

    def groups(self) -> Iterator[tuple[Functor, list[Member]]]:
        """The members of each launch. A batch needs several if it is long, or they are unalike."""
        dense = [use.storage for use in self.field_uses if not self.axes(use.storage)]
        functor_of = partial(self._functor, backend(self.model.device).alignment(dense))
        for functor, group in itertools.groupby(self.members, key=functor_of):
            members = list(group)
            for start in range(0, len(members), functor.members):
                yield functor, members[start : start + functor.members]

    def _functor(self, alignment: int, member: Member) -> Functor:
        model, program = self.model, self.formula.program(kind := self.kind(member))
        has_sites = program.by_site or any(field.is_fixed for field in member)
        elements = model.site_elements if has_sites else 1
        slots = [(field, self.axes(field)) for field in distinct(member)]
        formats = tuple(storage_format(f, elements * model.parts, alignment, a) for f, a in slots)
        skips = program.indexed and self.comm is not None and model.domain is not None
        rank = max(len(axes) for _, axes in slots)
        functor = Functor(program, formats, elements, self.in_one_launch, skips, rank)
        return self.formula.functors.setdefault((kind, formats, self.in_one_launch, skips), functor)

    def flops(self) -> int:
        flops, model = self.program.flops, self.model
        member = flops(Level.ELEMENT) * model.size + flops(Level.SITE) * model.sites
        return member * len(self.members)
