"""NumPy's products and linear algebra, on the array of one site."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import MatrixFunction
from latred.compiler.positions import Places, places_in
from latred.compiler.trace import subscripts as labels
from latred.compiler.trace.numpy_functions import joined, numpys, with_places
from latred.compiler.trace.sorts import Sort
from latred.compiler.trace.steps import Einsum, Matrices
from latred.compiler.trace.symbols import Symbol, apply
from latred.compiler.trace.tape import expression
from latred.scalars import scalar

_MAX_OPERANDS = 63  # of NumPy's einsum


@numpys
def _einsum(symbol: Symbol, subscripts: Any, *operands: Any, optimize: object = False) -> Any:
    """Terms come in C order of the summed indices, taken as they first appear."""
    if not isinstance(subscripts, str):
        symbol.refuse_numpy("einsum, with lists of indices,")
    if len(operands) > _MAX_OPERANDS:
        raise ValueError(f"{symbol.tape.name}: numpy.einsum takes {_MAX_OPERANDS} operands.")
    arrays, places = with_places(symbol, operands)
    symbol.on_places(lambda *own: labels.check(subscripts, *(p.shape for p in own)), *places)
    labelled, output = labels.labels_of(subscripts, [x.shape for x in arrays])
    if len(arrays) == 1 and set(labelled[0]) <= set(output):  # NumPy gives a view
        return arrays[0].rearranged(lambda own: np.einsum(subscripts, own))
    given = tuple(x.shape if isinstance(x, Symbol) else x for x in arrays)
    symbols = (x for x in arrays if isinstance(x, Symbol))
    return apply(Einsum(subscripts, given, symbol.tape.uses_fma), *symbols)


def _check_product(
    symbol: Symbol, function: Callable[..., Any], places: list[Places], summed: Any
) -> None:
    """Have NumPy find what is wrong. Cut to their `summed` axes, the operands take it no time."""
    try:
        kept = [
            np.atleast_1d(axes) % max(p.ndim, 1) for p, axes in zip(places, summed, strict=True)
        ]
        cuts = [
            [slice(None if k in axes else 1) for k in range(p.ndim)]
            for p, axes in zip(places, kept, strict=True)
        ]
        function(*(p[tuple(cut)] for p, cut in zip(places, cuts, strict=True)))
    except (IndexError, TypeError, ValueError):
        symbol.on_places(function, *places)


@numpys
def _matmul(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = with_places(symbol, (a, b))
    _check_product(symbol, np.matmul, places, (-1, -min(2, b.ndim)))
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(symbol, f"...{row}j,...j{column}->...{row}{column}", a, b)


@numpys
def _dot(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = with_places(symbol, (a, b))
    _check_product(symbol, np.dot, places, (-1, -min(2, b.ndim)))
    if not (a.ndim and b.ndim):
        return a * b
    ours, theirs = string.ascii_uppercase[: a.ndim - 1], "abcdefgh"[: max(0, b.ndim - 2)]
    last = "k" * (b.ndim > 1)
    return _einsum(symbol, f"{ours}j,{theirs}j{last}->{ours}{theirs}{last}", a, b)


@numpys
def _linalg_multi_dot(symbol: Symbol, arrays: Any) -> Any:
    """From left to right, where NumPy picks the order with the fewest products."""
    return reduce(np.matmul, arrays)


@numpys
def _vdot(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = with_places(symbol, (a, b))
    return _dot(symbol, np.conj(a).ravel(), b.ravel())


@numpys
def _outer(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = with_places(symbol, (a, b))
    return _einsum(symbol, "i,j->ij", a.ravel(), b.ravel())


def _is_integer(x: Any) -> bool:
    return isinstance(x, int | np.integer)


@numpys
def _tensordot(symbol: Symbol, a: Any, b: Any, axes: Any = 2) -> Any:
    (a, b), places = with_places(symbol, (a, b))
    pairs = (range(-axes, 0), range(axes)) if _is_integer(axes) else axes
    _check_product(symbol, partial(np.tensordot, axes=axes), places, pairs)
    ours, theirs = list(string.ascii_uppercase[: a.ndim]), list(string.ascii_lowercase[: b.ndim])
    for i, j in zip(*map(np.atleast_1d, pairs), strict=True):
        theirs[j] = ours[i]
    kept = "".join(letter for letter in ours + theirs if (ours + theirs).count(letter) == 1)
    return _einsum(symbol, f"{''.join(ours)},{''.join(theirs)}->{kept}", a, b)


@numpys
def _kron(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = with_places(symbol, (a, b))
    axes = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (axes - x.ndim) + x.shape) for x in (a, b))
    ours, theirs = string.ascii_uppercase[:axes], string.ascii_lowercase[:axes]
    product = _einsum(symbol, f"{ours},{theirs}->{''.join(map(str.__add__, ours, theirs))}", a, b)
    return product.reshape(np.multiply(a.shape, b.shape).astype(int).tolist())


@numpys
def _cross(
    symbol: Symbol,
    a: Any,
    b: Any,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    (a, b), _ = with_places(symbol, (a, b))
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError(
            f"{symbol.tape.name}: numpy.cross takes vectors of 3 elements.{expression()}"
        )
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead], -1, axisc)


@numpys
def _linalg_inv(symbol: Symbol, a: Symbol) -> Any:
    return matrix_function(a, op.INVERSE)


@numpys
def _linalg_det(symbol: Symbol, a: Symbol) -> Any:
    return matrix_function(a, op.DETERMINANT)


@numpys
def _linalg_solve(symbol: Symbol, a: Any, b: Any) -> Any:
    def systems(matrices: Places, sides: Places) -> Places:
        sides = sides[None] if sides.ndim == 1 else sides.mT
        if matrices.shape[-2:] != sides.shape[-1:] * 2 or not sides.size:
            raise ValueError("solve needs square matrices, and sides with as many rows")
        both = matrices, sides
        stack = np.broadcast_shapes(*(x.shape[:-2] for x in both))
        symbol.tape.check_size(math.prod(stack) * sum(math.prod(x.shape[-2:]) for x in both))
        return np.concatenate([np.broadcast_to(x, stack + x.shape[-2:]) for x in both], -2)

    (a, b), _ = with_places(symbol, (a, b))
    solutions = apply(Matrices(op.SOLUTIONS), joined(symbol, (a, b), systems))
    return (solutions[..., 0, :] if b.ndim == 1 else solutions.mT).copy()


@numpys
def _linalg_matrix_power(symbol: Symbol, a: Symbol, n: Any) -> Any:
    """The products are those that NumPy forms."""
    a.on_places(lambda p: np.linalg.matrix_power(p, 1), places_in(a.shape))
    if not _is_integer(n := scalar(n)):
        raise TypeError(
            f"{symbol.tape.name}: a matrix's power must be a constant integer.{expression()}"
        )
    if n == 0:
        return np.zeros_like(a) + np.eye(a.shape[-1], dtype=bool)
    square: Any = np.linalg.inv(a) if n < 0 else a
    if abs(n) == 3:
        return square @ square @ square
    factors = []
    for place, digit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        factors += [square] * int(digit)
    return reduce(np.matmul, factors)


def matrix_function(a: Symbol, function: MatrixFunction) -> Any:
    a.tape.shape_of(a)  # which refuses what has no sites
    return apply(Matrices(function), a)


@numpys
def _linalg_norm(
    symbol: Symbol, x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    shape = x.on_places(lambda p: np.linalg.norm(p, ord, axis, keepdims), x.located()[1]).shape
    axes = [int(k) % x.ndim for k in np.ravel(range(x.ndim) if axis is None else axis)]
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        squares = np.sum(x.real * x.real + x.imag * x.imag, tuple(axes))
        return apply(op.ROOT_OF_SQUARES, squares).reshape(shape)
    if ord not in (1, np.inf, -np.inf) and (ord, len(axes)) != (-1, 2):
        symbol.refuse_numpy(f"linalg.norm, with ord={ord!r},")
    sizes, extreme = abs(x)._with_sort(Sort.FLOAT), axes[-1 if abs(ord) == 1 else 0]
    if len(axes) == 2 or ord == 1:
        sizes = np.sum(sizes, axes[0 if abs(ord) == 1 else -1], keepdims=True)
    return reduce(np.maximum if ord > 0 else np.minimum, np.moveaxis(sizes, extreme, 0)).reshape(
        shape
    )
