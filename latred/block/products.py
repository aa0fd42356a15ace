"""Block inner products.

A term is one site's sum, so a product may differ from that of `blas` in the last bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from latred.arguments import checks
from latred.arguments.roles import SET
from latred.backends import abi, backend
from latred.backends.plan import Plan
from latred.backends.work import BlockProduct
from latred.block.sets import Fields, uses_of
from latred.engine.call import caller
from latred.engine.delivery import Delivery, Ranks
from latred.engine.operation import Operation, Outs, Recipe
from latred.ranks.totals import totals_of
from latred.storage import devices
from latred.storage.precision import check_site_size


class _Product(Operation):
    def __init__(self, name: str, dtype: type, hermitian: bool = False) -> None:
        super().__init__(f"block.{name}", {"x": SET, "y": SET})
        self._dtype, self._hermitian = np.dtype(dtype), hermitian

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        name, (xs, ys), dtypes = self.name, values, [self._dtype]
        shape = len(xs), len(ys)
        if self._hermitian and len(xs) != len(ys):
            raise ValueError(
                f"{name}: x has {len(xs)} fields and y has {len(ys)}. Pass equal numbers."
            )
        checks.results(name, outs, dtypes, shape)
        if 0 in shape:
            return Recipe(
                Plan(devices.HOST), (), None, Delivery(devices.HOST, dtypes, shape, False, outs), 0
            )

        fields = uses_of("x", xs) + uses_of("y", ys)
        model, uses = checks.reference(fields).storage, fields + checks.result_uses(outs)
        checks.same_sites(name, fields)
        checks.precisions(name, fields, ("y",))
        check_site_size(name, model.site_reals)
        checks.same_device(name, uses)
        checks.outputs(name, uses)
        ranks = None
        if (comm := checks.communicator(name, fields)) is not None:
            totals = totals_of("using Op = OneSum;", abi.TOTAL_SUM_BYTES)
            ranks = Ranks(comm, totals, reals_apart=True)

        plan, delivery = (
            Plan(model.device),
            Delivery(model.device, dtypes, shape, False, outs, ranks),
        )
        target, sums = delivery.totals or delivery.targets[0].memory, self._dtype.itemsize // 8
        work = BlockProduct(xs, ys, model, sums, self._hermitian, target, unrounded=bool(ranks))
        plan.launches = backend(model.device).block_product(work, plan)
        traffic = sum({field.identity: field.nbytes for field in xs + ys}.values())
        return Recipe(plan, uses, None, delivery, traffic)


_RE_DOT = caller(_Product("re_dot_product", float))
_C_DOT = caller(_Product("c_dot_product", complex))
_H_DOT = caller(_Product("h_dot_product", complex, hermitian=True))


def re_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return the (N, M) matrix Re⟨xᵢ,yⱼ⟩. The y may have a higher precision than the x."""
    return _RE_DOT(x, y, out=out)


def c_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return the (N, M) matrix ⟨xᵢ,yⱼ⟩. The y may have a higher precision than the x."""
    return _C_DOT(x, y, out=out)


def h_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return ⟨xᵢ,yⱼ⟩ for i ≤ j, mirrored below. The diagonal keeps any imaginary part."""
    return _H_DOT(x, y, out=out)


h_dot_product_anorm = h_dot_product
