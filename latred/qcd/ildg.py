"""Gauge files in the format of the International Lattice Data Grid, and in SciDAC's own."""

from __future__ import annotations

import math
import os
import re
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from latred import SpinorField
from latred.qcd import gauge_file, lime, links
from latred.qcd.gauge_file import Checksum, Frame, Layout, NotUnderstood, Words

_MAX_XML_BYTES, _MAX_FIELDS = 1 << 20, 16
_SCIDAC_EXTENTS, _SCIDAC_TYPE = "scidac-private-file-xml", "scidac-private-record-xml"
_EXTENTS = {_SCIDAC_EXTENTS: "dims", "grid-format": "dimension"}  # the records, and their elements
_NAMESPACE = "http://www.lqcd.org/ildg"
_NAMES_OF_LINKS = re.compile("colou?r_?matrix|gauge", re.IGNORECASE)


@dataclass(frozen=True)
class IldgHeader:
    """What a gauge file says of its links.

    Attributes
    ----------
    dims : tuple of int
        The lattice's extents, x first.
    bits : int
        32 or 64, for each real number.
    rows : int
        The stored rows of each link.
    checksum : tuple of int, or None
        SciDAC's two words.
    start : int
        Where the links start in the file, in bytes.

    Examples
    --------
    >>> qcd.write_gauge("weak.lime", qcd.weak_field(Lattice((4, 4, 4, 4))), precision="single")
    >>> qcd.read_ildg_header("weak.lime").bits
    32
    """

    dims: tuple[int, ...]  # x, y, z, t
    bits: int  # of a real number: 32 or 64
    rows: int  # stored for each link; with 2, the third follows from unitarity
    checksum: tuple[int, int] | None  # SciDAC's suma and sumb
    start: int = field(repr=False)  # the first byte of the links

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * 3 * 2 * self.bits // 8


def read_ildg_header(path: str | os.PathLike[str]) -> IldgHeader:
    """Describe a gauge file, without reading or verifying its links.

    Parameters
    ----------
    path : path-like
        An ILDG or SciDAC file.

    Examples
    --------
    >>> qcd.write_gauge("weak.lime", qcd.weak_field(Lattice((4, 4, 4, 8))))
    >>> qcd.read_ildg_header("weak.lime").dims
    (4, 4, 4, 8)
    """
    return gauge_file.describe(path, _header)


def read_ildg(
    path: str | os.PathLike[str],
    device: str | None = None,
    comm: Any = None,
    grid: Iterable[int] | None = None,
) -> SpinorField:
    """Read an ILDG or SciDAC file as `read_gauge` does, and refuse any other.

    Parameters
    ----------
    path, device, comm, grid
        As for `read_gauge`.

    Examples
    --------
    >>> qcd.write_gauge("weak.lime", qcd.weak_field(Lattice((4, 4, 4, 4))))
    >>> qcd.read_ildg("weak.lime").site_shape
    (4, 3, 3)
    """
    return links.read("read_ildg", path, layout, device, comm, grid)[0]


def layout(file: BinaryIO) -> Layout:
    return _layout(_header(file))


def _layout(header: IldgHeader) -> Layout:
    checksum = CHECKSUM._replace(stated=header.checksum) if header.checksum else None
    dtype = np.dtype(f">c{header.bits // 4}")
    return Layout("LIME", header.dims, dtype, header.rows, header.start, checksum)


def _header(file: BinaryIO) -> IldgHeader:
    records = list(lime.records(file))
    ildg, scidac = (
        [_Field(file, records, record) for record in records if record.type == kind]
        for kind in ("ildg-binary-data", "scidac-binary-data")
    )
    if not (fields := ildg or scidac):
        raise ValueError("it has no ildg-binary-data or scidac-binary-data record")
    if len(fields) > _MAX_FIELDS:
        raise NotUnderstood(f"it has {len(fields)} {fields[0].data.type} records")
    headers, faults = [], []
    for candidate in fields:
        try:
            headers.append(candidate.header())
        except NotUnderstood as fault:  # other data may lie beside the links
            faults.append(fault)
    if not headers:
        raise faults[0]
    if len(headers) > 1:
        raise NotUnderstood(
            f"it has {len(headers)} {fields[0].data.type} records of links, not one"
        )
    return headers[0]


class _Field:
    """A record of data, with those that describe it."""

    def __init__(self, file: BinaryIO, records: list[lime.Record], data: lime.Record) -> None:
        self._file, self._records, self.data = file, records, data

    def header(self) -> IldgHeader:
        is_ildg = self._has("ildg-format") and (
            self.data.type == "ildg-binary-data" or not self._has(_SCIDAC_EXTENTS)
        )
        header = self._as_ildg() if is_ildg else self._as_scidac()
        if (expected := math.prod(header.dims) * header.site_bytes) != self.data.length:
            raise ValueError(
                f"{header.bits}-bit links on extents {header.dims} take {expected} bytes, but it "
                f"has {self.data.length}"
            )
        return header

    def _as_ildg(self) -> IldgHeader:
        record = self._nearest("ildg-format")
        if (kind := record.text("field")).lower() != "su3gauge":
            raise NotUnderstood(f"its field is {kind[:40]!a}, not su3gauge")
        if not any(record.text(f"l{axis}") for axis in "xyzt"):
            raise NotUnderstood("it states no extents in its ildg-format record")
        dims = tuple(record.number(f"l{axis}") for axis in "xyzt")
        others = dims
        with suppress(ValueError):  # an ILDG file need not have such a record, nor a sound one
            others = self._scidac_extents()
        if others != dims:
            stated = " ".join(map(str, others))
            raise ValueError(f"it states the extents {dims}, and also '{stated}'")
        rows = record.number("rows") if record.text("rows") else 3
        return self._described(dims, record.number("precision"), rows)

    def _as_scidac(self) -> IldgHeader:
        dims, record = self._scidac_extents(), self._nearest(_SCIDAC_TYPE)
        kind, precision = record.text("datatype"), record.text("precision")
        other = NotUnderstood(f"its field is {kind[:40]!a}, not four 3×3 matrices on each site")
        is_global = {record.text("recordtype"), record.text("globaldata")} - {"", "0"}
        if is_global or record.text("colors") not in ("", "0", "3"):
            raise other
        if not (bits := {"F": 32, "D": 64}.get(precision.upper())):
            raise NotUnderstood(f"its field {kind[:40]!a} has the precision {precision[:40]!a}")
        header = self._described(dims, bits, 3)
        if math.prod(dims) * header.site_bytes != self.data.length:
            is_links = record.number("typesize") * record.number("datacount") == header.site_bytes
        else:  # each code has its own name for the type, so an unknown one is judged by its numbers
            first = gauge_file.first_site(self._file, _layout(header))
            is_links = bool(_NAMES_OF_LINKS.search(kind)) or gauge_file.are_unitary(first)
        if not is_links:
            raise other
        return header

    def _scidac_extents(self) -> tuple[int, ...]:
        if not (kind := next(filter(self._has, _EXTENTS), None)):
            raise NotUnderstood(
                f"it states no extents, as it has no ildg-format or {_SCIDAC_EXTENTS}"
            )
        record = self._nearest(kind)
        if record.text("volfmt") not in ("", "0"):
            raise NotUnderstood("it is one part of a SciDAC file in several parts")
        if not (dims := record.text(_EXTENTS[kind])):
            raise NotUnderstood(f"it states no extents in its {kind} record")
        if not re.fullmatch(r"(\d{1,9}\s+){3}\d{1,9}", dims, re.ASCII):
            raise NotUnderstood(f"it claims the extents {dims[:40]!a}, which are not four numbers")
        return tuple(map(int, dims.split()))

    def _described(self, dims: tuple[int, ...], bits: int, rows: int) -> IldgHeader:
        if 0 in dims:
            raise ValueError(f"it claims the extents {dims}")
        if bits not in (32, 64) or rows not in (2, 3):
            raise NotUnderstood(f"it claims precision {bits} and {rows} rows to a link")
        checksum = None
        if self._has("scidac-checksum"):
            sums = self._nearest("scidac-checksum", is_before=False)
            checksum = sums.number("suma", base=16), sums.number("sumb", base=16)
        elif self._has(_SCIDAC_TYPE) and not self._records[-1].ends_message:
            # SciDAC's writers end the message with it. Others may leave both out.
            raise ValueError("it is cut off before its scidac-checksum record")
        return IldgHeader(dims, bits, rows, checksum, self.data.start)

    def _has(self, kind: str) -> bool:
        return any(record.type == kind for record in self._records)

    def _nearest(self, kind: str, is_before: bool = True) -> _Xml:
        """Other data in the file has records of its own. Ours are the nearest, on their side."""
        if not (found := [record for record in self._records if record.type == kind]):
            raise NotUnderstood(f"it has no {kind} record")
        start = self.data.start
        apart = (((r.start < start) != is_before, abs(r.start - start), r) for r in found)
        return _Xml(self._file, min(apart)[-1])


class _Xml:
    """The elements of an XML record, in whatever namespace."""

    def __init__(self, file: BinaryIO, record: lime.Record) -> None:
        self._name = f"its {record.type} record"
        if record.length > _MAX_XML_BYTES:
            raise ValueError(f"{self._name} is longer than the limit of {_MAX_XML_BYTES} bytes")
        file.seek(record.start)
        text = file.read(record.length).lstrip(b"\0 \t\r\n").partition(b"\0")[0]  # a C string
        try:
            self._root = ElementTree.fromstring(text)
        except (ElementTree.ParseError, LookupError, ValueError) as fault:
            raise ValueError(f"{self._name} is not XML ({fault})") from None

    def text(self, tag: str) -> str:
        element = self._root.find(f".//{{*}}{tag}")
        return "" if element is None else " ".join(element.itertext()).strip()

    def number(self, tag: str, base: int = 10) -> int:
        text = self.text(tag)
        if not re.fullmatch("[0-9]{1,18}" if base == 10 else "(0[xX])?[0-9a-fA-F]{1,16}", text):
            raise NotUnderstood(f"{self._name} has {text[:40]!a} for the number <{tag}>")
        return int(text, base)


def _checksum(stored: NDArray[Any], numbers: NDArray[Any]) -> Words:
    """SciDAC's takes each site's CRC."""
    sites = stored.reshape(numbers.size, -1).view(np.uint8)
    crcs = np.fromiter((zlib.crc32(site.data) for site in sites), np.uint64, numbers.size)
    return gauge_file.rotated_xor(crcs, numbers)


CHECKSUM = Checksum((0, 0), _checksum)


def frame(path: str, dims: tuple[int, ...], dtype: np.dtype[Any]) -> Frame:
    """The records of both SciDAC and ILDG, in the order in which QIO reads them."""
    letter, link_bytes = "FD"[dtype.itemsize == 16], 9 * dtype.itemsize
    extents = {f"l{axis}": extent for axis, extent in zip("xyzt", dims, strict=True)}
    of_file = _xml("scidacFile", version=1.1, spacetime=4, dims=" ".join(map(str, dims)), volfmt=0)
    of_record = _xml(
        "scidacRecord",
        version=1.1,
        date=f"{time.asctime(time.gmtime())} UTC",
        recordtype=0,
        datatype=f"QDP_{letter}3_ColorMatrix",
        precision=letter,
        colors=3,
        spins=1,
        typesize=link_bytes,
        datacount=4,
    )
    of_links = _xml(
        "ildgFormat",
        _NAMESPACE,
        version=1.0,
        field="su3gauge",
        precision=4 * dtype.itemsize,
        **extents,
    )
    before = [
        lime.record(_SCIDAC_EXTENTS, of_file, begins=True),
        lime.record("scidac-file-xml", _xml("gauge", creator="latred"), ends=True),
        lime.record(_SCIDAC_TYPE, of_record, begins=True),
        lime.record("scidac-record-xml", _xml("links", creator="latred")),
        lime.record("ildg-format", of_links),
        lime.record(
            "ildg-data-lfn", f"lfn://{quote(os.fsencode(os.path.basename(path)))}".encode()
        ),
        lime.header("ildg-binary-data", 4 * link_bytes * math.prod(dims)),
    ]

    def around(sums: tuple[int, ...]) -> tuple[bytes, bytes]:
        text = _xml("scidacChecksum", version=1.0, suma=f"{sums[0]:x}", sumb=f"{sums[1]:x}")
        return b"".join(before), lime.record("scidac-checksum", text, ends=True)

    return around


def _xml(tag: str, namespace: str = "", /, **entries: object) -> bytes:
    root = ElementTree.Element(tag, {"xmlns": namespace} if namespace else {})
    for name, value in entries.items():
        ElementTree.SubElement(root, name).text = str(value)
    text: bytes = ElementTree.tostring(root)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + text
