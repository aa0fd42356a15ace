"""SiteKernel: a user's C++ function of one lattice site, run on either device."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from latred.backends import abi, backend
from latred.backends.protocol import Launch
from latred.dispatch import checks, coefficients, plan
from latred.dispatch.checks import Use
from latred.dispatch.coefficients import Coefficient
from latred.dispatch.fused import positional
from latred.dispatch.memo import key_of, remember
from latred.dispatch.operation import MAX_PARAMETERS
from latred.dispatch.profile import observed
from latred.dispatch.request import work_type
from latred.dispatch.staging import staged
from latred.settings import context
from latred.site_kernel import halo
from latred.storage.foreign import in_step, storage_of
from latred.storage.lattice import Domain
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage

_COEFFICIENT_PARTS = {"real": 1, "complex": 2}
_ROLES = ("read", "write", "update", "stencil", *_COEFFICIENT_PARTS)

# A stencil does far more for each byte than a sum, so it is worth more threads.
_WORK_FOR_A_BYTE = 8


class SiteKernel:
    """A C++ function that runs once for each site of its outputs, on spinor fields.

    `source` is the C++ text, or a Path to it, and `function` the name to call. Each keyword
    declares a parameter, in order: a field to "read", "write" or "update" at the site, a
    "stencil" field that is read at its neighbours too, or a "real" or "complex" coefficient.
    The fields may have any precisions. Over ranks, a stencil's halo is exchanged first.
    docs/extending.md describes the C++ side.
    """

    def __init__(self, source: str | os.PathLike[str], function: str, /, **parameters: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII):
            raise ValueError(f"SiteKernel: function is {function!r}. Give a C++ identifier.")
        for label, role in parameters.items():
            if role not in _ROLES:
                raise ValueError(
                    f"{function}: {label} is {role!r}. Use one of {', '.join(_ROLES)}."
                )
        if not {"write", "update"} & set(parameters.values()) or len(parameters) > MAX_PARAMETERS:
            raise ValueError(
                f'{function}: declare up to {MAX_PARAMETERS} parameters, with at least one "write" '
                'or "update".'
            )
        self._source = source if isinstance(source, str) else Path(source).read_text("utf-8-sig")
        self._name, self._roles = function, parameters
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(label, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for label in parameters
            ]
        )

    def __repr__(self) -> str:
        return f"SiteKernel({self._name}{self.__signature__})"

    def __call__(self, /, *args: Any, **named: Any) -> None:
        if named or len(args) != len(self._roles):
            args = positional(self._name, self.__signature__, args, named)
        key = (self, *map(key_of, args))
        if run := context.calls.get(key):
            run(args)
            return

        values, uses, scalars = self._wrap(args)
        residents = [Use(c.label, c.value) for c in scalars if isinstance(c.value, Storage)]
        with in_step(use.storage for use in uses + residents):
            self._check(uses, scalars, residents)
            with staged(uses) as dense:
                values = [
                    dense(v) if r not in _COEFFICIENT_PARTS else v
                    for r, v in zip(self._roles.values(), values, strict=True)
                ]
                run = self._prepare(values, scalars)
                is_dense = all(use.storage.is_dense for use in uses)
                if is_dense and None not in key and coefficients.are_in_place(scalars, args):
                    remember(key, run)
                run(values)

    def _wrap(self, args: Sequence[Any]) -> tuple[list[Any], list[Use], list[Coefficient]]:
        values, uses, scalars = [], [], []
        for position, ((label, role), arg) in enumerate(
            zip(self._roles.items(), args, strict=True)
        ):
            what = f"{self._name}: {label}"
            if role in _COEFFICIENT_PARTS:
                values.append(coefficients.wrap(what, arg))
                scalars.append(Coefficient(label, position, _COEFFICIENT_PARTS[role], values[-1]))
            else:
                values.append(storage_of(arg, what))
                group = None if role == "stencil" else "site"
                uses.append(Use(label, values[-1], role in ("write", "update"), group))
        return values, uses, scalars

    def _check(self, uses: list[Use], scalars: list[Coefficient], residents: list[Use]) -> None:
        name, output = self._name, next(use for use in uses if use.written)
        sites = _domain(name, output)
        for use in uses:
            domain = _domain(name, use)
            check_site_size(f"{name}: {use.label}", use.storage.site_reals)
            if domain.lattice != sites.lattice or domain.ls not in (sites.ls, None):
                raise ValueError(
                    f"{name}: {use.label} and {output.label} lie on different lattices."
                )
            if not self._holds_enough(use, domain, sites):
                raise ValueError(
                    f"{name}: {use.label} is {domain.subset}, and does not hold the sites that the "
                    f"{sites.subset} field {output.label} needs."
                )
        for coefficient in scalars:
            coefficients.check(name, coefficient, coefficient.parts == 1, ())
        checks.same_device(name, uses + residents)
        checks.communicator(name, uses)
        checks.outputs(name, uses + residents)

    def _holds_enough(self, use: Use, domain: Domain, sites: Domain) -> bool:
        if use.written:
            return domain == sites
        if domain.subset == "full":
            return True
        if self._roles[use.label] != "stencil":
            return domain.subset == sites.subset
        # Across the boundary of an odd extent, a neighbour has the site's own parity.
        lattice = sites.lattice
        extents = lattice.local_dims if use.storage.comm is None else lattice.dims
        return sites.subset not in ("full", domain.subset) and not any(n % 2 for n in extents)

    def _prepare(self, values: list[Any], scalars: list[Coefficient]) -> Callable[[Any], None]:
        named = zip(enumerate(self._roles.values()), values, strict=True)
        slots = [(k, role, v) for (k, role), v in named if role not in _COEFFICIENT_PARTS]
        fields: list[Storage] = [field for _, _, field in slots]
        output = next(field for _, role, field in slots if role in ("write", "update"))
        arg = abi.site_arg_type(len(fields), sum(c.parts for c in scalars))()
        arg.fields[:] = [plan.field_ref(field) for field in fields]
        coefficients.point(arg.sources, scalars, 0)
        load = coefficients.loader(self._name, scalars, [(arg.values, 1)])
        arg.geometry = _geometry(output.domain, output.sites)

        split = [
            (slot, position, field.domain)
            for slot, (position, role, field) in enumerate(slots)
            if role == "stencil" and field.comm is not None and halo.faces(field.domain)
        ]
        if len({domain.ls for _, _, domain in split} | {output.domain.ls}) > 1 and split:
            raise ValueError(
                f"{self._name}: over ranks, a stencil needs the output's fifth dimension."
            )
        for face in halo.faces(split[0][2]) if split else ():
            arg.geometry.face_start[face.number] = face.start

        device, traffic = backend(output.device), sum(field.nbytes for field in fields)
        kernel = device.load("site_kernel", self._definitions(type(arg), fields))
        blocks = -(-output.sites // abi.SITE_KERNEL_THREADS)
        launch = device.runner(
            [Launch(kernel, arg, blocks, _WORK_FOR_A_BYTE * traffic)], wait=False
        )

        def run(args: Any) -> None:
            if load:
                load(args)
            halos = [halo.exchange(storage_of(args[k], ""), domain) for _, k, domain in split]
            for (slot, _, _), received in zip(split, halos, strict=True):
                arg.halos[slot] = plan.field_ref(received)
            launch()

        return observed(run, self._name, output.device, traffic)

    def _definitions(self, arg_type: Any, fields: list[Storage]) -> str:
        alignment, slots, column, passed = plan.alignment(fields), iter(enumerate(fields)), 0, []
        for role in self._roles.values():
            if parts := _COEFFICIENT_PARTS.get(role):
                numbers = ", ".join(f"coefficient(arg, {column + part})" for part in range(parts))
                passed.append(numbers if parts == 1 else f"Complex<double>{{{numbers}}}")
                column += parts
                continue
            k, field = next(slots)
            stored = plan.storage_format(field, field.site_reals, alignment)
            domain = field.domain
            is_full = domain and domain.subset == "full"
            # A stencil of one parity holds the site's neighbours, but not the site itself.
            is_read = is_full if role == "stencil" else role != "write"
            slot = f"Slot<{stored}, {int(bool(is_read))}, {int(role in ('write', 'update'))}>"
            traits = role == "stencil", is_full, domain and domain.ls
            flags = ", ".join(str(int(bool(trait))) for trait in traits)
            members = f"arg.fields[{k}], arg.halos[{k}], arg.geometry"
            passed.append(f"Accessor<{slot}, user::Real, {flags}>{{{members}}}")
        return "\n".join(
            [
                f"namespace user {{\nusing Real = {work_type(fields)};",
                f'#line 1 "{self._name}"\n{self._source}\n}}\n#line 1 "call of {self._name}"',
                f"struct Body {{\n{abi.declaration(arg_type)}",
                "LATRED_INLINE static void run(const Arg& arg, const Site& site) {",
                f"user::{self._name}(site, {', '.join(passed)});\n}}\n}};",
                "using Kernel = SiteKernel<Body>;",
            ]
        )


def _domain(name: str, use: Use) -> Domain:
    if use.storage.domain is None or not use.storage.is_complex:
        raise TypeError(f"{name}: {use.label} has no lattice, or is real. Pass a SpinorField.")
    return use.storage.domain


def _geometry(domain: Domain, sites: int) -> Any:
    lattice = domain.lattice
    return abi.Geometry(
        sites=sites,
        half_volume=lattice.local_volume // 2,
        slices=domain.ls or 1,
        first_parity=domain.parities[0],
        extent=lattice.local_dims,
        origin=lattice.origin,
        global_extent=lattice.dims,
        face_start=(-1,) * 8,
    )
