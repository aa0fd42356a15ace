"""Taking sites apart, and putting them together."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from latred import blas
from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.roles import SET
from latred.scalars import scalar
from latred.storage import devices
from latred.storage.precision import PRECISIONS
from latred.storage.storage import Operand, Storage

Whole = TypeVar("Whole", bound=Operand)


class SiteParts(Generic[Whole]):
    """`x.site[index]` is the same elements of each site, as a field."""

    __slots__ = ("_field",)

    def __init__(self, field: Whole) -> None:
        self._field = field

    def __getitem__(self, index: Any) -> Whole:
        field: Any = self._field
        whole = (field.to("single") if field._storage.is_fixed else field)._storage
        index = tuple(map(scalar, index if isinstance(index, tuple) else (index,)))
        try:
            places = np.empty(whole.site_shape, bool)
            site = places[(*index, *[...] * all(k is not ... for k in index))]
        except IndexError as error:
            raise IndexError(f"site: on sites of shape {whole.site_shape}, {error}") from None
        if not (site.size and np.shares_memory(site, places)):
            raise TypeError(
                f"site: the index is {index}. Use integers and slices that leave an element. To "
                "pick by a list, return x[[...]] from a fusion."
            )
        array = whole.array[(*[slice(None)] * (len(whole.shape) - places.ndim), *index)]
        part = replace(whole, array=array, shape=array.shape, site_shape=site.shape)
        if field._storage.is_fixed:  # a store to the copy would be lost
            part = part.copy()
            part.writable = False
            if part.device == devices.HOST:
                part.array.flags.writeable = False
        return field._of(part)  # type: ignore[no-any-return]

    def __setitem__(self, index: Any, source: Any) -> None:
        if (whole := self._field._storage).is_fixed:
            raise TypeError(
                f"site: a {whole.precision} site is encoded as a whole, so its parts are copies, "
                "and cannot be assigned to. Store to part of it in a fusion."
            )
        target: Any = self[index]
        if not (
            isinstance(source, Operand) and source._storage.identity == target._storage.identity
        ):
            target[...] = source  # it is the target already after `x.site[k] += y`


def stack(fields: Iterable[Any], axis: int = 0) -> Any:
    """A new field whose sites are those of the fields, stacked along a new axis of the site.

    It has the highest of their precisions, and is complex if one of them is.

    Parameters
    ----------
    fields : iterable of Field
        They have the same sites and site shape.
    axis : int, optional
        Where the new axis stands among the site's.

    Examples
    --------
    >>> links = [LatticeField.zeros(Lattice((4, 4)), (3, 3)) for _ in range(2)]
    >>> latred.stack(links).site_shape
    (2, 3, 3)
    """
    given = list(fields)
    uses = [Use(f"fields[{k}]", x) for k, x in enumerate(SET.wrap(given, "stack: fields"))]
    if not uses or any(use.storage.site_shape is None for use in uses):
        raise TypeError("stack: pass a list of one or more fields that have sites.")
    first, is_complex = uses[0].storage, any(use.storage.is_complex for use in uses)
    alike = [use._replace(storage=replace(use.storage, dtype=first.dtype)) for use in uses]
    checks.same_sites("stack", alike)
    checks.communicator("stack", uses)
    for label, field, *_ in uses:
        checks.floating("stack", label, field)
        if (field.domain and field.domain.subset) != (first.domain and first.domain.subset):
            raise ValueError(f"stack: {label} and fields[0] have different sites. Use one subset.")
    site, axis = first.site_shape or (), operator.index(axis)
    if not -len(site) - 1 <= axis <= len(site):
        raise ValueError(f"stack: axis is {axis}, but the new site has {len(site) + 1} axes.")
    axis, sites = axis % (len(site) + 1), first.shape[: len(first.shape) - len(site)]
    site = (*site[:axis], len(uses), *site[axis:])

    precision = max((use.storage.precision for use in uses), key=PRECISIONS.index)
    exact = precision if precision == "double" else "single"
    place: dict[str, Any] = {"domain": first.domain, "comm": first.comm}
    place["rank_sizes"] = first.rank_sizes and [len(uses) * n for n in first.rank_sizes]
    storage = Storage.zeros(sites + site, site, exact, is_complex, first.device, **place)
    kinds = {type(x) for x in given}
    result = (
        kinds.pop()._of(storage)
        if len(kinds) == 1 and isinstance(given[0], Operand)
        else Operand._holding(storage)
    )
    for k, (_, field, *_) in enumerate(uses):
        part = result.site[(*[slice(None)] * axis, k)]._storage
        if field.is_complex != is_complex:
            part = replace(part, array=part.array.real, dtype=part.array.real.dtype)
        blas.copy(part, field)
    return result if precision == exact else result.to(precision)
