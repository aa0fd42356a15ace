"""The functors of a checked call, and the members that each launch takes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from latred.backends import abi, backend
from latred.backends.formats import Format, storage_format
from latred.backends.functor import Functor
from latred.backends.site_functor import Holding, Sharing, SiteFunctor
from latred.fusions.checked_call import CheckedCall
from latred.fusions.parities import periods_of, shortest
from latred.fusions.sites import Member, Sites
from latred.geometry import halo
from latred.geometry.domain import Domain
from latred.regions import WHOLE
from latred.storage import views
from latred.storage.storage import Storage, distinct

_MAX_REF_BYTES = 1536  # of a kernel's argument; an axis takes as much as a field


class Functors:
    """With `in_place`, the kernel steps through fields that are not dense, which need no copy."""

    def __init__(self, call: CheckedCall) -> None:
        self._call, fields = call, [use.storage for use in call.field_uses]
        self._order = None  # of the axes, where any will do: Fortran's arrays are dense too
        if call.region is WHOLE and not (call.program.by_site or call.program.indexed):
            self._order = views.memory_order(max(call.field_uses, key=lambda u: u.written).storage)
        is_readable = (field.is_dense if field.is_fixed else field.is_native for field in fields)
        self.in_place = call.may_step and all(is_readable)
        rank = max(len(self.axes(field)) for field in fields)
        self.in_place &= (1 + rank) * len(call.members[0]) * abi.FIELD_REF_BYTES <= _MAX_REF_BYTES
        dense = [field for field in fields if not self.axes(field)]
        self._alignment = backend(call.reference_field.device).alignment(dense)

    def axes(self, field: Storage) -> views.Axes:
        return views.axes_of(field, self._order) if self.in_place else ()

    @property
    def traffic(self) -> int:
        """The bytes that they read and write."""
        return sum(x.traffic(distinct(members[0])) * len(members) for x, members in self)

    def __iter__(self) -> Iterator[tuple[Functor, list[Member]]]:
        """A batch needs several launches if it is long, or its members are unalike."""
        domains = self._call.domains
        for (functor, _), group in itertools.groupby(
            self._call.members, lambda m: (self._functor(m), domains.get(m))
        ):
            members = list(group)
            for start in range(0, len(members), functor.members):
                yield functor, members[start : start + functor.members]

    def _functor(self, member: Member) -> Functor:
        sites = self._call.sites
        return self._on_sites(sites, member) if sites else self._on_elements(member)

    def _on_elements(self, member: Member) -> Functor:
        call, formula, field = self._call, self._call.formula, self._call.reference_field
        program = formula.program(kind := formula.kind(member, field.parts, call.region))
        has_sites = program.by_site or any(field.is_fixed for field in member)
        elements = field.site_elements if has_sites else 1
        formats, rank = self._formats(member, [elements * field.parts] * len(member))
        is_global = program.indexed and call.comm is not None and field.domain is not None
        functor = Functor(
            program=program,
            formats=formats,
            batched=call.in_one_launch,
            site_elements=elements,
            has_global_indices=is_global,
            rank=rank,
        )
        return formula.functors.setdefault((kind, formats, call.in_one_launch, is_global), functor)

    def _on_sites(self, sites: Sites, member: Member) -> Functor:
        call, slots, program = self._call, sites.slots(member), sites.program(member)
        formats, rank = self._formats(member, [slot.reals for slot in slots])
        domain = call.domains[member]
        without = Sharing.FIFTH if any(slot.has_fifth for slot in slots) else Sharing.NONE
        by_fifth = {True: Sharing.NONE, False: without, None: Sharing.BOX}
        periods = periods_of(call.reference_field)
        reads = tuple(shortest(read, periods) for read in program.slot_reads.values())
        split = halo.split_axes(domain) if domain and call.halo_comm else ()
        has_halos = any(read.offset[axis] for read in reads for axis in np.flatnonzero(split))
        functor = SiteFunctor(
            program=program,
            formats=formats,
            batched=call.in_one_launch,
            rank=rank,
            sharing=tuple(by_fifth[slot.has_fifth] for slot in slots),
            holding=tuple(_holding(field, domain) for field in distinct(member)),
            reads=reads,
            has_halos=has_halos,
        )
        return call.formula.functors.setdefault(tuple(vars(functor).values()), functor)

    def _formats(self, member: Member, reals: list[int]) -> tuple[tuple[Format, ...], int]:
        """Each slot's, given the reals of its site; and the most axes of a view among them."""
        slots = [(field, self.axes(field)) for field in distinct(member)]
        formats = tuple(
            storage_format(field, count, self._alignment, axes)
            for (field, axes), count in zip(slots, reals, strict=False)
        )
        return formats, max(len(axes) for _, axes in slots)


def _holding(field: Storage, sites: Domain | None) -> Holding:
    if not sites or sites.subset == "full":
        return Holding.ALL
    return (
        Holding.BOTH_PARITIES
        if field.domain and len(field.domain.parities) == 2
        else Holding.ONE_PARITY
    )
