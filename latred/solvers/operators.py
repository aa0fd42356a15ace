"""Whatever a caller passes as A or M, as a function (out, x) of two fields."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from latred import Field, as_field, blas
from latred.hints import Precision
from latred.signatures import signature_of
from latred.solvers import arguments
from latred.solvers.ordering import Ordering
from latred.solvers.space import Space, array_library, converted, decoded, holds_complex
from latred.storage.foreign import has_tangent, is_on_gpu, is_tensor, refuse_hidden

Operator: TypeAlias = Callable[[Field, Field], object]

_UNLIKELY_ELEMENT = 0.7371


def operator_of(what: str, A: Any, space: Space, precision: Precision | None = None) -> Operator:
    """The operator on a space's vectors of one precision. `what` names it in errors."""
    precision, show = precision or space.model.precision, space.show
    has_product = hasattr(A, "__matmul__")  # comes first, since a LinearOperator is callable too
    if hasattr(A, "shape") and (has_product or (hasattr(A, "matvec") and not callable(A))):
        apply = _matrix_operator(what, A, space.model)
        return (
            through(apply, space, decoded(precision)) if precision != decoded(precision) else apply
        )
    if not space.can_show(precision):
        return through(operator_of(what, A, space), space, space.model.precision)
    if has_product:
        return lambda out, x: _store(what, out, A @ show(x))
    if callable(A):
        return _function_operator(what, A, space)
    raise TypeError(
        f"{what} is a {type(A).__name__}. Pass a matrix, or a function of (out, x) that sets out."
    )


def is_function(A: Any) -> bool:
    return callable(A) and not hasattr(A, "__matmul__")


def is_stored_matrix(A: Any) -> bool:
    """Unlike a LinearOperator, it runs no code of the user's."""
    library = type(A).__module__.partition(".")[0]
    is_ours = library in ("numpy", "scipy", "cupy", "cupyx", "torch")
    return is_ours and hasattr(A, "shape") and not hasattr(A, "matvec")


def _function_operator(what: str, function: Callable[..., object], space: Space) -> Operator:
    """The first call is watched: if it left `out` alone, any x would seem a solution."""
    form = "Pass a function of (out, x) that sets out in place, as in out[...] = matrix @ x."
    try:
        with suppress(ValueError):  # a built-in function may have no signature
            signature_of(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        raise TypeError(f"{what} does not take two arguments. {form}") from None
    show, is_trusted = space.show, False

    def changes(out: Field, x: Field) -> bool:
        before = blas.norm2(out)
        function(show(out), show(x))
        return blas.norm2(out) != before

    def apply(out: Field, x: Field) -> None:
        nonlocal is_trusted
        if is_trusted:
            function(show(out), show(x))
        elif not changes(out, x):
            probe = space.zeros(out.precision)
            probe[...] = _UNLIKELY_ELEMENT
            if not changes(probe, x):
                raise TypeError(f"{what} left its first argument unchanged. {form}")
        is_trusted = True

    return apply


def through(apply: Operator, space: Space, precision: Precision) -> Operator:
    """Apply an operator to copies in a precision that it can take."""
    result, argument = space.zeros(precision), space.zeros(precision)

    def converting(out: Field, x: Field) -> None:
        blas.copy(argument, x)
        apply(result, argument)
        blas.copy(out, result)

    return converting


def _store(what: str, out: Field, product: Any) -> None:
    values = arguments.field(f"{what} @ x", product)
    _check_product(what, out, values)
    blas.copy(out, converted(values, out.dtype))


def _check_product(what: str, out: Field, product: Any) -> None:
    if product.dtype.kind == "c" and out.dtype.kind != "c":
        raise TypeError(f"{what} @ x is complex, but b is real. Pass a complex b.")


def _matrix_operator(what: str, matrix: Any, model: Field) -> Operator:
    shape, size = tuple(matrix.shape), math.prod(model.shape)
    ordering = Ordering(model, padded=shape != (size, size))
    if shape != (ordering.length, ordering.length):
        raise ValueError(
            f"{what} has shape {shape}, but b has {size} elements. "
            f"Pass a matrix of shape {(size, size)}, and one right-hand side."
        )
    multiply = _multiplier(what, matrix, model)

    def apply(out: Field, x: Field) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # the result's status tells of these
            product = multiply(ordering.flatten(x))
            _check_product(what, out, product)
            ordering.fill(out, product)

    return apply


def _multiplier(what: str, matrix: Any, b: Field) -> Callable[[Any], Any]:
    """matrix @ vector, for NumPy or CuPy vectors like b."""
    refuse_hidden(matrix, what)
    if not hasattr(matrix, "__matmul__"):
        return lambda vector: arguments.field(f"{what}.matvec(x)", matrix.matvec(vector)).data
    libraries = {base.__module__.partition(".")[0] for base in type(matrix).__mro__}
    if is_tensor(matrix):
        _check_side(what, "cupy" if is_on_gpu(matrix, what) else "numpy", b)
        if has_tangent(matrix) or (matrix.requires_grad and sys.modules["torch"].is_grad_enabled()):
            raise ValueError(
                f"{what} requires a gradient, which latred does not compute. Pass its .detach(), "
                "or work under torch.no_grad()."
            )
        return partial(_tensor_product, matrix.detach())
    if libraries & {"cupy", "cupyx"}:
        _check_side(what, "cupy", b)
    elif libraries & {"numpy", "scipy"} and array_library(b) != "numpy":
        return lambda vector: matrix @ vector.get()
    return lambda vector: matrix @ vector


def _check_side(what: str, library: str, b: Field) -> None:
    if library != array_library(b):
        side = "a GPU" if library == "cupy" else "the CPU"
        raise ValueError(f"{what} is on {side}, but b is on {b.device}. Move one to the other.")


def _tensor_product(matrix: Any, vector: Any) -> Any:
    """PyTorch multiplies only equal types."""
    if holds_complex(vector) and not holds_complex(matrix):
        return _tensor_product(matrix, vector.real) + 1j * _tensor_product(matrix, vector.imag)
    torch = sys.modules["torch"]
    tensor = torch.from_dlpack(vector)
    dtype = torch.promote_types(matrix.dtype, tensor.dtype)
    return as_field(matrix.to(dtype) @ tensor.to(dtype)).copy().data
