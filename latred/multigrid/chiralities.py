"""A basis that was made orthonormal with one number of chiralities is not so with the other."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from latred.fields.lattice_field import LatticeField
from latred.multigrid import transfer
from latred.regions import Boxes

_ROUNDING = 2.0**-5  # of a squared norm, in any precision

# By a basis's first vector: the shape of the boxes, and the number of chiralities.
_ORTHONORMAL: WeakKeyDictionary[LatticeField, tuple[tuple[int, ...], int]] = WeakKeyDictionary()


def remember(boxes: Boxes, basis: Any, chiralities: int) -> None:
    if isinstance(first := _listed(basis)[0], LatticeField):
        _ORTHONORMAL[first] = boxes.shape, chiralities


def check(name: str, boxes: Boxes, basis: Any, coarse: Any) -> None:
    """Refuse a coarse field of the other kind, unless the basis has been changed since."""
    first = basis[0] if isinstance(basis, list | tuple) and basis else basis
    if not (isinstance(first, LatticeField) and isinstance(coarse, LatticeField)):
        return
    if (known := _ORTHONORMAL.get(first)) is None:
        return
    (shape, made), site = known, coarse.site_shape or ()
    used = 2 if len(site) == 2 and site[0] == 2 else 1
    vectors = _listed(basis)
    if used == made or shape != boxes.shape or site[-1:] != (len(vectors),):
        return
    if _is_normal(boxes, vectors, made) and not _is_normal(boxes, vectors, used):
        raise ValueError(
            f"{name}: coarse has site shape {site}, but the basis was orthonormalized with "
            f"chiral={made == 2}, so restrict would not undo prolong. Orthonormalize it with "
            f"chiral={used == 2}, or give coarse the site shape {(2, site[-1])[2 - made :]}."
        )
    del _ORTHONORMAL[first]


def _listed(basis: Any) -> list[Any] | tuple[Any, ...]:
    return basis if isinstance(basis, list | tuple) else [basis]


def _is_normal(boxes: Boxes, vectors: Any, chiralities: int) -> bool:
    """Whether each has the norm 1 or 0, in each box and chirality."""
    kind: Any = {"real": vectors[0].dtype.kind != "c", "device": vectors[0].device}
    norms = LatticeField.zeros(boxes.coarse, (chiralities, 1), **kind)
    for vector in vectors:
        transfer.restrict(boxes, norms, [vector], vector)
        squares = abs(norms.data)
        if not (np.minimum(squares, abs(squares - 1)) < _ROUNDING).all():
            return False
    return True
