"""Gauge files in the format of the International Lattice Data Grid, and in SciDAC's own."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from latred import Lattice, SpinorField
from latred.geometry.lattice import check_communicator
from latred.qcd import lime
from latred.qcd.gauge import gauge_field
from latred.ranks.channel import agreed

_MAX_XML_BYTES = 1 << 20
_RECORDS = {
    *("ildg-binary-data", "ildg-format", "scidac-checksum"),
    *("scidac-binary-data", "scidac-private-file-xml", "scidac-private-record-xml"),
}

# Far above the rounding of 32-bit links.
_UNITARITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class IldgHeader:
    """What a gauge file says of its links."""

    dims: tuple[int, ...]  # x, y, z, t
    bits: int  # of a real number: 32 or 64
    rows: int  # stored for each link; with 2, the third follows from unitarity
    checksum: tuple[int, int] | None  # SciDAC's suma and sumb
    start: int = field(repr=False)  # the first byte of the links

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * 3 * 2 * self.bits // 8


def read_ildg_header(path: str | os.PathLike[str]) -> IldgHeader:
    """Describe a gauge file, without reading or verifying its links."""
    with open(path, "rb") as file, _blaming(path):
        return _header(file)


def read_ildg(
    path: str | os.PathLike[str],
    device: str | None = None,
    comm: Any = None,
    grid: Iterable[int] | None = None,
) -> SpinorField:
    """Read a gauge file, and widen its links to double. With `comm`, each rank reads its part.

    The SciDAC checksum is verified. If there is none, the links must be unitary instead. A cut-off
    or corrupt file raises ValueError, on every rank.
    """
    check_communicator("read_ildg", comm)
    header, *others = agreed("read_ildg", comm, partial(read_ildg_header, path))
    if any(other != header for other in others):
        raise ValueError(f"read_ildg: {os.fspath(path)} is not the same file on all ranks.")
    lattice = Lattice(header.dims, comm, grid)
    with open(path, "rb") as file, _blaming(path):
        links = _links(file, header, lattice)
    return gauge_field(lattice, links, device)


@contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as fault:
        advice = "Use an intact ILDG file."
        if isinstance(fault, lime.OtherFormat):
            advice = (
                "latred reads ILDG and SciDAC files. Convert it, or read the links yourself and "
                "pass them to qcd.gauge_field."
            )
        raise ValueError(
            f"cannot read the gauge file {os.fspath(path)}: {fault}. {advice}"
        ) from None


def _header(file: BinaryIO) -> IldgHeader:
    records = [record for record in lime.records(file) if record.type in _RECORDS]
    is_ildg = any(r.type == "ildg-binary-data" for r in records)
    is_ildg |= all(r.type != "scidac-binary-data" for r in records)
    kind = "ildg-binary-data" if is_ildg else "scidac-binary-data"
    fields = [record for record in records if record.type == kind]
    if len(fields) != 1:
        raise ValueError(f"it has {len(fields) or 'no'} {kind} records, and should have one")
    data = fields[0]

    def nearest(kind: str, is_before: bool = True) -> _Xml:
        """Other data in the file has records of its own. Ours are the nearest, on their side."""
        if not (found := [record for record in records if record.type == kind]):
            raise ValueError(f"it has no {kind} record")
        apart = (((r.start < data.start) != is_before, abs(r.start - data.start), r) for r in found)
        return _Xml(file, min(apart)[-1])

    dims, bits, rows = _ildg_layout(nearest) if is_ildg else _scidac_layout(nearest)
    if bits not in (32, 64) or rows not in (2, 3) or 0 in dims:
        raise ValueError(f"it claims extents {dims}, precision {bits} and {rows} rows to a link")
    checksum = None
    if any(record.type == "scidac-checksum" for record in records):
        sums = nearest("scidac-checksum", is_before=False)
        checksum = sums.number("suma", base=16), sums.number("sumb", base=16)
    header = IldgHeader(dims, bits, rows, checksum, data.start)
    if (expected := math.prod(dims) * header.site_bytes) != data.length:
        raise ValueError(
            f"{bits}-bit links on extents {dims} take {expected} bytes, but it has {data.length}"
        )
    return header


def _ildg_layout(nearest: Callable[[str], _Xml]) -> tuple[tuple[int, ...], int, int]:
    layout = nearest("ildg-format")
    if (kind := layout.text("field")) != "su3gauge":
        raise ValueError(f"its field is {kind[:40]!a}, not su3gauge")
    dims = tuple(layout.number(f"l{axis}") for axis in "xyzt")
    return dims, layout.number("precision"), layout.number("rows") if layout.text("rows") else 3


def _scidac_layout(nearest: Callable[[str], _Xml]) -> tuple[tuple[int, ...], int, int]:
    lattice, record = nearest("scidac-private-file-xml"), nearest("scidac-private-record-xml")
    if lattice.text("volfmt") not in ("", "0"):
        raise lime.OtherFormat("it is one part of a SciDAC file in several parts")
    kind, bits = record.text("datatype"), {"F": 32, "D": 64}.get(record.text("precision"), 0)
    if not re.search("colou?rmatrix", kind, re.IGNORECASE):
        raise ValueError(f"its field is {kind[:40]!a}, not colour matrices")
    if not re.fullmatch(r"(\d{1,9}\s+){3}\d{1,9}", dims := lattice.text("dims"), re.ASCII):
        raise ValueError(f"it claims the extents {dims[:40]!a}")
    return tuple(map(int, dims.split())), bits, 3


class _Xml:
    """The elements of an XML record, in whatever namespace."""

    def __init__(self, file: BinaryIO, record: lime.Record) -> None:
        self._name = f"its {record.type} record"
        if record.length > _MAX_XML_BYTES:
            raise ValueError(f"{self._name} is longer than the limit of {_MAX_XML_BYTES} bytes")
        file.seek(record.start)
        try:
            self._root = ElementTree.fromstring(file.read(record.length).strip(b"\0 \t\r\n"))
        except (ElementTree.ParseError, LookupError, ValueError) as fault:
            raise ValueError(f"{self._name} is not XML ({fault})") from None

    def text(self, tag: str) -> str:
        return self._root.findtext(f".//{{*}}{tag}", "").strip()

    def number(self, tag: str, base: int = 10) -> int:
        text = self.text(tag)
        if not re.fullmatch("[0-9]{1,18}" if base == 10 else "(0x)?[0-9a-fA-F]{1,16}", text):
            raise ValueError(f"{self._name} has {text[:40]!a} for the number <{tag}>")
        return int(text, base)


def _links(file: BinaryIO, header: IldgHeader, lattice: Lattice) -> NDArray[Any]:
    """This rank's links, read a time slice at a time, and verified together with the others'."""
    times, *space = lattice.local_slices
    slice_sites = np.arange(math.prod(header.dims[:3])).reshape(header.dims[2::-1])
    links = np.empty((*lattice.local_dims[::-1], 4, header.rows, 3), f">c{header.bits // 4}")
    sums, sound = np.zeros(2, np.uint64), True
    for t, part in enumerate(links, times.start):
        first = t * slice_sites.size
        file.seek(header.start + first * header.site_bytes)
        stored = np.frombuffer(file.read(slice_sites.size * header.site_bytes), links.dtype)
        part[...] = stored.reshape(slice_sites.shape + part.shape[3:])[*space]
        sums ^= _checksum(part, first + slice_sites[*space].ravel())
        sound &= bool(np.isfinite(part).all()) and bool(header.checksum or _is_unitary(part))

    reports = [(sums, sound)] if lattice.comm is None else lattice.comm.allgather((sums, sound))
    suma, sumb = np.bitwise_xor.reduce([sums for sums, _ in reports]).tolist()
    if header.checksum and header.checksum != (suma, sumb):
        raise ValueError(
            f"it is corrupt: its links have the checksum {suma:08x} {sumb:08x}, but it states "
            f"{header.checksum[0]:08x} {header.checksum[1]:08x}"
        )
    if not all(sound for _, sound in reports):
        raise ValueError("it is corrupt: its links are not all unitary matrices")
    return links


def _checksum(links: NDArray[Any], numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """SciDAC's two sums: the XOR of the sites' CRCs, each rotated by its number mod 29 or 31."""
    sites = links.reshape(numbers.size, -1).view(np.uint8)
    crcs = np.fromiter((zlib.crc32(site.data) for site in sites), np.uint64, numbers.size)
    shifted = crcs << (numbers % [[29], [31]]).astype(np.uint64)
    sums: NDArray[np.uint64] = np.bitwise_xor.reduce((shifted | shifted >> 32) & 0xFFFFFFFF, axis=1)
    return sums


def _is_unitary(links: NDArray[Any]) -> bool:
    with np.errstate(all="ignore"):
        deviation = links @ links.conj().mT - np.eye(links.shape[-2])
        return bool(np.abs(deviation).max() < _UNITARITY_TOLERANCE)
