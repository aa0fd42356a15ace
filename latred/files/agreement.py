"""A file holds one copy of what is not spread over the ranks, so they must all have the same."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.files.slabs import Share, shape_of, slabs
from latred.ranks.channel import agreed

_X87_MANTISSA, _X87_BYTES = 63, 10  # of a long double, whose other bytes are left to chance


class Summary(NamedTuple):
    """What the ranks compare of one thing. Only one that is not spread has a digest."""

    traits: dict[str, Any]
    digest: bytes | None = None


def digest_of(shares: Iterable[Share]) -> bytes:
    digest = hashlib.sha256()
    for share in shares:
        digest.update(repr((shape_of(share.box), share.row, str(share.dtype))).encode())
        for slab in slabs(shape_of(share.box), share.dtype.itemsize * math.prod(share.row)):
            for data in _without_padding(share.get(slab)):
                digest.update(data.tobytes())
    return digest.digest()


def _without_padding(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if values.dtype.names:
        for name in values.dtype.names:
            yield from _without_padding(values[name])
    elif values.dtype.kind in "fc" and np.finfo(values.dtype).nmant == _X87_MANTISSA:
        yield values.flatten().view(np.uint8).reshape(-1, values.real.itemsize)[:, :_X87_BYTES]
    else:
        yield values


def check_agreement(comm: Any, ours: dict[str, Summary], left_out: set[str]) -> None:
    """Raise on all ranks unless each has rank 0's things, but for those that it has left out."""
    first = agreed("save", comm, lambda: None if comm.Get_rank() else ours)[0] or {}

    def is_left_out(path: str) -> bool:
        """Whether this rank has None in its place, or a dict without its name."""
        holder = path
        while holder not in left_out and holder not in ours and holder != "/":
            holder = holder.rpartition("/")[0] or "/"
        is_in_dict = holder != path and holder in ours and ours[holder].traits["kind"] == "dict"
        return holder in left_out or is_in_dict

    def compare() -> None:
        for path in first | ours:
            theirs, own = first.get(path), ours.get(path)
            if theirs == own or (theirs and "rows" not in theirs.traits and is_left_out(path)):
                continue
            if not (theirs and own and theirs.traits == own.traits and own.digest):
                raise ValueError(
                    f"save: the ranks' things differ in names, kinds or sizes, at {path}. Pass the "
                    "same ones, or give each rank a file of its own for what is its own."
                )
            raise ValueError(
                f"save: {path} differs between the ranks, and the file would hold only rank 0's. "
                "Save comm.allgather of it, or a field from as_field(..., comm=comm)."
            )

    agreed("save", comm, compare)
