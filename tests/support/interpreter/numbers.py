"""The values of nodes, and the programs that treat all elements alike."""

from functools import reduce

import numpy as np
import scipy.linalg

from interpreter.memory import Fault, require
from latred.compiler import operations as op
from latred.compiler.arithmetic import nodes
from latred.compiler.arithmetic.nodes import Accumulator, reachable
from latred.compiler.operations import Operation
from latred.compiler.positions import HERE, Varying

TYPES = {"bool": "?", "i64": "i8", "u64": "u8", "float": "f4", "double": "f8"}
TYPES = {name: np.dtype(code) for name, code in TYPES.items()}


def _solutions(systems):
    """Each matrix is followed by its right-hand sides, as rows."""
    order = systems.shape[-1]
    return np.linalg.solve(systems[..., :order, :], systems[..., order:, :].mT).mT


_MATRIX_FUNCTIONS = {
    op.SOLUTIONS: _solutions,
    op.EXPM: scipy.linalg.expm,
    op.INVERSE: np.linalg.inv,
    op.DETERMINANT: np.linalg.det,
}


def of_matrices(call, entries):
    """`entries` has a column for each site, and so has the result."""
    matrices = entries.T.reshape(-1, call.order + call.more_rows, call.order)
    return _MATRIX_FUNCTIONS[call.function](matrices).reshape(entries.shape[1], -1).T


def joined(reals, parts):
    """The elements, in double precision, whose parts are these rows."""
    return reals.T.astype(float, "C").view((float, complex)[parts - 1]).T


def taken_apart(elements, parts):
    return np.stack([elements.real, elements.imag][:parts], 1).reshape(-1, elements.shape[1])


def _fma(a, b, c):
    """Its longer product sets it apart from a * b + c, though it may round twice."""
    return np.longdouble(a) * b + c if np.result_type(a).kind == "f" else a * b + c


def _term(value, tag=None):
    """NumPy orders complex numbers by their real parts first, as a tagged maximum needs."""
    return value if tag is None else value - 1j * np.float64(tag)


# The rows with C++ that are not NumPy's function of their name. They are cast to the node's type.
_OWN = {
    op.WHERE: np.where,
    op.FMA: _fma,
    op.MODULUS: np.hypot,
    op.EXP_TIMES: lambda x, factor: np.exp(x) * factor,
    op.CAST: lambda x: x,
    op.REVERSED: lambda x: -x if x.dtype.kind == "f" else ~x,
    op.TERM: _term,
    op.MERGED: np.maximum,
    op.ROUNDED: lambda total: total,
    op.VALUE: np.real,
    op.TAG: lambda term: -np.imag(term),
}


def dtype_of(type):
    if type.startswith("Largest<"):
        return TYPES[type[8:-1]]
    if "Codes<" in type:
        return TYPES["float"]
    return np.dtype(complex) if type.startswith("Tagged<") else TYPES[type]


def computed(node, operands, coefficients):
    """The value of a node that needs nothing but its operands."""
    row, dtype = node.op, dtype_of(node.type)
    if not isinstance(row, Operation):
        match row:
            case nodes.Literal(value):
                return dtype.type(value)
            case nodes.Coefficient(number):
                return np.float64(coefficients[number])
            case nodes.Tabulated(table):
                require(operands[0].min() >= 0, "a place before a table's first")
                return table.values[operands[0]].astype(dtype)
        raise Fault(f"{row} is no expression")
    if not row.cpp:
        raise Fault(f"{row} has no C++")
    if row in _OWN:
        return np.asarray(_OWN[row](*operands)).astype(dtype, copy=False)
    value = getattr(np, row.name)(*operands)
    if value.dtype != dtype or operands[0].dtype != operands[-1].dtype:
        raise Fault(f"{row} of {[x.dtype for x in operands]} is no {node.type}")
    return value


def evaluated(roots, coefficients, given=None):
    """The values of some nodes, which follow from the coefficients and from `given` ones."""
    values = dict(given or {})
    for node in reachable(roots, values.__contains__):
        if node not in values:
            values[node] = computed(node, [values[x] for x in node.inputs], coefficients)
    return [values[node] for node in roots]


def at(position, counts):
    """Its value in the present iterations of the loops that are running."""
    if not isinstance(position, Varying):
        return position
    require(counts.keys() >= set(position.counters), "a counter is used outside its loop")
    return int(position.values[tuple(counts[counter] for counter in position.counters)])


def total(terms):
    """Of the last axis, whatever the order of its terms."""
    return np.sort(terms).sum(-1)


def reduced(accumulator, terms):
    is_sum = accumulator in (Accumulator.SUM, Accumulator.INTEGER)
    return total(np.ravel(terms)) if is_sum else np.max(terms)


def finished(outputs, reductions, coefficients):
    """The results of a call, from those of its reductions. A `Sums` has an array of reals."""
    results = []
    for dtype, parts in outputs:
        values = np.array(evaluated(parts, coefficients, reductions))
        results.append(values.reshape(-1).view(dtype.base).reshape(dtype.shape)[()])
    return results


def run_elements(program, memory, coefficients):
    """A value has a row for each element of a site."""
    shape, values = (memory.reals(0) // program.parts, memory.sites), {}
    for node in program.nodes:
        operands = [values[x] for x in node.inputs]
        match node.op:
            case nodes.Part(slot, part):
                reals = memory.load(slot, HERE, range(memory.reals(slot)))
                values[node] = reals[part :: program.parts].astype(TYPES[node.type])
            case nodes.Fold():
                combine = np.add if node.type in TYPES else np.maximum
                values[node] = reduce(combine, np.broadcast_to(operands[0], shape))
            case nodes.Reduce(accumulator):
                terms = np.broadcast_to(operands[0], shape[program.by_site :])
                values[node] = reduced(accumulator, terms)
            case _:
                values[node] = computed(node, operands, coefficients)
    for slot, parts in program.stores.items():
        rows = np.stack([np.broadcast_to(values[x], shape) for x in parts], 1)
        memory.store(slot, 0, rows.reshape(-1, memory.sites))
    return finished(program.outputs, values, coefficients)
