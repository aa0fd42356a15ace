"""NumPy's functions on the array of one site. Each takes first some symbol among its arguments.

NumPy itself works out shapes and errors, on arrays of the elements' places.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from latred.compiler import contractions
from latred.compiler.positions import Places, places_in
from latred.compiler.symbols import FUNCTIONS, Result, Symbol, apply
from latred.compiler.tape import Trace, current, expression

_MAX_OPERANDS = 63  # of NumPy's einsum


def coordinate(axis: int | str) -> Any:
    """Inside a fusion, the site's coordinate on the whole lattice, as an integer.

    `axis` is a number or a letter. "s", or 4, is the fifth dimension.
    """
    tape = users_tape("coordinate")
    return Symbol(tape, tape.record("coordinate", detail=axis), False)


def users_tape(function: str) -> Trace:
    if (tape := current.get()) is None or not tape.is_users:
        raise TypeError(
            f"{function}: there is no site here. Call it inside a latred.fused function."
        )
    tape.need_sites()
    return tape


def _numpys(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.strip("_").replace("linalg_", "linalg.")] = function
    return function


def _places(symbol: Symbol, operands: Sequence[Any]) -> tuple[list[Any], list[Places]]:
    """The operands, as symbols and constant arrays, and each one's own places."""
    for operand in operands:
        if isinstance(operand, Result):
            operand.refuse()
    arrays = [x if isinstance(x, Symbol) else symbol.tape.constants(x) for x in operands]
    return arrays, [places_in(x.shape) for x in arrays]


@_numpys
def _where(symbol: Symbol, *args: Any) -> Any:
    return apply("where", *args) if len(args) == 3 else symbol.refuse_numpy("where")


def _filled(value: int) -> Callable[..., Any]:
    def like(_: Symbol, a: Symbol) -> Any:
        copy = Symbol(a.tape, a.read(), uniform=False)
        copy[...] = value
        return copy

    return like


def _moving(name: str) -> Callable[..., Any]:
    return lambda _, a, *args, **options: a.rearranged(
        lambda places: getattr(np, name)(places, *args, **options)
    )


def _joining(name: str) -> Callable[..., Any]:
    def join(symbol: Symbol, arrays: Sequence[Any], axis: Any = 0) -> Any:
        operands, places, size = [], [], 0
        for array in arrays:
            (operand,), (own,) = _places(symbol, [array])
            symbol.tape.check_size(size + own.size)
            operands.append(operand)
            places.append(own + size)
            size += own.size
        joined = symbol.on_places(lambda *parts: getattr(np, name)(parts, axis), *places)
        return apply("gather", *operands, detail=joined)

    return join


FUNCTIONS.update(real=lambda _, val: val.real, imag=lambda _, val: val.imag)
FUNCTIONS.update(power=lambda _, a, b: a**b)
FUNCTIONS.update(copy=lambda _, a: a.copy(), zeros_like=_filled(0), ones_like=_filled(1))
FUNCTIONS.update({name: _joining(name) for name in ("stack", "concatenate")})
for _name in ("transpose", "matrix_transpose", "swapaxes", "moveaxis", "reshape", "ravel"):
    FUNCTIONS[_name] = _moving(_name)
FUNCTIONS.update({name: _moving(name) for name in ("diagonal", "squeeze", "expand_dims", "roll")})


def _summed(a: Symbol, terms: Places, shape: tuple[int, ...]) -> Any:
    """`terms` has the result's axes first."""
    rows = terms.reshape(math.prod(shape), terms.size // max(1, math.prod(shape)))
    return apply("contract", a, detail=(contractions.sum_of(rows, shape), False))


@_numpys
def _sum(symbol: Symbol, a: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    _, (places,) = _places(symbol, [a])
    shape = a.on_places(lambda p: p.sum(axis, keepdims=keepdims), places).shape
    axes = sorted(np.atleast_1d(range(a.ndim) if axis is None else axis) % max(a.ndim, 1))
    return _summed(a, np.moveaxis(places, axes, range(-len(axes), 0)), shape)


@_numpys
def _mean(symbol: Symbol, a: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    total = _sum(symbol, a, axis, keepdims)
    return total / (a.size // max(1, total.size))


@_numpys
def _trace(symbol: Symbol, a: Symbol, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    _, (places,) = _places(symbol, [a])
    terms = a.on_places(lambda p: p.diagonal(offset, axis1, axis2), places)
    return _summed(a, terms, terms.shape[:-1])


@_numpys
def _einsum(symbol: Symbol, subscripts: Any, *operands: Any, optimize: object = False) -> Any:
    """Terms come in C order of the summed indices, taken as they first appear."""
    if not isinstance(subscripts, str):
        symbol.refuse_numpy("einsum, with lists of indices,")
    if len(operands) > _MAX_OPERANDS:
        raise ValueError(f"{symbol.tape.name}: numpy.einsum takes {_MAX_OPERANDS} operands.")
    arrays, places = _places(symbol, operands)
    symbol.on_places(partial(_check_einsum, subscripts), *places)
    labelled, output = contractions.labels_of(subscripts, [x.shape for x in arrays])
    if len(arrays) == 1 and set(labelled[0]) <= set(output):  # NumPy gives a view
        return arrays[0].rearranged(lambda own: np.einsum(subscripts, own))
    try:
        terms = contractions.einsum(
            subscripts, [x.shape if isinstance(x, Symbol) else x for x in arrays]
        )
    except contractions.TooLarge as error:
        raise ValueError(
            f"{symbol.tape.name}: {error}. Contract two operands at a time.{expression()}"
        ) from None
    symbols = (x for x in arrays if isinstance(x, Symbol))
    return apply("contract", *symbols, detail=(terms, symbol.tape.uses_fma))


def _check_einsum(subscripts: str, *arrays: Places) -> None:
    """Have NumPy find what is wrong, without working through the terms."""
    _check_einsum_of(subscripts, *(array.shape for array in arrays))


@lru_cache(256)
def _check_einsum_of(subscripts: str, *shapes: tuple[int, ...]) -> None:
    np.einsum_path(subscripts, *(np.broadcast_to(0.0, s) for s in shapes), optimize=False)
    labelled, _ = contractions.labels_of(subscripts, shapes)
    extents = {
        label: n
        for ls, s in zip(labelled, shapes, strict=True)
        for label, n in zip(ls, s, strict=True)
        if n > 1
    }
    if math.prod(extents.values()) <= 1 << 16:
        np.einsum(subscripts, *map(np.zeros, shapes))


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


@_numpys
def _matmul(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = _places(symbol, (a, b))
    _check_product(symbol, np.matmul, places, (-1, -min(2, b.ndim)))
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(symbol, f"...{row}j,...j{column}->...{row}{column}", a, b)


@_numpys
def _dot(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = _places(symbol, (a, b))
    _check_product(symbol, np.dot, places, (-1, -min(2, b.ndim)))
    if not (a.ndim and b.ndim):
        return a * b
    ours, theirs = string.ascii_uppercase[: a.ndim - 1], "abcdefgh"[: max(0, b.ndim - 2)]
    last = "k" * (b.ndim > 1)
    return _einsum(symbol, f"{ours}j,{theirs}j{last}->{ours}{theirs}{last}", a, b)


@_numpys
def _vdot(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = _places(symbol, (a, b))
    return _dot(symbol, np.conj(a).ravel(), b.ravel())


@_numpys
def _outer(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = _places(symbol, (a, b))
    return _einsum(symbol, "i,j->ij", a.ravel(), b.ravel())


def _is_integer(x: Any) -> bool:
    return isinstance(x, int | np.integer)


@_numpys
def _tensordot(symbol: Symbol, a: Any, b: Any, axes: Any = 2) -> Any:
    (a, b), places = _places(symbol, (a, b))
    pairs = (range(-axes, 0), range(axes)) if _is_integer(axes) else axes
    _check_product(symbol, partial(np.tensordot, axes=axes), places, pairs)
    ours, theirs = list(string.ascii_uppercase[: a.ndim]), list(string.ascii_lowercase[: b.ndim])
    for i, j in zip(*map(np.atleast_1d, pairs), strict=True):
        theirs[j] = ours[i]
    kept = "".join(letter for letter in ours + theirs if (ours + theirs).count(letter) == 1)
    return _einsum(symbol, f"{''.join(ours)},{''.join(theirs)}->{kept}", a, b)


@_numpys
def _kron(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), _ = _places(symbol, (a, b))
    axes = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (axes - x.ndim) + x.shape) for x in (a, b))
    ours, theirs = string.ascii_uppercase[:axes], string.ascii_lowercase[:axes]
    product = _einsum(symbol, f"{ours},{theirs}->{''.join(map(str.__add__, ours, theirs))}", a, b)
    return product.reshape(np.multiply(a.shape, b.shape).astype(int).tolist())


@_numpys
def _cross(
    symbol: Symbol,
    a: Any,
    b: Any,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    (a, b), _ = _places(symbol, (a, b))
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError(
            f"{symbol.tape.name}: numpy.cross takes vectors of 3 elements.{expression()}"
        )
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead], -1, axisc)


@_numpys
def _angle(symbol: Symbol, z: Symbol, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag, z.real)
    return angle * (180 / math.pi) if deg else angle


@_numpys
def _linalg_inv(symbol: Symbol, a: Symbol) -> Any:
    return matrix_function(a, "inverse")


@_numpys
def _linalg_det(symbol: Symbol, a: Symbol) -> Any:
    return matrix_function(a, "determinant")


def matrix_function(a: Symbol, function: str) -> Any:
    a.tape.shape_of(a)  # which refuses what has no sites
    return apply("matrices", a, detail=function)


@_numpys
def _linalg_norm(
    symbol: Symbol, x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    shape = x.on_places(lambda p: np.linalg.norm(p, ord, axis, keepdims), x.located()[1]).shape
    axes = [int(k) % x.ndim for k in np.ravel(range(x.ndim) if axis is None else axis)]
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt(_sum(symbol, x.real * x.real + x.imag * x.imag, tuple(axes))).reshape(shape)
    if ord not in (1, np.inf, -np.inf) and (ord, len(axes)) != (-1, 2):
        symbol.refuse_numpy(f"linalg.norm, with ord={ord!r},")
    sizes, extreme = abs(x), axes[-1 if abs(ord) == 1 else 0]
    if len(axes) == 2 or ord == 1:
        sizes = _sum(symbol, sizes, axes[0 if abs(ord) == 1 else -1], keepdims=True)
    return reduce(np.maximum if ord > 0 else np.minimum, np.moveaxis(sizes, extreme, 0)).reshape(
        shape
    )
