"""NERSC's format: lines of KEY = value, and then links with two rows or three."""

from __future__ import annotations

import itertools
import platform
import re
import time
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from latred.qcd import gauge_file
from latred.qcd.gauge_file import MAX_BLANKS, Checksum, Frame, Layout, Mean, NotUnderstood, Words

BEGINNING = re.compile(rb"(\xef\xbb\xbf)?\s*BEGIN_HEADER", re.IGNORECASE)
_END = re.compile(rb"[\r\n][ \t]{0,80}END_HEADER([ \t\r]{0,80}[\r\n])?", re.IGNORECASE)
_MAX_HEADER_BYTES = 1 << 20
_ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_2X3": 2, "4D_SU3_GAUGE_3X3": 3}
_ORDERS = {"BIG": ">", "BE": ">", "LITTLE": "<", "LE": "<", "SMALL": "<", None: "><"}
_FLOATING_POINT = r"IEEE[-_ ]?(32|64)[-_ ]?(?:(BIG|BE|LITTLE|LE|SMALL)(?:[-_ ]?ENDIAN)?)?"
_NUMBER = r"[-+]?(\d{1,9}[.,]?\d{0,99}|[.,]\d{1,99})([ED][-+]?0?\d\d?)?"


class _Header:
    """An entry with no value counts as none."""

    def __init__(self, text: bytes) -> None:
        self._values: dict[str, set[str]] = {}
        for raw in text.upper().splitlines():
            line = raw.decode(errors="replace").partition("#")[0].strip()
            key, _, value = line.partition(next((sign for sign in "=:\t" if sign in line), " "))
            if value := value.strip().strip("\"';"):
                self._values.setdefault("_".join(key.split()), set()).add(value)

    def get(self, key: str, pattern: str) -> re.Match[str] | None:
        if key not in self._values:
            return None
        value, *others = sorted(self._values[key])
        if others:
            raise NotUnderstood(f"its header has {value[:40]!a} and {others[0][:40]!a} for {key}")
        if not (match := re.fullmatch(pattern, value, re.ASCII)):
            raise NotUnderstood(f"its header has {value[:40]!a} for {key}")
        return match

    def extent(self, key: str) -> int:
        if not (match := self.get(key, r"\+?(\d{1,9})(\.0*)?")):
            raise NotUnderstood(f"its header has no {key}")
        return int(match[1])

    # Writers put zero for a checksum or a mean that they have not computed.

    def checksum(self) -> Checksum | None:
        match = self.get("CHECKSUM", "(?:0X)?(?:0*|F{8})([0-9A-F]{1,8})")
        stated = int(match[1], 16) if match else 0
        return CHECKSUM._replace(stated=(stated,)) if stated else None

    def mean(self, key: str) -> Mean | None:
        match = self.get(key, _NUMBER)
        stated = Decimal(match[0].replace("D", "E").replace(",", ".") if match else 0)
        return Mean(float(stated), 10.0 ** int(stated.as_tuple().exponent)) if stated else None


def layout(file: BinaryIO) -> Layout:
    """What the header leaves open is taken from the file's length, and from its first links."""
    text, starts = _split(file)
    header = _Header(text)
    if (kind := header.get("DATATYPE", ".*")) and kind[0] not in _ROWS:
        raise NotUnderstood(f"its DATATYPE is {kind[0][:40]!a}, not an SU(3) gauge field")
    dims = tuple(header.extent(f"DIMENSION_{axis}") for axis in range(1, 5))
    number = header.get("FLOATING_POINT", _FLOATING_POINT)
    checks = header.checksum(), header.mean("PLAQUETTE"), header.mean("LINK_TRACE")
    possible = [
        Layout("NERSC", dims, np.dtype(f"{order}c{bits // 4}"), rows, start, *checks)
        for bits, order, rows, start in itertools.product(
            [int(number[1])] if number else [32, 64],
            _ORDERS[number[2] if number else None],
            [_ROWS[kind[0]]] if kind else [3, 2],
            starts,
        )
    ]
    if not (fitting := [found for found in possible if not gauge_file.size_fault(file, found)]):
        if kind and number:
            raise ValueError(gauge_file.size_fault(file, possible[0]))
        raise ValueError(
            f"its header has no {'FLOATING_POINT' if kind else 'DATATYPE'}, and with any it is cut "
            f"off or too long for the extents {dims}"
        )

    def soundness(found: Layout) -> tuple[bool, bool]:
        links = gauge_file.first_site(file, found)
        return gauge_file.are_unitary(links), gauge_file.are_plausible(links)

    return max(fitting, key=soundness)


def _split(file: BinaryIO) -> tuple[bytes, range]:
    """The header, and the bytes at which the links may start, since blank lines may come first."""
    text = b""
    while not (end := _END.search(text)) or len(text) < end.end() + MAX_BLANKS:
        if not (more := file.read(min(len(text) + 1024, _MAX_HEADER_BYTES - len(text)))):
            break
        text += more
    if not end:
        raise ValueError(f"it is cut off, or has no END_HEADER in {_MAX_HEADER_BYTES} bytes")
    after = text[end.end() :][:MAX_BLANKS]
    return text[: end.start()], range(end.end(), end.end() + len(after) - len(after.lstrip()) + 1)


def _checksum(links: NDArray[Any], sites: NDArray[Any]) -> Words:
    return np.array([gauge_file.words_of(links).sum(dtype=np.uint64)])


CHECKSUM = Checksum((0,), _checksum, np.add)


def frame(dims: tuple[int, ...], dtype: np.dtype[Any], plaquette: float, trace: float) -> Frame:
    date = f"{time.asctime(time.gmtime())} UTC"

    def around(sums: tuple[int, ...]) -> tuple[bytes, bytes]:
        entries = {
            "HDR_VERSION": 1.0,
            "DATATYPE": "4D_SU3_GAUGE_3x3",
            "STORAGE_FORMAT": 1.0,
            **{f"DIMENSION_{axis}": extent for axis, extent in enumerate(dims, 1)},
            "LINK_TRACE": f"{trace:.15f}",
            "PLAQUETTE": f"{plaquette:.15f}",
            **{f"BOUNDARY_{axis}": "PERIODIC" for axis in range(1, 5)},
            "CHECKSUM": f"{sums[0]:08x}",
            "ENSEMBLE_ID": "unnamed",
            "ENSEMBLE_LABEL": "unnamed",
            "SEQUENCE_NUMBER": 0,
            "CREATOR": "latred",
            "CREATOR_HARDWARE": platform.machine(),
            "CREATION_DATE": date,
            "ARCHIVE_DATE": date,
            "FLOATING_POINT": f"IEEE{4 * dtype.itemsize}BIG",
        }
        lines = "".join(f"{key} = {value}\n" for key, value in entries.items())
        return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode(), b""

    return around
