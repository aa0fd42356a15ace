"""A traced function's parameters."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

# Each takes 24 bytes of a kernel's 4096 of parameters, and several registers.
MAX_PARAMETERS = 48

Role: TypeAlias = Literal["real", "complex", "field"]


class Parameter(NamedTuple):
    name: str
    role: Role
