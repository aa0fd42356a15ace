"""Gauge files in the format of the International Lattice Data Grid, and in SciDAC's own."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from latred import SpinorField
from latred.qcd import gauge_file, lime
from latred.qcd.gauge_file import Checksum, Layout, OtherFormat, Words

_MAX_XML_BYTES = 1 << 20
_SCIDAC_EXTENTS = "scidac-private-file-xml"
_RECORDS = {
    *("ildg-binary-data", "ildg-format", "scidac-checksum"),
    *("scidac-binary-data", _SCIDAC_EXTENTS, "scidac-private-record-xml"),
}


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
    return gauge_file.describe(path, _header)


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
    return gauge_file.read("read_ildg", path, layout, device, comm, grid)[0]


def layout(file: BinaryIO) -> Layout:
    header = _header(file)
    checksum = Checksum(header.checksum, _checksum) if header.checksum else None
    dtype = np.dtype(f">c{header.bits // 4}")
    return Layout("LIME", header.dims, dtype, header.rows, header.start, checksum)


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

    present = {record.type for record in records}
    if "ildg-format" in present and (is_ildg or _SCIDAC_EXTENTS not in present):
        dims, bits, rows = _ildg_layout(nearest)
        others = []
        with suppress(ValueError):  # an ILDG file need not have that record, nor a sound one
            others = nearest(_SCIDAC_EXTENTS).text("dims").split()
        if len(others) == 4 and others != list(map(str, dims)):
            raise ValueError(f"it states the extents {dims}, and also {' '.join(others)[:40]!a}")
    elif _SCIDAC_EXTENTS in present:
        dims, bits, rows = _scidac_layout(nearest)
    else:
        raise OtherFormat(f"it states no extents, as it has no ildg-format or {_SCIDAC_EXTENTS}")
    if bits not in (32, 64) or rows not in (2, 3) or 0 in dims:
        raise ValueError(f"it claims extents {dims}, precision {bits} and {rows} rows to a link")
    checksum = None
    if "scidac-checksum" in present:
        sums = nearest("scidac-checksum", is_before=False)
        checksum = sums.number("suma", base=16), sums.number("sumb", base=16)
    header = IldgHeader(dims, bits, rows, checksum, data.start)
    if (expected := math.prod(dims) * header.site_bytes) != data.length:
        raise ValueError(
            f"{bits}-bit links on extents {dims} take {expected} bytes, but it has {data.length}"
        )
    return header


def _ildg_layout(nearest: Callable[[str], _Xml]) -> tuple[tuple[int, ...], int, int]:
    record = nearest("ildg-format")
    if (kind := record.text("field")) != "su3gauge":
        raise ValueError(f"its field is {kind[:40]!a}, not su3gauge")
    if not any(record.text(f"l{axis}") for axis in "xyzt"):
        raise OtherFormat("it states no extents in its ildg-format record")
    dims = tuple(record.number(f"l{axis}") for axis in "xyzt")
    return dims, record.number("precision"), record.number("rows") if record.text("rows") else 3


def _scidac_layout(nearest: Callable[[str], _Xml]) -> tuple[tuple[int, ...], int, int]:
    lattice, record = nearest(_SCIDAC_EXTENTS), nearest("scidac-private-record-xml")
    if lattice.text("volfmt") not in ("", "0"):
        raise OtherFormat("it is one part of a SciDAC file in several parts")
    kind, bits = record.text("datatype"), {"F": 32, "D": 64}.get(record.text("precision"), 0)
    if not re.search("colou?rmatrix", kind, re.IGNORECASE):
        raise ValueError(f"its field is {kind[:40]!a}, not colour matrices")
    if not lattice.text("dims"):
        raise OtherFormat(f"it states no extents in its {_SCIDAC_EXTENTS} record")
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


def _checksum(links: NDArray[Any], numbers: NDArray[Any]) -> Words:
    """SciDAC's takes each site's CRC."""
    sites = links.reshape(numbers.size, -1).view(np.uint8)
    crcs = np.fromiter((zlib.crc32(site.data) for site in sites), np.uint64, numbers.size)
    return gauge_file.rotated_xor(crcs, numbers)
