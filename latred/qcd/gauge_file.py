"""What gauge files share: links in one order after a header, and a checksum of them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from latred import Lattice, SpinorField
from latred.geometry.lattice import check_communicator
from latred.qcd.gauge import gauge_field
from latred.ranks.channel import agreed

Path: TypeAlias = str | os.PathLike[str]
Words: TypeAlias = NDArray[np.uint64]
Header = TypeVar("Header")

# Far above the rounding of 32-bit links.
_UNITARITY_TOLERANCE = 1e-4


class OtherFormat(ValueError):
    """The file may be intact, but is of a kind that is not read here."""


class Checksum(NamedTuple):
    """`of` takes links as they are stored, with their sites' numbers. `merge` joins its results."""

    stated: tuple[int, ...]
    of: Callable[[NDArray[Any], NDArray[Any]], Words]
    merge: np.ufunc = np.bitwise_xor


class Layout(NamedTuple):
    """What a file says of its links, which are in the order (t, z, y, x, μ, row, column)."""

    format: str
    dims: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: int
    start: int
    checksum: Checksum | None
    means: tuple[tuple[str, float, float], ...] = ()  # each a name, its value and its rounding

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * 3 * self.dtype.itemsize


def check_size(file: BinaryIO, layout: Layout) -> Layout:
    """The links must fill the rest of the file."""
    if min(layout.dims) < 1:
        raise ValueError(f"it claims the extents {layout.dims}")
    expected = math.prod(layout.dims) * layout.site_bytes
    if (found := file.seek(0, os.SEEK_END) - layout.start) != expected:
        raise ValueError(
            f"it is {'cut off' if found < expected else 'too long'}: its links on the extents "
            f"{layout.dims} take {expected} bytes, but {found} follow its header"
        )
    return layout


def rotated_xor(words: NDArray[Any], numbers: NDArray[Any]) -> Words:
    """Two sums: the XOR of 32-bit words, each rotated left by its number mod 29, or mod 31."""
    shifted = words.astype(np.uint64) << (numbers % [[29], [31]]).astype(np.uint64)
    sums: Words = np.bitwise_xor.reduce((shifted | shifted >> 32) & 0xFFFFFFFF, axis=1)
    return sums


def words_of(links: NDArray[Any]) -> NDArray[np.uint32]:
    return links.reshape(-1).view(f"{links.dtype.str[0]}u4")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as fault:
        advice = "Use an intact copy."
        if isinstance(fault, OtherFormat):
            advice = (
                "qcd.read_gauge reads ILDG, SciDAC, NERSC and MILC files. For any other, read the "
                "links yourself and pass them to qcd.gauge_field."
            )
        raise ValueError(
            f"cannot read the gauge file {os.fspath(path)}: {fault}. {advice}"
        ) from None


def describe(path: Path, parse: Callable[[BinaryIO], Header]) -> Header:
    with open(path, "rb") as file, blaming(path):
        return parse(file)


def read(
    name: str,
    path: Path,
    parse: Callable[[BinaryIO], Layout],
    device: str | None,
    comm: Any,
    grid: Iterable[int] | None,
) -> tuple[SpinorField, Layout]:
    check_communicator(name, comm)
    layout, *others = agreed(name, comm, lambda: describe(path, parse))
    if any(other != layout for other in others):
        raise ValueError(f"{name}: {os.fspath(path)} is not the same file on all ranks.")
    lattice = Lattice(layout.dims, comm, grid)
    with open(path, "rb") as file, blaming(path):
        links = _links(file, layout, lattice)
    return gauge_field(lattice, links, device), layout


def _links(file: BinaryIO, layout: Layout, lattice: Lattice) -> NDArray[Any]:
    """This rank's links, read a time slice at a time, and verified together with the others'."""
    (times, *space), checksum = lattice.local_slices, layout.checksum
    slice_sites = np.arange(math.prod(layout.dims[:3])).reshape(layout.dims[2::-1])
    links = np.empty((*lattice.local_dims[::-1], 4, layout.rows, 3), layout.dtype)
    sums, sound = [], True
    for t, part in enumerate(links, times.start):
        first = t * slice_sites.size
        file.seek(layout.start + first * layout.site_bytes)
        stored = np.frombuffer(file.read(slice_sites.size * layout.site_bytes), links.dtype)
        part[...] = stored.reshape(slice_sites.shape + part.shape[3:])[*space]
        sums += [checksum.of(part, first + slice_sites[*space].ravel())] if checksum else []
        sound &= bool(np.isfinite(part).all()) and bool(checksum or _is_unitary(part))

    reports = [(sums, sound)] if lattice.comm is None else lattice.comm.allgather((sums, sound))
    if checksum:
        merged = checksum.merge.reduce(np.concatenate([sums for sums, _ in reports]))
        if (found := tuple((merged & 0xFFFFFFFF).tolist())) != checksum.stated:
            ours, theirs = (" ".join(f"{n:08x}" for n in x) for x in (found, checksum.stated))
            raise ValueError(
                f"it is corrupt: its links have the checksum {ours}, but it states {theirs}"
            )
    if not all(sound for _, sound in reports):
        raise ValueError("it is corrupt: its links are not all unitary matrices")
    return links


def _is_unitary(links: NDArray[Any]) -> bool:
    with np.errstate(all="ignore"):
        deviation = links @ links.conj().mT - np.eye(links.shape[-2])
        return bool(np.abs(deviation).max() < _UNITARITY_TOLERANCE)
