"""Halos: the faces of the neighbouring ranks' parts of a field, as they are stored."""

from __future__ import annotations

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


class Halo:
    """A field's halo on its way, through the host. It is in `storage` once it has `arrived`."""

    def __init__(self, field: Storage, sides: tuple[Face, ...], comm: Any) -> None:
        site_shape, device = field.site_shape or (), field.device
        shape = (sum(face.sent.size for face in sides), *site_shape)
        self.storage = Storage.zeros(shape, site_shape, field.precision, field.is_complex, device)
        self.requests: list[Any] = []
        self._buffers = []
        for face in sides:
            for ours, theirs in zip(_by_site(field), _by_site(self.storage), strict=True):
                with devices.current(device):
                    sent = np.ascontiguousarray(devices.to_host(ours[:, face.sent]))
                received = np.empty_like(sent)
                self.requests.append(comm.Irecv(received, face.source, face.number))
                self.requests.append(comm.Isend(sent, face.destination, face.number))
                target = theirs[:, face.start : face.start + face.sent.size]
                self._buffers.append((target, received, sent))

    def arrived(self) -> None:
        for target, received, _ in self._buffers:
            devices.assign(target, received, self.storage.device)


def _by_site(field: Storage) -> list[Any]:
    """The field's arrays, each with the site as its second axis."""
    if field.is_fixed:
        return [field.array, field.scales[None]]
    return [field.array.reshape(1, field.sites, field.site_elements)]
