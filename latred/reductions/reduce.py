"""`reduce` and `transform_reduce`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from latred.arguments.roles import BATCH, FIELD
from latred.compiler.trace.annotations import Array
from latred.reductions.reduce_call import Op, Reductions
from latred.reductions.transforms import Transform, steps_of
from latred.regions import WHOLE, Columns, Region
from latred.storage.storage import Storage


def _region_along(axis: int | None, field: Storage) -> Region:
    if axis == 0 and field.shape and (len(field.shape) > 1 or field.site_shape is not None):
        return Columns()
    if axis is None or (len(field.shape) == 1 and not field.site_shape):
        return WHOLE
    raise _bad_axis(axis)


def _bad_axis(axis: object) -> ValueError:
    return ValueError(f"reduce: axis is {axis!r}. Use None, or 0 after moving your axis first.")


_ALONG = {
    axis: Reductions("reduce", {"array": FIELD}, partial(_region_along, axis))
    for axis in (None, 0, -1)
}
_PLAIN = _ALONG[None].plain
_TRANSFORMED = Reductions("transform_reduce", {"arrays": BATCH}, lambda field: WHOLE)


def reduce(
    array: Array, op: Op = "sum", axis: int | None = None, *, init: Any = None, out: Any = None
) -> Any:
    """Reduce a real, complex or integer array, with a result that does not depend on order.

    Floating-point sums are float64, and integer sums wrap at 64 bits. NaN propagates, and the first
    index wins a tie.

    Parameters
    ----------
    array : Field or array
        On any device.
    op : str or Reducer, optional
        "sum", "min", "max", "argmin", "argmax", or a reduction of your own.
    axis : {None, 0}, optional
        0 reduces over the first axis, or over a field's sites, and keeps the other axes.
    init : number, optional
        It is combined once with a sum, a minimum or a maximum.
    out : array, optional
        It receives the result on the arguments' device, and the host does not wait.

    Examples
    --------
    >>> a = np.array([[1e16, 2.0], [1.0, 7.0], [-1e16, 7.0]])
    >>> latred.reduce(a), latred.reduce(a, "argmax", axis=0)
    (17.0, array([0, 1]))
    """
    if axis is None and init is None and type(op) is str:
        return _PLAIN[op](array) if out is None else _PLAIN[op](array, out=out)
    if axis not in (None, 0, -1):
        raise _bad_axis(axis)
    return _ALONG[axis if axis is None else int(axis)].run(array, op, None, init, out)


def transform_reduce(
    arrays: Sequence[Array] | Array,
    transform: Transform | None,
    op: Op = "sum",
    init: Any = None,
    *,
    out: Any = None,
) -> Any:
    """Reduce a function of each element, in one pass.

    Parameters
    ----------
    arrays : Field or array, or a list of like ones
        A list gives a result for each.
    transform : callable or None
        A function of one element, which is compiled as the body of a fusion is.
    op : str or Reducer, optional
        "sum", "min", "max", "argmin", "argmax", or a reduction of your own.
    init : number, optional
        It is combined once with a sum, a minimum or a maximum.
    out : array, optional
        It receives the result on the arguments' device, and the host does not wait.

    Examples
    --------
    >>> latred.transform_reduce(np.array([3 + 4j, 1j]), lambda z: abs(z), "max")
    5.0
    """
    if transform is None:
        return _TRANSFORMED.run(arrays, op, None, init, out)
    if not callable(transform):
        raise TypeError(f"transform_reduce: transform is {transform!r}. Pass a function, or None.")
    steps = steps_of("transform_reduce", transform, arrays)
    return _TRANSFORMED.run(arrays, op, steps, init, out)
