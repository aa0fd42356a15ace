"""Block inner products.

A term is one site's sum, so a product may differ from that of `blas` in the last bits.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from latred.arguments import checks
from latred.arguments.roles import SET
from latred.backends import backend
from latred.backends.plan import Plan
from latred.backends.work import BlockProduct
from latred.block.sets import Fields, uses_of
from latred.engine.call import caller, starter
from latred.engine.completion import Ranks, kinds_of
from latred.engine.operation import CallSpec, Operation, Outs
from latred.engine.pending import Pending
from latred.engine.results import ResultRoute
from latred.ranks.merge import ONE_SUM
from latred.regions import WHOLE, Region, over_regions
from latred.storage import devices
from latred.storage.precision import check_site_size
from latred.storage.storage import distinct_bytes


class Product(Protocol):
    def __call__(self, x: Fields, y: Fields, *, out: Any = None) -> Any: ...

    def start(self, x: Fields, y: Fields, *, out: Any = None) -> Pending:
        """Make the call without waiting for the device or for other ranks."""

    def over(self, region: Region) -> Product:
        """The same product, with a matrix for each slice of a Slices, or box of an Aggregates."""


class _Product(Operation):
    def __init__(self, name: str, is_complex: bool, hermitian: bool, region: Region) -> None:
        super().__init__(f"block.{name}", {"x": SET, "y": SET})
        self.signature = inspect.signature(lambda x, y: None)
        self._is_complex, self._hermitian, self._region = is_complex, hermitian, region

    def meets_ranks(self, args: Sequence[Any]) -> bool:
        return not self._region._is_local

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, region, (xs, ys) = self.name, self._region, values
        dtypes = [np.dtype(complex if self._is_complex or region.momenta else float)]
        if self._hermitian and len(xs) != len(ys):
            raise ValueError(
                f"{name}: x has {len(xs)} fields and y has {len(ys)}. Pass equal numbers."
            )
        fields, shape = uses_of("x", xs) + uses_of("y", ys), (len(xs), len(ys))
        if fields:
            reference, uses = (
                checks.reference(fields).storage,
                fields + checks.result_uses(outs),
            )
            comm = None if region._is_local else checks.communicator(name, fields)
            segmentation = region._segmentation(
                name, reference, reference.site_elements, comm is not None
            )
        parts = segmentation.result_shape if fields else ()
        checks.results(name, outs, dtypes, parts + shape)
        if 0 in shape:
            return CallSpec.idle(ResultRoute(devices.HOST, dtypes, parts + shape, False, outs))

        checks.same_sites(name, fields)
        for side in (fields[: len(xs)], fields[len(xs) :]):
            checks.precisions(name, side, ())
        check_site_size(name, reference.site_reals)
        region._check(name, xs + ys)
        checks.same_device(name, uses)
        checks.outputs(name, uses)
        meaning = name, region._meaning(name, reference), kinds_of(reference, [xs[0], ys[0]])
        ranks = None if comm is None else Ranks(name, comm, ONE_SUM, *meaning, reals_apart=True)
        if self._hermitian and segmentation.phases:  # the opposite momentum gives the mirror
            segmentation = replace(segmentation, phases=segmentation.phases.with_opposites())

        plan, as_field = Plan(reference.device), region._field_maker(reference)
        route = ResultRoute(reference.device, dtypes, parts + shape, False, outs, ranks, as_field)
        target = route.totals or route.targets[0].memory
        kinds = self._is_complex, self._hermitian
        work = BlockProduct(xs, ys, reference, segmentation, *kinds, target, unrounded=bool(ranks))
        plan.launches = backend(reference.device).block_product(work, plan)
        return CallSpec(plan, uses, None, route, distinct_bytes(xs + ys))


def _product(name: str, is_complex: bool, hermitian: bool, doc: str, region: Region) -> Product:
    operation = _Product(name, is_complex, hermitian, region)
    call = caller(operation)

    def product(x: Fields, y: Fields, *, out: Any = None) -> Any:
        return call(x, y, out=out)

    product.__name__, product.__qualname__, product.__doc__ = name, name, doc
    over = over_regions(
        f"block.{name}", partial(_product, name, is_complex, hermitian, doc), region
    )
    vars(product).update(over=over, start=starter(operation))
    return cast(Product, product)


_MIXED = "The x and the y may differ in precision."
re_dot_product = _product(
    "re_dot_product", False, False, f"Return the (N, M) matrix Re⟨xᵢ,yⱼ⟩. {_MIXED}", WHOLE
)
c_dot_product = _product(
    "c_dot_product", True, False, f"Return the (N, M) matrix ⟨xᵢ,yⱼ⟩. {_MIXED}", WHOLE
)
h_dot_product = h_dot_product_anorm = _product(
    "h_dot_product",
    True,
    True,
    "Return ⟨xᵢ,yⱼ⟩ for i ≤ j, mirrored below. The diagonal keeps any imaginary part.",
    WHOLE,
)
