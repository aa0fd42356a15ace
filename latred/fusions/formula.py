"""A formula: a function to trace, the rules for its fields, and the code made from it so far."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from latred.arguments.constants import Known
from latred.backends.formats import work_type
from latred.backends.functor import Functor
from latred.compiler.kinds import CallKind, SiteKind
from latred.compiler.limits import MAX_PARAMETERS
from latred.compiler.scalars.elements import element_program
from latred.compiler.scalars.program import Program
from latred.compiler.site_trace import SiteTrace, key_of
from latred.compiler.trace.annotations import parameters_of
from latred.compiler.trace.parameters import CONSTANT_ROLES, Parameter
from latred.compiler.trace.tape import NeedsExtents, NeedsField, NeedsSites, Trace
from latred.compiler.trace.tracer import trace
from latred.engine.call import ranks_among
from latred.fusions.outside.history import History
from latred.fusions.outside.reach import is_plain
from latred.fusions.outside.trusted import is_latreds
from latred.fusions.outside.watch import States, Watch
from latred.lazy import lazy
from latred.regions import Region
from latred.storage.storage import Storage

Tape = TypeVar("Tape", bound=Trace)

_MAX_KEPT = 1024  # sets of constants
_LONG_BODY = 1000  # steps


@dataclass
class _Shared:
    """By all the formulas that are made from one function."""

    history: History
    states: States[Formula]
    passes: dict[Hashable, Formula] = field(default_factory=dict)  # by their form
    reduces: bool = False  # in any trace so far


class TakesField(Exception):
    """The body reads a field from outside. This formula has it as one more parameter."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula


class Formula:
    """`higher` names the fields that may have a higher precision; None allows any mix.

    Only one that `is_users` may look into sites, and broadcast them. Unless it `is_steady`, its
    function may read values that change, and only what `now` returns is traced.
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
        sums_by_site: bool = False,
        parameters: tuple[Parameter, ...] = (),
    ) -> None:
        self.name, self.function = name, function
        self.higher, self.takes_integers = higher, takes_integers
        self.is_users, self.uses_fma, self._works_in_double = is_users, uses_fma, works_in_double
        self.parameters, self._sums_by_site = parameters or parameters_of(function), sums_by_site
        self._outside: tuple[int, ...] = ()  # its last parameters, among the watch's fields
        if len(self.parameters) > MAX_PARAMETERS and not parameters:
            raise ValueError(f"{name}: a fusion may have {MAX_PARAMETERS} parameters. Split it.")
        if not any(role == "field" for _, role, *_ in self.parameters):
            raise TypeError(f"{name}: a fusion needs a field: a parameter with no annotation.")
        self.is_steady = not is_users or is_latreds(function)
        self.watch = Watch()
        self._shared, self._has_ranks = _Shared(History(name), States()), False
        self._constants: Hashable = None
        self.derivatives: dict[Hashable, Any] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.field_names = tuple(label for label, role, *_ in self.parameters if role == "field")
        self.functors: dict[object, Functor] = {}
        self.digests = WeakKeyDictionary[Trace, bytes]()
        self._programs: dict[CallKind, Program] = {}
        self._site_traces: dict[SiteKind, SiteTrace | Formula] = {}
        self._with_constants: dict[object, Formula] = {}
        self._needs_extents = False
        vars(self).pop("_elementwise", None)

    def _copy(self, **changes: Any) -> Formula:
        vars(other := copy.copy(self)).update(changes)
        other._start_afresh()
        return other

    def now(self) -> Formula:
        """The formula for the present values from outside. It serves while its `watch` holds."""
        if self.is_steady:
            return self
        if (found := self._shared.states.find(self.function)) is None:
            found = self._copy(watch=Watch(self.function))
            self._shared.states.add(found.watch, found)
        return found

    def for_call(self, values: Sequence[Any]) -> Formula:
        """The formula that has the constants among these arguments built in."""
        constants = [value.value for value in values if type(value) is Known]
        if not (self.is_steady or (self.watch.lasts and all(map(is_plain, constants)))):
            return self._settled(values, watch=Watch(), _has_ranks=bool(ranks_among(values)))
        if not any(role in CONSTANT_ROLES for _, role, *_ in self.parameters):
            return self
        if (found := self._with_constants.get(key := constants_key(values))) is None:
            if len(self._with_constants) >= _MAX_KEPT:
                del self._with_constants[next(iter(self._with_constants))]
            found = self._with_constants[key] = self._settled(values)
        return found

    def _settled(self, values: Sequence[Any], **changes: Any) -> Formula:
        parameters = tuple(map(_settled, self.parameters, values))
        return self._copy(parameters=parameters, _constants=constants_key(values), **changes)

    def _traced(self, new_tape: Callable[[], Tape], kind: SiteKind | None = None) -> Tape:
        def run() -> Tape:
            uses_fma = self.uses_fma and kind is not None
            tape = trace(new_tape(), self.function, uses_fma, len(self._outside))
            self._shared.reduces |= tape.uses_sums or not all(tape.are_fields)
            return tape

        if self.is_steady:
            return run()
        tape, digest = self._shared.history.traced(
            run, self.function, self.watch, self._has_ranks, (self._constants, kind), bool(kind)
        )
        self.digests[tape] = digest
        return tape

    @lazy
    def _elementwise(self) -> Trace | None:
        try:
            found = self._traced(lambda: Trace(self.name, self.parameters, self.is_users))
        except NeedsSites:
            return None
        # Only the kernel on whole sites cuts a long body into pieces that compile soon.
        return None if self.is_users and found.length > _LONG_BODY else found

    @property
    def needs_sites(self) -> bool:
        """Whether the body looks into sites, and so has no trace but those for each kind."""
        return bool(self._outside) or self._elementwise is None

    @property
    def reduces(self) -> bool:
        """Whether it is known to return results, or did so with other outside values."""
        has_constants = any(role in CONSTANT_ROLES for _, role, *_ in self.parameters)
        if not (self._shared.reduces or has_constants):
            with suppress(Exception):  # what was never traced fails on all ranks
                _ = self._elementwise
        return self._shared.reduces

    @property
    def trace(self) -> Trace:
        if self._elementwise is None:
            raise ValueError(f"{self.name}: its results' shapes follow from fields. Pass some.")
        return self._elementwise

    def kind(self, member: Sequence[Storage], parts: int, region: Region) -> CallKind:
        slots: dict[object, int] = {}
        numbers = iter([slots.setdefault(field.identity, len(slots)) for field in member])
        return CallKind(
            tuple(next(numbers) if role == "field" else None for _, role, *_ in self.parameters),
            "double" if self._works_in_double else work_type(member),
            parts,
            self._sums_by_site or (any(x.is_fixed for x in member) and not region._by_element),
        )

    def site_trace(self, kind: SiteKind, place: dict[str, Any]) -> SiteTrace:
        """The `place` has the members of the kind that few bodies ask for."""
        kind = kind._replace(**place) if self._needs_extents else kind
        if kind not in self._site_traces:
            try:
                keys = list(map(key_of, self.outside))
                new_tape = partial(SiteTrace, self.name, self.parameters, kind, keys)
                self._site_traces[kind] = self._traced(new_tape, kind)
            except NeedsExtents:
                self._needs_extents = True
                return self.site_trace(kind, place)
            except NeedsField as need:
                self._site_traces[kind] = self._taking(need.field)
        if isinstance(found := self._site_traces[kind], Formula):
            raise TakesField(found)
        return found

    @property
    def outside(self) -> list[Storage]:
        """The fields that are its last arguments."""
        return [self.watch.fields[k] for k in self._outside]

    def _taking(self, field: Storage) -> Formula:
        if len(self.parameters) == MAX_PARAMETERS:
            raise ValueError(
                f"{self.name}: with its fields from outside, a fusion may have {MAX_PARAMETERS} "
                "parameters. If it makes fields of its own, use numpy.zeros_like for those."
            )
        parameter = Parameter(f"outside field {len(self._outside) + 1}", "field")
        outside = *self._outside, self.watch.hold(field)
        other = self._copy(parameters=(*self.parameters, parameter), _outside=outside)
        other._needs_extents = self._needs_extents
        return other

    def of_pass(self, form: Hashable, make: Callable[[], Formula]) -> Formula:
        """Passes of one form share a formula, and so their kernels."""
        if (found := (passes := self._shared.passes).get(form)) is None:
            if len(passes) >= _MAX_KEPT:
                passes.clear()
            found = passes[form] = make()
        return found

    def program(self, kind: CallKind) -> Program:
        if kind not in self._programs:
            self._programs[kind] = element_program(self.trace, kind)
        return self._programs[kind]


def constants_key(values: Sequence[Any]) -> Hashable:
    return tuple([value.key if type(value) is Known else None for value in values])


def _settled(parameter: Parameter, value: Any) -> Parameter:
    if isinstance(value, Known):
        return Parameter(parameter.name, "constant", value.value)
    return parameter
