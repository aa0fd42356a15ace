"""Users' transforms, traced again only when something that they refer to may have changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, TypeAlias

from latred.compiler.trace.parameters import Parameter
from latred.compiler.trace.steps import Step
from latred.compiler.trace.symbols import Symbol, Variable
from latred.compiler.trace.tape import Trace
from latred.engine.call import ranks_among
from latred.float_mode import default_arithmetic
from latred.fusions.outside.history import History
from latred.fusions.outside.watch import States, Watch
from latred.ranks.transport import transport_of

Transform: TypeAlias = Callable[[Any], Any]

_MAX_KNOWN = 256


@dataclass(frozen=True, eq=False)
class Steps:
    """What a transform did to its argument. It holds nothing of the function."""

    steps: tuple[Step, ...] = field(repr=False)
    result: int

    def replay(self, x: Symbol) -> Symbol:
        """Do it again as the first steps of another trace, whose first parameter is x."""
        x.tape.steps += self.steps
        return Symbol(x.tape, self.result, uniform=False)


_by_digest: dict[bytes, Steps] = {}


@lru_cache(_MAX_KNOWN)
def _known(name: str, origin: int) -> tuple[States[Steps], History]:
    """A lambda is a new function at each call, so transforms are found by their code or type."""
    return States(), History(name)


def steps_of(name: str, transform: Transform, arrays: Any) -> Steps:
    """The same object for transforms that do the same."""
    origin = transform.__code__ if type(transform) is FunctionType else type(transform)
    states, history = _known(name, id(origin))
    if steps := states.find(transform):
        return steps

    watch, place = Watch(transform), ranks_among([arrays])
    if watch.reaches_fields:  # of which a transform can only look at the numbers
        watch.give_up()
    try:
        run = partial(_traced, name, transform)
        tape, digest = history.traced(run, transform, watch, bool(place))
    except Exception:
        if place:  # the other ranks may have other outside values, and would wait for this one
            transport_of(name, *place).refuse(True)
        raise
    if len(_by_digest) >= _MAX_KNOWN:
        _by_digest.clear()
    steps = _by_digest.setdefault(digest, Steps(tuple(tape.steps), *tape.results))
    states.add(watch, steps)
    return steps


def _traced(name: str, transform: Transform) -> Trace:
    tape = Trace(name, (Parameter("array", "field"),))
    with default_arithmetic():
        value = transform(Variable(tape, 0).copy())
        if not isinstance(value, Symbol) or value.tape is not tape:
            raise TypeError(f"{name}: the transform must return a value made from its argument.")
        tape.results = (value.read(),)
    return tape
