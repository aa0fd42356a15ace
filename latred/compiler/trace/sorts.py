"""Whether NumPy would hold a value as a mask, as integers or as floats.

That decides what a store makes of a number. It need not be the type that the value is worked in:
once a local array has been stored to, it is kept in the working precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import Lookup, Operation
from latred.compiler.trace import steps
from latred.compiler.trace.steps import StepOp


class Sort(IntEnum):
    MASK = 0
    INTEGER = 1
    FLOAT = 2


def sort_of_constant(value: Any) -> Sort:
    kind = np.asarray(value).dtype.kind
    return Sort.MASK if kind == "b" else Sort.INTEGER if kind in "iu" else Sort.FLOAT


def sort_of(step: StepOp, inputs: Sequence[Sort]) -> Sort:
    match step:
        case steps.Constant(values) | steps.Constants(values):
            return sort_of_constant(values)
        case Lookup(table):
            return sort_of_constant(table.values)
        case steps.Coordinate() | steps.Sum():
            return max([Sort.INTEGER, *inputs])
        case steps.Shift() | steps.Gather() | steps.Scatter() | steps.Across():
            return max(inputs)
        case steps.Einsum(operands=operands):
            constants = (sort_of_constant(x) for x in operands if isinstance(x, np.ndarray))
            return max([*inputs, *constants])
        case op.WHERE:
            return max(inputs[1:])
        case Operation(compares=True) | op.IS_NAN | op.AND | op.OR | op.NOT:
            return Sort.MASK
        case Operation(is_inexact=False):
            return max(inputs if step.on_masks or step.is_free else [Sort.INTEGER, *inputs])
    return Sort.FLOAT


def is_logic(step: StepOp, inputs: Sequence[Sort]) -> bool:
    """Whether it takes masks, and would not do the same to the numbers 0 and 1."""
    differs = step in (op.ADD, op.AND, op.OR, op.NOT) or isinstance(step, steps.Einsum)
    return differs and max([sort_of(step, inputs), *inputs]) is Sort.MASK
