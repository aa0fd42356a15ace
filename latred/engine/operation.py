"""What a family of operations tells the engine."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from latred.arguments.checks import Use
from latred.arguments.roles import NUMBERS, OUTS, SEEDS, SEGMENT_NUMBERS, Role
from latred.backends.plan import Area, Plan
from latred.backends.work import Task
from latred.engine.completion import Run
from latred.engine.results import ResultRoute
from latred.ranks.halo import Halos
from latred.storage.devices import HOST
from latred.storage.storage import Storage

# Of the arguments, wrapped or not. What it returns is kept until the launch.
CoefficientWriter = Callable[[Sequence[Any]], object]
Outs = list[Storage] | None


@dataclass
class CallSpec:
    """What a call launches, what must be written first, and how its results return."""

    plan: Plan
    uses: Sequence[Use]
    write: CoefficientWriter | None
    route: ResultRoute
    traffic: int
    in_place: bool = False  # whether the kernels take these fields even if they are not dense
    cacheable: bool = True  # whether it may serve a later call
    extra_bytes: int = 0  # that it keeps beside its plan
    task: Task | None = None  # the first, if it runs the fused kernel
    around: Callable[[Run], Run] | None = None  # a step round the whole call
    halos: Halos | None = None  # which travel while the interior is computed
    earlier: Sequence[CallSpec] = ()  # stages that come first, since ranks must meet between them
    room: Area | None = None  # for what one pass leaves to another
    passes: int = 1

    @classmethod
    def idle(cls, route: ResultRoute | None = None) -> CallSpec:
        """That of an empty batch or set, which launches nothing."""
        return cls(Plan(HOST), (), None, route or ResultRoute(), 0)


class Settled(NamedTuple):
    """How to prepare one call, once all that it depends on has been looked at."""

    prepare: Callable[[list[Any], Outs], CallSpec]
    program: Hashable = None  # if there is one, it stands for the token and the variant
    lasts: bool = True  # whether a later call with this token, variant and kind is the same
    outside: Sequence[Storage] = ()  # fields that `prepare` takes after the arguments


class Operation(ABC):
    """A name, parameters, and a way to prepare each kind of call."""

    signature: inspect.Signature
    waits = True  # for its results
    changes = False  # with values that are not among its arguments

    def __init__(self, name: str, roles: dict[str, Role]) -> None:
        self.name, self.roles = name, roles
        self.token = object()  # stands for it in the cache, which must keep nothing of a user's
        self._wrappers = [(role.wrap, f"{name}: {label}") for label, role in roles.items()]
        self.coefficient_places = [
            (k, label)
            for k, label in enumerate(roles)
            if roles[label] in (NUMBERS, SEGMENT_NUMBERS, SEEDS)
        ]

    def copy(self) -> Self:
        """One with a token of its own."""
        other = copy.copy(self)
        other.token = object()
        return other

    def now(self) -> Operation:
        """If it `changes`: one that does not, and has a token for the present values."""
        return self

    def settled(self, values: list[Any]) -> Settled:
        return Settled(self.prepare)

    @abstractmethod
    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        """Check wrapped arguments, and plan their call. The spec must hold on to no array."""

    def variant(self, values: list[Any]) -> Hashable:
        """What a spec depends on beyond the arguments' kinds."""
        return None

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        """Whether these unchecked arguments, if they have a communicator, make a collective."""
        return False

    def intercept(self, args: Sequence[Any], out: Any) -> Any:
        """The result of a call that launches nothing, as inside a fusion; else NotImplemented."""
        return NotImplemented

    def wrap(self, args: Sequence[Any], out: Any) -> tuple[list[Any], Outs]:
        values = [wrap(arg, what) for (wrap, what), arg in zip(self._wrappers, args)]  # noqa: B905
        return values, None if out is None else OUTS.wrap(out, f"{self.name}: out")

    def positional(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self.signature.bind(*args, **named)
        except TypeError as error:
            raise TypeError(f"{self.name}({', '.join(self.roles)}): {error}") from None
        bound.apply_defaults()
        return bound.args
