"""A traced function's parameters."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

Role: TypeAlias = Literal["real", "complex", "field", "constant", "integer"]
COEFFICIENT_ROLES, CONSTANT_ROLES = ("real", "complex"), ("constant", "integer")


class Parameter(NamedTuple):
    name: str
    role: Role
    value: Any = None  # of a constant

    def parts(self, of_fields: int) -> int:
        """Those of a coefficient. Real fields take real ones, even where it may be complex."""
        return of_fields if self.role == "complex" else 1
