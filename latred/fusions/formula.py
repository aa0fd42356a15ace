"""A formula: a function to trace, the rules for its fields, and the code made from it so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from latred.backends.formats import work_type
from latred.backends.functor import Functor
from latred.compiler.annotations import parameters_of
from latred.compiler.ir import Program
from latred.compiler.lower import CallKind, lower
from latred.compiler.parameters import MAX_PARAMETERS
from latred.compiler.site_lowering import SiteKind
from latred.compiler.site_trace import SiteTrace
from latred.compiler.tape import NeedsSites, Trace
from latred.compiler.trace import trace
from latred.fusions.outside_names import OutsideNames
from latred.lazy import lazy
from latred.regions import Region
from latred.storage.storage import Storage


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
    ) -> None:
        self.name, self.function = name, function
        self.higher, self.takes_integers = higher, takes_integers
        self.is_users = is_users
        self.parameters = parameters_of(function)
        if len(self.parameters) > MAX_PARAMETERS:
            raise ValueError(f"{name}: a fusion may have {MAX_PARAMETERS} parameters. Split it.")
        self.field_names = tuple(label for label, role in self.parameters if role == "field")
        if not self.field_names:
            raise TypeError(f"{name}: a fusion needs a field: a parameter with no annotation.")
        self.outside_names = OutsideNames(name, function if is_users else None)
        self.functors: dict[object, Functor] = {}
        self._programs: dict[CallKind, Program] = {}
        self._site_traces: dict[SiteKind, SiteTrace] = {}

    @lazy
    def _elementwise(self) -> Trace | None:
        self.outside_names.note()
        try:
            return trace(Trace(self.name, self.parameters, self.is_users), self.function)
        except NeedsSites:
            return None

    @property
    def needs_sites(self) -> bool:
        """Whether the body looks into sites, and so has no trace but those for each kind."""
        return self._elementwise is None

    @property
    def reduces(self) -> bool:
        """Whether it is known to return results. What cannot be traced fails on all ranks."""
        try:
            traces = [self._elementwise] if self._elementwise else [*self._site_traces.values()]
        except Exception:
            return False
        return any(trace.results for trace in traces)

    @property
    def trace(self) -> Trace:
        if self._elementwise is None:
            raise ValueError(f"{self.name}: its results' shapes follow from fields. Pass some.")
        return self._elementwise

    def kind(self, member: Sequence[Storage], parts: int, region: Region) -> CallKind:
        slots: dict[object, int] = {}
        numbers = iter([slots.setdefault(field.identity, len(slots)) for field in member])
        return CallKind(
            tuple(next(numbers) if role == "field" else None for _, role in self.parameters),
            work_type(member),
            parts,
            any(field.is_fixed for field in member) and not region._by_element,
        )

    def site_trace(self, kind: SiteKind) -> SiteTrace:
        if kind not in self._site_traces:
            tape = SiteTrace(self.name, self.parameters, kind)
            self._site_traces[kind] = trace(tape, self.function)
        return self._site_traces[kind]

    def program(self, kind: CallKind) -> Program:
        if kind not in self._programs:
            self._programs[kind] = lower(self.trace, kind)
        return self._programs[kind]
