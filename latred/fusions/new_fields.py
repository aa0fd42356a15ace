"""The values that a fusion returns: each is stored in a field of `out`, or in a new one."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from latred.arguments.checks import Use
from latred.arguments.roles import flattened
from latred.backends import backend
from latred.backends.plan import Plan
from latred.compiler.arrays.lowering import Value
from latred.engine.completion import Run
from latred.engine.pending import Pending
from latred.storage.precision import PRECISIONS
from latred.storage.storage import Operand, Storage


def dealt_out(
    name: str, outs: Sequence[Any], are_fields: Sequence[bool], members: int
) -> tuple[list[Sequence[Storage]], list[Any]]:
    """The entries of `out` for each returned value, one a member; and those for the reductions."""
    counts = [members if is_field else 1 for is_field in are_fields]
    if len(outs) != sum(counts):
        batch = ", and in a batch a list of fields for each returned value" * (members > 1)
        raise ValueError(
            f"{name}: there are {len(counts)} results, but out has {len(outs)} arrays. "
            f"Pass a tuple with one for each{batch}."
        )
    entries = iter(outs)
    dealt = [[next(entries) for _ in range(count)] for count in counts]
    pairs = list(zip(dealt, are_fields, strict=True))
    return [x for x, is_field in pairs if is_field], [x[0] for x, is_field in pairs if not is_field]


def check_target(name: str, value: Value, field: Storage, model: Storage | None) -> None:
    """A gradient has the sites of its `model`."""
    if model and (field.shape != model.shape or _place(field) != _place(model)):
        raise ValueError(f"{name}: out is unlike the field whose gradient it is to hold.")
    if model:
        return
    if not field.domain:
        raise TypeError(f"{name}: out is a plain array. For a returned value, pass a LatticeField.")
    if field.site_shape != value.shape:
        raise ValueError(
            f"{name}: out has the site shape {field.site_shape}, but the value {value.shape}."
        )


def _place(field: Storage) -> object:
    return field.domain and field.domain[1:]


def precision_for(uses: Sequence[Use]) -> str:
    return max((use.storage.precision for use in uses), key=PRECISIONS.index)


def new_field(name: str, value: Value, reference: Storage, uses: Sequence[Use]) -> Storage:
    """One on the call's sites, in the highest precision among its fields."""
    if not (domain := reference.domain):
        raise TypeError(
            f"{name}: a returned value becomes a field on the call's lattice, but these are plain "
            "arrays. Return only reductions, and store with y[...] = value."
        )
    if 0 in value.shape:
        raise ValueError(f"{name}: a returned value has the shape {value.shape}, which is empty.")
    precision = precision_for(uses)
    in_planes = all(use.storage.in_planes for use in uses)
    kind = precision, value.array.parts == 2, reference.device, False, in_planes
    return Storage.zeros(
        domain.shape + value.shape, value.shape, *kind, domain=domain, comm=reference.comm
    )


def new_gradient(model: Storage, uses: Sequence[Use]) -> Storage:
    """A plain array's is one too, and so has a floating-point type."""
    precision = precision_for(uses)
    if model.site_shape is None and precision not in PRECISIONS[2:]:
        precision = "single"
    found = model.blank(precision, in_planes=all(use.storage.in_planes for use in uses))
    found.origin = model.origin
    return found


def _shown(origin: str, field: Storage) -> Any:
    """As the kind of object that its model was."""
    if field.domain or origin == "field":
        return Operand._holding(field)
    return sys.modules["torch"].from_dlpack(field.array) if origin == "tensor" else field.array


class ReturnedFields:
    """A step round a call. It makes any new fields, and puts them among the other results."""

    def __init__(
        self,
        name: str,
        plan: Plan,
        are_fields: Sequence[bool],
        as_tuple: bool,
        members: int | None,
        new: Sequence[Storage],
    ) -> None:
        """`new` are the fields that the plan was made with, value by value."""
        self._name, self._are_fields, self._as_tuple, self._members = (
            name,
            are_fields,
            as_tuple,
            members,
        )
        self._device, numbers = backend(plan.device), {id(field): k for k, field in enumerate(new)}
        self._makers, self._origins = [x.maker() for x in new], [x.origin for x in new]
        self._links = [
            (*p, numbers[field], which) for p, field, which in plan.links if field in numbers
        ]
        plan.links[:] = [link for link in plan.links if link[1] not in numbers]

    def around(self, run: Run) -> Run:
        return partial(self._into_new if self._makers else self._into_out, run)

    def _into_new(self, run: Run, args: Sequence[Any], out: Any) -> Any:
        if self._device.is_capturing():
            raise ValueError(
                f"{self._name}: a fusion cannot make a new field while a CUDA graph is being "
                "captured. Pass out=, a field on the GPU."
            )
        new = [make() for make in self._makers]
        for structure, member, offset, number, which in self._links:
            setattr(structure, member, getattr(new[number], which) + offset)
        found = run(args, out)
        if isinstance(found, Pending):
            return Pending(lambda: self._joined(new, found.wait()))
        return self._joined(new, found)

    def _joined(self, new: list[Storage], reduced: Any) -> Any:
        fields, size = list(map(_shown, self._origins, new)), self._members
        values = iter(
            fields if size is None else (fields[k : k + size] for k in range(0, len(fields), size))
        )
        others = iter(reduced or ())
        results = tuple([next(values if is_field else others) for is_field in self._are_fields])
        return results if self._as_tuple else results[0]

    def _into_out(self, run: Run, args: Sequence[Any], out: Any) -> Any:
        found = run(
            args,
            dealt_out(self._name, flattened(out), self._are_fields, self._members or 1)[1] or None,
        )
        return Pending(lambda: (found.wait(), out)[1]) if isinstance(found, Pending) else out
