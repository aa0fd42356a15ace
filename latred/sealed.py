"""Objects that refuse an assignment which would have no effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar


class Sealed:
    """Of the public attributes, only the `_settable` ones can be set, and none can be deleted.

    A subclass from outside latred keeps whatever attributes it likes.
    """

    _settable: ClassVar[tuple[str, ...]] = ()

    if not TYPE_CHECKING:  # which would take any attribute to exist

        def __setattr__(self, name, value):
            if name in self._settable or _is_free(self, name):
                object.__setattr__(self, name, value)
            # `x.local += y` assigns what is there already.
            elif name not in vars(self) or vars(self)[name] is not value:
                raise _refusal(self, name, "set")

        def __delattr__(self, name):
            if not _is_free(self, name):
                raise _refusal(self, name, "deleted")
            object.__delattr__(self, name)


def _is_free(thing: Sealed, name: str) -> bool:
    return name.startswith("_") or type(thing).__module__.partition(".")[0] != "latred"


def _refusal(thing: Sealed, name: str, done: str) -> AttributeError:
    kind = type(thing).__name__
    way_out = f"For another value, make a new {kind}."
    if thing._settable:
        way_out = f"Only these can be set: {', '.join(thing._settable)}."
    return AttributeError(f"{kind}.{name} cannot be {done}. {way_out}")
