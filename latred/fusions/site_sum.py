"""`latred.sum`."""

from __future__ import annotations

from typing import Any

from latred.compiler.trace.annotations import Array
from latred.compiler.trace.primitives import site_total
from latred.fusions.decorators import fused


@fused
def sum(value: Array) -> Any:
    """Return the sum over sites, in float64, with the site's shape.

    It takes a field, or inside a fusion any value. A plain array's site is one element.
    """
    return site_total(value)
