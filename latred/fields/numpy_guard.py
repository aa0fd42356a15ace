"""NumPy sees a field as its `.data`, which may be in even-odd order, or only one rank's share.

On such a field, only calls that are known to be right are let through to NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from types import FrameType
from typing import Any

import numpy as np

from latred.arguments.checks import same_places
from latred.fields import numpy_work
from latred.fields.numpy_share import as_shares, ufunc_name
from latred.fields.numpy_work import Work, fields_in
from latred.storage.storage import Operand, Storage

_is_approved = ContextVar("is_approved", default=False)  # while NumPy carries out a checked call

# The first two only convert. The others would answer False if their conversion raised.
_CONVERTERS = "require", "asarray_chkfinite", "array_equal", "array_equiv"


def call_function(
    function: Callable[..., Any], types: Any, args: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """NumPy's own, or another library's if one of its arrays is among the arguments."""
    work = None
    if fields := _to_check([*args, *named.values()]):
        work = numpy_work.of_function(function, args, named)
        _check(f"{function.__module__}.{function.__name__}", work, fields)
    others = tuple(kind for kind in types if not issubclass(kind, Operand))
    array = next((arg for arg in args if isinstance(arg, others)), np.empty(0))

    def run() -> Any:
        _is_approved.set(bool(fields) or _is_approved.get())
        return array.__array_function__(function, others or (np.ndarray,), args, named)

    result = copy_context().run(run)
    return _still_guarded(result, fields, named) if work and work.operands else result


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
    if fields := _to_check([*inputs, *named.values()]):
        _check(ufunc_name(ufunc, method), numpy_work.of_ufunc(ufunc, method, inputs, named), fields)
    arrays = [np.asarray(x) if isinstance(x, Operand) else x for x in inputs]
    # What is written must be the live array, and never a copy from a GPU.
    if method == "at":
        arrays[0] = _live(inputs[0])
    if "out" in named:
        named["out"] = tuple(map(_live, named["out"]))
    if isinstance(named.get("where"), Operand):
        named["where"] = np.asarray(named["where"])
    return _still_guarded(getattr(ufunc, method)(*arrays, **named), fields, named)


def _still_guarded(result: Any, fields: list[Storage], named: Mapping[str, Any]) -> Any:
    spread = next(filter(_is_spread, fields), None)
    if spread is None or named.get("out") is not None:
        return result
    return as_shares(result, spread.shape[: _lattice_axes(spread)])


def check_conversion(field: Storage, caller: FrameType | None) -> None:
    """SciPy's functions, and NumPy's on a list, ask a field for nothing but its array."""
    if not _is_guarded(field) or _is_approved.get():
        return
    while caller and caller.f_code.co_name in _CONVERTERS:
        caller = caller.f_back
    path = caller.f_globals.get("__name__", "").split(".") if caller else [""]
    if caller and path[0] in ("numpy", "scipy") and "testing" not in path:
        if path[:2] == ["scipy", "linalg"] and _is_safe_in_scipy(field, caller):
            return
        raise _refusal(".".join([*path, caller.f_code.co_name]), field)


def _is_safe_in_scipy(field: Storage, caller: FrameType) -> bool:
    """Its functions of each site's matrix, and the norm of the whole field."""
    if caller.f_code.co_name == "norm":
        is_plain = all(caller.f_locals.get(name) is None for name in ("ord", "axis"))
        return is_plain and not _is_spread(field)
    return caller.f_code.co_name in ("det", "expm") and len(field.row_shape) >= 2


def _live(value: Any) -> Any:
    return value.data if isinstance(value, Operand) else value  # type: ignore[attr-defined]


def _is_even_odd(field: Storage) -> bool:
    return field.domain is not None and field.domain.halves == 2


def _is_spread(field: Storage) -> bool:
    if field.comm is None:
        return False
    if field.domain:
        return math.prod(field.domain.lattice.grid) > 1
    return field.rank_sizes is None or len(field.rank_sizes) > 1


def _is_guarded(field: Storage) -> bool:
    return _is_even_odd(field) or _is_spread(field)


def _lattice_axes(field: Storage) -> int:
    """How many of the first axes count sites or, without those, rows."""
    return len(field.shape) - len(field.row_shape)


def _to_check(values: list[Any]) -> list[Storage]:
    fields = [field._storage for field in fields_in(values)]
    return fields if any(map(_is_guarded, fields)) and not _is_approved.get() else []


def _check(name: str, work: Work | None, fields: list[Storage]) -> None:
    guarded = sorted(filter(_is_guarded, fields), key=_is_spread, reverse=True)
    if work is None:
        raise _refusal(name, guarded[0])
    if not work.operands:
        return
    _check_same_sites(name, fields)
    operands = [(x._storage if isinstance(x, Operand) else x, core) for x, core in work.operands]
    for field, core in operands:
        if isinstance(field, Storage) and _is_guarded(field):
            site_axes = len(field.row_shape) - core
            if site_axes < 0 or not _may_work_along(work, field):
                raise _refusal(name, field)
            if not all(_lines_up(*other, field, site_axes) for other in operands):
                raise _refusal(name, field, "would pair axes that do not correspond")


def _check_same_sites(name: str, fields: list[Storage]) -> None:
    domains = [field.domain for field in fields if field.domain]
    for domain in domains[1:]:
        if not same_places(domain, domains[0]) or domain.subset != domains[0].subset:
            found = (f"the {d.subset} sites of {d.lattice}" for d in (domains[0], domain))
            raise ValueError(
                f"{name} would pair different sites: the fields hold {' and '.join(found)}, with "
                f"ls {domains[0].ls} and {domain.ls}. For the lattice's own axes, pass each "
                "field's .to_numpy(). To pair the elements as they are stored, pass its .data."
            )


def _may_work_along(work: Work, field: Storage) -> bool:
    """Along a site's axes, anything may be done. Over the lattice, only a reduction of it all."""
    may_reduce, count = work.commutes and not _is_spread(field), _lattice_axes(field)
    if work.axes is None:
        return may_reduce
    axes = np.lib.array_utils.normalize_axis_tuple(
        work.axes, len(field.shape), allow_duplicate=True
    )
    chosen = {axis for axis in axes if axis < count}
    return not chosen or (may_reduce and len(chosen) == count)


def _lines_up(other: Any, core: int, field: Storage, site_axes: int) -> bool:
    """Whether broadcasting gives each of the field's sites what was meant for it."""
    shape = other.shape if hasattr(other, "shape") else np.shape(other)
    sites = field.shape[: _lattice_axes(field)]
    reach = tuple(shape[: max(0, len(shape) - core - site_axes)])
    if reach == sites or (isinstance(other, Storage) and other.domain):
        return reach == sites
    # In even-odd order, only s, t, z and y are axes of their own.
    plain = list(sites)
    if field.domain and _is_even_odd(field):
        plain[-1] = 1
        plain[: len(field.domain.parities) - 1] = []
    padded = [1] * len(reach) + plain
    return all(n in (1, extent) for n, extent in zip(reach[::-1], padded[::-1], strict=False))


def _refusal(name: str, field: Storage, fault: str = "may mix the sites of a field") -> TypeError:
    text = f"{name} {fault}."
    if _is_spread(field):
        text += (
            " The field is spread over ranks, and NumPy sees only this rank's share. To reduce "
            "over all ranks, use latred.blas or latred.reduce. If you mean the share, pass .local."
        )
    if _is_even_odd(field):
        text += (
            " The field is in even-odd order, so its axes are not the lattice's. For those, pass "
            ".to_numpy(). If you mean the axes as they are stored, pass .data."
        )
    return TypeError(text)
