"""The pion correlator."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from latred import Lattice, SpinorField, default_arithmetic, timeslice


def point_sources(lattice: Lattice, device: str | None = None) -> Iterator[SpinorField]:
    """Yield the 12 spin-colour sources at the origin, with colour fastest.

    Parameters
    ----------
    lattice : Lattice
        It has four axes.
    device : str, optional
        One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.

    Examples
    --------
    >>> sum(blas.norm2(source) for source in qcd.point_sources(Lattice((4, 4, 4, 4))))
    12.0
    """
    for component in itertools.product(range(4), range(3)):
        yield SpinorField.point_source(lattice, component=component, device=device)


@default_arithmetic()
def pion_correlator(propagator: Iterable[SpinorField]) -> NDArray[np.float64]:
    """Return C(t) = Σ |S|², over time slice t and the propagator's columns, added in order.

    Parameters
    ----------
    propagator : iterable of SpinorField
        The columns are taken one at a time, so a generator need not keep all twelve.

    Examples
    --------
    >>> qcd.pion_correlator(qcd.point_sources(Lattice((4, 4, 4, 4))))
    array([12.,  0.,  0.,  0.])
    """
    slices = [timeslice.norm2(column) for column in propagator]
    if not slices:
        raise ValueError("pion_correlator: propagator is empty. Pass its columns, as SpinorFields.")
    correlator: NDArray[np.float64] = sum(slices[1:], start=slices[0])
    return correlator
