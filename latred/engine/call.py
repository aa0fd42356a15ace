"""The one path that every call takes. It stops as early as it can:

1. These very arguments were seen before: bind, if need be, and launch.
2. Others of their kind were: wrap them, and point the prepared call at their addresses.
3. Otherwise the operation checks them and plans its launches, and the call is prepared.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from latred.arguments.roles import OUTS, flattened
from latred.engine.completion import Run
from latred.engine.kinds import kind_of
from latred.engine.operation import Operation
from latred.engine.prepared import prepare
from latred.ranks.transport import transport_of
from latred.storage.foreign import communicator_of, device_of
from latred.storage.storage import Storage
from latred.workspace import Workspace, context


def caller(operation: Operation) -> Callable[..., Any]:
    """The function that makes an operation's calls. It is quicker to call than an object."""
    token, count, out_key = operation.token, len(operation.roles), OUTS.key
    keys = [role.key for role in operation.roles.values()]
    first, second, third, *_ = keys * 3

    def call(*args: Any, out: Any = None, **named: Any) -> Any:
        if named or len(args) != count:
            if out is not None and "out" in operation.roles:
                named["out"], out = out, None
            args = operation.positional(args, named)
        results = out is not None and out_key(out)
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
                return _call_by_kind(operation, args, out, key, workspace)
            prepared, pointers, run = binding
            if prepared.pointers is not pointers:
                prepared.bind(pointers)
            return run(args, out)
        finally:
            workspace.busy = False

    return call


def starter(operation: Operation) -> Callable[..., Any]:
    """An operation's `.start`: the same call, with its results left for later."""
    started = copy.copy(operation)
    started.token, started.waits = object(), False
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
    has_key = None not in key
    if not has_key and (result := operation.intercept(args, out)) is not NotImplemented:
        return result
    try:
        values, outs = operation.wrap(args, out)
        arrays, of_arguments = kind_of(values, outs)
        kind = operation.token, operation.variant(values), of_arguments
        if (prepared := workspace.prepared.get(kind)) is None:
            prepared = prepare(operation, values, outs, workspace.scratch)[0]
            if prepared.cacheable:
                workspace.remember_prepared(kind, prepared, prepared.nbytes)
    except Exception:
        _refuse_on_all_ranks(operation, args)
        raise
    if not (has_key and prepared.cacheable) or prepared.copies:
        return prepared.run_on(values, arrays, out, prepared.run)

    prepared.bind(pointers := prepared.pointers_into(arrays))
    owned = [arrays[k] for k in prepared.written if arrays[k].owner]
    run = _telling_owners(prepared.run, [*values, outs], owned) if owned else prepared.run
    workspace.remember_bound(key, (prepared, pointers, run), prepared.binding_bytes)
    return run(args, out)


def _refuse_on_all_ranks(operation: Operation, args: Sequence[Any]) -> None:
    """The others may have found nothing wrong, and would wait for this one for ever."""
    fields = (x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg]))
    field = next(filter(communicator_of, fields), None)
    if field is not None and operation.meets_ranks(args):
        transport = transport_of(operation.name, communicator_of(field), device_of(field))
        transport.refuse(operation.waits)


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
