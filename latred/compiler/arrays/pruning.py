"""Contractions without the elements that nothing needs, which a loop over them would compute."""

from __future__ import annotations

import numpy as np

from latred.compiler.arrays.graph import Graph
from latred.compiler.arrays.nodes import Array, Contract, in_order, located


def pruned(graph: Graph, roots: list[Array]) -> list[Array]:
    """The same values. They must have no loops yet."""
    arrays = in_order(roots)
    needed = {x: np.full(x.size, x in roots) for x in arrays}
    ops = {x: x.op for x in arrays}
    for array in reversed(arrays):
        own, op = needed[array], array.op
        if (places := array.fixed_places) is not None:
            owners, within = located(array.inputs, places[own])
            for k, x in enumerate(array.inputs):
                needed[x][within[owners == k]] = True
        elif isinstance(op, Contract):
            ops[array] = op = Contract(op.terms.only(own), op.fuses)
            for k, x in enumerate(array.inputs):
                needed[x][op.terms.used(k)] = True
        else:
            for x in array.inputs:
                needed[x] |= own if array.is_elementwise and x.size > 1 else own.any()

    new: dict[Array, Array] = {}
    for x in arrays:
        cost, inputs = x.cost, [new[source] for source in x.inputs]
        if isinstance(op := ops[x], Contract) and isinstance(x.op, Contract):
            cost = cost * op.terms.terms // max(1, x.op.terms.terms)
        new[x] = graph.add(op, inputs, x.size, x.kind, cost, x.is_mixed)
    return [new[root] for root in roots]
