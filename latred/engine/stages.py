"""From a call's plans to the function that runs it. Over ranks, passes have a plan each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from latred.backends import backend
from latred.backends.plan import Area
from latred.engine.completion import Run
from latred.engine.operation import CallSpec, CoefficientWriter
from latred.storage.storage import address_of


def whole_run(spec: CallSpec, scratch: dict[str, Any]) -> Run:
    """Of the arguments and `out`. All that can fail comes before the first launch."""
    last = _stage_run(spec, scratch, None if spec.earlier else spec.write)
    if not spec.room:
        return last
    earlier = [(_stage_run(stage, scratch, None), stage.route) for stage in spec.earlier]
    write, lend = spec.write if earlier else None, _lender(spec.room)
    routes = [stage.route for stage in (*spec.earlier, spec)]
    in_room = partial(backend(spec.plan.device).in_room, scratch, spec.room.size)
    refuse = next((route.refuse for route in routes if route.meets_ranks), lambda: None)
    has_begun = False

    def run_in(args: Sequence[Any], out: Any, memory: Any) -> Any:
        nonlocal has_begun
        lend(address_of(memory))
        _held = write and write(args)
        has_begun = True
        for stage, route in earlier:
            stage(args, route.outs_in(memory))
        return last(args, out)

    def run(args: Sequence[Any], out: Any) -> Any:
        nonlocal has_begun
        try:
            has_begun = False
            return in_room(partial(run_in, args, out))
        except Exception:
            if not has_begun:  # the other ranks would wait for this one
                refuse()
            raise

    return spec.route.after(routes[:-1], run)


def _stage_run(spec: CallSpec, scratch: dict[str, Any], write: CoefficientWriter | None) -> Run:
    exchange = spec.halos.prepared(spec.plan, scratch) if spec.halos else None
    around = spec.route.with_merge(spec.plan, scratch, exchange)
    return spec.route.around(write, backend(spec.plan.device).runner(spec.plan, scratch, around))


def _lender(room: Area) -> Callable[[int], None]:
    lent = None

    def lend(address: int) -> None:
        nonlocal lent
        if address != lent:
            lent = None  # in case this is interrupted
            room.lend(address)
            lent = address

    return lend
