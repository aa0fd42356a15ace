"""Running a function on a tape, and then its adjoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, cast

import numpy as np

from latred.compiler import operations as op
from latred.compiler.derivatives.forward import Forward
from latred.compiler.derivatives.sweep import NUMBER, Sweep
from latred.compiler.derivatives.terms import Term, uniformly
from latred.compiler.derivatives.writer import Writer
from latred.compiler.passes.parities import BOTH, EVEN, ODD, PARITIES_OF, Supply, supplies
from latred.compiler.positions import places_in
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace import steps
from latred.compiler.trace.parameters import COEFFICIENT_ROLES, Role
from latred.compiler.trace.symbols import Result, Symbol, Variable, as_symbols
from latred.compiler.trace.tape import NeedsExtents, current
from latred.compiler.trace.tracer import flattened
from latred.geometry.lattice import FIFTH_AXIS


class _Argument(Symbol):
    def _store(self, value: object) -> NoReturn:
        raise _stores(self.tape.name)


def _stores(name: str) -> TypeError:
    return TypeError(
        f"{name}: a body that stores to a field has no derivative. Return the new values, or store "
        "them in a .copy()."
    )


def without_stores(function: Callable[..., Any], args: Sequence[Any], along_s: bool = False) -> Any:
    """What it returns. `along_s`, each slice of the fifth dimension is a member of a batch."""
    tape = cast(SiteTrace, current.get())
    if along_s:
        tape.need_sites()
        tape.batches_along_s = True
    start, returned = len(tape.steps), function(*args)
    if any(isinstance(step.op, steps.Store) for step in tape.steps[start:]):
        raise _stores(tape.name)
    return returned


def pullback(
    function: Callable[..., Any],
    roles: Sequence[Role],
    arguments: Sequence[Any],
    wrt: Sequence[int],
    cotangents: Sequence[Any] | None,
) -> list[Symbol]:
    """The gradient of Σ Re⟨cotangent, result⟩ for the parameters at these positions.

    Without cotangents, the function must return one real number.
    """
    tape = cast(SiteTrace, current.get())
    tape.need_sites()
    if not tape.kind.subsets:
        raise NeedsExtents
    if tape.phased_sites:
        raise ValueError(f"{tape.name}: a derivative takes no momenta. Use plain slices.")
    tape.is_derived, arguments = True, as_symbols(list(arguments), tape)
    sources = {
        k: tape.step_of(arguments[k])
        for k, role in enumerate(roles)
        if role == "field" or (role in COEFFICIENT_ROLES and k in wrt)
    }
    start, symbols, writer = len(tape.steps), list(arguments), Writer(tape)
    for k, source in sources.items():
        if not writer.is_complex(source) and tape.sketched(source).array.type in ("i64", "bool"):
            source = writer.record(op.AS_ELEMENT if tape.varies[source] else op.WIDENED, source)
        step = tape.record(steps.Same(), writer.symbol(source))
        is_field = roles[k] == "field"
        symbols[k] = _Argument(tape, step, False) if is_field else writer.symbol(step)
    leaves = [symbols[k].read() for k in wrt]

    returned = without_stores(function, symbols)
    results = as_symbols([] if returned is None else flattened(returned), tape)
    ends = [x.step if isinstance(x, Result) else tape.step_of(x) for x in results]
    forward = Forward(writer, start, leaves)
    are_numbers = [
        isinstance(x, Result) or tape.is_made_of_sums(k) for x, k in zip(results, ends, strict=True)
    ]
    places = _Places(tape, start, ends)
    sweep = Sweep(writer, forward, places.covered, leaves)
    _check_results(tape, ends, are_numbers, cotangents)
    for k, (end, is_number) in enumerate(zip(ends, are_numbers, strict=True)):
        tape.forget_line(end)
        if cotangents is None:
            sweep.seed(end, NUMBER, uniformly(1))
        else:
            term = _as_term(sweep, writer, end, as_symbols(cotangents[k], tape), is_number)
            sweep.seed(end, NUMBER if is_number else places.covered(end), term)
    first = len(tape.steps)
    sweep.run()
    found = [
        _gradient(sweep, writer, places, x, arguments[k]) for x, k in zip(leaves, wrt, strict=True)
    ]
    for step in range(first, len(tape.steps)):
        tape.forget_line(step)
    return [Symbol(tape, step, not tape.varies[step]) for step in found]


def _check_results(
    tape: SiteTrace, ends: list[int], are_numbers: list[bool], cotangents: Sequence[Any] | None
) -> None:
    if cotangents is not None:
        if len(cotangents) != len(ends):
            raise TypeError(
                f"{tape.name}: there are {len(ends)} results, but {len(cotangents)} cotangents. "
                "Pass the arguments, and then one for each result."
            )
    elif are_numbers != [True] or tape.sketched(ends[0]).shape:
        raise TypeError(
            f"{tape.name}: a gradient is that of one number. Return one sum, or use latred.vjp."
        )
    elif tape.sketched(ends[0]).array.parts == 2:
        raise TypeError(f"{tape.name}: the result is complex. Return its .real, or use latred.vjp.")


def _as_term(sweep: Sweep, writer: Writer, end: int, cotangent: Any, is_number: bool) -> Term:
    tape, shape = writer.tape, writer.shape(end)
    step = tape.step_of(cotangent)
    if is_number and tape.varies[step] and tape.sketched(step).has_fifth is not None:
        raise TypeError(f"{tape.name}: a sum's cotangent is a field. Pass a number or an array.")
    if writer.shape(step) not in ((), shape):
        raise ValueError(
            f"{tape.name}: a cotangent has the shape {writer.shape(step)}, but its result {shape}."
        )
    term = writer.term(step).at(np.broadcast_to(places_in(writer.shape(step)), shape))
    is_flat = not is_number and end in tape.models
    return sweep.counted_once(end, term) if is_flat else term


def _gradient(sweep: Sweep, writer: Writer, places: _Places, leaf: int, argument: Any) -> int:
    tape, (array, shape, has_fifth) = writer.tape, writer.tape.sketched(leaf)
    position = argument.position if isinstance(argument, Variable) else None
    is_number = not tape.varies[leaf] or (position is not None and has_fifth is None)
    if is_number:  # or a field that has a value for each box
        sweep.sum_over_sites(leaf)
    found, own = sweep.of_leaf(leaf), NUMBER if is_number else places.own(leaf)
    if own == BOTH and (halves := {x: found.pop(x) for x in (EVEN, ODD) if x in found}):
        found[EVEN] = sweep.joined(halves)
    zero = [] if found else [writer.record(steps.Constant(0.0))]
    total = reduce(partial(writer.record, op.ADD), [*found.values(), *zero])
    if has_fifth is False and tape.kind.has_fifth:
        total = writer.record(op.AS_ELEMENT, sweep.on_all_slices(total))
        shifts = (steps.Shift(FIFTH_AXIS, k) for k in range(tape.kind.extents[FIFTH_AXIS]))
        total = reduce(partial(writer.record, op.ADD), (writer.record(x, total) for x in shifts))
    total = writer.record(steps.Fitted(shape, array.parts, has_fifth), total)
    total = total if is_number else writer.record(op.AS_ELEMENT, total)
    placed = steps.Placed(None if places.pairs and not is_number else own)
    step = tape.record(placed, writer.symbol(total))
    if position is not None and not is_number:
        tape.models[step] = position
    return step


class _Places:
    """The sites that the sums and the returned values of the steps from `start` on would have."""

    def __init__(self, tape: SiteTrace, start: int, ends: Sequence[int]) -> None:
        kind, own = tape.kind, tape.steps[start:]
        slots = {k: slot for k, slot in enumerate(kind.call.slots) if slot is not None}
        are_placed = [x.has_lattice and x.has_fifth is not None for x in kind.slots]
        given = {
            k: Supply(PARITIES_OF[kind.subsets[x]], False) if are_placed[x] else Supply()  # type: ignore[index]
            for k, x in slots.items()
        }
        self._supplies = supplies(tape.steps, given, kind.odd_axes)
        fields = (k for k, x in enumerate(own, start) if isinstance(x.op, steps.Same | steps.Read))
        held = [self._supplies[k].parities for k in fields if not self._supplies[k].is_free]
        self._half = next((parities for parities in held if parities != BOTH), BOTH)
        has_shift = any(isinstance(x.op, steps.Shift) for x in own)
        self.pairs = not has_shift and set(held) == {EVEN, ODD}
        self._has_whole, self._all = BOTH in held, 0
        if not any(isinstance(x.op, steps.Complete) for x in own):  # so that one pass could do
            bound = (self._supplies[k] for k in ends if not self._supplies[k].is_free)
            common = reduce(int.__and__, (supply.parities for supply in bound), BOTH)
            self._all = self._half if common == BOTH else common

    def covered(self, step: int) -> int:
        supply = self._supplies[step]
        is_open = supply.is_free and supply.parities == BOTH and not self._has_whole
        return BOTH if self.pairs else self._all or (self._half if is_open else supply.parities)

    def own(self, leaf: int) -> int:
        """A plain array has the sites of the call."""
        supply = self._supplies[leaf]
        return (
            BOTH if self.pairs else (self._all or self._half) if supply.is_free else supply.parities
        )
