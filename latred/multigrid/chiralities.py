"""A basis that was made orthonormal with one number of chiralities is not so with the other."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from latred.fields.lattice_field import LatticeField
from latred.multigrid import transfer
from latred.regions import Boxes

_ROUNDING = 2.0**-5  # of a squared norm, in any precision
_LISTS = list, tuple


class _Made(NamedTuple):
    box: tuple[int, ...]
    chiralities: int
    coarse_site: tuple[int, ...]
    vector: object  # a weak reference, which drops this record with the vector


# By the id of a basis's first vector. Each transfer looks here, and weak keys would be slower.
_ORTHONORMAL: dict[int, _Made] = {}


def remember(boxes: Boxes, basis: Any, chiralities: int) -> None:
    vectors = basis if isinstance(basis, _LISTS) else [basis]
    if isinstance(vectors[0], LatticeField):
        key, site, records = id(vectors[0]), (2, len(vectors))[2 - chiralities :], _ORTHONORMAL
        vector = weakref.ref(vectors[0], lambda _: records.pop(key, None))
        records[key] = _Made(boxes.shape, chiralities, site, vector)


def check(name: str, boxes: Boxes, basis: Any, coarse: Any) -> None:
    """Refuse a coarse field of the other kind, unless the basis has been changed since."""
    vectors = basis if isinstance(basis, _LISTS) and basis else [basis]
    known = _ORTHONORMAL.get(id(vectors[0]))
    if not known or (site := getattr(coarse, "site_shape", None) or ()) == known.coarse_site:
        return
    made, used = known.chiralities, 2 if site == (2, len(vectors)) else 1
    if used == made or known.box != boxes.shape or site[-1:] != (len(vectors),):
        return
    if _is_normal(boxes, vectors, made) and not _is_normal(boxes, vectors, used):
        raise ValueError(
            f"{name}: coarse has site shape {site}, but the basis was orthonormalized with "
            f"chiral={made == 2}, so restrict would not undo prolong. Orthonormalize it with "
            f"chiral={used == 2}, or give coarse the site shape {(2, len(vectors))[2 - made :]}."
        )
    _ORTHONORMAL.pop(id(vectors[0]), None)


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
