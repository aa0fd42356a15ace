"""Restriction and prolongation, as operations for the engine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.roles import FIELD, SET
from latred.backends import backend
from latred.backends.plan import Plan
from latred.backends.work import Transfer
from latred.block.sets import uses_of
from latred.engine.delivery import Delivery
from latred.engine.operation import Operation, Outs, Recipe
from latred.regions import Boxes
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage


class TransferOperation(Operation):
    """Its coarse field is double or single."""

    def __init__(self, boxes: Boxes, restricts: bool) -> None:
        name = "Aggregates.restrict" if restricts else "Aggregates.prolong"
        super().__init__(name, {"coarse": FIELD, "basis": SET, "fine": FIELD})
        self._boxes, self._restricts = boxes, restricts

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        name, boxes, restricts, (coarse, basis, fine) = (
            self.name,
            self._boxes,
            self._restricts,
            values,
        )
        if not boxes.lies_on_coarse(coarse):
            raise ValueError(
                f"{name}: coarse does not lie on {boxes.coarse}. "
                + (
                    "The output is the first argument."
                    if boxes.lies_on_coarse(fine)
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
        cut = boxes.cut(name, fine, fine.site_elements, False)
        checks.same_sites(name, uses[:-1])
        if basis[0].domain.subset != fine.domain.subset:
            raise ValueError(f"{name}: the basis and fine hold different sites. Use one subset.")
        if coarse.is_complex != fine.is_complex:
            raise TypeError(f"{name}: one of coarse and fine is real. Make both complex, or real.")
        checks.same_device(name, uses)
        checks.outputs(name, uses)
        plan, work = Plan(fine.device), Transfer(restricts, basis, fine, coarse, chiralities, cut)
        plan.launches.append(backend(plan.device).transfer(work, plan))
        return Recipe(plan, uses, None, Delivery(), work.traffic)


def checked_basis(name: str, boxes: Boxes, basis: Sequence[Storage], chiralities: int) -> list[Use]:
    uses, model = uses_of("basis", basis), basis[0]
    for vector in basis:
        cut = boxes.cut(name, vector, 1, False)
        if vector.domain != model.domain:
            raise ValueError(f"{name}: the basis vectors hold different sites. Use one subset.")
    checks.same_sites(name, uses)
    checks.precisions(name, uses, ())
    check_site_size(name, model.site_reals)
    if (model.site_shape or (1,))[0] % chiralities:
        raise ValueError(
            f"{name}: a site of shape {model.site_shape} has no upper and lower half of its spins, "
            "and so no chiralities. Those need an even first axis."
        )
    room = cut.length // chiralities
    if model.domain and model.domain.subset != "full":
        room = room // math.prod(boxes.shape) * (math.prod(boxes.shape) // 2)
    if len(basis) > room:
        raise ValueError(
            f"{name}: the basis has {len(basis)} vectors, but a box has room for {room}"
            f"{' in each chirality' * (chiralities - 1)}. Use fewer, or larger boxes."
        )
    return uses
