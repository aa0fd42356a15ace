"""Gauge fields. One is a SpinorField whose site is (μ, row, column), with μ = x, y, z, t."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import latred
from latred import Array, Lattice, LatticeField, Real, SpinorField, fma, shift
from latred.compiler.trace.symbols import Symbol
from latred.fusions.decorators import kernel
from latred.seeds import Seed
from latred.storage.foreign import host_values

SITE_SHAPE = (4, 3, 3)


def gauge_field(lattice: Lattice, links: ArrayLike, device: str | None = None) -> SpinorField:
    """Copy this rank's links from an array, widened to double.

    Parameters
    ----------
    lattice : Lattice
        It has four axes.
    links : array_like
        Its axes are (t, z, y, x, μ, row, column). If there are only two rows, the third is the one
        that puts each link in SU(3).
    device : str, optional
        One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.

    Examples
    --------
    >>> unit = np.broadcast_to(np.eye(3), (4, 4, 4, 4, 4, 3, 3))
    >>> qcd.plaquette(qcd.gauge_field(Lattice((4, 4, 4, 4)), unit))
    1.0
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
        complete_links(gauge)
    return gauge


def weak_field(
    lattice: Lattice, seed: Seed = 0, device: str | None = None, strength: float = 0.1
) -> SpinorField:
    """Return random SU(3) links near the identity, with the same bits on any device and grid.

    Parameters
    ----------
    lattice : Lattice
        It has four axes.
    seed : int or tuple of int, optional
        Equal seeds give equal links.
    device : str, optional
        One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.
    strength : float, optional
        The size of the Gaussian noise that is added to each element of the identity.

    Examples
    --------
    >>> 0.9 < qcd.plaquette(qcd.weak_field(Lattice((4, 4, 4, 4)), seed=1)) < 1
    True
    """
    _check_lattice("weak_field", lattice)
    noise = SpinorField.random(lattice, seed, device=device, spin=4, color=9)
    gauge = SpinorField(lattice, noise.data.reshape(noise.shape[:-2] + SITE_SHAPE))
    unitarise(gauge, strength)
    return gauge


@latred.default_arithmetic()
def plaquette(gauge: LatticeField) -> float:
    """Return Re tr U_p / 3, averaged over all sites and the six planes.

    Parameters
    ----------
    gauge : LatticeField
        Its site is (μ, row, column).

    Examples
    --------
    >>> round(qcd.plaquette(qcd.weak_field(Lattice((4, 4, 4, 4)), strength=0)), 12)
    1.0
    """
    check_gauge("plaquette", gauge)
    return float(plaquettes(gauge)) / (18 * gauge.lattice.volume)


def check_gauge(name: str, gauge: object) -> None:
    way_out = "Make one, of SU(3) links, with read_gauge, weak_field or gauge_field."
    if isinstance(gauge, Symbol):
        raise TypeError(
            f"{name}: this cannot be called in a fusion. Call it before, and pass the result."
        )
    if not isinstance(gauge, LatticeField) or gauge.dtype.kind != "c":
        raise TypeError(f"{name}: gauge is a {type(gauge).__name__}, not a gauge field. {way_out}")
    if (gauge.site_shape, gauge.subset, gauge.ls) != (SITE_SHAPE, "full", None):
        raise ValueError(f"{name}: gauge is {gauge}, not a gauge field. {way_out}")
    _check_lattice(name, gauge.lattice)


def _check_lattice(name: str, lattice: object) -> None:
    if isinstance(lattice, Lattice) and len(lattice.dims) != 4:
        raise ValueError(f"{name}: the lattice is {lattice}, but latred.qcd needs four extents.")


# The fused multiply-adds below are spelled out, because their order fixes the released bits.


@partial(kernel, in_double=True)
def plaquettes(gauge: Array) -> Any:
    """Re tr U_p of six planes."""

    def path(mu: int, nu: int) -> Any:
        first, second, product = gauge[mu], shift(gauge[nu], mu), 0j
        for k in range(3):
            product = fma(first[:, k, None], second[k], product)
        return product

    trace = 0.0
    for mu in range(4):
        for nu in range(mu):
            for a, b in zip(path(mu, nu).ravel(), path(nu, mu).ravel(), strict=True):
                trace = fma(a.real, b.real, fma(a.imag, b.imag, trace))
    return latred.sum(trace)


def _third_rows(u: Any, v: Any) -> Any:
    """That of an SU(3) matrix is the conjugate cross product of the first two."""
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return (u[:, ahead] * v[:, behind] - u[:, behind] * v[:, ahead]).conj()


def _normalised(rows: Any) -> Any:
    return rows / np.sqrt(fma(rows.real, rows.real, rows.imag * rows.imag).sum(1))[:, None]


@kernel
def complete_links(gauge: Array) -> None:
    gauge[:, 2] = _third_rows(gauge[:, 0], gauge[:, 1])


@kernel
def unitarise(gauge: Array, strength: Real) -> None:
    """Turn noise N into SU(3), by making two rows of 1 + strength·N orthonormal."""
    rows = strength * gauge[:, :2] + np.eye(2, 3, dtype=complex)
    u, v, overlap = _normalised(rows[:, 0]), rows[:, 1], 0j
    for k in range(3):
        overlap = fma(u[:, k, None].conj(), v[:, k, None], overlap)
    v = _normalised(fma(np.negative(overlap), u, v))
    gauge[...] = np.stack([u, v, _third_rows(u, v)], 1)
