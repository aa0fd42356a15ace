"""Gram-Schmidt within each box, written with the transfers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from latred import blas
from latred.compiler.trace.annotations import Array, Real
from latred.fields.lattice_field import LatticeField
from latred.fusions.decorators import fused
from latred.multigrid.transfer import prolong, restrict
from latred.regions import Boxes

# A projection that leaves no more than this share of a vector has left only rounding errors.
_DEPENDENT = {"double": 2.0**-44, "single": 2.0**-20, "half": 2.0**-13, "quarter": 2.0**-5}


def orthonormalize(boxes: Boxes, basis: Sequence[LatticeField], chiralities: int) -> None:
    """Each vector is worked on in double, and projected twice, which is enough."""
    first = basis[0]
    v, projection = first.zeros_like("double"), first.zeros_like("double")
    halves = [_on_half(half, chiralities) for half in range(chiralities)]
    norms, normalizers = ([pair[k].over(boxes) for pair in halves] for k in (0, 1))
    kind: Any = {"real": first.dtype.kind != "c", "device": first.device}
    for n, vector in enumerate(basis):
        blas.copy(v, vector)
        before = [norm(v) for norm in norms]
        if n:
            overlaps = LatticeField.zeros(boxes.coarse, (chiralities, n), **kind)
            for _ in range(2):
                restrict(boxes, overlaps, basis[:n], v)
                prolong(boxes, projection, basis[:n], overlaps)
                blas.mxpy(projection, v)
        for norm, normalize, size in zip(norms, normalizers, before, strict=True):
            normalize(_DEPENDENT[first.precision], size, norm(v), v)
        blas.copy(vector, v)


@cache
def _on_half(half: int, chiralities: int) -> tuple[Any, Any]:
    @fused
    def box_norm(v: Array) -> float:
        return blas.norm(v.reshape(chiralities, -1)[half] if chiralities > 1 else v)

    @fused
    def normalize(share: Real, before: Real, after: Real, v: Array) -> None:
        part = v.reshape(chiralities, -1)[half] if chiralities > 1 else v
        part[...] = np.where(after <= share * before, 0.0, part / after)

    return box_norm, normalize
