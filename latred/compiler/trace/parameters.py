"""A traced function's parameters."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

Role: TypeAlias = Literal["real", "complex", "seed", "field", "constant", "integer"]
COEFFICIENT_ROLES, CONSTANT_ROLES = ("real", "complex", "seed"), ("constant", "integer")


class Parameter(NamedTuple):
    name: str
    role: Role
    value: Any = None  # of a constant, or the shape of a coefficient that is an array
    own_parts: int = 0  # of a coefficient, if they do not follow from the fields

    def parts(self, of_fields: int) -> int:
        """Those of a coefficient. Real fields take real ones, even where it may be complex."""
        return self.own_parts or (of_fields if self.role == "complex" else 1)
