"""The sites of a call that takes them whole, since its body, fields or region look into them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.backends import backend
from latred.compiler.kinds import SiteKind, SlotSites
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.site_trace import SiteTrace
from latred.fusions.formula import Formula
from latred.geometry.domain import Domain
from latred.regions import WHOLE, Region
from latred.storage.precision import MAX_PLAIN_SITE_REALS, check_site_size
from latred.storage.storage import Storage, distinct

Member = tuple[Storage, ...]  # the arguments that are fields, and then any for returned values


def sees_sites(formula: Formula, region: Region, member: Member) -> bool:
    if region.momenta or any(map(region._is_coarse, member)):
        return True
    return formula.is_users and (formula.needs_sites or _broadcasts(member))


def _broadcasts(member: Member) -> bool:
    """Whether the fields differ in more than their precisions, and in being even or odd."""
    placed = {(field.site_shape, field.domain.ls) for field in member if field.domain}
    shapes, parts = {field.shape for field in member}, {field.parts for field in member}
    if len(shapes) > 1:  # which plain arrays alone may not
        return any(field.site_shape is not None for field in member)
    return len(parts) > 1 or len(placed) > 1


def on_subset(field: Storage, subset: str) -> Storage:
    """A stand-in for it on other sites, of which only the description may be used."""
    if not field.domain or field.domain.subset == subset:
        return field
    domain = field.domain._replace(subset=subset)  # type: ignore[arg-type]
    return replace(field, domain=domain, shape=domain.shape + (field.site_shape or ()))


class Sites:
    """How each field lies on the lattice. Making one checks that they all do so alike.

    Which parity the call runs on is known only once it is traced; see `parities.py`.
    """

    def __init__(
        self, name: str, formula: Formula, region: Region, member_uses: list[list[Use]]
    ) -> None:
        self._name, self._formula, self._region, first = name, formula, region, member_uses[0]
        fine = [use for use in first if not region._is_coarse(use.storage)]
        self._reference = checks.reference(fine or first)
        subsets = [domain.subset for domain in self.domains([use.storage for use in first])]
        subset = next((subset for subset in subsets if subset != "full"), "full")
        self.reference_field = field = on_subset(self._reference.storage, subset)
        self._axes = field.shape[: len(field.shape) - len(field.site_shape or ())]  # of the sites
        self._parts, self._arguments = max(use.storage.parts for use in first), len(first)
        region._segmentation(name, field, field.site_elements, False)
        self._phased_sites = region._phased_sites(name, field)
        axes = range(5) if field.domain and region is not WHOLE else ()
        self.cut_axes = frozenset(k for k in axes if region._varies_along(name, field, k))
        for uses in member_uses:
            self.check_member(uses, first)
        if not formula.is_users:
            self._check_as_built_in(member_uses)

    def domains(self, member: Sequence[Storage]) -> list[Domain]:
        return [f.domain for f in member if f.domain and not self._region._is_coarse(f)]

    def trace(self, member: Member) -> SiteTrace:
        arguments, field = member[: self._arguments], self.reference_field
        kind = SiteKind(
            self._formula.kind(arguments, self._parts, self._region),
            self.slots(arguments),
            field.domain.lattice.axes if field.domain and self.domains(arguments) else "",
            field.site_shape is not None,
            self._phased_sites,
        )
        extents = (
            (*field.domain.geometry()["global_extent"], field.domain.ls or 1)
            if field.domain
            else ()
        )
        subsets = tuple(x.domain.subset if x.domain else "full" for x in distinct(arguments))
        place = {"extents": extents, "subsets": subsets, "cut_axes": self.cut_axes}
        return self._formula.site_trace(kind, place)

    def program(self, member: Member) -> SiteProgram:
        numbers = {field.identity: k for k, field in enumerate(distinct(member))}
        targets = tuple(numbers[field.identity] for field in member[self._arguments :])
        choose = partial(backend(self.reference_field.device).schedule, member)
        return self.trace(member).program(self.slots(member), targets, choose)

    def slots(self, member: Sequence[Storage]) -> tuple[SlotSites, ...]:
        fields = distinct(member)
        numbers, slots = {field.identity: k for k, field in enumerate(fields)}, []
        has_halves = any(domain.subset != "full" for domain in self.domains(member))
        for field in fields:
            views = halves_of(field) if has_halves and not self._region._is_coarse(field) else ()
            found = [numbers[view.identity] for view in views if view.identity in numbers]
            slots.append(self._slot(field)._replace(halves=tuple(found)))
        return tuple(slots)

    def _slot(self, field: Storage) -> SlotSites:
        """A plain array's axes after those of the sites are a site."""
        shape = field.shape[len(self._axes) :] if field.site_shape is None else field.site_shape
        domain = field.domain or self.reference_field.domain
        has_fifth = None if self._region._is_coarse(field) else bool(domain and domain.ls)
        return SlotSites(shape, field.parts, has_fifth, field.precision, bool(field.domain))

    def check_member(self, uses: list[Use], first: list[Use]) -> None:
        name, seen = self._name, dict[object, SlotSites]()
        checks.same_device(name, [self._reference, *uses])
        for (label, field, *_), leader in zip(uses, first, strict=True):
            slot = self._slot(field)
            checks.floating(name, label, field)
            if not self._region._is_coarse(field):
                self._check_place(label, field, slot)
            if slot.values != self._slot(leader.storage).values:
                raise ValueError(
                    f"{name}: {label} is unlike the first of its batch, in its sites or type."
                )
            check_site_size(f"{name}: {label}", slot.reals, MAX_PLAIN_SITE_REALS)
            if not seen.setdefault(field.identity, slot).is_stored_as(slot):
                raise ValueError(f"{name}: one array is passed with two site shapes.")

    def _check_place(self, label: str, field: Storage, slot: SlotSites) -> None:
        name, other, reference = self._name, self._reference.label, self.reference_field
        if field.domain and reference.domain:
            ours, theirs = (
                d._replace(subset="full", ls=field.domain.ls and d.ls)
                for d in (field.domain, reference.domain)
            )
            if not checks.same_places(ours, theirs):
                difference = checks.difference(*(on_subset(f, "full") for f in (field, reference)))
                raise ValueError(f"{name}: {label} and {other} have different sites. {difference}")
        elif field.shape != self._axes + slot.shape or (
            slot.shape and reference.site_shape is None
        ):
            raise ValueError(
                f"{name}: {label} has shape {field.shape} but the sites of {other} have the axes "
                f"{self._axes}. Those must come first. To name the axes of a plain array's "
                "site, use as_field(array, site_shape=...)."
            )

    def _check_as_built_in(self, member_uses: list[list[Use]]) -> None:
        """Its fields do not broadcast, but for one that has a value for each box."""
        fine = [
            [use._replace(storage=self._as_fine(use.storage)) for use in m] for m in member_uses
        ]
        checks.same_sites(self._name, [use for uses in fine for use in uses])
        if self._formula.higher is not None:
            checks.precisions(self._name, fine[0], self._formula.higher)

    def _as_fine(self, field: Storage) -> Storage:
        if not self._region._is_coarse(field):
            return field
        shape = self._axes + (field.site_shape or ())
        return replace(field, shape=shape, domain=self.reference_field.domain)


def halves_of(field: Storage) -> list[Storage]:
    """The even and the odd sites, if it has both."""
    if not field.domain or len(field.domain.parities) == 1:
        return []
    domains = (field.domain._replace(subset=subset) for subset in ("even", "odd"))
    return [field.view_at((k,), domain) for k, domain in enumerate(domains)]
