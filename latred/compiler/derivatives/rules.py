"""The derivatives of the table's operations, and of the functions of matrices.

A rule takes a result's cotangent c, the result y and the operands, and gives an operand's
cotangent. Where a function has no derivative, it does as PyTorch does. Operations that are linear
in each operand keep their terms as they are, and so have their rules in sweep.py.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import MatrixFunction, Operation
from latred.compiler.trace.algebra import matrix_function
from latred.compiler.trace.steps import Matrices
from latred.compiler.trace.symbols import apply

Rule = Callable[..., Any]

_MOST_COFACTORS = 4  # the order up to which a determinant's derivative needs no inverse


def _share(wins: Any, ties: Any, c: Any) -> Any:
    return np.where(wins, c, np.where(ties, c / 2, 0.0))


def _over(c: Any, size: Any) -> Any:
    return np.where(size == 0, 0.0, c / size)


def _loses(a: Any, b: Any) -> Any:
    return ~(a <= b)  # which NaN does not


RULES: dict[Operation, tuple[Rule | None, ...]] = {
    op.WHERE: (
        None,
        lambda c, y, mask, a, b: np.where(mask, c, 0.0),
        lambda c, y, mask, a, b: np.where(mask, 0.0, c),
    ),
    op.DIVIDE: (
        lambda c, y, a, b: c / np.conj(b),
        lambda c, y, a, b: -c * np.conj(y / b),
    ),
    op.SQRT: (lambda c, y, x: c / (2 * y),),
    op.ROOT_OF_SQUARES: (lambda c, y, x: _over(c, 2 * y),),
    op.ABSOLUTE: (lambda c, y, x: c * _over(x, y) if x.tape.is_complex(x) else c * np.sign(x),),
    op.MAXIMUM: (
        lambda c, y, a, b: _share(_loses(a, b), a == b, c),
        lambda c, y, a, b: _share(_loses(b, a), a == b, c),
    ),
    op.MINIMUM: (
        lambda c, y, a, b: _share(_loses(b, a), a == b, c),
        lambda c, y, a, b: _share(_loses(a, b), a == b, c),
    ),
    op.AT_LEAST: (
        lambda c, y, x, low: np.where(x >= low, c, 0.0),
        lambda c, y, x, low: np.where(x < low, c, 0.0),
    ),
    op.AT_MOST: (
        lambda c, y, x, high: np.where(x <= high, c, 0.0),
        lambda c, y, x, high: np.where(x > high, c, 0.0),
    ),
    op.REMAINDER: (lambda c, y, a, b: c, lambda c, y, a, b: -c * (a // b)),
    op.EXP: (lambda c, y, x: c * np.conj(y),),
    op.EXPM1: (lambda c, y, x: c * np.exp(x),),
    op.LOG: (lambda c, y, x: c / x,),
    op.LOG1P: (lambda c, y, x: c / (1 + x),),
    op.POWER: (
        lambda c, y, a, b: np.where(b == 0, 0.0, c * (b * apply(op.POWER, a, b - 1))),
        lambda c, y, a, b: c * np.where((a == 0) & (b >= 0), 0.0, y * np.log(a)),
    ),
    op.SIN: (lambda c, y, x: c * np.cos(x),),
    op.COS: (lambda c, y, x: -c * np.sin(x),),
    op.TAN: (lambda c, y, x: c * (1 + y * y),),
    op.ARCSIN: (lambda c, y, x: c / np.sqrt((1 - x) * (1 + x)),),
    op.ARCCOS: (lambda c, y, x: -c / np.sqrt((1 - x) * (1 + x)),),
    op.ARCTAN: (lambda c, y, x: c / (1 + x * x),),
    op.ARCTAN2: (
        lambda c, y, a, b: c * _over(_over(b, size := abs(b + 1j * a)), size),
        lambda c, y, a, b: -c * _over(_over(a, size := abs(b + 1j * a)), size),
    ),
    op.SINH: (lambda c, y, x: c * np.cosh(x),),
    op.COSH: (lambda c, y, x: c * np.sinh(x),),
    op.TANH: (lambda c, y, x: c * (1 - y * y),),
}

_MASKS = op.AND, op.OR, op.NOT, op.IS_NAN, *(row for row in op.TABLE if row.compares)
_STEPS = op.SIGN, op.FLOOR, op.CEIL, op.RINT, op.FLOOR_DIVIDE, op.MINUS_ONE_TO, op.ONE, op.INDEX
_SPELLED = op.MODULUS, op.EXP_TIMES, op.CAST, op.TERM, op.MERGED, op.ROUNDED, op.VALUE, op.TAG

CONSTANT = frozenset(_MASKS + _STEPS + op.DRAWS)
WITHOUT_RULE: dict[Operation, str] = (
    dict.fromkeys(CONSTANT, "it is constant wherever it has a derivative")
    | dict.fromkeys(_SPELLED, "it only spells out another operation, and is on no tape")
    | dict.fromkeys((op.MAGNITUDES, op.REVERSED), "it leads only to a maximum over the lattice")
)


# Along the last axis


def _of_extreme(c: Any, y: Any, x: Any) -> Any:
    """Ties share alike."""
    wins = x == y[..., None]
    return np.where(wins, (c / wins.sum(-1))[..., None], 0.0)


def _of_product(c: Any, y: Any, x: Any) -> Any:
    """The products before and after each factor, since one may be zero."""
    factors = list(np.moveaxis(np.conj(x), -1, 0))
    before, after = accumulate([c, *factors[:-1]], mul), accumulate([1, *factors[:0:-1]], mul)
    return np.stack(list(map(mul, before, [*after][::-1])), -1)


ACROSS: dict[Operation, Rule] = {
    op.MAXIMUM: _of_extreme,
    op.MINIMUM: _of_extreme,
    op.MULTIPLY: _of_product,
}


# Functions of matrices


def _dagger(m: Any) -> Any:
    return np.conj(m).mT


def _exponentials_of_blocks(blocks: list[list[Any]]) -> Any:
    whole: Any = np.block(blocks)
    return matrix_function(whole, op.EXPM)


def _slope(a: Any, e: Any) -> Any:
    """The derivative of expm at a along e, which is a corner of the exponential of a block."""
    size = np.max(abs(e), (-2, -1), keepdims=True)
    size, n = np.where(size > 0, size, 1.0), a.shape[-1]  # so that e causes no squarings
    return _exponentials_of_blocks([[a, e / size], [np.zeros_like(a), a]])[..., :n, n:] * size


def _of_exponential(c: Any, y: Any, a: Any) -> Any:
    if a.shape[-1] != 3:
        return _slope(_dagger(a), c)
    return apply(Matrices(op.EXPM_SLOPE), np.concatenate([_dagger(a), c], -2))


def _of_slope(c: Any, y: Any, both: Any) -> Any:
    """That of the block whose corner it is."""
    a, e = both[..., :3, :], both[..., 3:, :]
    zero = np.zeros_like(a)
    whole = _slope(_dagger(np.block([[a, e], [zero, a]])), np.block([[zero, c], [zero, zero]]))
    return np.concatenate([whole[..., :3, :3] + whole[..., 3:, 3:], whole[..., :3, 3:]], -2)


def _of_determinant(c: Any, y: Any, a: Any) -> Any:
    if (n := a.shape[-1]) > _MOST_COFACTORS:
        return (c * np.conj(y))[..., None, None] * _dagger(np.linalg.inv(a))
    if n == 1:
        return c[..., None, None]
    others = np.array([np.delete(np.arange(n), k) for k in range(n)])
    m = a[..., others[:, None, :, None], others[None, :, None, :]]
    if n == 3:
        minors = m[..., 0, 0] * m[..., 1, 1] - m[..., 0, 1] * m[..., 1, 0]
    else:
        minors = m[..., 0, 0] if n == 2 else np.linalg.det(m)
    return c[..., None, None] * ((-1) ** np.indices((n, n)).sum(0) * np.conj(minors))


def _of_solutions(c: Any, x: Any, system: Any) -> Any:
    """The right-hand sides, the solutions and their cotangents are rows."""
    a = system[..., : system.shape[-1], :]
    sides = apply(Matrices(op.SOLUTIONS), np.concatenate([_dagger(a), c], -2))
    return np.concatenate([-(sides.mT @ np.conj(x)), sides], -2)


MATRICES: dict[MatrixFunction, Rule] = {
    op.EXPM: _of_exponential,
    op.EXPM_SLOPE: _of_slope,
    op.INVERSE: lambda c, y, a: -(_dagger(y) @ c @ _dagger(y)),
    op.DETERMINANT: _of_determinant,
    op.SOLUTIONS: _of_solutions,
}
