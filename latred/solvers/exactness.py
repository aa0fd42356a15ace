"""The residual of an x that is kept below double, where A·x would be rounded like b."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from latred import Field, blas
from latred.hints import Precision
from latred.solvers.operators import Operator, is_stored_matrix, operator_of
from latred.solvers.space import Space

Function = TypeVar("Function", bound=Callable[..., Any])

# The least relative residual that a field's own rounding leaves in sight.
RESOLUTION: dict[Precision, float] = {
    "double": 0.0,
    "single": 2.0**-23,
    "half": 2.0**-14,
    "quarter": 2.0**-6,
}


def in_any_precision(function: Function) -> Function:
    """Mark a function of (out, x) that takes double fields too, whatever the precision of b.

    A solver then checks its residual in double, as it does with a matrix.

    Parameters
    ----------
    function : callable
        The operator, which is returned.

    Examples
    --------
    >>> @solvers.in_any_precision
    ... def A(out, x):
    ...     out[...] = 2 * x
    >>> solvers.cg(A, np.ones(3, np.float32)).residual
    0.0
    """
    vars(function)["in_any_precision"] = True
    return function


def is_marked(A: Any) -> bool:
    own = A if hasattr(A, "__code__") else getattr(type(A), "__call__", None)  # noqa: B004
    return getattr(own, "in_any_precision", False) is True


class InDouble:
    """Applies A to a widened x. Its two fields are made when they are first needed."""

    def __init__(self, what: str, A: Any, model: Field) -> None:
        self._what, self._A, self._model = what, A, model
        self._ready: tuple[Operator, Field, Field] | None = None

    @classmethod
    def of(cls, what: str, A: Any, model: Field) -> InDouble | None:
        """None if there is no need, or if A is a user's, which sees only the precision of b."""
        can = model.precision != "double" and (is_stored_matrix(A) or is_marked(A))
        return cls(what, A, model) if can else None

    def __call__(self, x: Field, shift: float = 0.0) -> Field:
        """(A + shift)·x, until the next call."""
        if self._ready is None:
            space = Space(self._model, self._model)
            apply = operator_of(self._what, self._A, space, "double")
            self._ready = apply, space.zeros("double"), space.zeros("double")
        apply, product, widened = self._ready
        blas.copy(widened, x)
        apply(product, widened)
        if shift:
            blas.axpy(shift, widened, product)
        return product
