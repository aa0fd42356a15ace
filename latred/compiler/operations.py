"""The table of operations. Every level of the compiler names its operations by these rows.

A new function of real numbers needs a row here, its C++ in kernels/common/functions.h, and its
derivative in derivatives/rules.py. Any other row has a rule in arithmetic/rules.py, which spells it
out in simpler ones.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from latred.compiler.tables import Table

TABLE: list[Operation] = []


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """What is done to each element of some operands.

    `cpp` does it to real numbers. It is a function's name, or a pattern with {0} for an operand.
    """

    name: str
    cpp: str = ""
    _: KW_ONLY
    is_ufunc: bool = False  # whether NumPy's function of this name means it
    flops: int = 0
    cost: int = 1  # the instructions that it takes to print, roughly
    operator: str = ""  # a pattern that does it to whole vectors of floats
    is_inexact: bool = False  # whether integers become floats first
    compares: bool = False
    on_masks: Operation | None = None  # what NumPy makes of it, on masks alone
    is_long: bool = False  # whether one copy of its code should serve all its uses
    is_free: bool = False  # whether it merely passes a value on

    def __post_init__(self) -> None:
        TABLE.append(self)

    def __repr__(self) -> str:
        return self.name


def _arithmetic(name: str, cpp: str, sign: str, on_masks: Operation | None = None) -> Operation:
    operator = f"{{0}} {sign} {{1}}"
    return Operation(name, cpp, is_ufunc=True, flops=1, operator=operator, on_masks=on_masks)


def _comparison(name: str, sign: str) -> Operation:
    return Operation(name, f"{{0}} {sign} {{1}}", is_ufunc=True, compares=True)


def _function(name: str, cpp: str, is_ufunc: bool = True) -> Operation:
    return Operation(name, cpp, is_ufunc=is_ufunc, flops=1, cost=60, is_inexact=True, is_long=True)


def _draw(name: str, cost: int) -> Operation:
    call = f"draw<noises::{name.title()}>({{0}}, {{1}}, {{2}})"
    on_lanes = f"Lanes::template {call}"
    return Operation(name, f"noises::{call}", cost=cost, operator=on_lanes, is_inexact=True)


# Masks
AND = Operation("logical_and", "{0} & {1}", is_ufunc=True)
OR = Operation("logical_or", "{0} | {1}", is_ufunc=True)
NOT = Operation("logical_not", "!{0}", is_ufunc=True)
LESS = _comparison("less", "<")
LESS_EQUAL = _comparison("less_equal", "<=")
GREATER = _comparison("greater", ">")
GREATER_EQUAL = _comparison("greater_equal", ">=")
EQUAL = _comparison("equal", "==")
NOT_EQUAL = _comparison("not_equal", "!=")
IS_NAN = Operation("isnan", is_ufunc=True)
WHERE = Operation("where", "{0} ? {1} : {2}")

# Arithmetic
ADD = _arithmetic("add", "add", "+", on_masks=OR)
SUBTRACT = _arithmetic("subtract", "subtract", "-")
MULTIPLY = _arithmetic("multiply", "multiply", "*", on_masks=AND)
DIVIDE = Operation(
    "divide", "{0} / {1}", is_ufunc=True, flops=1, operator="{0} / {1}", is_inexact=True
)
NEGATIVE = Operation("negative", "negate", is_ufunc=True, cost=0, operator="-{0}")
FMA = Operation("fma", "fma", flops=2)
SQUARE = Operation("square", is_ufunc=True)
SQRT = Operation("sqrt", "sqrt", is_ufunc=True, flops=1, is_inexact=True)
ROOT_OF_SQUARES = Operation("root_of_squares", is_inexact=True)  # which has the slope 0 at 0
ABSOLUTE = Operation("absolute", "absolute", is_ufunc=True, on_masks=AND)
MODULUS = Operation("modulus", "modulus", flops=4)
MAXIMUM = Operation("maximum", "maximum", is_ufunc=True, on_masks=OR)
MINIMUM = Operation("minimum", "minimum", is_ufunc=True, on_masks=AND)
AT_LEAST = Operation("at_least", on_masks=OR)  # as in a clip, whose bound has no share in a tie
AT_MOST = Operation("at_most", on_masks=AND)
REMAINDER = Operation("remainder", "floor_remainder", is_ufunc=True, is_long=True)
FLOOR_DIVIDE = Operation("floor_divide", "floor_quotient", is_ufunc=True, is_long=True)
MINUS_ONE_TO = Operation("minus_one_to")
SIGN = Operation("sign", "sign_of", is_ufunc=True)
FLOOR = Operation("floor", "floor_of", is_ufunc=True, on_masks=AND)
CEIL = Operation("ceil", "ceiling_of", is_ufunc=True, on_masks=AND)
RINT = Operation("rint", "nearest_whole", is_ufunc=True, is_inexact=True)

# Elementary functions
EXP = Operation("exp", is_ufunc=True, is_inexact=True)
EXP_TIMES = _function("exp_times", "exp_times", is_ufunc=False)
EXPM1 = _function("expm1", "exp_minus_one")
LOG = _function("log", "logarithm_of")
LOG1P = _function("log1p", "logarithm_of_one_plus")
POWER = _function("power", "power_of", is_ufunc=False)  # NumPy's goes by way of **
SIN = _function("sin", "sine")
COS = _function("cos", "cosine")
TAN = _function("tan", "tangent")
ARCSIN = _function("arcsin", "arcsine")
ARCCOS = Operation("arccos", is_ufunc=True, is_inexact=True)
ARCTAN = _function("arctan", "arctangent")
ARCTAN2 = _function("arctan2", "angle_of")
SINH = _function("sinh", "hyperbolic_sine")
COSH = _function("cosh", "hyperbolic_cosine")
TANH = _function("tanh", "hyperbolic_tangent")

# Random numbers, of a key, a site's number and a draw's
UNIFORM = _draw("uniform", cost=90)
NORMAL = _draw("normal", cost=160)
DRAWS = UNIFORM, NORMAL

# Parts and types
REAL = Operation("real", is_free=True)
IMAG = Operation("imag", is_free=True)
CONJUGATE = Operation("conjugate", is_ufunc=True)
COMPLEXIFIED = Operation("complexified")
IF_COMPLEX = Operation("if_complex", is_free=True)
REAL_ONLY = Operation("real_only", is_free=True)
NUMBER = Operation("number")
CAST = Operation("cast", "{type}({0})", cost=0)
AS_ELEMENT = Operation("as_element", is_free=True)
WIDENED = Operation("widened")
BY_PRECISION = Operation("by_precision")

# The terms of reductions, and their results
RE_DOT = Operation("re_dot")
DOT = Operation("dot")
VDOT = Operation("vdot")  # which is real for real operands
ONE = Operation("one")
INDEX = Operation("index", "index")
MAGNITUDES = Operation("magnitudes")
REVERSED = Operation("reversed", "reversed")
TERM = Operation("term", "{type}::of({all})")
MERGED = Operation("merged", "merged")
ROUNDED = Operation("rounded", "rounded")
VALUE = Operation("value", "{0}.value()")
TAG = Operation("tag", "{0}.tag()")


@dataclass(frozen=True)
class Lookup:
    """The entry of a table of constants in a row and a column, which are its operands."""

    table: Table


UFUNCS = {row.name: row for row in TABLE if row.is_ufunc}


class MatrixFunction(NamedTuple):
    """One of kernels/common/matrices.h, which takes as long as so many matrix `products`."""

    cpp: str
    products: float
    shared_spares: int = 1  # the matrices that threads work in, if they share one


EXPM = MatrixFunction("exponential", 9, 3)  # without the squarings, which depend on the values
EXPM_SLOPE = MatrixFunction("exponential_slope", 10, 3)  # of 3×3, along the matrix that follows
INVERSE = MatrixFunction("inverse", 1.5)
DETERMINANT = MatrixFunction("determinant", 1 / 3)
SOLUTIONS = MatrixFunction("solutions", 1 / 3)  # for the right-hand sides that follow each matrix
