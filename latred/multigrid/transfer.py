"""Restriction and prolongation, as operations for the engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from latred import blas
from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.roles import FIELD, SET
from latred.backends import backend
from latred.backends.plan import Plan
from latred.backends.work import Transfer
from latred.block.sets import uses_of
from latred.engine.call import caller
from latred.engine.operation import CallSpec, Operation, Outs
from latred.engine.results import ResultRoute
from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.wrapping import as_field
from latred.regions import Boxes
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage


def restrict(boxes: Boxes, coarse: Any, basis: Any, fine: Any) -> None:
    plain = _plain(coarse)
    _transfer(boxes, True)(plain, _halves_for(basis, fine), fine)
    if plain is not coarse:
        blas.copy(coarse, plain)


def prolong(boxes: Boxes, fine: Any, basis: Any, coarse: Any) -> None:
    if (plain := _plain(coarse)) is not coarse:
        blas.copy(plain, coarse)
    _transfer(boxes, False)(plain, _halves_for(basis, fine), fine)


@lru_cache(64)
def _transfer(boxes: Boxes, restricts: bool) -> Callable[..., Any]:
    return caller(TransferOperation(boxes, restricts))


def _plain(coarse: Any) -> Any:
    """A fixed-point site is coded as a whole, so the kernels have a single field in its place."""
    if not (isinstance(coarse, Field) and coarse._storage.is_fixed):
        return coarse
    return coarse.zeros_like("single")


def _halves_for(basis: Any, fine: Any) -> Any:
    """A field of one parity takes that half of a full basis."""
    if (subset := getattr(fine, "subset", "full")) == "full":
        return basis
    vectors = map(as_field, basis if isinstance(basis, list | tuple) else [basis])
    return [getattr(v, subset) if _has_halves(v) else v for v in vectors]


def _has_halves(field: Field) -> bool:
    return isinstance(field, LatticeField) and len(field._domain.parities) == 2


class TransferOperation(Operation):
    """Its coarse field is double or single."""

    def __init__(self, boxes: Boxes, restricts: bool) -> None:
        name = "Aggregates.restrict" if restricts else "Aggregates.prolong"
        super().__init__(name, {"coarse": FIELD, "basis": SET, "fine": FIELD})
        self._boxes, self._restricts = boxes, restricts

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, boxes, restricts, (coarse, basis, fine) = (
            self.name,
            self._boxes,
            self._restricts,
            values,
        )
        if not boxes._lies_on_coarse(coarse):
            raise ValueError(
                f"{name}: coarse does not lie on {boxes.coarse}. "
                + (
                    "The output is the first argument."
                    if boxes._lies_on_coarse(fine)
                    else "Make it with LatticeField.zeros(aggregates.coarse, site_shape)."
                )
            )
        n = len(basis)
        if coarse.site_shape not in ((n,), (1, n), (2, n)):
            raise ValueError(
                f"{name}: coarse has site shape {coarse.site_shape}, but the basis has {n} "
                f"vectors. Use ({n},), or (2, {n}) for the two chiralities."
            )
        chiralities = coarse.site_elements // n
        vectors = checked_basis(name, boxes, basis, chiralities)
        uses = [*vectors, Use("fine", fine, not restricts), Use("coarse", coarse, restricts)]
        segmentation = boxes._segmentation(name, fine, fine.site_elements, False)
        checks.same_sites(name, uses[:-1])
        if basis[0].domain.subset != fine.domain.subset:
            raise ValueError(f"{name}: the basis and fine hold different sites. Use one subset.")
        if coarse.is_complex != fine.is_complex:
            raise TypeError(f"{name}: one of coarse and fine is real. Make both complex, or real.")
        checks.same_device(name, uses)
        checks.outputs(name, uses)
        plan, work = (
            Plan(fine.device),
            Transfer(restricts, basis, fine, coarse, chiralities, segmentation),
        )
        plan.launches.append(backend(plan.device).transfer(work, plan))
        return CallSpec(plan, uses, None, ResultRoute(), work.traffic)


def checked_basis(name: str, boxes: Boxes, basis: Sequence[Storage], chiralities: int) -> list[Use]:
    uses, reference = uses_of("basis", basis), basis[0]
    for vector in basis:
        segmentation = boxes._segmentation(name, vector, 1, False)
        if vector.domain != reference.domain:
            raise ValueError(f"{name}: the basis vectors hold different sites. Use one subset.")
    checks.same_sites(name, uses)
    checks.precisions(name, uses, ())
    check_site_size(name, reference.site_reals)
    if (reference.site_shape or (1,))[0] % chiralities:
        raise ValueError(
            f"{name}: a site of shape {reference.site_shape} has no upper and lower half of its "
            "spins, and so no chiralities. Those need an even first axis."
        )
    room = segmentation.length // chiralities
    if reference.domain and reference.domain.subset != "full":
        room = room // math.prod(boxes.shape) * (math.prod(boxes.shape) // 2)
    if len(basis) > room:
        raise ValueError(
            f"{name}: the basis has {len(basis)} vectors, but a box has room for {room}"
            f"{' in each chirality' * (chiralities - 1)}. Use fewer, or larger boxes."
        )
    return uses
