"""Aggregates: boxes whose results are fields on a coarse lattice."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from latred import blas
from latred.arguments import checks
from latred.arguments.roles import SET
from latred.backends import backend
from latred.block.sets import Fields, uses_of
from latred.engine.call import caller
from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.wrapping import as_field
from latred.fusion.parameters import Array
from latred.geometry.domain import Domain
from latred.multigrid import gram_schmidt
from latred.multigrid.transfer import TransferOperation, checked_basis
from latred.regions import Boxes
from latred.storage.storage import Storage


class Aggregates(Boxes):
    """Boxes of one `shape`, x first, that tile a lattice. None may cross a rank.

    `.coarse` is their lattice, in lexicographic order. `operation.over(aggregates)` returns
    LatticeFields on it, and an argument on it has one value for all the sites of a box. Nothing
    here sends a message.
    """

    def orthonormalize(self, basis: Fields, chiral: bool = False) -> None:
        """Gram-Schmidt within each box, in place; if `chiral`, for each half of the spins apart.

        Where a vector depends on the earlier ones, to within its precision, it becomes zero.
        """
        name = "Aggregates.orthonormalize"
        if vectors := SET.wrap(basis, f"{name}: basis"):
            checked_basis(name, self, vectors, 1 + bool(chiral))
            checks.outputs(name, uses_of("basis", vectors, written=True))
            fields = [LatticeField._of(vector) for vector in vectors]
            gram_schmidt.orthonormalize(self, fields, 1 + bool(chiral))

    def restrict(self, coarse: Array, basis: Fields, fine: Array) -> None:
        """coarseᵢ = ⟨basisᵢ, fine⟩ over each box.

        A coarse site is (N,), or (2, N) for the upper and the lower half of the spins.
        """
        plain = _plain(coarse)
        _transfer(self, True)(plain, _parts_for(basis, fine), fine)
        if plain is not coarse:
            blas.copy(coarse, plain)

    def prolong(self, fine: Array, basis: Fields, coarse: Array) -> None:
        """fine = Σ coarseᵢ·basisᵢ, with each box's own coarseᵢ."""
        if (plain := _plain(coarse)) is not coarse:
            blas.copy(plain, coarse)
        _transfer(self, False)(plain, _parts_for(basis, fine), fine)

    def field_maker(self, model: Storage) -> Callable[[Any], LatticeField]:
        domain, device, comm = Domain(self.coarse), model.device, model.comm
        axes = len(domain.shape)

        def as_coarse_field(array: Any) -> LatticeField:
            sites = array.shape[axes:], domain, comm
            return LatticeField._of(Storage(array, device, array.shape, array.dtype, None, *sites))

        return as_coarse_field


@lru_cache(64)
def _transfer(boxes: Boxes, restricts: bool) -> Callable[..., Any]:
    return caller(TransferOperation(boxes, restricts))


def _plain(coarse: Any) -> Any:
    """A fixed-point site is coded as a whole, so the kernels have a single field in its place."""
    if not (isinstance(coarse, Field) and coarse._storage.is_fixed):
        return coarse
    plain = coarse.zeros_like("single")
    backend(plain._storage.device).keep_for_graph(plain)
    return plain


def _parts_for(basis: Any, fine: Any) -> Any:
    """A field of one parity takes that half of a full basis."""
    if (subset := getattr(fine, "subset", "full")) == "full":
        return basis
    vectors = map(as_field, basis if isinstance(basis, list | tuple) else [basis])
    return [getattr(v, subset) if _has_halves(v) else v for v in vectors]


def _has_halves(field: Field) -> bool:
    return isinstance(field, LatticeField) and len(field._domain.parities) == 2
