"""Which sites of a field a stencil reads on other ranks, and which of ours those read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.geometry.domain import Domain

Offset: TypeAlias = tuple[int, ...]  # the steps along four axes and the fifth dimension
Integers: TypeAlias = NDArray[np.int64]


class Read(NamedTuple):
    """Some reals of the site at an offset. The offset is at most half the way round the lattice."""

    offset: Offset
    reals: frozenset[int]


class Parcel(NamedTuple):
    """The same reals of some sites, which pass between this rank and another."""

    rank: int
    reals: tuple[int, ...]
    sites: Integers  # in the field if it is sent, and in the halo if it is received


class Halo(NamedTuple):
    """A halo is a field of `size` sites. kernels/common/site.h says how its `table` finds them."""

    size: int
    table: NDArray[np.int32]
    sent: list[Parcel]
    received: list[Parcel]


def split_axes(domain: Domain) -> tuple[bool, ...]:
    """Those along which a step may leave this rank."""
    return tuple(ranks > 1 for ranks in (*domain.lattice.grid, 1, 1, 1)[:4])


@lru_cache(64)
def halo_of(field: Domain, sites: Domain, reads: tuple[Read, ...], split: tuple[bool, ...]) -> Halo:
    """That of a field which is read from each of the `sites`. Both lie on a `.local` lattice."""
    share, theirs, ours = _Share(field, sites, split), _Needs(), _Needs()
    table, faces = [np.zeros(4 * len(reads), np.int32)], []
    for number, (offset, reals) in enumerate(reads):
        for axis, here, there, is_first in share.faces(offset):
            wanted = is_first & share.holds(sites, here) & share.holds(field, there)
            faces.append(
                (4 * number + axis, wanted, ours.add(share.keys(there, there)[wanted], reals))
            )
        for _, here, there, is_first in share.faces(tuple(-step for step in offset)):
            wanted = is_first & share.holds(field, here) & share.holds(sites, there)
            theirs.add(share.keys(there, here)[wanted], reals)

    received, halo_site = [], np.empty(len(keys := ours.keys()), np.int32)
    size = 0
    for rank, reals_, chosen in ours.parcels(share.volume):
        halo_site[chosen] = places = np.arange(size, size := size + len(chosen))
        received.append(Parcel(rank, reals_, places))
    for start, wanted, found in faces:
        table[0][start] = sum(map(len, table))
        table.append(np.full(wanted.size, -1, np.int32))
        table[-1][wanted.ravel()] = halo_site[np.searchsorted(keys, found)]
    keys = theirs.keys()
    parcels = theirs.parcels(share.volume)
    sent = [Parcel(rank, reals_, share.places(keys[chosen])) for rank, reals_, chosen in parcels]
    return Halo(size, np.concatenate(table), sent, received)


class _Share:
    """This rank's sites. Coordinates are global, x first and the fifth dimension last."""

    def __init__(self, field: Domain, sites: Domain, split: Sequence[bool]) -> None:
        geometry, self._field, self._split = sites.geometry(), field, split
        self._local = (*geometry["extent"], sites.ls or 1)
        self._whole = (*geometry["global_extent"], sites.ls or 1)
        self._origin = (*geometry["origin"], 0)
        self._stored = (*geometry["extent"], field.ls or 1)
        self.volume = int(np.prod(self._stored))

    def faces(self, offset: Offset) -> Iterator[tuple[int, list[Any], list[Any], Any]]:
        """For each axis on which the offset leaves the rank: the layers that it leaves from, where
        it leads, and which of their sites leave on no lower axis."""
        for axis in (axis for axis in range(4) if self._split[axis] and offset[axis]):
            ranges = [np.arange(extent) for extent in self._local]
            ranges[axis] = ranges[axis][:: -1 if offset[axis] > 0 else 1][: abs(offset[axis])]
            local = np.broadcast_arrays(*np.ix_(*ranges[::-1])[::-1])
            moved = [x + step for x, step in zip(local, offset, strict=True)]
            is_first = np.ones(local[0].shape, bool)
            for lower in (lower for lower in range(axis) if self._split[lower]):
                is_first &= (moved[lower] >= 0) & (moved[lower] < self._local[lower])
            yield axis, self._global(local), self._global(moved), is_first

    def _global(self, local: Sequence[Any]) -> list[Any]:
        return [(x + o) % n for x, o, n in zip(local, self._origin, self._whole, strict=True)]

    def holds(self, domain: Domain, site: list[Any]) -> Any:
        return domain.subset == "full" or sum(site[:4]) % 2 == domain.parities[0]

    def keys(self, peer: list[Any], site: list[Any]) -> Integers:
        """The rank that holds one site, and the number of another among its own rank's."""
        grid = np.floor_divide(self._whole, self._local)[:4]
        rank = np.ravel_multi_index(
            [x // n for x, n in zip(peer[:4], self._local, strict=False)], grid
        )
        number = np.ravel_multi_index(site[::-1], self._stored[::-1], mode="wrap")
        keys: Integers = rank * self.volume + number
        return keys

    def places(self, keys: Integers) -> Integers:
        """Where the field keeps this rank's sites with these keys."""
        number, field = keys % self.volume, self._field
        parity = sum(np.unravel_index(number, self._stored[::-1])[1:]) + sum(self._origin)
        places: Integers = number // field.halves + parity % len(field.parities) * (
            self.volume // 2
        )
        return places


class _Needs:
    """The reals that are needed of each site with a key."""

    def __init__(self) -> None:
        self._keys: dict[frozenset[int], list[Integers]] = {}

    def add(self, keys: Integers, reals: frozenset[int]) -> Integers:
        self._keys.setdefault(reals, []).append(keys)
        return keys

    def keys(self) -> Integers:
        return np.unique(np.concatenate([np.zeros(0, int), *chain(*self._keys.values())]))

    def parcels(self, volume: int) -> Iterator[tuple[int, tuple[int, ...], Integers]]:
        """Each rank and set of reals, with its places among the keys. Both ends sort alike."""
        keys, sets = self.keys(), {frozenset[int](): 0}
        set_of = np.zeros(len(keys), int)
        for reals, found in self._keys.items():
            places = np.searchsorted(keys, np.concatenate(found))
            present = np.bincount(set_of[places], minlength=len(sets))
            joined = [
                n and sets.setdefault(s | reals, len(sets))
                for s, n in zip([*sets], present, strict=True)
            ]
            set_of[places] = np.array(joined)[set_of[places]]
        ranks = keys // volume
        for rank in np.unique(ranks).tolist():
            start, end = np.searchsorted(ranks, [rank, rank + 1])
            for listed, number in sorted((tuple(sorted(s)), k) for s, k in sets.items()):
                if (chosen := np.flatnonzero(set_of[start:end] == number)).size:
                    yield rank, listed, start + chosen
