"""The extents that links show by themselves, since no format's checksum covers them.

In a file, site n has the neighbours n + 1 in x, and n + s in y, z or t, where the stride s divides
the volume. Four links close a plaquette only with the right stride. With any other, their product
is not gauge invariant, and its trace averages to less.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import Lattice
from latred.qcd.gauge_file import are_unitary

_SAMPLES = 512
_SPREAD = math.sqrt(1 / 2)  # of Re tr, over random SU(3) matrices
_SIGNIFICANCE = 5


def shown_by(links: NDArray[Any], lattice: Lattice) -> tuple[int, ...] | None:
    """None unless one stride stands out on each axis, which it does not in noise or a free field.

    `links` is this rank's share, and all ranks get the same answer.
    """
    volume = lattice.volume
    small = [k for k in range(2, math.isqrt(volume) + 1) if volume % k == 0]
    strides = sorted({*small, *(volume // k for k in small)})
    sites = np.random.default_rng(0).choice(volume, min(volume, _SAMPLES), replace=False)
    here, ahead = (_summed(_held(links, lattice, sites + k), lattice) for k in (0, 1))
    if len(strides) < 3 or not are_unitary(here):
        return None
    staples = here[:, 1:].conj().mT @ here[:, :1] @ ahead[:, 1:]
    closing = (_held(links, lattice, sites + stride)[:, 0].conj() for stride in strides)
    traces = _summed(
        np.array([np.einsum("nmij,nij->m", staples, u).real for u in closing]), lattice
    )
    second, best = np.sort(traces, axis=0)[-2:]
    if min(best - second) < _SIGNIFICANCE * _SPREAD * math.sqrt(sites.size):
        return None
    y, z, t = (strides[k] for k in traces.argmax(0))
    dims = y, z // y, t // z, volume // t
    return dims if math.prod(dims) == volume and min(dims) > 1 else None


def _held(links: NDArray[Any], lattice: Lattice, sites: NDArray[Any]) -> NDArray[Any]:
    """The links at some sites, with three rows. They are zero where another rank has them."""
    places = np.array(np.unravel_index(sites % lattice.volume, lattice.dims[::-1])).T
    places -= lattice.origin[::-1]
    are_ours = ((places >= 0) & (places < links.shape[:4])).all(1)
    found = np.zeros((sites.size, 4, 3, 3), complex)
    found[are_ours, :, : links.shape[-2]] = links[*places[are_ours].T]
    if links.shape[-2] == 2:
        found[:, :, 2] = np.cross(found[:, :, 0], found[:, :, 1]).conj()
    return found


def _summed(values: NDArray[Any], lattice: Lattice) -> NDArray[Any]:
    return values if lattice.comm is None else np.asarray(lattice.comm.allreduce(values))
