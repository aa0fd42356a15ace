"""Sets of fields as arguments, and the way from them to a prepared call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from latred.dispatch.checks import Use
from latred.dispatch.memo import remember
from latred.dispatch.staging import staged
from latred.fusion.parameters import Array
from latred.settings import context
from latred.storage.foreign import in_step, storage_of
from latred.storage.storage import Storage

Fields: TypeAlias = Sequence[Array] | Array
Run: TypeAlias = Callable[[Any], Any]


def wrap(name: str, label: str, fields: Fields) -> list[Storage]:
    """A single field is a set of one."""
    listed = fields if isinstance(fields, list | tuple) else [fields]
    return [storage_of(field, f"{name}: {label}[{k}]") for k, field in enumerate(listed)]


def uses_of(label: str, fields: Iterable[Storage], written: bool = False) -> list[Use]:
    return [Use(f"{label}[{k}]", field, written, k) for k, field in enumerate(fields)]


def run_prepared(
    variant: Hashable,
    sets: Sequence[list[Storage]],
    check: Callable[[], list[Use]],
    prepare: Callable[..., Run],
    argument: Any,
    quick_key: tuple[Hashable, ...],
) -> Any:
    """Run `prepare(*sets)(argument)`, checking and preparing only if these sets are new.

    The caller looks under `quick_key` before it wraps anything, so the call is kept there too.
    """
    key = variant, *(tuple(field.key for field in fields) for fields in sets)
    with in_step(field for fields in sets for field in fields):
        run = context.calls.get(key)
        if run is None:
            uses = check()
            if not all(use.storage.is_dense for use in uses):
                with staged(uses) as dense:
                    copies = [[dense(field) for field in fields] for fields in sets]
                    return prepare(*copies)(argument)
            run = remember(key, prepare(*sets))
        if None not in quick_key:
            remember(quick_key, run)
        return run(argument)
