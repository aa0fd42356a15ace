"""What is done to a whole stack, as what is done to each of its members.

A sign outside a stack of forces then joins the loop over directions, as one inside does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import (
    Array,
    Contract,
    Fold,
    Gather,
    Map,
    Matrices,
    in_order,
    located,
)
from latred.compiler.positions import Places

_MAX_ARRAYS = 1000  # outside the loops, each of which is copied for every member


def sliced(graph: Graph, roots: list[Array], count: int) -> list[list[Array]] | None:
    """Each root in so many equal slices, if it has them."""
    arrays = in_order(roots, lambda x: isinstance(x.op, Map | Fold) or x.size % count > 0)
    if any(x.size % count or not x.size for x in roots) or len(arrays) * count > _MAX_ARRAYS:
        return None
    slicer = _Slicer(graph, count)
    for array in (x for x in arrays if x.size and not x.is_mixed):
        if found := slicer.pushed_down(array):
            slicer.slices[array] = found
    return [slicer.of(root) for root in roots]


class _Slicer:
    def __init__(self, graph: Graph, count: int) -> None:
        self._graph, self._count, self.slices = graph, count, dict[Array, list[Array]]()

    def of(self, array: Array) -> list[Array]:
        blocks = np.arange(array.size).reshape(self._count, -1)
        return self.slices.get(array) or [self._graph.gather([array], x) for x in blocks]

    def pushed_down(self, array: Array) -> list[Array] | None:
        """Slices that need only their own part of its inputs."""
        count, op, inputs = self._count, array.op, array.inputs
        if (places := array.fixed_places) is not None:
            return [self._gathered(array, k, x) for k, x in enumerate(places.reshape(count, -1))]
        if array.is_elementwise:
            are_sliced = [x.size > 1 for x in inputs]
        elif isinstance(op, Matrices):
            if inputs[0].size // (op.order * (op.order + op.more_rows)) % count:
                return None
            are_sliced = [True]
        elif isinstance(op, Contract) and (found := self._one_of_batch(array, op)):
            op, are_sliced = found
        else:
            return None
        pairs = zip(inputs, are_sliced, strict=True)
        columns = [self.of(x) if is_sliced else [x] * count for x, is_sliced in pairs]
        cost = array.cost if isinstance(op, Matrices) else array.cost // count
        size = array.size // count
        return [
            self._graph.add(op, own, size, array.kind, cost) for own in zip(*columns, strict=True)
        ]

    def _gathered(self, array: Array, k: int, places: Places) -> Array:
        """With one input for each source, so that the slices have one form."""
        owners, within = located(array.inputs, places)
        pieces, order = [], np.argsort(np.argsort(owners, kind="stable"))
        for owner in np.unique(owners).tolist():
            source, own = array.inputs[owner], within[owners == owner]
            if source in self.slices and (own // (size := source.size // self._count) == k).all():
                source, own = self.slices[source][k], own - k * size
            pieces.append(self._graph.gather([source], own))
        if len(pieces) == 1:
            return pieces[0]
        return self._graph.add(Gather(order), pieces, order.size, array.kind)

    def _one_of_batch(self, array: Array, op: Contract) -> tuple[Contract, list[bool]] | None:
        """The contraction for one slice, and which operands have a slice of their own for it."""
        terms, count = op.terms, self._count
        if terms.offsets.size % count:
            return None
        tables = [x.reshape(count, -1) for x in (terms.offsets, *terms.operand_offsets)]
        firsts = [
            [x.places for x in terms.rows],
            *zip(*(x.columns for x in terms.rows), strict=True),
        ]
        are_sliced = []
        for x, table, places in zip((array, *array.inputs), tables, firsts, strict=False):
            size, steps = x.size // count, table - table[0]
            is_sliced = x.size % count == 0 and (steps == size * np.arange(count)[:, None]).all()
            is_sliced = is_sliced and max(map(np.max, places), default=size) + table[0].max() < size
            if not is_sliced and (steps.any() or x is array):
                return None
            are_sliced.append(bool(is_sliced))
        offsets, *operand_offsets = (table[0] for table in tables)
        shape = (array.size // count,)
        one = replace(terms, shape=shape, offsets=offsets, operand_offsets=operand_offsets)
        return Contract(one, op.fuses), are_sliced[1:]
