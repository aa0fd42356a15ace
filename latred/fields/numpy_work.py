"""What NumPy's functions do with their arguments' axes. One that is not here may do anything."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latred.storage.storage import Operand

Named: TypeAlias = Mapping[str, Any]


class Work(NamedTuple):
    """Each operand comes with a number of last axes that it gives up. The rest are broadcast.

    The call combines or moves elements along `axes`, which are None for all of them. If it
    `commutes`, their order there does not matter.
    """

    operands: Sequence[tuple[Any, int]]
    axes: Any = ()
    commutes: bool = False


def fields_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from fields_in(item)


def of_function(function: Callable[..., Any], args: Sequence[Any], named: Named) -> Work | None:
    rule = _RULES.get(f"{function.__module__}.{function.__name__}".removeprefix("numpy."))
    return rule(function, args, named) if rule else None


def of_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], named: Named) -> Work | None:
    """NumPy has given a name to each argument but the inputs."""
    where = named.get("where", True)
    if method == "outer":
        return _on_first(0, inputs)
    if method in ("reduce", "accumulate", "reduceat"):
        return Work(_whole(inputs[0], where), named.get("axis", 0), method == "reduce")
    if method != "__call__" or "axes" in named:
        return None
    if not ufunc.signature:
        return Work(_whole(*inputs, where, *named.get("out", ())))
    cores = [len(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", ufunc.signature)]
    return Work(list(zip(inputs, cores, strict=False)), named.get("axis", ()))


def _whole(*values: Any) -> list[tuple[Any, int]]:
    return [(value, 0) for value in values]


def _on_first(core: int, args: Sequence[Any]) -> Work | None:
    """Each site of the first argument meets all of a constant vector or matrix."""
    if len(args) != 2 or any(fields_in(args[1])) or np.ndim(args[1]) > 2:
        return None
    return Work([(args[0], core)])


def _on_last(core: int, function: object, args: Sequence[Any], named: Named) -> Work:
    return Work([(value, core) for value in (*args, *named.values())])


def _by_table(place: int, function: object, args: Sequence[Any], named: Named) -> Work | None:
    """Each element of one argument is looked up in the others."""
    others = [*args[:place], *args[place + 1 :], *named.values()]
    return None if any(fields_in(others)) else Work(_whole(args[place]))


def _transposed(function: object, args: Sequence[Any], named: Named) -> Work | None:
    axes = args[1] if len(args) > 1 else named.get("axes")
    if not args or axes is None:
        return None
    return Work(_whole(args[0]), [k for k, axis in enumerate(axes) if axis % len(axes) != k])


def _on_vectors(function: object, args: Sequence[Any], named: Named) -> Work | None:
    """Any further argument names another axis."""
    return None if named or len(args) != 2 else Work([(value, 1) for value in args])


def _where(function: object, args: Sequence[Any], named: Named) -> Work | None:
    """A condition alone asks for indices."""
    return Work(_whole(*args)) if len(args) == 3 else None


def _comparison(function: object, args: Sequence[Any], named: Named) -> Work:
    return Work(_whole(*args, *named.values()), None, True)


def _vdot(function: object, args: Sequence[Any], named: Named) -> Work | None:
    """It flattens both, whatever their shapes."""
    shapes = {getattr(value, "shape", None) for value in args}
    return Work(_whole(*args), None, True) if len(shapes) == 1 else None


def _einsum(function: object, args: Sequence[Any], named: Named) -> Work | None:
    """An ellipsis in front must stand for the lattice's axes, and reach the result."""
    if not isinstance(args[0], str):
        return None
    inputs, arrow, output = args[0].replace(" ", "").partition("->")
    terms = [term.removeprefix("...") for term in inputs.split(",")]
    if any("." in term for term in terms) or (arrow and "..." not in output):
        return None
    return Work(list(zip(args[1:], map(len, terms), strict=False)))


def _joined(function: Callable[..., Any], args: Sequence[Any], named: Named) -> Work:
    arrays = args[0] if args else named["arrays"]
    axis = args[1] if len(args) > 1 else named.get("axis", 0)
    if function is np.stack:  # whose axis is a new one, before that of this number
        count = np.ndim(arrays[0])
        axis = () if axis in (-1, 0, count) else axis % (count + 1)
    return Work(_whole(*arrays), axis)


_AXES = "axis", "axes", "axis1", "axis2", "source", "destination"
_BROADCAST = "weights", "where", "mean", "prepend", "append"
# With any of these, the result tells the order of the elements, or the number of their axes.
_TELL_ORDER = "ord", "return_index", "return_inverse"
_signature = cache(inspect.signature)


def _along(
    commutes: bool, function: Callable[..., Any], args: Sequence[Any], named: Named
) -> Work | None:
    bound = _signature(function).bind(*args, **named)
    if function.__module__ != "numpy.fft":  # whose default axes are surely meant as the lattice's
        bound.apply_defaults()
    first, *others = bound.arguments
    given = {name: bound.arguments[name] for name in others}
    operands = [bound.arguments[first], *(given.pop(name, None) for name in _BROADCAST)]
    given.pop("out", None)
    if any(fields_in(list(given.values()))):
        return None
    axes = [given[name] for name in _AXES if given.get(name) is not None]
    if function is np.linalg.vector_norm:
        del given["ord"]
    commutes &= all(given.get(name) in (None, False, "fro") for name in _TELL_ORDER)
    commutes &= not (function in (np.unique, np.sort) and axes)
    return Work(_whole(*operands), np.hstack(axes) if axes else None, commutes)


_Rule: TypeAlias = Callable[[Callable[..., Any], Sequence[Any], Named], Work | None]
_FAMILIES: list[tuple[_Rule, str]] = [
    (
        lambda *_: Work([]),
        """shape ndim size result_type common_type can_cast iscomplexobj isrealobj shares_memory
        may_share_memory empty_like zeros_like ones_like array2string""",
    ),
    (
        partial(_on_last, 0),
        """real imag angle copy copyto full_like round around fix clip nan_to_num isclose iscomplex
        isreal real_if_close isposinf isneginf sinc i0
        lib.scimath.sqrt lib.scimath.log lib.scimath.power""",
    ),
    (partial(_on_last, 1), "linalg.cross"),
    (
        partial(_on_last, 2),
        """matrix_transpose tril triu linalg.matrix_transpose linalg.matmul linalg.matrix_power
        linalg.matrix_norm linalg.trace linalg.diagonal linalg.det linalg.slogdet
        linalg.inv linalg.pinv linalg.solve linalg.cond linalg.cholesky linalg.qr linalg.svd
        linalg.svdvals linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh""",
    ),
    (
        partial(_along, True),
        """sum prod mean average std var min max amin amax ptp median quantile percentile all any
        count_nonzero nansum nanprod nanmean nanstd nanvar nanmin nanmax nanmedian nanquantile
        nanpercentile histogram unique unique_values unique_counts sort linalg.norm
        linalg.vector_norm""",
    ),
    (
        partial(_along, False),
        """roll flip rot90 cumsum cumprod nancumsum nancumprod diff partition argsort argmin argmax
        nanargmin nanargmax take delete repeat split array_split squeeze swapaxes moveaxis trace
        diagonal fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.ifft2 fft.fftn fft.ifftn
        fft.fftshift fft.ifftshift cumulative_sum cumulative_prod""",
    ),
    (_comparison, "allclose array_equal array_equiv"),
    (_joined, "concatenate stack"),
    (lambda _, args, named: _on_first(1, args), "dot inner"),
    (partial(_by_table, 0), "interp digitize isin"),
    (partial(_by_table, 1), "polyval"),
    (_on_vectors, "cross linalg.vecdot"),
    (_transposed, "transpose"),
    (_where, "where"),
    (_vdot, "vdot"),
    (_einsum, "einsum"),
]
_RULES = {name: rule for rule, names in _FAMILIES for name in names.split()}
