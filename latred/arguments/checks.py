"""The checks that every family of operations shares. All are made before anything is written."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from latred.geometry.domain import Domain
from latred.storage import advice
from latred.storage.aliasing import overlapping, overlaps_itself
from latred.storage.precision import PRECISIONS
from latred.storage.storage import Storage


class Use(NamedTuple):
    """An argument as one call uses it. Uses in one `group` may be the very same field.

    A kernel reads one that is `widened` from a float64 copy.
    """

    label: str
    storage: Storage
    written: bool = False
    group: object = None
    widened: bool = False
    is_result: bool = False


def result_uses(outs: Sequence[Any] | None) -> list[Use]:
    """A result may replace a coefficient."""
    theirs = (out for out in outs or () if isinstance(out, Storage))
    return [Use("out", out, written=True, group="scalars", is_result=True) for out in theirs]


def members(name: str, fields: dict[str, Any]) -> list[list[Use]]:
    """Each member's fields, as a group. Lists make a batch, which shares any single field."""
    lengths = {label: len(value) for label, value in fields.items() if isinstance(value, list)}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{label} has {length}" for label, length in lengths.items())
        raise ValueError(f"{name}: the lists of a batch must have one length, but {found}.")
    return [
        [
            Use(f"{label}[{k}]", value[k], group=k)
            if label in lengths
            else Use(label, value, group=k)
            for label, value in fields.items()
        ]
        for k in range(max(lengths.values(), default=1))
    ]


def reference(uses: Sequence[Use]) -> Use:
    """The argument that says most about the sites, and that the others must match."""

    def knowledge(use: Use) -> tuple[bool, ...]:
        domain = use.storage.domain
        return domain is not None, bool(domain and domain.ls), use.storage.site_shape is not None

    return max(uses, key=knowledge)


def communicator(name: str, uses: Sequence[Use]) -> Any:
    """The fields' one communicator. A plain array takes that of the fields beside it."""
    shared = [use for use in uses if use.storage.comm is not None]
    for use in uses if shared else ():
        comm = use.storage.comm
        if comm != shared[0].storage.comm and (comm is not None or use.storage.domain):
            raise ValueError(
                f"{name}: {use.label} and {shared[0].label} are not spread over the same ranks. "
                "Use one communicator for all, or .local of each field."
            )
    return shared[0].storage.comm if shared else None


def same_device(name: str, uses: Sequence[Use]) -> None:
    first = uses[0]
    for use in uses:
        if use.storage.device != first.storage.device:
            raise ValueError(
                f"{name}: {use.label} is on {use.storage.device} but {first.label} is on "
                f"{first.storage.device}. Put them on one device, as with "
                f"{advice.to_device(use.label, use.storage, first.storage.device)}."
            )


def floating(name: str, label: str, field: Storage) -> None:
    if field.precision not in PRECISIONS:
        raise TypeError(
            f"{name}: {label} has type {field.dtype}. Convert it to float or complex. For a fixed "
            "matrix in your own fusion, annotate it latred.Constant."
        )


def same_sites(name: str, uses: Sequence[Use], takes_integers: bool = False) -> None:
    """Fields must agree in device, shape, sites, and in being real or complex."""
    same_device(name, uses)
    other, leader, *_ = reference(uses)
    for label, field, *_ in uses:
        if not takes_integers:
            floating(name, label, field)
        if field.shape != leader.shape:
            way_out = "Give them one shape."
            if leader.domain:
                way_out = (
                    "A plain array needs the shape of .data, and its order of sites. Copy a "
                    "(t, z, y, x, ...) array with LatticeField.from_numpy."
                )
            if field.domain and leader.domain:
                way_out = difference(field, leader)
            raise ValueError(
                f"{name}: {label} has shape {field.shape} but {other} has shape {leader.shape}. "
                + way_out
            )
        if field.site_shape not in (None, leader.site_shape):
            raise ValueError(
                f"{name}: {label} has site shape {field.site_shape} but {other} has "
                f"{leader.site_shape}. Use one site shape."
            )
        if field.domain and leader.domain and not same_places(field.domain, leader.domain):
            raise ValueError(
                f"{name}: {label} and {other} lie on different lattices or subsets. "
                + difference(field, leader)
            )
        if field.is_complex != leader.is_complex:
            real, other_one = (other, label) if field.is_complex else (label, other)
            raise TypeError(
                f"{name}: {real} is real but {other_one} is complex. Make both complex."
            )


def difference(a: Storage, b: Storage) -> str:
    """What sets two lattice fields' sites apart."""
    ours, theirs = cast(tuple[Domain, Domain], (a.domain, b.domain))
    if (ours.lattice.dims, ours.halves) != (theirs.lattice.dims, theirs.halves):
        return f"They lie on different lattices, {ours.lattice} and {theirs.lattice}. Use one."
    if (ours.subset == "full") != (theirs.subset == "full"):
        return f"They are {ours.subset} and {theirs.subset}. Use full fields, or halves."
    if ours.ls != theirs.ls:
        return f"Their fifth dimensions are {ours.ls} and {theirs.ls}. Use one, or .s[k]."
    if a.site_shape != b.site_shape:
        return f"Their site shapes are {a.site_shape} and {b.site_shape}. Use one site shape."
    return "Use one grid of ranks."


def same_places(a: Domain, b: Domain) -> bool:
    """An even field may meet an odd one."""
    if a == b:
        return True
    ours, theirs = ((d.lattice.dims, d.lattice.origin, d.halves, d.ls, d.shape) for d in (a, b))
    return ours == theirs


def precisions(name: str, uses: Sequence[Use], higher: Collection[str]) -> None:
    """The fields labelled in `higher` agree, the rest agree, and the first are not the lower."""
    high = [use for use in uses if use.label.partition("[")[0] in higher]
    low = [use for use in uses if use.label.partition("[")[0] not in higher]
    for group in (low, high):
        for use in group:
            if use.storage.precision != group[0].storage.precision:
                raise _mismatch(name, use, group[0], "They must have the same precision")
    if high and low:
        ranks = [PRECISIONS.index(group[0].storage.precision) for group in (high, low)]
        if ranks[0] < ranks[1]:
            rule = f"The precision of {high[0].label} must be at least that of {low[0].label}"
            raise _mismatch(name, low[0], high[0], rule)


def _mismatch(name: str, use: Use, leader: Use, rule: str) -> TypeError:
    ranks: dict[str, int] = {p: rank for rank, p in enumerate(PRECISIONS)}  # integers have none
    low, high = sorted((use, leader), key=lambda side: ranks.get(side.storage.precision, -1))
    return TypeError(
        f"{name}: {use.label} is {use.storage.precision} but {leader.label} is "
        f"{leader.storage.precision}. {rule}. Convert {low.label}, as with "
        f"{advice.to_precision(low.label, low.storage, high.storage.precision)}."
    )


def outputs(name: str, uses: Sequence[Use]) -> None:
    """An output is writable, and overlaps nothing but itself under another name in its group."""
    for label, field, written, *_ in uses:
        if written and not field.writable:
            raise ValueError(
                f"{name}: {label} is read-only, but is an output. Pass a writable copy."
            )
        if written and overlaps_itself(field):
            raise ValueError(f"{name}: the elements of {label} overlap each other. Pass a copy.")
    if not any(use.written for use in uses):
        return
    uses = [use for use in uses if not use.widened]
    for i, j in overlapping([use.storage for use in uses], [use.written for use in uses]):
        a, b = uses[i], uses[j]
        if a.group is None or a.group != b.group or a.storage.identity != b.storage.identity:
            output, other = (b, a) if b.written else (a, b)
            if a.label == b.label:
                raise ValueError(
                    f"{name}: the output {a.label} overlaps itself, as all members of the batch "
                    "share it. Pass a list, with one for each."
                )
            raise ValueError(
                f"{name}: the output {output.label} overlaps {other.label}, so the result would "
                "depend on the order of the work. Pass a copy of one."
            )


def results(
    name: str,
    outs: Sequence[Storage] | None,
    dtypes: Sequence[np.dtype[Any]],
    shape: tuple[int, ...],
) -> None:
    """`out` has an array of the right type and shape for each result."""
    if outs is None:
        return
    if len(outs) != len(dtypes) or not dtypes:
        raise ValueError(
            f"{name}: there are {len(dtypes)} results, but out has {len(outs)} arrays. "
            "Pass a tuple with one for each."
        )
    for out, dtype in zip(outs, dtypes, strict=True):
        if out.array.dtype != dtype.base or out.address % dtype.alignment:
            raise TypeError(
                f"{name}: out has type {out.array.dtype}. Pass an aligned {dtype.base} array."
            )
        whole = shape + dtype.shape
        if out.shape != whole and (out.size != 1 or max(whole, default=1) != 1 or 0 in whole):
            raise ValueError(f"{name}: out has shape {out.shape}. Pass an array of shape {whole}.")
        if (len(out.shape) > 1 or dtype.shape) and not out.is_dense:
            raise ValueError(f"{name}: out is strided. Pass a C-contiguous array.")
    if len({out.address for out in outs}) < len(outs) and 0 not in shape:
        raise ValueError(f"{name}: out names one array twice. Pass one for each result.")
