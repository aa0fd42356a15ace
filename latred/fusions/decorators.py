"""`latred.fused`, which turns a function into an operation."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from latred.arguments.roles import Role
from latred.compiler.trace.symbols import Symbol
from latred.compiler.trace.tape import current
from latred.engine.call import caller, starter
from latred.engine.reduce_arg import ReduceArg
from latred.float_mode import default_arithmetic
from latred.fusions.checked_call import CheckedCall
from latred.fusions.formula import Formula
from latred.fusions.formula_call import FormulaOperation
from latred.fusions.functors import Functors
from latred.fusions.passes.calls import CheckedPasses
from latred.fusions.protocol import Decorator
from latred.regions import WHOLE, Region, over_regions

if TYPE_CHECKING:
    fused: Decorator
else:

    def fused(function=None, *, fma=False):
        """Turn a function on fields into kernels, with as few passes over them as pay.

        In the body, a field is the NumPy array of one site, and `latred.shift` reaches others. `y
        += ...` and `y[...] = ...` store, and `blas` calls are inlined. The function may use and
        return reductions, and return values, which become new fields.

        Parameters
        ----------
        function : callable
            Its parameters annotated `Real` or `Complex` are coefficients, and those annotated
            `Random` take a seed. Those annotated `int` or `Constant` are known while it is
            compiled. The others are fields, of any mix of precisions and site shapes.
        fma : bool, optional
            With `@fused(fma=True)`, contractions are chains of fused multiply-adds.

        Returns
        -------
        Fusion
            It is called as the function is.

        Examples
        --------
        >>> @latred.fused
        ... def relax(a: latred.Real, x, y):
        ...     y += a * (x - y)
        ...     return blas.norm2(y)
        >>> x, y = np.ones(4), np.zeros(4)
        >>> relax(0.5, x, y), y
        (1.0, array([0.5, 0.5, 0.5, 0.5]))
        """
        if function is None:
            return functools.partial(fused, fma=fma)
        return fusion_of(Formula(function.__name__, function, is_users=True, uses_fma=bool(fma)))


def built_in(
    quda: str, higher: str | None = "", first_try: Callable[..., Any] | None = None
) -> Decorator:
    """Like `fused`, with QUDA's name, and the fields that may have a higher precision.

    The other fields must agree. With None, any mix is allowed. A call that waits for its result
    starts with any `first_try`, a cheaper body that gives the same number or else NaN.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        names = None if higher is None else tuple(higher.split())
        fusion = fusion_of(Formula(function.__name__, function, names))
        if first_try:
            cheap = Formula(function.__name__, first_try, names)
            fusion = _after_trying(caller(FormulaOperation(cheap.name, cheap)), fusion)
        fusion.quda = quda
        return fusion

    return cast(Decorator, decorate)


def _after_trying(cheap: Callable[..., Any], fusion: Any) -> Any:
    @functools.wraps(fusion)
    def call(*args: Any, out: Any = None, **named: Any) -> Any:
        if (
            out is None
            and len(args) == 1
            and not named
            and not (current.get() or isinstance(args[0], Symbol))
        ):
            found = cheap(args[0])
            if not (math.isnan(found) if isinstance(found, float) else np.isnan(found).any()):
                return found
        return fusion(*args, out=out, **named)

    call.__wrapped__ = fusion.__wrapped__
    return call


def kernel(function: Callable[..., Any], in_double: bool = False) -> Callable[..., Any]:
    """A fusion of latred's own that is only called, and so has no methods."""
    formula = Formula(function.__name__, function, is_users=True, works_in_double=in_double)
    return caller(FormulaOperation(formula.name, formula, WHOLE))


def variant(fusion: Any, name: str, region: Region = WHOLE, **roles: Role) -> Callable[..., Any]:
    """A fusion's formula under another name, over a region or with other roles."""
    return caller(FormulaOperation(name, fusion._formula, region, **roles))


def fusion_of(formula: Formula, region: Region = WHOLE) -> Any:
    operation = FormulaOperation(formula.name, formula, region)
    fusion: Any = functools.wraps(formula.function)(caller(operation))

    def calls(args: tuple[Any, ...], are_sweeps: bool = True) -> Sequence[CheckedCall]:
        if isinstance(call := operation.checked(args), CheckedPasses):
            return call.sweeps if are_sweeps else call.calls
        return [call] if call else []

    def source(*args: Any) -> str:
        firsts = (next(iter(Functors(call)))[0] for call in calls(args, are_sweeps=False))
        return "\n".join(dict.fromkeys(functor.source for functor in firsts))

    def traffic(*args: Any) -> int:
        return sum(Functors(call).traffic for call in calls(args))

    def reduce_arg(*args: Any, out: Any = None) -> ReduceArg:
        values, outs = operation.wrap(operation.positional(args, {}), out)
        return ReduceArg(operation, values, out, outs)

    fusion._formula, fusion.bytes, fusion.reduce_arg = formula, traffic, reduce_arg
    fusion.over = over_regions(formula.name, functools.partial(fusion_of, formula), region)
    fusion.start, fusion._region = starter(operation), region
    fusion.flops = lambda *args: sum(call.flops for call in calls(args))
    fusion.passes, fusion.source = lambda *args: len(calls(args)), default_arithmetic()(source)
    signature = operation.signature
    if signature.return_annotation not in (None, "None") and "out" not in operation.roles:
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        fusion.__signature__ = signature.replace(parameters=[*signature.parameters.values(), out])
    return fusion
