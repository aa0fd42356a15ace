"""A comparison of many values with what they were, written as one Python function.

It starts from a root, and walks to the values anew each time. So it holds no object of the user's
that could hold a field, and an equal object in the place of another is no change.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from latred.fusions.outside.bytecode import Unwatchable
from latred.fusions.outside.trusted import same

MISSING = object()

# Beyond these, comparing takes longer than tracing does.
_MAX_LINES, _MAX_BYTES = 4000, 1 << 21
_GLOBALS = {"MISSING": MISSING, "same": same, "is_": operator.is_}


class Found(NamedTuple):
    """A value, and the name of the variable that has it in the comparison."""

    name: str
    value: Any


class Comparison:
    """In its methods' expressions, {0} stands for a value that was found, and {1} on for others."""

    def __init__(self, root: Any) -> None:
        self.root = Found("root", root)
        self._lines: dict[str, Found | None] = {}
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}  # of the constants
        self._by_id = {id(root): self.root}
        self._bytes = 0

    def read(self, expression: str, owner: Found) -> Found:
        """Evaluate it now, and in each comparison."""
        text = expression.format(owner.name)
        if (found := self._lines.get(text)) is None:
            value = _reader(expression)(owner.value)
            found = self._lines[text] = Found(f"v{len(self._lines)}", value)
        return found

    def require(self, condition: str, found: Found, *constants: Any) -> None:
        self._lines[condition.format(found.name, *map(self._name_of, constants))] = None
        if len(self._lines) > _MAX_LINES:
            raise Unwatchable

    def require_itself(self, found: Found) -> None:
        self.require("{0} is {1}()", found, weakref.ref(found.value))

    def first_name(self, found: Found) -> Found:
        """An object that is found twice must stay one, and is then looked into only once."""
        first = self._by_id.setdefault(id(found.value), found)
        if first is not found:
            self._lines[f"{found.name} is {first.name}"] = None
        return first

    def require_distinct(self, objects: list[Found]) -> None:
        if len(objects) > 1:
            ids = ", ".join(f"id({found.name})" for found in objects)
            self._lines[f"len({{{ids}}}) == {len(objects)}"] = None

    def count_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MAX_BYTES:
            raise Unwatchable

    def function(self) -> Callable[[Any], bool]:
        """Of a root. An error means that something on the way is no longer what it was."""
        body = "".join(
            f"  {found.name} = {text}\n" if found else f"  if not ({text}): return False\n"
            for text, found in self._lines.items()
        )
        source = f"def holds(root):\n try:\n{body} except Exception:\n  return False\n return True"
        names: dict[str, Any] = _GLOBALS | self._constants
        exec(_compiled(source), names)
        holds: Callable[[Any], bool] = names.pop("holds")
        return holds

    def _name_of(self, constant: Any) -> str:
        name = self._names.setdefault(id(constant), f"c{len(self._names)}")
        self._constants[name] = constant
        return name


@lru_cache(4096)
def _reader(expression: str) -> Callable[[Any], Any]:
    reader: Callable[[Any], Any] = eval(f"lambda v: {expression.format('v')}", dict(_GLOBALS))
    return reader


@lru_cache(64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<latred: outside values>", "exec")
