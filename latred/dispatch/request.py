"""A call of an operation with its arguments wrapped, and the checks on it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from latred.dispatch import checks, coefficients, results, staging
from latred.dispatch.checks import Use
from latred.dispatch.coefficients import Coefficient
from latred.dispatch.operation import Operation
from latred.dispatch.segmentation import WHOLE, Cut, Segmentation
from latred.fusion.ir import Program, c_type
from latred.fusion.lower import CallKind
from latred.storage.foreign import storage_of
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage


@dataclass
class Request:
    """`values` has an entry for each parameter; that of a field in a batch is a list."""

    operation: Operation
    values: list[Any]
    outs: tuple[Storage, ...] | None
    cut: Cut
    first_index: int = 0  # of this rank's part of the fields

    @classmethod
    def of(cls, operation: Operation, args: Sequence[Any], out: Any, cut: Cut) -> Request:
        name, values = operation.name, []
        for (label, role), arg in zip(operation.parameters, args, strict=True):
            what = f"{name}: {label}"
            if role != "field":
                values.append(coefficients.wrap(what, arg))
            elif isinstance(arg, list | tuple) and cut is WHOLE:
                values.append([storage_of(x, f"{what}[{k}]") for k, x in enumerate(arg)])
            elif isinstance(arg, numbers.Number):
                raise TypeError(
                    f"{what} is a {type(arg).__name__}. Pass a field or an array. For a "
                    "coefficient of your own fusion, annotate it latred.Real or latred.Complex."
                )
            else:
                values.append(storage_of(arg, what))
        request = cls(operation, values, results.wrap(name, out), cut)
        if "index" in operation.steps and request.members:
            request.first_index = request.members[0][0].global_range()[0]
        return request

    @property
    def name(self) -> str:
        return self.operation.name

    @cached_property
    def _fields(self) -> list[Any]:
        pairs = zip(self.operation.parameters, self.values, strict=True)
        return [value for (_, role), value in pairs if role == "field"]

    @cached_property
    def batched(self) -> bool:
        return any(isinstance(value, list) for value in self._fields)

    @cached_property
    def members(self) -> list[tuple[Storage, ...]]:
        """The fields of each member. A single field in a batch is shared by all."""
        named = zip(self.operation.field_names, self._fields, strict=True)
        lengths = {label: len(value) for label, value in named if isinstance(value, list)}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{label} has {length}" for label, length in lengths.items())
            raise ValueError(
                f"{self.name}: the lists of a batch must have one length, but {found}."
            )
        count = max(lengths.values(), default=1)
        columns = (v if isinstance(v, list) else [v] * count for v in self._fields)
        return list(zip(*columns, strict=True))

    @cached_property
    def field_uses(self) -> list[Use]:
        columns = self.operation.field_names, self._fields, self.operation.written
        described = list(zip(*columns, strict=True))
        return [
            Use(f"{label}[{k}]" if isinstance(value, list) else label, field, written, k)
            for k, member in enumerate(self.members)
            for field, (label, value, written) in zip(member, described, strict=True)
        ]

    @cached_property
    def uses(self) -> list[Use]:
        """All the memory that the kernel touches. A result may replace a coefficient."""
        read = [c for c in self.coefficients if isinstance(c.value, Storage)]
        scalars = [Use(c.label, c.value, False, "scalars") for c in read]
        outs = [Use("out", out, True, "scalars") for out in self.outs or ()]
        return self.field_uses + scalars + outs

    @cached_property
    def model(self) -> Storage:
        return checks.reference(self.field_uses).storage

    @cached_property
    def comm(self) -> Any:
        return checks.communicator(self.name, self.field_uses)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        pairs = enumerate(zip(self.operation.parameters, self.values, strict=True))
        return [
            Coefficient(label, position, self.model.parts if role == "complex" else 1, value)
            for position, ((label, role), value) in pairs
            if role != "field"
        ]

    def kind(self, member: tuple[Storage, ...]) -> CallKind:
        slots: dict[object, int] = {}
        numbers = iter([slots.setdefault(field.identity, len(slots)) for field in member])
        return CallKind(
            tuple(
                next(numbers) if role == "field" else None for _, role in self.operation.parameters
            ),
            work_type(member),
            self.model.parts,
            any(field.is_fixed for field in member) and not self.cut.by_element,
        )

    @cached_property
    def program(self) -> Program:
        """That of the first member. The others' differ at most in which fields are the same."""
        return self.operation.program(self.kind(self.members[0]))

    @cached_property
    def segmentation(self) -> Segmentation:
        item_elements = self.model.site_elements if self.program.by_site else 1
        segmentation = self.cut.of(self.name, self.model, item_elements)
        if self.batched:
            return replace(segmentation, count=len(self.members), shape=(len(self.members),))
        if (
            self.comm is None
            and self.model.domain
            and segmentation.shape
            and not self.cut.by_element
        ):
            return replace(segmentation, shape=(segmentation.count,), first=0)
        return segmentation

    def check(self) -> None:
        name, operation, uses = self.name, self.operation, self.field_uses
        checks.same_sites(name, uses, operation.takes_integers)
        width = len(operation.field_names)
        if operation.higher is not None:
            checks.precisions(name, uses[:width], operation.higher)
        for column in range(width if self.batched else 0):
            checks.precisions(name, uses[column::width], ())
        checks.communicator(name, uses)
        if self.program.by_site:
            if self.model.site_shape is None:
                raise TypeError(
                    f"{name}: this works site by site, but {uses[0].label} is a plain array, which "
                    "has no sites. Wrap it with as_field(array, site_shape=...)."
                )
            check_site_size(name, self.model.site_reals)
        shape = self.segmentation.shape
        if self.segmentation.map == "Checkered":
            self._check_one_subset()
        for coefficient in self.coefficients:
            is_real = operation.parameters[coefficient.position].role == "real"
            coefficients.check(name, coefficient, is_real, shape)
        results.check(name, self.outs, [output.dtype for output in self.program.outputs], shape)
        checks.same_device(name, self.uses)
        checks.outputs(name, self.uses)

    def _check_one_subset(self) -> None:
        if len({use.storage.domain.subset for use in self.field_uses if use.storage.domain}) > 1:
            raise ValueError(
                f"{self.name}: an even and an odd field have no sites in common at one x. "
                "Use one subset."
            )

    @cached_property
    def needs_staging(self) -> bool:
        fields = [use.storage for use in self.field_uses]
        if all(field.is_dense for field in fields):
            return False
        any_order = self.cut is WHOLE and not self.program.by_site and not self.program.indexed
        return not (any_order and staging.in_one_order(fields))

    def with_fields(self, change: Callable[[Storage], Storage]) -> Request:
        """The same call on other fields."""

        def changed(value: Any) -> Any:
            return [change(x) for x in value] if isinstance(value, list) else change(value)

        pairs = zip(self.operation.parameters, self.values, strict=True)
        return replace(
            self, values=[changed(v) if role == "field" else v for (_, role), v in pairs]
        )


def work_type(fields: Sequence[Storage]) -> str:
    """The C++ type that the fields are worked in."""
    types = {c_type(field.dtype) for field in fields}
    return next((type for type in ("double", "float", "u64") if type in types), "i64")
