"""Reading each rank's share of a gauge file's links, and verifying them together."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred import Lattice, SpinorField
from latred.geometry.lattice import check_communicator
from latred.qcd import extents, gauge_file
from latred.qcd.gauge import gauge_field
from latred.qcd.gauge_file import Layout, Path, Words
from latred.ranks.channel import agreed


class _Findings(NamedTuple):
    """Of one time slice of one rank's share."""

    sums: Words | None
    are_sound: bool


def read(
    name: str,
    path: Path,
    parse: Callable[[BinaryIO], Layout],
    device: str | None,
    comm: Any,
    grid: Iterable[int] | None,
) -> tuple[SpinorField, Layout]:
    check_communicator(name, comm)
    layout, *others = agreed(name, comm, lambda: gauge_file.describe(path, parse))
    if any(other != layout for other in others):
        raise ValueError(f"{name}: {os.fspath(path)} is not the same file on all ranks.")
    lattice = Lattice(layout.dims, comm, grid)
    links = np.empty((*lattice.local_dims[::-1], 4, layout.rows, 3), layout.dtype)
    findings = agreed(name, comm, lambda: _fill(links, path, layout, lattice))
    with gauge_file.blaming(path):
        _verify(layout, [found for of_rank in findings for found in of_rank])
        if (fitting := extents.shown_by(links, lattice)) not in (None, layout.dims):
            raise ValueError(
                f"it states the extents {layout.dims}, but its links form plaquettes on {fitting}"
            )
    return gauge_field(lattice, links, device), layout


def _fill(links: NDArray[Any], path: Path, layout: Layout, lattice: Lattice) -> list[_Findings]:
    (times, *space), slice_sites = lattice.local_slices, math.prod(layout.dims[:3])
    ours = np.ravel_multi_index(tuple(np.ogrid[tuple(space)]), layout.dims[2::-1]).ravel()
    runs = np.flatnonzero(np.diff(ours) > 1) + 1  # where the file has other ranks' sites between
    # A checksum of zero proves nothing, since a file that was never filled has it too.
    is_covered = layout.checksum and any(layout.checksum.stated)
    are_sound = gauge_file.are_plausible if is_covered else gauge_file.are_unitary
    findings = []
    with open(path, "rb", buffering=0) as file, gauge_file.blaming(path):
        for t, part in enumerate(links, times.start):
            sites = t * slice_sites + ours
            rooms = np.split(part.reshape(-1).view(np.uint8), runs * layout.site_bytes)
            for first, room in zip(sites[np.r_[0, runs]].tolist(), rooms, strict=True):
                _read_into(room.data, file, layout.start + first * layout.site_bytes)
            sums = layout.checksum.of(part, sites) if layout.checksum else None
            findings.append(_Findings(sums, are_sound(part)))
    return findings


def _read_into(room: memoryview, file: io.FileIO, position: int) -> None:
    file.seek(position)
    while room:
        if not (count := file.readinto(room)):
            raise ValueError("it was cut off while it was being read")
        room = room[count:]


def _verify(layout: Layout, findings: list[_Findings]) -> None:
    if checksum := layout.checksum:
        merged = checksum.merge.reduce(np.array([found.sums for found in findings]))
        if (sums := tuple((merged & 0xFFFFFFFF).tolist())) != checksum.stated:
            ours, theirs = (" ".join(f"{n:08x}" for n in x) for x in (sums, checksum.stated))
            raise ValueError(
                f"it is corrupt: its links have the checksum {ours}, but it states {theirs}"
            )
    if not all(found.are_sound for found in findings):
        raise ValueError("it is corrupt: its links are not all unitary matrices")
