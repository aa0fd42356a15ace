"""Writes NERSC and MILC files for tests, from the formats' descriptions."""

import struct

import numpy as np


def nersc_bytes(links, bits=64, order="BIG", newline="\n", **entries):
    """Of a (t, z, y, x, μ, row, column) array. An entry of None is left out."""
    code = ">" if order == "BIG" else "<"
    stored = np.ascontiguousarray(links, f"{code}c{bits // 4}").tobytes()
    words = struct.unpack(f"{code}{len(stored) // 4}I", stored)
    header = {f"DIMENSION_{k + 1}": n for k, n in enumerate(links.shape[3::-1])} | {
        "DATATYPE": "4D_SU3_GAUGE" + "_3x3" * (links.shape[-2] == 3),
        "CHECKSUM": f"{sum(words) % 2**32:x}",
        "FLOATING_POINT": f"IEEE{bits}{order}",
    }
    lines = [f"{key} = {value}" for key, value in (header | entries).items() if value is not None]
    return newline.join(["BEGIN_HEADER", *lines[::-1], "END_HEADER", ""]).encode() + stored


def milc_bytes(links, code="<", order=0):
    stored, sums = np.ascontiguousarray(links, f"{code}c8").tobytes(), {29: 0, 31: 0}
    for k, word in enumerate(struct.unpack(f"{code}{len(stored) // 4}I", stored)):
        for period in sums:
            sums[period] ^= word * 2 ** (k % period) % 2**32 | word >> 32 - k % period
    fields = 20103, *links.shape[3::-1], b"a date", order, *sums.values()
    return struct.pack(f"{code}5i64si2I", *fields) + stored
