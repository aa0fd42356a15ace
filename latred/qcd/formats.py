"""Reading a gauge file in whichever format its content shows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

import latred
from latred import Array, LatticeField, SpinorField
from latred.fusions.decorators import kernel
from latred.qcd import gauge_file, ildg, links, milc, nersc
from latred.qcd.gauge import plaquette
from latred.qcd.gauge_file import Layout, Mean, Path

_MEANS_TOLERANCE = 1e-5  # since writers may have summed in single precision


def layout(file: BinaryIO) -> Layout:
    start = file.read(64)
    file.seek(0)
    if start[:4] in milc.BYTE_ORDERS:
        return milc.layout(file)
    return nersc.layout(file) if nersc.BEGINNING.match(start) else ildg.layout(file)


def read_gauge(
    path: Path, device: str | None = None, comm: Any = None, grid: Iterable[int] | None = None
) -> SpinorField:
    """Read an ILDG, SciDAC, NERSC or MILC file, and widen its links to double.

    The file's checksum is verified, and so is the plaquette if it states one. If it has no
    checksum, the links must be unitary instead.

    Parameters
    ----------
    path : path-like
        The file, whose format is told from its contents.
    device : str, optional
        One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.
    comm : mpi4py communicator, optional
        Each of its ranks reads its own part.
    grid : tuple of int, optional
        The number of ranks along each axis, x first. By default all are along t.

    Returns
    -------
    SpinorField
        Its site is (μ, row, column), and its `.lattice` has the file's extents.

    Raises
    ------
    ValueError
        On every rank, if the file is cut off or altered.

    Examples
    --------
    >>> qcd.write_gauge("weak.nersc", qcd.weak_field(Lattice((4, 4, 4, 8))), format="nersc")
    >>> qcd.read_gauge("weak.nersc").lattice.dims
    (4, 4, 4, 8)
    """
    gauge, described = links.read("read_gauge", path, layout, device, comm, grid)
    if described.plaquette or described.link_trace:
        found = plaquette(gauge), mean_trace(gauge)
        with gauge_file.blaming(path):
            _verify_means(described, *found)
    return gauge


def _verify_means(stated: Layout, mean_plaquette: float, trace: float) -> None:
    """NERSC's checksum is the same for any order of the links, and so for any extents."""
    are_swapped = _fits(mean_plaquette, stated.link_trace) and _fits(trace, stated.plaquette)
    if are_swapped:  # as Qlat has written them
        return
    if stated.plaquette and not _fits(mean_plaquette, stated.plaquette):
        raise ValueError(
            f"on the extents {stated.dims}, its links have the PLAQUETTE {mean_plaquette:.10f}, "
            f"but it states {stated.plaquette.value}, so the extents or the links are wrong"
        )
    is_confirmed = stated.checksum and stated.plaquette
    if stated.link_trace and not is_confirmed and not _fits(trace, stated.link_trace):
        raise ValueError(
            f"it is corrupt: its links have the LINK_TRACE {trace:.10f}, but it states "
            f"{stated.link_trace.value}"
        )


def _fits(found: float, stated: Mean | None) -> bool:
    """Some codes do not divide a trace by the three colours."""
    return stated is not None and any(
        abs(factor * found - stated.value) <= factor * _MEANS_TOLERANCE + stated.rounding
        for factor in (1, 3)
    )


def mean_trace(gauge: LatticeField) -> float:
    return float(link_traces(gauge)) / (12 * gauge.lattice.volume)


@kernel
def link_traces(gauge: Array) -> Any:
    return latred.sum(np.einsum("mii", gauge.real).sum())
