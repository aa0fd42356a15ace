"""NERSC's format: lines of KEY = value, and then links with two rows or three."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from latred.qcd import gauge_file
from latred.qcd.gauge_file import Checksum, Layout, OtherFormat, Words

BEGINNING = re.compile(rb"(\xef\xbb\xbf)?\s*BEGIN_HEADER")
_END = re.compile(rb"END_HEADER[ \t\r]{0,80}\n")
_MAX_HEADER_BYTES = 1 << 20
_ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3X3": 3}


def layout(file: BinaryIO) -> Layout:
    if not (end := _END.search(text := file.read(_MAX_HEADER_BYTES))):
        raise ValueError(f"it is cut off, or has no END_HEADER in {_MAX_HEADER_BYTES} bytes")
    lines = (line.decode("latin-1").partition("=") for line in text[: end.start()].splitlines())
    header = {key.strip().upper(): value.strip().upper() for key, _, value in lines}

    def entry(key: str, pattern: str) -> re.Match[str]:
        if key not in header:
            raise ValueError(f"its header has no {key}")
        if not (match := re.fullmatch(pattern, header[key], re.ASCII)):
            raise ValueError(f"its header has {header[key][:40]!a} for {key}")
        return match

    if (kind := entry("DATATYPE", ".*")[0]) not in _ROWS:
        raise OtherFormat(f"its field is {kind[:40]!a}, not an SU(3) gauge field")
    dims = tuple(int(entry(f"DIMENSION_{axis}", r"\d{1,9}")[0]) for axis in range(1, 5))
    header.setdefault("FLOATING_POINT", "IEEE32BIG")  # as in the first files of this format
    bits, order = entry("FLOATING_POINT", "IEEE(32|64)(BIG|LITTLE|)").groups()
    dtype, checksum = np.dtype(f"{'<' if order == 'LITTLE' else '>'}c{int(bits) // 4}"), None
    if "CHECKSUM" in header:
        stated = int(entry("CHECKSUM", "(0X)?[0-9A-F]{1,8}")[0], 16)
        checksum = Checksum((stated,), _checksum, np.add)
    means = []
    for key in (key for key in ("PLAQUETTE", "LINK_TRACE") if key in header):
        mean = Decimal(entry(key, r"[-+]?(\d{1,9}\.?\d{0,99}|\.\d{1,99})(E[-+]?0?\d\d?)?")[0])
        means.append((key, float(mean), 10.0 ** int(mean.as_tuple().exponent)))
    found = Layout("NERSC", dims, dtype, _ROWS[kind], end.end(), checksum, tuple(means))
    return gauge_file.check_size(file, found)


def _checksum(links: NDArray[Any], sites: NDArray[Any]) -> Words:
    return np.array([gauge_file.words_of(links).sum(dtype=np.uint64)])
