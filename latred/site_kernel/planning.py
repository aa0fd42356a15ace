"""A site kernel as an operation for the engine: its checks and its C++ caller."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient
from latred.arguments.roles import BATCH, NUMBERS
from latred.backends import abi, backend
from latred.backends.formats import storage_format, work_type
from latred.backends.plan import Plan
from latred.engine.coefficients import writer_for
from latred.engine.operation import CallSpec, Operation, Outs
from latred.engine.results import ResultRoute
from latred.geometry.domain import Domain
from latred.geometry.halo import Read
from latred.geometry.lattice import FIFTH_AXIS
from latred.ranks.halo import Halos
from latred.storage.precision import MAX_PLAIN_SITE_REALS, check_site_size
from latred.storage.storage import Storage, distinct_bytes

COEFFICIENT_PARTS = {"real": 1, "complex": 2}


class SiteOperation(Operation):
    def __init__(self, name: str, source: str, uses: dict[str, str]) -> None:
        roles = {
            label: NUMBERS if use in COEFFICIENT_PARTS else BATCH for label, use in uses.items()
        }
        super().__init__(name, roles)
        self._source, self._uses = source, uses
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(label, kind) for label in uses])

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, roles = self.name, list(enumerate(self._uses.items()))
        fields = {label: values[k] for k, (label, use) in roles if use not in COEFFICIENT_PARTS}
        batched, members = any(isinstance(v, list) for v in fields.values()), self._members(fields)
        scalars = [
            Coefficient(
                label, k, COEFFICIENT_PARTS[use], values[k], (), len(members) if batched else None
            )
            for k, (label, use) in roles
            if use in COEFFICIENT_PARTS
        ]
        if not members:
            return CallSpec.idle()
        uses = [use for member in members for use in member]
        sites = [self._check_member(member) for member in members]
        for coefficient in scalars:
            coefficient.check(name, coefficient.parts == 1)
        everything = uses + [use for coefficient in scalars for use in coefficient.use]
        checks.same_device(name, everything)
        comm = checks.communicator(name, uses)
        checks.outputs(name, everything)

        plan, tables, halos = Plan(uses[0].storage.device), [], Halos(name, comm)
        arg_type = abi.site_arg_type(len(fields), sum(c.parts for c in scalars), batched)
        alignment = backend(plan.device).alignment([use.storage for use in uses])
        room = len(arg_type().fields) // len(fields)

        def kind(k: int) -> tuple[str, Domain]:
            storages = [use.storage for use in members[k]]
            return self._definitions(arg_type, storages, sites[k], alignment, batched), sites[k]

        # A batch needs several launches if it is long, or its members are unalike.
        for (definitions, domain), group in itertools.groupby(range(len(members)), kind):
            while chosen := list(itertools.islice(group, room)):
                arg = arg_type(members=len(chosen))
                arg.geometry = abi.geometry(domain.geometry())
                slots = [use for k in chosen for use in members[k]]
                for slot, use in enumerate(slots):
                    plan.point_at_field(arg.fields[slot], use.storage)
                    if use.group is None and comm is not None:
                        halos.need(arg, slot, use.storage, domain, _nearest_neighbours(use.storage))
                traffic = distinct_bytes(use.storage for use in slots)
                plan.launches.append(backend(plan.device).site_kernel(definitions, arg, traffic))
                tables.append((arg, len(chosen)))

        traffic = distinct_bytes(use.storage for use in uses)
        write = writer_for(name, scalars, tables, plan)
        return CallSpec(plan, everything, write, ResultRoute(), traffic, halos=halos or None)

    def _members(self, fields: dict[str, Any]) -> list[list[Use]]:
        """A stencil's use has no group, as it may be no output under another name."""

        def in_role(use: Use, role: str) -> Use:
            group = None if role == "stencil" else use.group
            return use._replace(written=role in ("write", "update"), group=group)

        return [
            [in_role(use, self._uses[label]) for use, label in zip(uses, fields, strict=True)]
            for uses in checks.members(self.name, fields)
        ]

    def _check_member(self, uses: list[Use]) -> Domain:
        """Return the sites of the outputs."""
        name, output = self.name, next(use for use in uses if use.written)
        sites = _domain(name, output)
        for use in uses:
            domain = _domain(name, use)
            check_site_size(f"{name}: {use.label}", use.storage.site_reals, MAX_PLAIN_SITE_REALS)
            if domain.lattice.local != sites.lattice.local or domain.ls not in (sites.ls, None):
                raise ValueError(
                    f"{name}: {use.label} and {output.label} lie on different lattices."
                )
            if (cause := self._lack(use, domain, sites)) is not None:
                raise ValueError(
                    f"{name}: {use.label} is {domain.subset}, and does not hold the sites that the "
                    f"{sites.subset} field {output.label} needs.{cause}"
                )
        return sites

    def _lack(self, use: Use, domain: Domain, sites: Domain) -> str | None:
        """None if the field holds enough, and else any cause beyond the two subsets."""
        if use.written and domain.ls != sites.ls:
            return " An output has the fifth dimension of the others."
        if domain.subset == sites.subset:
            # The neighbours along a fifth dimension have the site's own parity.
            holds = use.group is not None or domain.subset == "full" or domain.ls
            return None if holds else ""
        if use.written or sites.subset == "full":
            return ""
        if domain.subset == "full":
            return None
        if use.group is not None:
            return ""
        extents = sites.lattice.local_dims if use.storage.comm is None else sites.lattice.dims
        if not any(n % 2 for n in extents):
            return None
        return (
            f" The extents are {extents}, and across the boundary of an odd one a neighbour has "
            "the site's own parity. Use full fields, or leave extents of 1 out of the lattice."
        )

    def _definitions(
        self, arg_type: Any, fields: list[Storage], sites: Domain, alignment: int, batched: bool
    ) -> str:
        axes = 2 ** len(sites.lattice.dims) - 1 + bool(sites.ls) * 2**FIFTH_AXIS
        is_stencil = "stencil" in self._uses.values()
        has_halos = is_stencil and any(f.comm is not None for f in fields)
        slots, column, passed = iter(enumerate(fields)), 0, []
        for role in self._uses.values():
            if parts := COEFFICIENT_PARTS.get(role):
                numbers = ", ".join(
                    f"coefficient(arg, member, {column + part})" for part in range(parts)
                )
                passed.append(numbers if parts == 1 else f"Complex<double>{{{numbers}}}")
                column += parts
                continue
            k, field = next(slots)
            stored = storage_format(field, field.site_reals, alignment)
            domain = field.domain or sites
            # A stencil of the other parity holds the site's neighbours, but not the site itself.
            is_read = role != "write" and domain.subset in ("full", sites.subset)
            slot = f"Slot<{stored}, {int(is_read)}, {int(role in ('write', 'update'))}>"
            parity = -1 if domain.subset == "full" else domain.parities[0]
            traits = field.parts, role == "stencil", parity, bool(domain.ls), axes
            flags = ", ".join(str(int(trait)) for trait in traits)
            members = ", ".join(
                f"arg.{refs}[member * {len(fields)} + {k}]" for refs in ("fields", "halos")
            )
            passed.append(f"Accessor<{slot}, user::Real, {flags}>{{{members}, arg.geometry}}")
        return "\n".join(
            [
                f"namespace user {{\nusing Real = {work_type(fields)};",
                f'#line 1 "{self.name}"\n{self._source}\n}}\n#line 1 "call of {self.name}"',
                f"struct Body {{\n{abi.declaration(arg_type)}",
                f"static constexpr bool batched = {str(batched).lower()};",
                f"static constexpr bool is_stencil = {str(is_stencil).lower()};",
                f"static constexpr bool has_halos = {str(has_halos).lower()};",
                "LATRED_INLINE static void run(const Arg& arg, const Site& site, int member) {",
                f"user::{self.name}(site, {', '.join(passed)});\n}}\n}};",
                "using Kernel = SiteKernel<Body>;",
            ]
        )


def _nearest_neighbours(field: Storage) -> list[Read]:
    """In the order in which kernels/common/site.h numbers them."""
    offsets = (tuple(step * (d == axis) for d in range(5)) for axis in range(4) for step in (-1, 1))
    return [Read(offset, frozenset(range(field.site_reals))) for offset in offsets]


def _domain(name: str, use: Use) -> Domain:
    if use.storage.domain is None or use.storage.dtype.kind not in "fc":
        raise TypeError(
            f"{name}: {use.label} has no lattice, or holds integers. Pass a LatticeField or a "
            "SpinorField."
        )
    return use.storage.domain
