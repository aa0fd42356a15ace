"""Halos: the faces of the neighbouring ranks' parts of a field, as they are stored."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.geometry.domain import Domain
from latred.storage import devices
from latred.storage.storage import Storage


class Face(NamedTuple):
    """The halo's sites from `start` on, which lie one step along an axis."""

    number: int  # 2·axis, plus 1 for a step forward
    start: int
    sent: NDArray[np.int64]  # the sites here that fill this face on the rank a step the other way
    source: int
    destination: int


def faces(domain: Domain) -> tuple[Face, ...]:
    """The faces on the axes that are split among ranks. Within one, x is fastest."""
    lattice, found, start = domain.lattice, [], 0
    for axis in range(len(lattice.dims)):
        for step in (-1, 1) if lattice.grid[axis] > 1 else ():
            sent = domain.layer(axis, 0 if step > 0 else lattice.local_dims[axis] - 1)
            ranks = lattice.neighbour(axis, step), lattice.neighbour(axis, -step)
            found.append(Face(2 * axis + (step > 0), start, sent, *ranks))
            start += sent.size
    return tuple(found)


def exchange(field: Storage, sides: tuple[Face, ...]) -> Storage:
    """Return the field's halo. The messages go through the host."""
    site_shape = field.site_shape or ()
    shape = (sum(face.sent.size for face in sides), *site_shape)
    halo = Storage.zeros(shape, site_shape, field.precision, field.is_complex, field.device)
    comm = _private(field.comm)
    for face in sides:
        for ours, theirs in zip(_by_site(field), _by_site(halo), strict=True):
            with devices.current(field.device):
                sent = np.ascontiguousarray(devices.to_host(ours[:, face.sent]))
            received = np.empty_like(sent)
            comm.Sendrecv(sent, face.destination, face.number, received, face.source, face.number)
            devices.assign(
                theirs[:, face.start : face.start + face.sent.size], received, field.device
            )
    return halo


def _private(comm: Any) -> Any:
    """A duplicate that lives as long as `comm`, so that no receive of the user's takes a halo."""
    if comm.Get_attr(_private_key()) is None:
        comm.Set_attr(_private_key(), comm.Dup())
    return comm.Get_attr(_private_key())


@cache
def _private_key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, private: private.Free())


def _by_site(field: Storage) -> list[Any]:
    """The field's arrays, each with the site as its second axis."""
    if field.is_fixed:
        return [field.array, field.scales[None]]
    return [field.array.reshape(1, field.sites, field.site_elements)]
