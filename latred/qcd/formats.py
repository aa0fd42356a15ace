"""Reading a gauge file in whichever format its content shows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

import latred
from latred import Array, SpinorField
from latred.fusions.decorators import kernel
from latred.qcd import gauge_file, ildg, milc, nersc
from latred.qcd.gauge import plaquette
from latred.qcd.gauge_file import Layout, Path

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

    With `comm`, each rank reads its part. The file's checksum is verified, and so are the plaquette
    and the link trace if it states them. If it has no checksum, the links must be unitary instead.
    A cut-off or altered file raises ValueError, on every rank.
    """
    gauge, described = gauge_file.read("read_gauge", path, layout, device, comm, grid)
    # NERSC's checksum is the same for any order of the links, and so for swapped extents.
    for name, stated, rounding in described.means:
        found = plaquette(gauge) if name == "PLAQUETTE" else _mean_trace(gauge)
        with gauge_file.blaming(path):
            if not abs(found - stated) <= _MEANS_TOLERANCE + rounding:
                raise ValueError(
                    f"it is corrupt: its links have the {name} {found:.10f}, but it states {stated}"
                )
    return gauge


def _mean_trace(gauge: SpinorField) -> float:
    return float(link_traces(gauge)) / (12 * gauge.lattice.volume)


@kernel
def link_traces(gauge: Array) -> Any:
    return latred.sum(np.einsum("mii", gauge.real).sum())
