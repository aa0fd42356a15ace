"""A formula: a function to trace, the rules for its fields, and the code made from it so far."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from latred.arguments.constants import Known
from latred.backends.formats import work_type
from latred.backends.functor import Functor
from latred.compiler.annotations import parameters_of
from latred.compiler.ir import Program
from latred.compiler.lower import CallKind, lower
from latred.compiler.parameters import MAX_PARAMETERS, Parameter
from latred.compiler.site_lowering import SiteKind
from latred.compiler.site_trace import SiteTrace
from latred.compiler.tape import NeedsExtents, NeedsSites, Trace
from latred.compiler.trace import trace
from latred.fusions.outside_names import OutsideNames
from latred.lazy import lazy
from latred.regions import Region
from latred.storage.storage import Storage

_MAX_KEPT = 1024  # sets of constants
_LONG_BODY = 1000  # steps


class Formula:
    """`higher` names the fields that may have a higher precision; None allows any mix.

    Only one that `is_users` may look into sites, and broadcast them.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        higher: tuple[str, ...] | None = None,
        takes_integers: bool = False,
        is_users: bool = False,
        uses_fma: bool = False,
        works_in_double: bool = False,
    ) -> None:
        self.name, self.function = name, function
        self.higher, self.takes_integers = higher, takes_integers
        self.is_users, self.uses_fma, self._works_in_double = is_users, uses_fma, works_in_double
        self.parameters = parameters_of(function)
        if len(self.parameters) > MAX_PARAMETERS:
            raise ValueError(f"{name}: a fusion may have {MAX_PARAMETERS} parameters. Split it.")
        if not any(role in ("field", "integer") for _, role, _ in self.parameters):
            raise TypeError(f"{name}: a fusion needs a field: a parameter with no annotation.")
        self.outside_names = OutsideNames(name, function if is_users else None)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.field_names = tuple(label for label, role, _ in self.parameters if role == "field")
        self.functors: dict[object, Functor] = {}
        self._programs: dict[CallKind, Program] = {}
        self._site_traces: dict[SiteKind, SiteTrace] = {}
        self._with_constants: dict[object, Formula] = {}
        self._needs_extents = False

    def for_constants(self, values: Sequence[Any]) -> Formula:
        """The formula that has the constants among these arguments built in."""
        if not any(role in ("constant", "integer") for _, role, _ in self.parameters):
            return self
        if (key := constants_key(values)) not in self._with_constants:
            if len(self._with_constants) == _MAX_KEPT:
                del self._with_constants[next(iter(self._with_constants))]
            other = copy.copy(self)
            other.parameters = tuple(map(_settled, self.parameters, values))
            other._start_afresh()
            if not other.field_names:
                raise TypeError(f"{self.name}: a fusion needs a field, but got only integers.")
            self._with_constants[key] = other
        return self._with_constants[key]

    @lazy
    def _elementwise(self) -> Trace | None:
        try:
            found = trace(Trace(self.name, self.parameters, self.is_users), self.function)
        except NeedsSites:
            return None
        self.outside_names.note()
        # Only the kernel on whole sites cuts a long body into pieces that compile soon.
        return None if self.is_users and found.length > _LONG_BODY else found

    @property
    def needs_sites(self) -> bool:
        """Whether the body looks into sites, and so has no trace but those for each kind."""
        return self._elementwise is None

    @property
    def reduces(self) -> bool:
        """Whether it is known to return results. What cannot be traced fails on all ranks."""
        if any(
            role == "integer" or (role == "constant" and value is None)
            for _, role, value in self.parameters
        ):
            return any(formula.reduces for formula in self._with_constants.values())
        try:
            traces = [self._elementwise] if self._elementwise else [*self._site_traces.values()]
        except Exception:
            return False
        return any(not all(trace.are_fields) for trace in traces)

    @property
    def trace(self) -> Trace:
        if self._elementwise is None:
            raise ValueError(f"{self.name}: its results' shapes follow from fields. Pass some.")
        return self._elementwise

    def kind(self, member: Sequence[Storage], parts: int, region: Region) -> CallKind:
        slots: dict[object, int] = {}
        numbers = iter([slots.setdefault(field.identity, len(slots)) for field in member])
        return CallKind(
            tuple(next(numbers) if role == "field" else None for _, role, _ in self.parameters),
            "double" if self._works_in_double else work_type(member),
            parts,
            any(field.is_fixed for field in member) and not region._by_element,
        )

    def site_trace(self, kind: SiteKind, extents: tuple[int, ...]) -> SiteTrace:
        kind = kind._replace(extents=extents) if self._needs_extents else kind
        if kind not in self._site_traces:
            try:
                tape = SiteTrace(self.name, self.parameters, kind)
                self._site_traces[kind] = trace(tape, self.function, self.uses_fma)
                self.outside_names.note()
            except NeedsExtents:
                self._needs_extents = True
                return self.site_trace(kind, extents)
        return self._site_traces[kind]

    def program(self, kind: CallKind) -> Program:
        if kind not in self._programs:
            self._programs[kind] = lower(self.trace, kind)
        return self._programs[kind]


def constants_key(values: Sequence[Any]) -> Hashable:
    return tuple([value.key if type(value) is Known else None for value in values])


def _settled(parameter: Parameter, value: Any) -> Parameter:
    if isinstance(value, Known):
        return Parameter(parameter.name, "constant", value.value)
    return parameter._replace(role="field") if parameter.role == "integer" else parameter
