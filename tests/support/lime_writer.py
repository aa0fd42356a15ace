"""Writes ILDG files for tests, from the format's description."""

import struct
import zlib

import numpy as np


def lime_bytes(records):
    """A LIME file of (type, payload) records."""
    parts = []
    for k, (kind, payload) in enumerate(records):
        flags = 0x8000 * (k == 0) + 0x4000 * (k == len(records) - 1)
        header = struct.pack(">IHHQ128s", 0x456789AB, 1, flags, len(payload), kind.encode())
        parts += [header, payload, bytes(-len(payload) % 8)]
    return b"".join(parts)


def format_record(dims, bits=64, field="su3gauge", extra=""):
    extents = "".join(f"<l{axis}>{n}</l{axis}>" for axis, n in zip("xyzt", dims, strict=True))
    text = (
        '<?xml version="1.0" encoding="UTF-8"?><ildgFormat xmlns="http://www.lqcd.org/ildg">'
        f"<version>1.0</version><field>{field}</field>{extra}<precision>{bits}</precision>"
        f"{extents}</ildgFormat>\0"
    )
    return "ildg-format", text.encode()


def checksum_record(stored):
    sums = {29: 0, 31: 0}
    for n, site in enumerate(stored.reshape(-1, *stored.shape[4:])):
        digits = f"{zlib.crc32(site.tobytes()):032b}"
        for period in sums:
            sums[period] ^= int(digits[n % period :] + digits[: n % period], 2)
    text = f"<scidacChecksum><suma>{sums[29]:x}</suma><sumb>{sums[31]:x}</sumb></scidacChecksum>\0"
    return "scidac-checksum", text.encode()


def ildg_records(links, bits=64):
    """The format, data and checksum records of a (t, z, y, x, μ, row, column) array."""
    stored = np.ascontiguousarray(links, f">c{bits // 4}")
    rows = "<rows>2</rows>" if links.shape[-2] == 2 else ""
    return [
        format_record(links.shape[3::-1], bits, extra=rows),
        ("ildg-binary-data", stored.tobytes()),
        checksum_record(stored),
    ]


def scidac_records(links, datatype="QDP_D3_ColorMatrix", **elements):
    """Those of a SciDAC file in 64 bits, whose sites may have any shape."""
    stored = np.ascontiguousarray(links, ">c16")
    dims = " ".join(map(str, links.shape[3::-1]))
    usual = {"recordtype": 0, "datatype": datatype, "precision": "D", "colors": 3}
    usual |= {"typesize": stored[0, 0, 0, 0, 0].nbytes, "datacount": links.shape[4]}
    text = "".join(f"<{tag}>{value}</{tag}>" for tag, value in (usual | elements).items())
    return [
        ("scidac-private-file-xml", f"<scidacFile><dims>{dims} </dims></scidacFile>\0".encode()),
        ("scidac-private-record-xml", f"<scidacRecord>{text}</scidacRecord>\0".encode()),
        ("scidac-binary-data", stored.tobytes()),
        checksum_record(stored),
    ]
