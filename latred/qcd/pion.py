"""The pion correlator."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from latred import Lattice, SpinorField, default_arithmetic, timeslice


def point_sources(lattice: Lattice, device: str | None = None) -> Iterator[SpinorField]:
    """Yield the 12 spin-colour sources at the origin, with colour fastest."""
    for component in itertools.product(range(4), range(3)):
        yield SpinorField.point_source(lattice, component=component, device=device)


@default_arithmetic()
def pion_correlator(propagator: Iterable[SpinorField]) -> NDArray[np.float64]:
    """Return C(t) = Σ |S|², over time slice t and the propagator's columns, added in order.

    The columns are taken one at a time, so a generator need not keep all twelve.
    """
    slices = [timeslice.norm2(column) for column in propagator]
    if not slices:
        raise ValueError("pion_correlator: propagator is empty. Pass its columns, as SpinorFields.")
    correlator: NDArray[np.float64] = sum(slices[1:], start=slices[0])
    return correlator
