"""A field operator as a LinearOperator, for SciPy's and CuPy's own solvers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from latred import Field, default_arithmetic
from latred.solvers import arguments
from latred.solvers.operators import operator_of, through
from latred.solvers.ordering import Ordering
from latred.solvers.space import Space, array_library, converted, decoded, holds_complex

_MODULES = {"scipy": "scipy.sparse.linalg", "cupy": "cupyx.scipy.sparse.linalg"}


def as_linear_operator(A: Any, like: Any, adjoint: Any = None, library: str = "scipy") -> Any:
    """Wrap an operator on fields as SciPy's or CuPy's LinearOperator.

    Its vectors are flat, in the order of `to_numpy()`. Those of a parity field hold only its own
    sites.

    Parameters
    ----------
    A : callable
        A function `A(out, x)`.
    like : Field or array
        The kind and shape of what A acts on.
    adjoint : callable, optional
        A function `adjoint(out, x)`, which gives the operator an `rmatvec`.
    library : {"scipy", "cupy"}, optional
        With "cupy", the vectors stay on the GPU.

    Examples
    --------
    >>> lattice = Lattice((4, 4, 4, 4))
    >>> D = qcd.Wilson(qcd.weak_field(lattice), mass=0.5)
    >>> b = SpinorField.random(lattice, seed=1)
    >>> solvers.as_linear_operator(D, like=b).shape
    (3072, 3072)
    """
    name = "as_linear_operator"
    model = arguments.field(f"{name}: like", like)
    if library not in ("scipy", array_library(model)) or library not in _MODULES:
        raise ValueError(f'{name}: library is {library!r}. Use "scipy", or "cupy" on a GPU.')
    if model.comm is not None and model.comm.Get_size() > 1:
        raise ValueError(f"{name}: like is spread over ranks. Use latred's own solvers.")
    model = model if model.dtype.kind in "fc" else converted(model, np.dtype(float))
    space, ordering = Space(like, model), Ordering(model)
    precision = decoded(model.precision)
    out, x = space.zeros(precision), space.zeros(precision)

    def product_with(label: str, operator: Any) -> Callable[[Any], Any]:
        apply = operator_of(f"{name}: {label}", operator, space)
        if precision != model.precision:
            apply = through(apply, space, model.precision)

        @default_arithmetic()
        def product(vector: Any) -> Any:
            if holds_complex(vector) and not holds_complex(model):
                return product(vector.real) + 1j * product(vector.imag)
            ordering.fill(x, vector)
            apply(out, x)
            result = Field(ordering.flatten(out))
            return result.to(device="cpu" if library == "scipy" else None).data

        return product

    return importlib.import_module(_MODULES[library]).LinearOperator(
        (ordering.length, ordering.length),
        matvec=product_with("A", A),
        rmatvec=None if adjoint is None else product_with("adjoint", adjoint),
        dtype=model.dtype,
    )
