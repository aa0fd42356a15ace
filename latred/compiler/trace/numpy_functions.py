"""NumPy's functions on the array of one site. Each takes first some symbol among its arguments.

NumPy itself works out shapes and errors, on arrays of the elements' places.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import Operation
from latred.compiler.positions import Places, places_in
from latred.compiler.trace.sorts import Sort
from latred.compiler.trace.steps import Across, Constants, Coordinate, Gather, Shape, Sum
from latred.compiler.trace.symbols import FUNCTIONS, Symbol, apply
from latred.compiler.trace.tape import Trace, current


def coordinate(axis: int | str) -> Any:
    """Inside a fusion, the site's coordinate on the whole lattice, as an integer.

    Parameters
    ----------
    axis : int or str
        A number or a letter. "s", or 4, is the fifth dimension.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.fused(lambda x: (-1) ** latred.coordinate("t") * x)(x).to_numpy()
    array([ 0., -1.,  2., -3.])
    """
    tape = users_tape("coordinate")
    return Symbol(tape, tape.record(Coordinate(tape.axis("coordinate", axis))), False)


def users_tape(function: str) -> Trace:
    if (tape := current.get()) is None or not tape.is_users:
        raise TypeError(
            f"{function}: there is no site here. Call it inside a latred.fused function."
        )
    tape.need_sites()
    return tape


def numpys(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.strip("_").replace("linalg_", "linalg.")] = function
    return function


def with_places(symbol: Symbol, operands: Sequence[Any]) -> tuple[list[Any], list[Places]]:
    """The operands, as symbols and constant arrays, and each one's own places."""
    arrays = [x if isinstance(x, Symbol) else symbol.tape.constants(x) for x in operands]
    return arrays, [places_in(x.shape) for x in arrays]


@numpys
def _where(symbol: Symbol, *args: Any) -> Any:
    return apply(op.WHERE, *args) if len(args) == 3 else symbol.refuse_numpy("where")


@numpys
def _full_like(symbol: Symbol, a: Symbol, fill_value: Any) -> Any:
    copy = Symbol(a.tape, a.read(), uniform=False)
    a.tape.forget_line(copy.read())
    copy[...] = fill_value
    return copy


def _filled(value: int) -> Callable[..., Any]:
    return lambda symbol, a: _full_like(symbol, a, value)


def _moving(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, a, *args, **options: a.rearranged(
        lambda places: function(places, *args, **options)
    )


def joined(symbol: Symbol, arrays: Iterable[Any], function: Callable[..., Any]) -> Any:
    """What a function makes of the arrays, if all that it does is to arrange their elements."""
    operands, places, size = [], [], 0
    for array in arrays:
        (operand,), (own,) = with_places(symbol, [array])
        symbol.tape.check_size(size + own.size)
        operands.append(operand)
        places.append(own + size)
        size += own.size
    return apply(Gather(symbol.on_places(function, *places)), *operands)


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda symbol, arrays, axis=0: joined(symbol, arrays, lambda *own: function(own, axis))


def _piling(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda symbol, tup: joined(symbol, tup, lambda *own: function(own))


@numpys
def _diag(symbol: Symbol, v: Symbol, k: int = 0) -> Any:
    if v.ndim != 1:
        return v.rearranged(lambda places: np.diag(places, k))
    symbol.tape.check_size((v.size + abs(k)) ** 2)
    # The zero comes first, so that it has the place with which NumPy fills the matrix.
    return joined(symbol, (np.zeros(1, bool), v), lambda _, own: np.diag(own, k))


@numpys
def _block(symbol: Symbol, arrays: Any) -> Any:
    def leaves(nested: Any) -> Iterator[Any]:
        for part in nested:
            yield from leaves(part) if isinstance(part, list) else (part,)

    def replaced(nested: Any, by: Iterator[Places]) -> Any:
        return [replaced(part, by) for part in nested] if isinstance(nested, list) else next(by)

    return joined(symbol, leaves([arrays]), lambda *own: np.block(replaced(arrays, iter(own))))


@numpys
def _power(symbol: Symbol, a: Any, b: Any) -> Any:
    return a**b if isinstance(a, Symbol) else b.__rpow__(a)


@numpys
def _clip(
    symbol: Symbol,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if isinstance(a, Symbol) else Symbol(symbol.tape, symbol.tape.step_of(a), uniform=True)
    a = a if low is None else apply(op.AT_LEAST, a, low)
    return +a if high is None else apply(op.AT_MOST, a, high)


FUNCTIONS.update(real=lambda _, val: val.real, imag=lambda _, val: val.imag)
FUNCTIONS.update(copy=lambda _, a: a.copy(), zeros_like=_filled(0), ones_like=_filled(1))
FUNCTIONS.update(empty_like=_filled(0))
FUNCTIONS.update({f.__name__: _joining(f) for f in (np.stack, np.concatenate)})
FUNCTIONS.update({f.__name__: _piling(f) for f in (np.vstack, np.hstack)})
_MOVING: list[Any] = [np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.reshape]
_MOVING += [np.ravel, np.diagonal, np.squeeze, np.expand_dims, np.roll, np.flip]
FUNCTIONS.update({f.__name__: _moving(f) for f in _MOVING})


@numpys
def _angle(symbol: Symbol, z: Symbol, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag, z.real)
    return angle * (180 / math.pi) if deg else angle


@numpys
def _round(symbol: Symbol, a: Symbol, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    rounded: Any = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return rounded._with_sort(Sort.INTEGER, a._sort)


def _summed(a: Symbol, terms: Places, shape: Shape) -> Any:
    """`terms` has the result's axes first."""
    rows = terms.reshape(math.prod(shape), terms.size // max(1, math.prod(shape)))
    return apply(Sum(rows, shape), a)


def _along(
    function: Callable[..., Any], a: Symbol, axis: Any, keepdims: bool
) -> tuple[Places, Shape]:
    """The places with a reduction's axes last, and the shape of its result."""
    places = places_in(a.shape)
    shape = a.on_places(lambda p: function(p, axis, keepdims=keepdims), places).shape
    axes = sorted(np.atleast_1d(range(a.ndim) if axis is None else axis) % max(a.ndim, 1))
    return np.moveaxis(places, axes[: a.ndim], range(-len(axes[: a.ndim]), 0)), shape


@numpys
def _sum(symbol: Symbol, a: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    return _summed(a, *_along(np.sum, a, axis, keepdims))


@numpys
def _mean(symbol: Symbol, a: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    total = _sum(symbol, a, axis, keepdims)
    return total / (a.size // max(1, total.size))


@numpys
def _trace(symbol: Symbol, a: Symbol, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    terms = a.on_places(lambda p: p.diagonal(offset, axis1, axis2), places_in(a.shape))
    return _summed(a, terms, terms.shape[:-1])


@numpys
def _linalg_trace(symbol: Symbol, x: Symbol, *, offset: int = 0) -> Any:
    return _trace(symbol, x, offset, -2, -1)


@numpys
def _cumsum(symbol: Symbol, a: Symbol, axis: int | None = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    terms = np.moveaxis(apply(op.NUMBER, a), axis, 0)
    return np.stack(list(itertools.accumulate(terms)), axis) if len(terms) else a.copy()


def _first_of(extreme: Callable[..., Any]) -> Callable[..., Any]:
    """As in NumPy, the first of equals wins, and a NaN wins over all."""

    def index(_: Symbol, a: Any, axis: int | None = None) -> Any:
        rows = a.ravel() if axis is None else np.moveaxis(a, axis, -1)
        is_chosen = (rows == extreme(rows, -1, keepdims=True)) | (rows != rows)
        return np.min(np.where(is_chosen, np.arange(rows.shape[-1]), rows.shape[-1]), -1)

    return index


FUNCTIONS.update(around=_round, argmax=_first_of(np.max), argmin=_first_of(np.min))


def _combining(
    function: Callable[..., Any], operation: Operation, terms: Callable[[Symbol], Any]
) -> Callable[..., Any]:
    def combine(_: Symbol, a: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
        places, shape = _along(function, a, axis, keepdims)
        if not places.size:
            empty = a.tape.constants(function(np.zeros(a.shape, int), axis, keepdims=keepdims))
            return Symbol(a.tape, a.tape.record(Constants(empty)), a.uniform)
        return apply(Across(operation), apply(Gather(places.reshape(*shape, -1)), terms(a)))

    return combine


FUNCTIONS.update(
    dict.fromkeys(("max", "amax"), _combining(np.max, op.MAXIMUM, lambda a: a))
    | dict.fromkeys(("min", "amin"), _combining(np.min, op.MINIMUM, lambda a: a)),
    prod=_combining(np.prod, op.MULTIPLY, lambda a: apply(op.NUMBER, a)),
    any=_combining(np.any, op.OR, lambda a: a != 0),
    all=_combining(np.all, op.AND, lambda a: a != 0),
)
