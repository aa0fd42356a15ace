"""Public things give their public module as their own, so that pickles outlive any move."""

from __future__ import annotations

import inspect
import sys


def publish(module: str) -> None:
    """Claim the classes and functions that a package has imported under public names."""
    for name, thing in vars(sys.modules[module]).items():
        if name.startswith("_") or getattr(thing, "__qualname__", None) != name:
            continue
        if inspect.isclass(thing):
            _claim_class(thing, module)
        else:
            thing.__module__ = module


def _claim_class(kind: type, module: str) -> None:
    # Postponed annotations would be looked up in the public module, which lacks their names.
    kind.__annotations__ = inspect.get_annotations(kind, eval_str=True)
    for name, member in vars(kind).items():
        method = getattr(member, "__func__", member)
        if inspect.isfunction(method) and method.__qualname__ == f"{kind.__name__}.{name}":
            method.__module__ = module
    kind.__module__ = module
