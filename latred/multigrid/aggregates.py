"""Aggregates: boxes whose results are fields on a coarse lattice."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from latred.arguments import checks
from latred.arguments.roles import SET
from latred.block.sets import Fields, uses_of
from latred.compiler.trace.annotations import Array
from latred.fields.lattice_field import LatticeField
from latred.geometry.domain import Domain
from latred.multigrid import chiralities, gram_schmidt, transfer
from latred.regions import Boxes
from latred.storage.storage import Storage


@dataclass(frozen=True, init=False, repr=False)
class Aggregates(Boxes):
    """Boxes of one shape that tile a lattice, for multigrid.

    `operation.over(aggregates)` returns LatticeFields on the coarse lattice, and an argument on
    that lattice has one value for all the sites of a box. Nothing here sends a message.

    Parameters
    ----------
    lattice : Lattice
        The fine lattice.
    shape : tuple of int
        The extents of a box, x first. No box may cross a rank.
    order : {"lexicographic", "even-odd"}, optional
        The order of the coarse lattice's sites.

    Attributes
    ----------
    coarse : Lattice
        The lattice that has a site for each box.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> boxes = latred.Aggregates(x.lattice, (2,))
    >>> blas.norm2.over(boxes)(x).to_numpy()
    array([ 1., 13.])
    """

    def orthonormalize(self, basis: Fields, chiral: bool = False) -> None:
        """Gram-Schmidt within each box, in place.

        Where a vector depends on the earlier ones, to within its precision, it becomes zero.

        Parameters
        ----------
        basis : list of LatticeField
            Fields on the fine lattice.
        chiral : bool, optional
            Whether to treat the upper and the lower half of the spins apart.
        """
        name = "Aggregates.orthonormalize"
        if vectors := SET.wrap(basis, f"{name}: basis"):
            transfer.checked_basis(name, self, vectors, 1 + bool(chiral))
            checks.outputs(name, uses_of("basis", vectors, written=True))
            fields = [LatticeField._of(vector) for vector in vectors]
            gram_schmidt.orthonormalize(self, fields, 1 + bool(chiral))
            chiralities.remember(self, basis, 1 + bool(chiral))

    def restrict(self, coarse: Array, basis: Fields, fine: Array) -> None:
        """coarseᵢ = ⟨basisᵢ, fine⟩ over each box.

        Parameters
        ----------
        coarse : LatticeField
            The output. Its site is (N,), or (2, N) for the upper and the lower half of the spins.
        basis : list of LatticeField
            N fields on the fine lattice.
        fine : LatticeField
            The input.
        """
        chiralities.check("Aggregates.restrict", self, basis, coarse)
        transfer.restrict(self, coarse, basis, fine)

    def prolong(self, fine: Array, basis: Fields, coarse: Array) -> None:
        """fine = Σ coarseᵢ·basisᵢ, with each box's own coarseᵢ.

        Parameters
        ----------
        fine : LatticeField
            The output.
        basis : list of LatticeField
            N fields on the fine lattice.
        coarse : LatticeField
            The input, with sites as for `restrict`.
        """
        chiralities.check("Aggregates.prolong", self, basis, coarse)
        transfer.prolong(self, fine, basis, coarse)

    def __hash__(self) -> int:
        """Each transfer looks its calls up by this, and a whole lattice is slow to hash."""
        return hash((self.shape, self.lattice.dims))

    def _field_maker(self, reference: Storage) -> Callable[[Any], LatticeField]:
        domain, device, comm = Domain(self.coarse), reference.device, reference.comm
        axes = len(domain.shape)

        def as_coarse_field(array: Any) -> LatticeField:
            sites = array.shape[axes:], domain, comm
            return LatticeField._of(Storage(array, device, array.shape, array.dtype, None, *sites))

        return as_coarse_field
