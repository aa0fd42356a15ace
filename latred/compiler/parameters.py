"""A traced function's parameters."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

# Each takes 24 bytes of a kernel's 4096 of parameters, and several registers.
MAX_PARAMETERS = 48

Role: TypeAlias = Literal["real", "complex", "field", "constant", "integer"]
COEFFICIENT_ROLES = "real", "complex"


class Parameter(NamedTuple):
    """In each call, an "integer" is either a constant or a field."""

    name: str
    role: Role
    value: Any = None  # of a constant
