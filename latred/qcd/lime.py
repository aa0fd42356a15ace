"""LIME, the container of ILDG files: records, each a 144-byte header and a padded payload."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from latred.qcd import milc
from latred.qcd.gauge_file import NotUnderstood, ends_at

_HEADER = struct.Struct(">IHHQ128s")  # magic number, version, flags, payload length, type
_MAGIC = 0x456789AB
_BEGINS_MESSAGE, _ENDS_MESSAGE = 0x8000, 0x4000
_OTHER_FORMATS = {
    b"BEGIN_HEADER": "the NERSC format",
    b"\x89HDF": "the HDF5 format",
    b"\x1f\x8b": "the gzip format",
    b"BZh": "the bzip2 format",
    b"\xfd7zXZ": "the xz format",
    b"version https://git-lfs": "the format of a Git LFS pointer",
    b"20103": "MILC's text format",
    **dict.fromkeys([b"qbd4", b"4dbq"], "the FNAL format"),
    **dict.fromkeys(milc.BYTE_ORDERS, "the MILC format"),
    **milc.OTHER_VERSIONS,
}


class Record(NamedTuple):
    type: str
    start: int  # of the payload
    length: int
    ends_message: bool


def records(file: BinaryIO) -> Iterator[Record]:
    """Yield a file's records. Each payload is known to lie within the file."""
    size, position = file.seek(0, os.SEEK_END), 0
    file.seek(0)
    if file.read(4) != _MAGIC.to_bytes(4):
        file.seek(0)
        start = file.read(64).lstrip()
        for signature, name in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise NotUnderstood(f"it is in {name}")
        if not start.strip(b"\0"):
            raise ValueError("it begins with zeros or blanks" if size else "it is empty")
        raise NotUnderstood(f"it is not a LIME file, and begins with {start[:16]!r}")
    while not ends_at(file, position):
        file.seek(position)
        head = file.read(_HEADER.size)
        if len(head) < _HEADER.size:
            raise ValueError(f"it is cut off in the record header at byte {position}")
        magic, version, flags, length, name = _HEADER.unpack(head)
        if (magic, version) != (_MAGIC, 1):
            raise ValueError(f"the record header at byte {position} is corrupt")
        kind = name.partition(b"\0")[0].decode("latin-1").strip()
        found = Record(kind, position + _HEADER.size, length, bool(flags & _ENDS_MESSAGE))
        if found.start + length > size:
            raise ValueError(
                f"it is cut off: its {kind!a} record should have {length} bytes, but only "
                f"{size - found.start} follow"
            )
        yield found
        position = found.start + length + -length % 8


def header(kind: str, length: int, begins: bool = False, ends: bool = False) -> bytes:
    """That of a record, which may begin or end a message."""
    flags = _BEGINS_MESSAGE * begins | _ENDS_MESSAGE * ends
    return _HEADER.pack(_MAGIC, 1, flags, length, kind.encode())


def record(kind: str, text: bytes, begins: bool = False, ends: bool = False) -> bytes:
    """A whole one. Its text ends in a zero, as readers in C expect."""
    length = len(text) + 1
    return header(kind, length, begins, ends) + text.ljust(length + -length % 8, b"\0")
