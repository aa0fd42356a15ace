"""MILC's own format: a header of 96 bytes and 32-bit links, all in either byte order."""

from __future__ import annotations

import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from latred.qcd import gauge_file
from latred.qcd.gauge_file import Checksum, Layout, NotUnderstood, Words

BYTE_ORDERS = {struct.pack(f"{order}i", 20103): order for order in "<>"}
OTHER_VERSIONS = {
    struct.pack(f"{order}i", magic): f"the MILC format with the magic number {magic}, not 20103"
    for magic in (59354, 53546, 20104)
    for order in "<>"
}
_HEADER = "4x4i64xi2I"  # the magic number, extents, a date, the order of sites, and two checksums
_HEADER_BYTES, _SITE_WORDS = 96, 72


def layout(file: BinaryIO) -> Layout:
    if len(header := file.read(_HEADER_BYTES)) < _HEADER_BYTES:
        raise ValueError("it is cut off in its header")
    order = BYTE_ORDERS[header[:4]]
    *dims, has_site_list, sum29, sum31 = struct.unpack(order + _HEADER, header)
    if has_site_list:
        raise NotUnderstood("its sites are not in the natural order")
    checksum, dtype = Checksum((sum29, sum31), _checksum), np.dtype(f"{order}c8")
    found = Layout("MILC", tuple(dims), dtype, 3, len(header), checksum)
    if fault := gauge_file.size_fault(file, found):
        raise ValueError(fault)
    return found


def _checksum(links: NDArray[Any], sites: NDArray[Any]) -> Words:
    numbers = _SITE_WORDS * sites[:, None] + np.arange(_SITE_WORDS)
    return gauge_file.rotated_xor(gauge_file.words_of(links), numbers.ravel())
