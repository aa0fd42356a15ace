"""Sets of fields as arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from latred.arguments.checks import Use
from latred.compiler.trace.annotations import Array
from latred.storage.storage import Storage

Fields: TypeAlias = Sequence[Array] | Array


def uses_of(label: str, fields: Iterable[Storage], written: bool = False) -> list[Use]:
    return [Use(f"{label}[{k}]", field, written, k) for k, field in enumerate(fields)]
