"""Gauge fields. One is a SpinorField whose site is (μ, row, column), with μ = x, y, z, t."""

from __future__ import annotations

from pathlib import Path

from numpy.typing import ArrayLike

import latred
from latred import Lattice, LatticeField, SiteKernel, SpinorField
from latred.storage.foreign import host_values

SITE_SHAPE = (4, 3, 3)

_SOURCE = Path(__file__).with_name("gauge.h")
_plaquette = SiteKernel(_SOURCE, "plaquette", out="write", gauge="stencil")
_complete_links = SiteKernel(_SOURCE, "complete_links", gauge="update")
_unitarise = SiteKernel(_SOURCE, "unitarise", gauge="update", strength="real")


def gauge_field(lattice: Lattice, links: ArrayLike, device: str | None = None) -> SpinorField:
    """Copy this rank's links from a (t, z, y, x, μ, row, column) array, widened to double.

    If there are only two rows, the third is the one that puts each link in SU(3).
    """
    _check_lattice("gauge_field", lattice)
    matrices, sites = host_values(links, "gauge_field: links"), lattice.local_dims[::-1]
    two_rows = matrices.shape == (*sites, 4, 2, 3)
    if not two_rows and matrices.shape != sites + SITE_SHAPE:
        raise ValueError(
            f"gauge_field: links has shape {matrices.shape}. Pass (t, z, y, x, μ, row, column), "
            f"which here is {sites + SITE_SHAPE}."
        )
    if two_rows:
        matrices = matrices[..., [0, 1, 1], :]
    gauge = SpinorField.from_numpy(lattice, matrices, device=device, site_shape=SITE_SHAPE)
    if two_rows:
        _complete_links(gauge)
    return gauge


def weak_field(
    lattice: Lattice, seed: int = 0, device: str | None = None, strength: float = 0.1
) -> SpinorField:
    """Return random SU(3) links near the identity, with the same bits on any device and grid.

    `strength` is the size of the Gaussian noise that is added to each element of the identity.
    """
    _check_lattice("weak_field", lattice)
    noise = SpinorField.random(lattice, seed, device=device, spin=4, color=9)
    _unitarise(noise, strength)
    return _as_matrices(noise)


@latred.default_arithmetic()
def plaquette(gauge: SpinorField) -> float:
    """Return Re tr U_p / 3, averaged over all sites and the six planes."""
    check_gauge("plaquette", gauge)
    traces = SpinorField.zeros(gauge.lattice, device=gauge.device, spin=1, color=1)
    _plaquette(traces, gauge)
    return float(latred.reduce(traces).real) / (18 * gauge.lattice.volume)


def check_gauge(name: str, gauge: object) -> None:
    way_out = "Make one with read_ildg, weak_field or gauge_field."
    if not isinstance(gauge, LatticeField) or gauge.dtype.kind != "c":
        raise TypeError(f"{name}: gauge is a {type(gauge).__name__}, not a gauge field. {way_out}")
    if (gauge.site_shape, gauge.subset, gauge.ls) != (SITE_SHAPE, "full", None):
        raise ValueError(f"{name}: gauge is {gauge}, not a gauge field. {way_out}")
    _check_lattice(name, gauge.lattice)


def _check_lattice(name: str, lattice: object) -> None:
    if isinstance(lattice, Lattice) and len(lattice.dims) != 4:
        raise ValueError(f"{name}: the lattice is {lattice}, but latred.qcd needs four extents.")


def _as_matrices(flat: SpinorField) -> SpinorField:
    return SpinorField(flat.lattice, flat.data.reshape(flat.shape[:-2] + SITE_SHAPE))
