"""NumPy's functions on the array of one site. Each takes first some symbol among its arguments.

NumPy itself works out shapes and errors, on arrays of the elements' places.
"""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.compiler.symbols import FUNCTIONS, Places, Result, Symbol, apply
from latred.compiler.tape import current, expression

_MAX_COMBINATIONS = 1 << 22  # of a contraction's indices, before zeros drop any


class Contraction(NamedTuple):
    """A row for each element of the result, and a column for each of its terms."""

    shape: tuple[int, ...]
    factors: NDArray[Any]  # the product of the constants
    places: list[Places]  # in each symbol


def coordinate(axis: int | str) -> Any:
    """Inside a fusion, the site's coordinate on the whole lattice, as an integer.

    `axis` is a number or a letter. "s", or 4, is the fifth dimension.
    """
    if (tape := current.get()) is None or not tape.is_users:
        raise TypeError(
            "coordinate: there is no site here. Call it inside a latred.fused function."
        )
    tape.need_sites()
    return Symbol(tape, tape.record("coordinate", detail=axis), False)


def _numpys(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.strip("_")] = function
    return function


def _places(symbol: Symbol, operands: Sequence[Any]) -> tuple[list[Any], list[Places]]:
    """The operands, as symbols and constant arrays, and each one's own places."""
    for operand in operands:
        if isinstance(operand, Result):
            operand.refuse()
    arrays = [x if isinstance(x, Symbol) else symbol.tape.constants(x) for x in operands]
    return arrays, [np.arange(math.prod(x.shape)).reshape(x.shape) for x in arrays]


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
        operands, places = _places(symbol, list(arrays))
        starts = np.cumsum([0, *(own.size for own in places)])
        shifted = [own + start for own, start in zip(places, starts, strict=False)]
        joined = symbol.on_places(lambda *parts: getattr(np, name)(parts, axis), *shifted)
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
    return apply("contract", a, detail=Contraction(shape, np.ones(rows.shape, int), [rows]))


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
    arrays, places = _places(symbol, operands)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    counts = Counter(letter for letter in inputs if letter.isalpha())
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    summed = "".join(letter for letter in counts if letter not in output)
    _check_size(symbol, inputs, places)
    shape = np.shape(symbol.on_places(lambda *p: np.einsum(subscripts, *p), *places))
    if len(arrays) == 1 and not summed:  # NumPy gives a view
        return arrays[0].rearranged(lambda own: np.einsum(subscripts, own))

    def spread(k: int, values: NDArray[Any]) -> Any:
        """Operand k's values, for each element and term."""
        factors = [values if j == k else np.ones_like(own) for j, own in enumerate(places)]
        terms = np.einsum(f"{inputs}->{output}{summed}", *factors)
        return terms.reshape(math.prod(shape), terms.size // max(1, math.prod(shape)))

    symbols = {k: x for k, x in enumerate(arrays) if isinstance(x, Symbol)}
    chosen = [spread(k, places[k]) for k in symbols]
    factors: Any = np.ones(chosen[0].shape, int)
    for k in (k for k in range(len(arrays)) if k not in symbols):
        factors = _product(factors, arrays[k].ravel()[spread(k, places[k])])
    return apply("contract", *symbols.values(), detail=Contraction(shape, factors, chosen))


def _product(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """In double, and by parts: NumPy's complex product fuses on some processors."""
    a, b = (
        x.astype(np.promote_types(x.dtype, float)) if x.dtype.kind in "fc" else x for x in (a, b)
    )
    if a.dtype.kind != "c" or b.dtype.kind != "c":
        return a * b
    return (a.real * b.real - a.imag * b.imag) + 1j * (a.real * b.imag + a.imag * b.real)


def _check_size(symbol: Symbol, inputs: str, places: list[Places]) -> None:
    extents: dict[object, int] = {}
    for labels, own in zip(inputs.split(","), places, strict=False):
        before, _, after = labels.partition("...")
        axes = [*before, *range(own.ndim - len(before + after), 0, -1), *after]
        for axis, extent in zip(axes, own.shape, strict=False):
            extents[axis] = max(extent, extents.get(axis, 0))
    if (count := math.prod(extents.values())) > _MAX_COMBINATIONS:
        raise ValueError(
            f"{symbol.tape.name}: a contraction may have {_MAX_COMBINATIONS} terms, but this has "
            f"{count}. Contract two operands at a time.{expression()}"
        )


@_numpys
def _matmul(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = _places(symbol, (a, b))
    symbol.on_places(np.matmul, *places)
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(symbol, f"...{row}j,...j{column}->...{row}{column}", a, b)


@_numpys
def _dot(symbol: Symbol, a: Any, b: Any) -> Any:
    (a, b), places = _places(symbol, (a, b))
    symbol.on_places(np.dot, *places)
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
