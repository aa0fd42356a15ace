"""`latred.fused`, which turns a function into an operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from latred.dispatch import policies
from latred.dispatch.call import first_call, prepare
from latred.dispatch.memo import key_of
from latred.dispatch.operation import Operation
from latred.dispatch.reduce_arg import ReduceArg, reduce_args
from latred.dispatch.request import Request
from latred.dispatch.results import Delivery
from latred.dispatch.segmentation import WHOLE
from latred.dispatch.staging import staged
from latred.fusion.primitives import real_only
from latred.fusion.trace import Result, Symbol
from latred.settings import context
from latred.storage.storage import Operand

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Fusion(Protocol[P, R_co]):
    """A function that runs as one kernel. Its methods take a call's arguments, and run nothing."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Any) -> Any: ...

    def flops(self, *args: Any) -> int:
        """The floating-point operations of the call."""

    def bytes(self, *args: Any) -> int:
        """The bytes that the call reads and writes."""

    def source(self, *args: Any) -> str:
        """The C++ functor of the call."""

    def reduce_arg(self, *args: Any) -> ReduceArg:
        """What the call's launch receives."""


def fused(function: Callable[P, R_co]) -> Fusion[P, R_co]:
    """Turn a function on fields into one kernel, which makes one pass over them.

    Parameters annotated `Real` or `Complex` are coefficients, and the others are fields, of any
    mix of precisions. `y += ...` and `y[...] = ...` store, `blas` calls are inlined, and the
    function may return reductions. It is traced once, on its first call.
    """
    return cast("Fusion[P, R_co]", _entry(Operation(function.__name__, function)))


def built_in(quda: str, higher: str | None = "") -> Callable[[Callable[P, R_co]], Fusion[P, R_co]]:
    """Like `fused`, with QUDA's name, and the fields that may have a higher precision.

    The other fields must agree. With None, any mix is allowed.
    """

    def decorate(function: Callable[P, R_co]) -> Fusion[P, R_co]:
        names = None if higher is None else tuple(higher.split())
        entry = _entry(Operation(function.__name__, function, names))
        vars(entry)["quda"] = quda
        notes = ["Lists of fields are a batch."]
        if hasattr(entry, "__signature__"):
            notes.append("With `out`, results go there and nothing waits.")
        notes += [f"{label} may have a higher precision." for label in names or ()]
        if quda:
            notes.append(f"QUDA calls it {quda}.")
        entry.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *notes])
        return cast("Fusion[P, R_co]", entry)

    return decorate


def _entry(operation: Operation) -> Any:
    """A real function, not an object: it is quicker to call, and help() shows its signature."""
    signature = inspect.signature(operation.function)
    count, out_is_a_field = len(operation.parameters), "out" in signature.parameters

    @functools.wraps(operation.function)
    def entry(*args: Any, out: Any = None, **named: Any) -> Any:
        if named or len(args) != count:
            if out_is_a_field and out is not None:
                named["out"], out = out, None
            args = positional(operation.name, signature, args, named)
        key = (
            operation,
            None,  # the key of WHOLE
            out is not None and key_of(out),
            *[arg._key if isinstance(arg, Operand) else key_of(arg) for arg in args],
        )
        if run := context.calls.get(key):
            return run(args, out)
        if any(isinstance(arg, Symbol | Result) for arg in args):
            return _inline(operation, args, out)
        return first_call(operation, args, out, WHOLE, key)

    def request(args: tuple[Any, ...]) -> Request:
        checked = Request.of(
            operation, positional(operation.name, signature, args, {}), None, WHOLE
        )
        checked.check()
        return checked

    def packed(args: tuple[Any, ...]) -> list[ReduceArg]:
        checked = request(args)
        return reduce_args(checked, Delivery(checked.model.device, [], (), False, None))

    def reduce_arg(*args: Any) -> ReduceArg:
        checked = request(args)
        with staged([use._replace(written=False) for use in checked.field_uses]) as dense:
            return prepare(checked.with_fields(dense))[1][0]

    vars(entry).update(
        operation=operation,
        flops=lambda *args: policies.flops(request(args)),
        bytes=lambda *args: sum(arg.traffic() for arg in packed(args)),
        source=lambda *args: packed(args)[0].reducer.source,
        reduce_arg=reduce_arg,
    )
    if (
        operation.function.__annotations__.get("return", "") not in (None, "None")
        and not out_is_a_field
    ):
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        vars(entry)["__signature__"] = signature.replace(
            parameters=[*signature.parameters.values(), out]
        )
    return entry


def renamed(fusion: object, name: str) -> Operation:
    """A fusion's operation under another name, for use on segments."""
    operation: Operation = vars(fusion)["operation"]
    return Operation(name, operation.function, operation.higher)


def positional(
    name: str, signature: inspect.Signature, args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, ...]:
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
    bound.apply_defaults()
    return bound.args


def _inline(operation: Operation, args: tuple[Any, ...], out: Any) -> Any:
    """Trace a call into the fusion that makes it."""
    if out is not None:
        raise TypeError(f"{operation.name}: inside a fusion, return the result instead of out=.")
    inlined = []
    for (label, role), arg in zip(operation.parameters, args, strict=True):
        if isinstance(arg, Result):
            arg.refuse()
        if role == "field" and not isinstance(arg, Symbol):
            raise TypeError(f"{operation.name}: {label} comes from outside the fusion. Pass it in.")
        if role == "real" and isinstance(arg, complex):
            raise TypeError(f"{operation.name}: {label} is complex, but this coefficient is real.")
        inlined.append(real_only(arg) if role == "real" and isinstance(arg, Symbol) else arg)
    return operation.function(*inlined)
