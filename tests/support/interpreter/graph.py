"""The graph of arrays, in double precision and with NumPy's own complex arithmetic.

A value has a row for each element, and a column for each site or one for all.
"""

import math
from functools import reduce

import numpy as np

from interpreter.memory import require
from interpreter.numbers import (
    at,
    evaluated,
    finished,
    joined,
    of_matrices,
    reduced,
    taken_apart,
    total,
)
from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Sums
from latred.compiler.arrays import nodes
from latred.compiler.arrays.nodes import in_order
from latred.compiler.operations import Lookup, Operation


def _term(x, tag=None):
    parts = (np.real, np.imag)[: 1 + np.iscomplexobj(x)]
    return reduce(np.maximum, [f(x) if tag is None else f(x) - 1j * f(tag) for f in parts])


# The rows that are not NumPy's function of their name.
_OWN = {
    op.FMA: lambda x, y, z: x * y + z,
    op.ROOT_OF_SQUARES: np.sqrt,
    op.AT_LEAST: np.maximum,
    op.AT_MOST: np.minimum,
    op.MINUS_ONE_TO: lambda x: (-1.0) ** x,
    op.COMPLEXIFIED: lambda x: x.astype(complex),
    op.POWER: np.float_power,
    op.REAL_ONLY: lambda x: x,
    op.NUMBER: lambda x: x * 1,
    op.AS_ELEMENT: lambda x: x.astype(np.result_type(x, float)),
    op.WIDENED: lambda x: x.astype(np.result_type(x, float)),
    op.RE_DOT: lambda x, y: (x.conj() * y).real,
    op.DOT: lambda x, y: x.conj() * y + 0j,
    op.VDOT: lambda x, y: x.conj() * y,
    op.ONE: lambda x: np.ones(x.shape),
    op.MAGNITUDES: lambda x: abs(x.real) + 1j * abs(x.imag) if np.iscomplexobj(x) else abs(x),
    op.TERM: _term,
    op.MERGED: np.maximum,
}


def _function(row):
    return _OWN.get(row) or getattr(np, row.name)


def run_graph(body, memory, coefficients):
    """Every load of a graph comes before every store."""
    graph, loop = _Graph(body.graph.offsets, memory, coefficients), body.outer_loop
    iterations = [{loop: k} for k in range(loop.length)] if loop else [{}]
    found = [graph.values(body.roots, counts, {}) for counts in iterations]

    def reals(array):
        rows = np.concatenate([graph.spread(values[array]) for values in found])
        return taken_apart(rows, array.parts)

    reductions = {
        node: total(reals(array))
        if isinstance(node.op, Sums)
        else reduced(node.op.accumulator, graph.spread(found[0][array]))
        for node, array in body.terms.items()
    }
    for slot, array in body.stored.items():
        require(len(rows := reals(array)) == memory.reals(slot), "a store of part of a site")
        memory.store(slot, 0, rows)
    return finished(body.outputs, reductions, coefficients)


class _Graph:
    def __init__(self, offsets, memory, coefficients):
        self._offsets, self._memory, self._coefficients = offsets, memory, coefficients
        self._carried = {}

    def spread(self, value):
        return np.broadcast_to(value, (len(value), self._memory.sites))

    def values(self, roots, counts, known):
        """Those of all the arrays that lie in no other loops than the running ones."""
        values = dict(known)
        for array in in_order(roots, known.__contains__):
            if array.counters <= counts.keys():
                values[array] = value = self._value(array, counts, values)
                require(len(value) == array.size, f"{array.op} has another size")
                is_complex = np.iscomplexobj(value) and not array.type.startswith("Tagged")
                require(1 + is_complex == array.parts, f"{array.op} has other parts")
        return values

    def _value(self, array, counts, values):
        def iteration(counter, k):
            return self.values(array.inputs, counts | {counter: k}, values)[array.inputs[-1]]

        match array.op:
            case nodes.Map(counter):
                rows = (self.spread(iteration(counter, k)) for k in range(counter.length))
                return np.concatenate(list(rows))
            case nodes.Fold(counter):
                self._carried[counter] = values[array.inputs[0]]
                for k in range(counter.length):
                    self._carried[counter] = iteration(counter, k)
                return self._carried.pop(counter)
        return self._plain(array, counts, *(values[x] for x in array.inputs))

    def _plain(self, array, counts, *inputs):
        match array.op:
            case Operation() as row:
                return _function(row)(*inputs)
            case nodes.Numbers(number):
                parts = evaluated(number, self._coefficients)
                return np.array([[complex(*parts) if parts[1:] else parts[0].item()]])
            case Lookup(table):
                rows, columns = inputs
                return _widened(table.values)[rows.astype(int) % len(table.values), columns]
            case nodes.Constants(table):
                return _widened(table.values)[:, None]
            case nodes.Load(slot, offset):
                reals = range(array.size * array.parts)
                offset = self._offsets[at(offset, counts)]
                return joined(self._memory.load(slot, offset, reals), array.parts)
            case nodes.Coordinate(axis, steps):
                return self._memory.coordinate(axis, steps)[None]
            case nodes.Gather(places, base):
                places = places + at(base, counts)
                require((places >= 0).all(), "a place before the first")
                return np.concatenate(list(map(self.spread, inputs)))[places]
            case nodes.Contract(terms):
                return self._contracted(array, terms, [self.spread(x) * 1 for x in inputs])
            case nodes.Across(row):
                rows = self.spread(inputs[0]).reshape(array.size, -1, self._memory.sites)
                return reduce(_function(row), rows.swapaxes(0, 1))
            case nodes.Matrices():
                return of_matrices(array.op, self.spread(inputs[0]))
            case nodes.ByParity():
                return inputs[0]
            case nodes.Carried(counter):
                return self._carried[counter]
        raise NotImplementedError(array.op)

    def _contracted(self, array, terms, operands):
        factors = [rows.factors for rows in terms.rows]
        dtype = np.result_type(*operands, *factors, *[complex] * terms.is_complex)
        result = np.zeros((array.size, self._memory.sites), dtype)
        for rows in terms.rows:
            chosen = zip(operands, rows.columns, terms.operand_offsets, strict=True)
            products = math.prod(x[np.add.outer(columns, starts)] for x, columns, starts in chosen)
            sums = (rows.factors[..., None, None] * products).sum(1)
            result[np.add.outer(rows.places, terms.offsets)] = sums
        return result


def _widened(values):
    return values.astype(np.result_type(values, float)) if values.dtype.kind in "fc" else values
