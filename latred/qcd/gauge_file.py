"""What gauge files share: links in one order after a header, and a checksum of them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Path: TypeAlias = str | os.PathLike[str]
Words: TypeAlias = NDArray[np.uint64]
# From a checksum, the bytes that come before a file's links and those that follow them.
Frame: TypeAlias = Callable[[tuple[int, ...]], tuple[bytes, bytes]]
Header = TypeVar("Header")

_UNITARITY_TOLERANCE = 1e-4  # far above the rounding of 32-bit links
_LARGEST_ENTRY = 1e6  # of links that are smeared or scaled, and so not unitary
MAX_BLANKS = 80  # that an editor or a script may have left around the links


class NotUnderstood(ValueError):
    """The file may be intact, but is of a kind that is not read here."""


class Checksum(NamedTuple):
    """`of` takes links as they are stored, with their sites' numbers. `merge` joins its results."""

    stated: tuple[int, ...]
    of: Callable[[NDArray[Any], NDArray[Any]], Words]
    merge: np.ufunc = np.bitwise_xor


class Mean(NamedTuple):
    """A value in a header, which has only so many digits."""

    value: float
    rounding: float


class Layout(NamedTuple):
    """What a file says of its links, which are in the order (t, z, y, x, μ, row, column)."""

    format: str
    dims: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: int
    start: int
    checksum: Checksum | None
    plaquette: Mean | None = None
    link_trace: Mean | None = None

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * 3 * self.dtype.itemsize


def size_fault(file: BinaryIO, layout: Layout) -> str | None:
    """The links must fill the rest of the file."""
    if min(layout.dims) < 1:
        return f"it claims the extents {layout.dims}"
    expected = math.prod(layout.dims) * layout.site_bytes
    found = file.seek(0, os.SEEK_END) - layout.start
    if found >= expected and ends_at(file, layout.start + expected):
        return None
    return (
        f"it is {'cut off' if found < expected else 'too long'}: its links on the extents "
        f"{layout.dims} take {expected} bytes, but {found} follow its header"
    )


def ends_at(file: BinaryIO, position: int) -> bool:
    file.seek(position)
    rest = file.read(MAX_BLANKS + 1)
    return len(rest) <= MAX_BLANKS and not rest.strip()


def first_site(file: BinaryIO, layout: Layout) -> NDArray[Any]:
    file.seek(layout.start)
    return np.frombuffer(file.read(layout.site_bytes), layout.dtype).reshape(4, layout.rows, 3)


def are_unitary(links: NDArray[Any]) -> bool:
    with np.errstate(all="ignore"):
        deviation = links @ links.conj().mT - np.eye(links.shape[-2])
        return bool(np.abs(deviation).max() < _UNITARITY_TOLERANCE)


def are_plausible(links: NDArray[Any]) -> bool:
    """Zeros, NaNs and bytes in the wrong order are not. An open boundary's zero links are."""
    with np.errstate(all="ignore"):
        largest = np.abs(links.view(links.real.dtype)).max((-3, -2, -1))
        return bool(np.all((largest > 1 / _LARGEST_ENTRY) & (largest < _LARGEST_ENTRY)))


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
        if isinstance(fault, NotUnderstood):
            advice = (
                "qcd.read_gauge reads SU(3) links from ILDG, SciDAC, NERSC and MILC files. Bring "
                "the file into such a form, or read the links yourself and pass them to "
                "qcd.gauge_field."
            )
        raise ValueError(
            f"cannot read the gauge file {os.fspath(path)}: {fault}. {advice}"
        ) from None


def describe(path: Path, parse: Callable[[BinaryIO], Header]) -> Header:
    # A buffer has the size of the file system's blocks, which can be megabytes for each rank.
    with open(path, "rb", buffering=0) as file, blaming(path):
        return parse(file)
