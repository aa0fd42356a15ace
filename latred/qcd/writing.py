"""Writing a gauge file. Rank 0 gets the links a slab at a time, in the file's order."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred import LatticeField, default_arithmetic
from latred.files.draft import Draft
from latred.files.paths import check_path
from latred.files.slabs import Box, shares_of
from latred.files.streams import Stream
from latred.qcd import gauge_file, ildg, nersc
from latred.qcd.formats import mean_trace
from latred.qcd.gauge import check_gauge, plaquette
from latred.qcd.gauge_file import Checksum, Frame, Path
from latred.ranks.channel import agreed
from latred.storage.foreign import communicator_of
from latred.storage.owners import in_step

_DTYPES = {"double": ">c16", "single": ">c8"}


@default_arithmetic()
def write_gauge(
    path: Path, gauge: LatticeField, format: str = "ildg", precision: str = "double"
) -> None:
    """Write a gauge file, with three rows of each link and a checksum.

    Over ranks, all of them call it.

    Parameters
    ----------
    path : path-like
        An earlier file is replaced only once the new one is whole.
    gauge : LatticeField
        Its site is (μ, row, column).
    format : {"ildg", "nersc"}, optional
        The file's format.
    precision : {"double", "single"}, optional
        That of the numbers in the file.

    Examples
    --------
    >>> U = qcd.weak_field(Lattice((4, 4, 4, 4)))
    >>> qcd.write_gauge("weak.lime", U)
    >>> qcd.plaquette(qcd.read_gauge("weak.lime")) == qcd.plaquette(U)
    True
    """
    name, comm = "write_gauge", communicator_of(gauge)
    file_name = check_path(name, comm, path)
    if len(set(agreed(name, comm, lambda: _checked(gauge, format, precision)))) > 1:
        raise ValueError(f"{name}: the ranks differ in format or precision. Pass the same on all.")
    gauge = gauge.to("single") if gauge._storage.is_fixed else gauge
    dims, dtype = gauge.lattice.dims, np.dtype(_DTYPES[precision])
    if format == "ildg":
        checksum, frame = ildg.CHECKSUM, ildg.frame(file_name, dims, dtype)
    else:
        means = plaquette(gauge), mean_trace(gauge)
        checksum, frame = nersc.CHECKSUM, nersc.frame(dims, dtype, *means)

    writers: list[_LinkWriter] = []
    with ExitStack() as stack:

        def open_file() -> None:
            stack.enter_context(in_step([gauge._storage]))
            if not (comm and comm.Get_rank()):
                stack.callback((draft := Draft(file_name, name)).discard)
                writers.append(_LinkWriter(draft, dtype, checksum, frame))

        agreed(name, comm, open_file)
        (share,), writer = shares_of("links", gauge._storage), next(iter(writers), None)
        Stream(name, share, comm).write(writer)
        agreed(name, comm, lambda: writer.draft.commit() if writer else None)


def _checked(gauge: Any, format: str, precision: str) -> tuple[str, ...]:
    check_gauge("write_gauge", gauge)
    if format not in ("ildg", "nersc"):
        raise ValueError(f'write_gauge: format is {format!r}. Use "ildg" or "nersc".')
    if precision not in list(_DTYPES):
        raise ValueError(f'write_gauge: precision is {precision!r}. Use "double" or "single".')
    if gauge.comm is None and gauge.lattice.local_dims != gauge.lattice.dims:
        raise ValueError("write_gauge: gauge is one rank's share. Pass the whole, on all ranks.")
    return format, precision, gauge.precision


class _LinkWriter:
    """The text around the links has the same length for any checksum, and so is written last."""

    def __init__(
        self, draft: Draft, dtype: np.dtype[Any], checksum: Checksum, frame: Frame
    ) -> None:
        self.draft, self._dtype, self._checksum, self._frame = draft, dtype, checksum, frame
        self._sites, self._sums = 0, np.array(checksum.stated, np.uint64)

    def begin(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.draft.seek(len(self._frame(self._checksum.stated)[0]))

    def write(self, box: Box, values: NDArray[Any]) -> None:
        with np.errstate(all="ignore"):
            links = values.astype(self._dtype)
        if not gauge_file.are_plausible(links):
            raise ValueError(
                "write_gauge: a site's links are NaN, or their largest number is not between 1e-6 "
                "and 1e6, so the file would count as corrupt. latred.save takes any field."
            )
        sites = self._sites + np.arange(math.prod(map(len, box)))
        self._sums = self._checksum.merge(self._sums, self._checksum.of(links, sites))
        self._sites += sites.size
        self.draft.write(links.view(np.uint8))
        self.draft.check()

    def end(self) -> None:
        before, after = self._frame(tuple((self._sums & 0xFFFFFFFF).tolist()))
        self.draft.write(after)
        self.draft.seek(0)
        self.draft.write(before)
