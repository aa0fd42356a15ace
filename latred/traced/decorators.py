"""`latred.fused`, which turns a function into an operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from latred.arguments.roles import Role
from latred.engine.call import caller, starter
from latred.engine.reduce_arg import ReduceArg
from latred.float_mode import default_arithmetic
from latred.regions import WHOLE, Region, over_regions
from latred.storage.storage import distinct
from latred.traced.formula import Formula
from latred.traced.operation import Traced
from latred.traced.protocol import Decorator
from latred.traced.request import Request

if TYPE_CHECKING:
    fused: Decorator
else:

    def fused(function):
        """Turn a function on fields into one kernel, which makes one pass over them.

        Parameters annotated `Real` or `Complex` are coefficients, and the others are fields, of
        any mix of precisions and site shapes. In the body, a field is the NumPy array of one site.
        `y += ...` and `y[...] = ...` store, `blas` calls are inlined, and the function may return
        reductions. It is traced on its first call; if it sees sites, on the first of each kind.
        """
        return _fusion(Formula(function.__name__, function, is_users=True))


def built_in(quda: str, higher: str | None = "") -> Decorator:
    """Like `fused`, with QUDA's name, and the fields that may have a higher precision.

    The other fields must agree. With None, any mix is allowed.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        names = None if higher is None else tuple(higher.split())
        fusion = _fusion(Formula(function.__name__, function, names))
        notes = ["Lists of fields are a batch."]
        if hasattr(fusion, "__signature__"):
            notes.append("With `out`, results go there and nothing waits.")
        notes += [f"{label} may have a higher precision." for label in names or ()]
        if quda:
            notes.append(f"QUDA calls it {quda}.")
        fusion.quda, fusion.__doc__ = quda, "\n".join([inspect.getdoc(function) or "", "", *notes])
        return fusion

    return cast(Decorator, decorate)


def variant(fusion: Any, name: str, region: Region = WHOLE, **roles: Role) -> Callable[..., Any]:
    """A fusion's formula under another name, over a region or with other roles."""
    return caller(Traced(name, fusion.operation.formula, region, **roles))


def _fusion(formula: Formula, region: Region = WHOLE) -> Any:
    operation = Traced(formula.name, formula, region)
    fusion: Any = functools.wraps(formula.function)(caller(operation))

    def request(args: tuple[Any, ...]) -> Request:
        checked = operation.request(*operation.wrap(operation.positional(args, {}), None))
        checked.check()
        return checked

    def traffic(*args: Any) -> int:
        groups = request(args).groups()
        return sum(f.traffic(distinct(members[0])) * len(members) for f, members in groups)

    def reduce_arg(*args: Any, out: Any = None) -> ReduceArg:
        values, outs = operation.wrap(operation.positional(args, {}), out)
        return ReduceArg.held(operation, values, out, outs)

    fusion.operation, fusion.bytes, fusion.reduce_arg = operation, traffic, reduce_arg
    fusion.over = over_regions(formula.name, functools.partial(_fusion, formula), region)
    fusion.start = starter(operation)
    fusion.flops = lambda *args: request(args).flops()
    fusion.source = default_arithmetic()(lambda *args: next(request(args).groups())[0].source)
    returns = formula.function.__annotations__.get("return", "") not in (None, "None")
    if returns and "out" not in operation.roles:
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        parameters = [*operation.signature.parameters.values(), out]
        fusion.__signature__ = operation.signature.replace(parameters=parameters)
    return fusion
