"""`latred.sum`."""

from __future__ import annotations

from typing import Any

from latred.compiler.trace.annotations import Array
from latred.compiler.trace.primitives import site_total
from latred.fusions.decorators import fused


@fused
def sum(value: Array) -> Any:
    """Return the sum over sites, in float64, with the site's shape.

    Parameters
    ----------
    value : Field, array or a value in a fusion
        A plain array's site is one element.
    out : array, optional
        It receives the result on the arguments' device, and the host does not wait.

    Examples
    --------
    >>> latred.sum(latred.as_field(np.ones((5, 2)), site_shape=2))
    array([5., 5.])
    """
    return site_total(value)
