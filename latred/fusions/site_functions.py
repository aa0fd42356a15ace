"""latred's own functions for the body of a fusion. Outside one, most take fields and return one."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import Lookup
from latred.compiler.positions import places_in
from latred.compiler.tables import Table
from latred.compiler.trace.algebra import matrix_function
from latred.compiler.trace.annotations import Array, Constant
from latred.compiler.trace.numpy_functions import users_tape
from latred.compiler.trace.steps import Constants, Shift
from latred.compiler.trace.symbols import Symbol, apply, as_symbols
from latred.compiler.trace.tape import current, expression
from latred.fusions.decorators import fused
from latred.scalars import scalar
from latred.storage.foreign import storage_of
from latred.storage.storage import Operand


def shift(value: Array, axis: int | str, steps: int = 1) -> Any:
    """The value at another site of the periodic lattice.

    Parameters
    ----------
    value : Field or a value in a fusion
        Inside a fusion it is any expression. Outside, it is a field, and so is the result.
    axis : int or str
        A number or a letter. "s", or 4, is the fifth dimension.
    steps : int, optional
        How much further along the axis that site lies. It may be negative.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.shift(x, "t").to_numpy()
    array([1., 2., 3., 0.])
    """
    tape = current.get()
    name, axis, steps = "shift" if tape is None else tape.name, scalar(axis), scalar(steps)
    if isinstance(axis, Symbol) or not isinstance(steps, numbers.Integral):
        raise TypeError(
            f"{name}: the axis and the steps of a shift must be constant, and the steps an "
            f"integer. Annotate a parameter for them with int.{expression() if tape else ''}"
        )
    if tape is None:
        return _shifted(value, axis, int(steps))
    step = Shift(users_tape("shift").axis("shift", axis), int(steps))
    return Symbol(tape, tape.record(step, _traced(value)), uniform=False)


def _traced(value: Any) -> Any:
    """In a body, a field from outside as its symbol."""
    tape = current.get()
    return as_symbols(value, tape) if tape and isinstance(value, Operand) else value


def _shifted(field: Any, axis: Any, steps: int) -> Any:
    storage = storage_of(field, "shift: value")
    if not storage.domain:
        raise TypeError("shift: a plain array has no neighbours. Pass a LatticeField.")
    result = _shift_field(field, axis, steps) if steps else Operand._holding(storage).copy()
    own_class: Any = type(field)
    return own_class._of(result._storage) if isinstance(field, Operand) else result


def extent(axis: int | str) -> int:
    """Inside a fusion, the whole lattice's extent along an axis, as a Python integer.

    Parameters
    ----------
    axis : int or str
        A number or a letter. "s", or 4, is the fifth dimension.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.fused(lambda x: latred.sum(x / latred.extent("t")))(x)
    1.5
    """
    return users_tape("extent").extent(axis)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once. For complex values it is a chain of four real ones.

    Parameters
    ----------
    a, b, c
        Values in a fusion.

    Examples
    --------
    >>> x = np.array([1 + 2.0**-30])
    >>> latred.fused(lambda x: latred.sum(latred.fma(x, 2 - x, -1.0)))(x) == -(2.0**-60)
    True
    """
    a, b, c = map(_traced, (a, b, c))
    if any(isinstance(x, Symbol) for x in (a, b, c)):
        return apply(op.FMA, a, b, c)
    if tape := current.get():
        return Symbol(tape, tape.record(op.FMA, a, b, c), uniform=True)
    return _fma_of_fields(a, b, c)


def expm(m: Array) -> Any:
    """The exponential of the square matrix at each site, or of each matrix in its last two axes.

    Parameters
    ----------
    m : Field or a value in a fusion
        Real or complex matrices.

    Examples
    --------
    >>> m = LatticeField.from_numpy(Lattice((2,)), [[[0.0, 3.0], [0.0, 0.0]]] * 2)
    >>> latred.expm(m).to_numpy()[0]
    array([[1., 3.],
           [0., 1.]])
    """
    if not isinstance(m := _traced(m), Symbol) and current.get():
        m = Symbol(tape := users_tape("expm"), tape.record(Constants(tape.constants(m))), False)
    return matrix_function(m, op.EXPM) if isinstance(m, Symbol) else _expm_of_field(m)


def take(table: Any, index: Any) -> Any:
    """A row of a constant array, chosen by an integer that varies over the sites.

    Parameters
    ----------
    table : array_like
        The constant.
    index : Field or a value in a fusion
        It counts modulo the table's length, and one that is not whole gives NaN. Outside a fusion
        it is a field, and so is the result.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.take([10.0, 20.0, 30.0], x).to_numpy()
    array([10., 20., 30., 10.])
    """
    if current.get() is None:
        return _take_of_field(np.asarray(table), index)
    tape = users_tape("take")
    table = np.empty(0) if isinstance(table, Symbol) else tape.constants(table)
    if not (table.size and table.ndim):
        raise TypeError(
            f"{tape.name}: the table of latred.take must be a constant array with some rows. To "
            f"choose among a field's values, use numpy.where.{expression()}"
        )
    if not isinstance(index := _traced(index), Symbol):
        return table[np.mod(index, len(table))]
    rows = index.reshape(index.shape + (1,) * (table.ndim - 1))
    return apply(Lookup(Table(table.reshape(len(table), -1))), rows, places_in(table.shape[1:]))


def _on_fields(name: str, function: Any) -> Any:
    function.__name__ = name
    return fused(function)


def _shift(value: Array, axis: Constant, steps: Constant) -> Any:
    return shift(value, axis, steps)


def _take(table: Constant, index: Array) -> Any:
    return take(table, index)


_take_of_field = _on_fields("take", _take)
_shift_field = _on_fields("shift", _shift)
_fma_of_fields = _on_fields("fma", lambda a, b, c: fma(a, b, c))
_expm_of_field = _on_fields("expm", lambda m: expm(m))
