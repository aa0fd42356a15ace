"""The one path that every call takes. It stops as early as it can:

1. These very arguments were seen before: bind, if need be, and launch.
2. Others of their kind were: wrap them, and point the prepared call at their addresses.
3. Otherwise the operation checks them and plans its launches, and the call is prepared.

A user's fusion first looks at the values that its body takes from outside. Each state of those has
a token of its own, and states that give the same program share a prepared call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from latred.arguments.roles import OUTS, flattened
from latred.compiler.trace.tape import current, untraced
from latred.engine.completion import Run
from latred.engine.kinds import kind_of
from latred.engine.operation import Operation, Outs, Settled
from latred.engine.prepared import PreparedCall, prepare
from latred.ranks.transport import transport_of
from latred.storage.foreign import communicator_of, device_of
from latred.storage.storage import Operand, Storage
from latred.workspace import Workspace, context


def caller(operation: Operation) -> Callable[..., Any]:
    """The function that makes an operation's calls. It is quicker to call than an object."""
    changes, count, out_key = operation.changes, len(operation.roles), OUTS.key
    keys = [role.key for role in operation.roles.values()]
    first, second, third, *_ = keys * 3

    def call(*args: Any, out: Any = None, **named: Any) -> Any:
        if named or len(args) != count:
            if out is not None and "out" in operation.roles:
                named["out"], out = out, None
            args = operation.positional(args, named)
        now = operation.now() if changes else operation
        token, results = now.token, out is not None and out_key(out)
        key: tuple[Hashable, ...]
        if count == 1:  # spelled out, the shortest calls take a sixth less time
            key = token, results, first(args[0])
        elif count == 2:
            key = token, results, first(args[0]), second(args[1])
        elif count == 3:
            key = token, results, first(args[0]), second(args[1]), third(args[2])
        else:
            key = (token, results, *map(operator.call, keys, args))
        workspace = context.workspace
        while workspace.busy:
            workspace = workspace.inner
        try:
            workspace.busy = True
            binding = workspace.bound.get(key)
            if binding is None:
                return _call_by_kind(now, args, out, key, workspace)
            prepared, pointers, run = binding
            if prepared.pointers is not pointers:
                prepared.bind(pointers)
            return run(args, out)
        finally:
            workspace.busy = False

    return call


def starter(operation: Operation) -> Callable[..., Any]:
    """An operation's `.start`: the same call, with its results left for later."""
    started = operation.copy()
    started.waits = False
    start = caller(started)
    start.__doc__ = "Make the call without waiting for the device or other ranks. Return a Pending."
    return start


def _call_by_kind(
    operation: Operation,
    args: Sequence[Any],
    out: Any,
    key: tuple[Hashable, ...],
    workspace: Workspace,
) -> Any:
    has_key, tape = None not in key, current.get()
    if (tape or not has_key) and (result := operation.intercept(args, out)) is not NotImplemented:
        return result
    if tape:  # a body's call that runs at once
        tape.is_fleeting |= any(isinstance(x, Operand) for x in flattened(args))
        with untraced():
            return _call_by_kind(operation, args, out, key, workspace)
    try:
        values, outs = operation.wrap(args, out)
        arrays, of_arguments = kind_of(values, outs)
        kind = operation.token, operation.variant(values), of_arguments
        if (prepared := workspace.prepared.get(kind)) is None:
            prepared, settled = _first_of_kind(operation, values, outs, kind, workspace)
            has_key &= settled.lasts and not any(field.owner for field in settled.outside)
            if settled.outside:
                arrays = kind_of(values := [*values, *settled.outside], outs)[0]
    except Exception:
        refuse_on_all_ranks(operation, args)
        raise
    if not (has_key and prepared.cacheable) or prepared.copies:
        return prepared.run_on(values, arrays, out, prepared.run)

    prepared.bind(pointers := prepared.pointers_into(arrays))
    owned = [arrays[k] for k in prepared.written if arrays[k].owner]
    run = _telling_owners(prepared.run, [*values, outs], owned) if owned else prepared.run
    workspace.remember_bound(key, (prepared, pointers, run), prepared.binding_bytes)
    return run(args, out)


def _first_of_kind(
    operation: Operation,
    values: list[Any],
    outs: Outs,
    kind: tuple[Hashable, ...],
    workspace: Workspace,
) -> tuple[PreparedCall, Settled]:
    """A call with fields from outside always comes here, since they are part of its kind."""
    settled = operation.settled(values)
    values = [*values, *settled.outside]
    of_all = kind_of(values, outs)[1] if settled.outside else kind[-1]
    shared = kind if settled.program is None else (settled.program, of_all)
    if (prepared := workspace.prepared.get(shared)) is None:
        prepared = prepare(operation, settled, values, outs, workspace.scratch)[0]
        if prepared.cacheable:
            workspace.remember_prepared(shared, prepared, prepared.nbytes)
    if shared is not kind and settled.lasts and prepared.cacheable and not settled.outside:
        workspace.remember_prepared(kind, prepared, prepared.binding_bytes)
    return prepared, settled


def refuse_on_all_ranks(operation: Operation, args: Sequence[Any]) -> None:
    """The others may have found nothing wrong, and would wait for this one for ever."""
    if (place := ranks_among(args)) and operation.meets_ranks(args):
        transport_of(operation.name, *place).refuse(operation.waits)


def ranks_among(args: Sequence[Any]) -> tuple[Any, str] | None:
    """The communicator and the device of the first field that has both, wrapped or not."""
    for field in (x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])):
        is_wrapped = type(field) is Storage
        if comm := field.comm if is_wrapped else communicator_of(field):
            return comm, field.device if is_wrapped else device_of(field)
    return None


def _telling_owners(run: Run, values: list[Any], owned: list[Storage]) -> Run:
    """Only a Field has both a key and an owner, so it is found again by its place in the call."""
    chosen = set(owned)
    places = [
        (position, k)
        for position, value in enumerate(values)
        for k, array in enumerate(value if isinstance(value, list) else [value])
        if isinstance(array, Storage) and array in chosen
    ]

    def tell_and_run(args: Sequence[Any], out: Any) -> Any:
        for position, k in places:
            field = args[position] if position < len(args) else flattened(out)
            (field[k] if isinstance(field, (list, tuple)) else field)._storage.owner.note_write()
        return run(args, out)

    return tell_and_run
