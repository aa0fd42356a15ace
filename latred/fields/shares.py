"""Wrapping an array as a field, which over ranks all of them must agree to."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from latred.geometry.lattice import check_communicator
from latred.ranks.channel import agreed
from latred.scalars import scalar
from latred.storage import devices
from latred.storage.foreign import communicator_of, storage_of
from latred.storage.storage import Operand, Storage


def wrapped(array: Any, site_shape: Iterable[int] | int | None, comm: Any) -> Storage:
    check_communicator("Field", comm)
    is_pyquda = not isinstance(array, Operand) and communicator_of(array) is not None
    if is_pyquda and sum(parts > 1 for parts in array.latt_info.grid_size) > 1:
        # Its ranks may be numbered in another order, which only some of them can see.
        agreed("Field", communicator_of(array), lambda: _alone(array, site_shape, comm).size)
    if comm is None or communicator_of(array) == comm:
        return _alone(array, site_shape, comm)

    ours: list[Storage] = []

    def describe() -> tuple[int, Any, tuple[int, ...]]:
        ours.append(part := _alone(array, site_shape, comm))
        return part.size, part.dtype, part.shape[1:]

    parts = agreed("Field", comm, describe)
    storage, filled = ours[0], [part for part in parts if part[0]] or parts[:1]
    if len({dtype.kind for _, dtype, _ in filled}) > 1:
        found = " and ".join(sorted({str(dtype) for _, dtype, _ in filled}))
        raise TypeError(f"Field: the ranks' parts have the types {found}. Convert them to one.")
    if not storage.size and not storage.is_fixed:  # np.array([]) says nothing of the others' type
        _, dtype, row = filled[0]
        shape = (0, *row) if storage.shape == (0,) else storage.shape
        empty = devices.zeros(shape, dtype, storage.device)
        storage = replace(storage, array=empty, shape=shape, dtype=dtype, owner=None)
    return replace(storage, comm=comm, rank_sizes=[part[0] for part in parts])


def _alone(array: Any, site_shape: Iterable[int] | int | None, comm: Any) -> Storage:
    storage = storage_of(array, "Field: array")
    if storage.domain and (site_shape is not None or comm not in (None, storage.comm)):
        raise ValueError("Field: a lattice field's sites and ranks come from its lattice.")
    if site_shape is not None:
        site = site_shape_of(site_shape)
        if storage.shape[len(storage.shape) - len(site) :] != site or (
            storage.is_fixed and site != storage.site_shape
        ):
            raise ValueError(
                f"Field: site_shape is {site}, but the array has shape {storage.shape}. "
                "Reshape it so that its last axes are a site."
            )
        storage = replace(storage, site_shape=site)
    return storage


def site_shape_of(site_shape: Iterable[int] | int) -> tuple[int, ...]:
    extents: Any = site_shape if isinstance(scalar(site_shape), Iterable) else [site_shape]
    try:
        site = tuple(map(operator.index, extents))
    except TypeError:
        raise TypeError(f"a site cannot have shape {site_shape!r}. Use integers.") from None
    if min(site, default=1) < 1:
        raise ValueError(f"a site cannot have shape {site}. Use positive extents.")
    return site
