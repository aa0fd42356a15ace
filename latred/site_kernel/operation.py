"""A site kernel as an operation for the engine: its checks, its halos and its C++ caller."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient
from latred.arguments.roles import FIELD, NUMBERS
from latred.backends import abi, backend
from latred.backends.formats import storage_format, work_type
from latred.backends.plan import Plan
from latred.engine.delivery import Delivery
from latred.engine.loading import in_turn, loader
from latred.engine.operation import Loader, Operation, Outs, Recipe
from latred.geometry.domain import Domain
from latred.geometry.lattice import FIFTH_AXIS
from latred.ranks import halo
from latred.storage.foreign import storage_of
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage

COEFFICIENT_PARTS = {"real": 1, "complex": 2}


class SiteOperation(Operation):
    def __init__(self, name: str, source: str, uses: dict[str, str]) -> None:
        roles = {
            label: NUMBERS if use in COEFFICIENT_PARTS else FIELD for label, use in uses.items()
        }
        super().__init__(name, roles)
        self._source, self._uses = source, uses
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(label, kind) for label in uses])

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        uses: list[Use] = []
        scalars, stencils = [], []
        for position, (label, use) in enumerate(self._uses.items()):
            value = values[position]
            if use in COEFFICIENT_PARTS:
                scalars.append(Coefficient(label, position, COEFFICIENT_PARTS[use], value))
                continue
            if use == "stencil" and value.comm is not None:
                stencils.append((len(uses), position))
            group = None if use == "stencil" else "site"
            uses.append(Use(label, value, use in ("write", "update"), group))
        residents = [use for coefficient in scalars for use in coefficient.use]
        sites = self._check(uses, scalars, residents)

        fields = [use.storage for use in uses]
        plan = Plan(fields[0].device)
        arg = abi.site_arg_type(len(fields), sum(c.parts for c in scalars))()
        arg.geometry = abi.Geometry(**sites.geometry(), face_start=(-1,) * 8)
        for ref, field in zip(arg.fields, fields, strict=True):
            plan.point_at_field(ref, field)
        loaders, halo_bytes = [loader(self.name, scalars, [(arg, 1)], plan)], 0
        for slot, position in stencils:
            domain = _domain(self.name, uses[slot])
            if faces := halo.faces(domain):
                if domain.ls != sites.ls:
                    raise ValueError(
                        f"{self.name}: over ranks, a stencil needs the output's fifth dimension."
                    )
                for face in faces:
                    arg.geometry.face_start[face.number] = face.start
                    halo_bytes += face.sent.nbytes
                loaders.append(_exchanger(arg.halos[slot], position, faces))

        traffic, definitions = (
            sum(f.nbytes for f in fields),
            self._definitions(type(arg), fields, sites),
        )
        plan.launches.append(backend(plan.device).site_kernel(definitions, arg, traffic))
        load = in_turn([step for step in loaders if step])
        return Recipe(plan, uses + residents, load, Delivery(), traffic, extra_bytes=halo_bytes)

    def _check(self, uses: list[Use], scalars: list[Coefficient], residents: list[Use]) -> Domain:
        """Return the sites of the outputs."""
        name, output = self.name, next(use for use in uses if use.written)
        sites = _domain(name, output)
        for use in uses:
            domain = _domain(name, use)
            check_site_size(f"{name}: {use.label}", use.storage.site_reals)
            if domain.lattice != sites.lattice or domain.ls not in (sites.ls, None):
                raise ValueError(
                    f"{name}: {use.label} and {output.label} lie on different lattices."
                )
            if (cause := self._lack(use, domain, sites)) is not None:
                raise ValueError(
                    f"{name}: {use.label} is {domain.subset}, and does not hold the sites that the "
                    f"{sites.subset} field {output.label} needs.{cause}"
                )
        for coefficient in scalars:
            coefficient.check(name, coefficient.parts == 1)
        checks.same_device(name, uses + residents)
        checks.communicator(name, uses)
        checks.outputs(name, uses + residents)
        return sites

    def _lack(self, use: Use, domain: Domain, sites: Domain) -> str | None:
        """None if the field holds enough, and else any cause beyond the two subsets."""
        if use.written and domain.ls != sites.ls:
            return " An output has the fifth dimension of the others."
        if domain.subset == sites.subset:
            # The neighbours along a fifth dimension have the site's own parity.
            holds = self._uses[use.label] != "stencil" or domain.subset == "full" or domain.ls
            return None if holds else ""
        if use.written or sites.subset == "full":
            return ""
        if domain.subset == "full":
            return None
        if self._uses[use.label] != "stencil":
            return ""
        extents = sites.lattice.local_dims if use.storage.comm is None else sites.lattice.dims
        if not any(n % 2 for n in extents):
            return None
        return (
            f" The extents are {extents}, and across the boundary of an odd one a neighbour has "
            "the site's own parity. Use full fields, or leave extents of 1 out of the lattice."
        )

    def _definitions(self, arg_type: Any, fields: list[Storage], sites: Domain) -> str:
        alignment = backend(fields[0].device).alignment(fields)
        axes = 2 ** len(sites.lattice.dims) - 1 + bool(sites.ls) * 2**FIFTH_AXIS
        slots, column, passed = iter(enumerate(fields)), 0, []
        for role in self._uses.values():
            if parts := COEFFICIENT_PARTS.get(role):
                numbers = ", ".join(f"coefficient(arg, {column + part})" for part in range(parts))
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
            members = f"arg.fields[{k}], arg.halos[{k}], arg.geometry"
            passed.append(f"Accessor<{slot}, user::Real, {flags}>{{{members}}}")
        return "\n".join(
            [
                f"namespace user {{\nusing Real = {work_type(fields)};",
                f'#line 1 "{self.name}"\n{self._source}\n}}\n#line 1 "call of {self.name}"',
                f"struct Body {{\n{abi.declaration(arg_type)}",
                "LATRED_INLINE static void run(const Arg& arg, const Site& site) {",
                f"user::{self.name}(site, {', '.join(passed)});\n}}\n}};",
                "using Kernel = SiteKernel<Body>;",
            ]
        )


def _domain(name: str, use: Use) -> Domain:
    if use.storage.domain is None or use.storage.dtype.kind not in "fc":
        raise TypeError(
            f"{name}: {use.label} has no lattice, or holds integers. Pass a LatticeField or a "
            "SpinorField."
        )
    return use.storage.domain


def _exchanger(ref: Any, position: int, faces: tuple[halo.Face, ...]) -> Loader:
    def exchange(args: Sequence[Any]) -> Storage:
        received = halo.exchange(storage_of(args[position], ""), faces)
        ref.data = received.address
        if received.is_fixed:
            ref.scales, ref.plane_stride = received.scales_address, received.plane_stride
        return received

    return exchange
