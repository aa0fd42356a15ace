"""A call that takes whole sites, since its body, its fields or its region look into them."""

from __future__ import annotations

import math
from dataclasses import replace

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.backends.formats import storage_format
from latred.backends.functor import Functor
from latred.backends.site_functor import SiteFunctor
from latred.fusion.ir import SiteProgram
from latred.fusion.site_lowering import SiteKind, SlotSites
from latred.fusion.site_trace import SiteTrace
from latred.lazy import lazy
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage, distinct
from latred.traced.request import Member, Request


def sees_sites(request: Request) -> bool:
    formula, region, member = request.formula, request.region, request.members[0]
    if region.momenta or any(map(region.is_coarse, member)):
        return True
    return formula.is_users and (formula.needs_sites or _broadcasts(request))


def _broadcasts(request: Request) -> bool:
    """Whether the fields of a member differ in more than their precisions and parities."""
    member = request.members[0]
    placed = {(field.site_shape, field.domain.ls) for field in member if field.domain}
    shapes, parts = {field.shape for field in member}, {field.parts for field in member}
    if len(shapes) > 1:  # which plain arrays alone may not
        return any(field.site_shape is not None for field in member)
    return len(parts) > 1 or len(placed) > 1


class SiteRequest(Request):
    @lazy
    def _model(self) -> Use:
        """Taken from the first member, since `field_uses` needs the trace."""
        uses = self._member_uses[0]
        return checks.reference([u for u in uses if not self.region.is_coarse(u.storage)] or uses)

    @lazy
    def model(self) -> Storage:
        return self._model.storage

    @property
    def parts(self) -> int:
        return max(field.parts for field in self.members[0])

    @lazy
    def _site_axes(self) -> tuple[int, ...]:
        """The axes of the model's array that count its sites."""
        shape = self.model.shape
        return shape[: len(shape) - len(self.model.site_shape or ())]

    def _slot(self, field: Storage) -> SlotSites:
        """A plain array's axes after those of the sites are a site."""
        shape = (
            field.shape[len(self._site_axes) :] if field.site_shape is None else field.site_shape
        )
        domain = field.domain or self.model.domain
        has_fifth = None if self.region.is_coarse(field) else bool(domain and domain.ls)
        return SlotSites(shape, field.parts, has_fifth, field.is_fixed)

    def _site_kind(self, member: Member) -> SiteKind:
        domains = [f.domain for f in member if f.domain and not self.region.is_coarse(f)]
        is_placed = len({domain.subset for domain in domains}) == 1
        axes = domains[0].lattice.axes if is_placed else ""
        slots = tuple(map(self._slot, distinct(member)))
        has_sites = self.model.site_shape is not None
        return SiteKind(self.kind(member), slots, axes, has_sites, self._phased_sites)

    @lazy
    def _phased_sites(self) -> int:
        return self.region.phased_sites(self.name, self.model)

    @lazy
    def trace(self) -> SiteTrace:
        """That of the first member. The fields are checked first, as it depends on them."""
        first = self.members[0]
        self.region.cut(self.name, self.model, self.model.site_elements, False)
        self.region.check(self.name, first)
        for member, uses in zip(self.members, self._member_uses, strict=True):
            checks.same_device(self.name, [self._model, *uses])
            for use, leader in zip(uses, first, strict=True):
                self._check_field(use.label, use.storage, leader)
            seen: dict[object, SlotSites] = {}
            for field in member:
                if seen.setdefault(field.identity, self._slot(field)) != self._slot(field):
                    raise ValueError(f"{self.name}: one array is passed with two site shapes.")
        return self.formula.site_trace(self._site_kind(first))

    def _check_field(self, label: str, field: Storage, leader: Storage) -> None:
        name, (other, model, *_), slot = self.name, self._model, self._slot(field)
        checks.floating(name, label, field)
        if self.region.is_coarse(field):
            pass
        elif field.domain and model.domain:
            ours, theirs = (
                d._replace(ls=field.domain.ls and d.ls) for d in (field.domain, model.domain)
            )
            if not checks.same_places(ours, theirs):
                difference = checks.difference(field, model)
                raise ValueError(f"{name}: {label} and {other} have different sites. {difference}")
        elif field.shape != self._site_axes + slot.shape or (
            slot.shape and model.site_shape is None
        ):
            raise ValueError(
                f"{name}: {label} has shape {field.shape} but the sites of {other} have the axes "
                f"{self._site_axes}. Those must come first. To name the axes of a plain array's "
                "site, use as_field(array, site_shape=...)."
            )
        if slot[:3] != self._slot(leader)[:3]:
            raise ValueError(
                f"{name}: {label} is unlike the first of its batch, in its sites or type."
            )
        check_site_size(f"{name}: {label}", slot.parts * math.prod(slot.shape))

    def _check_fields(self) -> None:
        """Tracing does, but for the stricter rules of a built-in operation."""
        if not self.formula.is_users:
            uses = [use._replace(storage=self._as_fine(use.storage)) for use in self.field_uses]
            checks.same_sites(self.name, uses)
            if self.formula.higher is not None:
                checks.precisions(self.name, uses[: len(self.members[0])], self.formula.higher)

    def _as_fine(self, field: Storage) -> Storage:
        if not self.region.is_coarse(field):
            return field
        shape = self._site_axes + (field.site_shape or ())
        return replace(field, shape=shape, domain=self.model.domain)

    @lazy
    def program(self) -> SiteProgram:
        return self.trace.program

    def _functor(self, alignment: int, member: Member) -> Functor:
        kind = self._site_kind(member)
        fields = [(field, self.axes(field)) for field in distinct(member)]
        reals = [slot.parts * math.prod(slot.shape) for slot in kind.slots]
        formats = tuple(
            storage_format(field, count, alignment, axes)
            for (field, axes), count in zip(fields, reals, strict=True)
        )
        program, rank = self.formula.site_trace(kind).program, max(len(a) for _, a in fields)
        without = "FIFTH" if any(slot.has_fifth for slot in kind.slots) else "NONE"
        names = {True: "NONE", False: without, None: "BOX"}
        sharing, batched = tuple(names[slot.has_fifth] for slot in kind.slots), self.in_one_launch
        functor = SiteFunctor(program, formats, 1, batched, False, rank, tuple(reals), sharing)
        return self.formula.functors.setdefault((kind, formats, batched), functor)

    def flops(self) -> int:
        phased = len(self.program.summands) * (4 * self.segmentation.momenta - 1)
        flops = self.program.site_flops + self.program.has_momenta * phased
        return flops * self.model.sites * len(self.members)
