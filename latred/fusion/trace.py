"""The tracer: runs a function on symbols and records what it does to them, in order.

A trace knows nothing of precisions, of real or complex fields, or of which arguments are the same
field. So a function is traced once, and lowered once for each kind of call.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from latred.fusion.parameters import Parameter
from latred.storage.foreign import refuse_hidden

# Far above any solver's step, and low enough that a runaway loop is refused at once.
MAX_STEPS = 20_000


class Step(NamedTuple):
    operation: str
    inputs: tuple[int, ...]
    detail: Any = None


@dataclass
class Trace:
    name: str
    parameters: tuple[Parameter, ...]
    steps: list[Step] = field(default_factory=list)
    results: tuple[int, ...] = ()
    returns_tuple: bool = False

    def record(self, operation: str, *inputs: object, detail: object = None) -> int:
        """Append a step, and return its number."""
        step = Step(operation, tuple(self._step_of(value) for value in inputs), detail)
        if len(self.steps) == MAX_STEPS:
            raise ValueError(f"{self.name}: a fusion may have {MAX_STEPS} steps. Split it.")
        self.steps.append(step)
        return len(self.steps) - 1

    def _step_of(self, value: object) -> int:
        if isinstance(value, Result):
            value.refuse()
        if isinstance(value, Symbol) and value.trace is self:
            return value.read()
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            refuse_hidden(value, f"{self.name}: a constant")
            value = value.item()
        if isinstance(value, numbers.Complex):
            return self.record("constant", detail=value)
        raise TypeError(
            f"{self.name}: a {type(value).__name__} from outside cannot be used in a fusion. "
            "Pass it as an argument."
        )


def apply(operation: str, *inputs: object, detail: object = None) -> Any:
    """Record an operation on symbols and numbers, and return its symbol."""
    symbols = [value for value in inputs if isinstance(value, Symbol | Result)]
    trace = symbols[0].trace
    uniform = all(isinstance(symbol, Symbol) and symbol.uniform for symbol in symbols)
    return Symbol(trace, trace.record(operation, *inputs, detail=detail), uniform)


def _unary(operation: str) -> Callable[[Symbol], Any]:
    return lambda self: apply(operation, self)


def _binary(operation: str) -> Callable[[Symbol, object], Symbol | Any]:
    return lambda self, other: apply(operation, self, other)


def _reflected(operation: str) -> Callable[[Symbol, object], Symbol | Any]:
    return lambda self, other: apply(operation, other, self)


def _in_place(operation: str) -> Callable[[Symbol, object], Symbol]:
    def update(self: Symbol, other: object) -> Any:
        result = apply(operation, self, other)
        if self.uniform:  # like a Python number, a coefficient is never changed in place
            return result
        self[...] = result
        return self

    return update


def _part(operation: str) -> property:
    def get(self: Symbol) -> Part:
        return Part(self.trace, self.trace.record(operation, self), self.uniform)

    return property(get, lambda self, value: get(self).__setitem__(..., value))


_UFUNCS = {
    "add", "subtract", "multiply", "divide", "negative", "absolute", "conjugate", "sqrt", "square",
    "maximum", "minimum", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
    "logical_and", "logical_or", "logical_not", "isnan",
}  # fmt: skip


class Symbol:
    """A coefficient (uniform), or an element of a field or of an expression in fields."""

    def __init__(self, trace: Trace, step: int, uniform: bool) -> None:
        self.trace, self._step, self.uniform = trace, step, uniform

    def read(self) -> int:
        return self._step

    def copy(self) -> Any:
        """Return the present value, which later stores leave alone."""
        return Symbol(self.trace, self.read(), self.uniform)

    def __setitem__(self, index: object, value: object) -> None:
        self._check_whole(index)
        if self.uniform:
            raise TypeError(f"{self.trace.name}: a coefficient cannot be stored to. Pass a field.")
        self._store(value)

    def _store(self, value: object) -> None:
        self._step = self.trace.record("broadcast", value)

    def __getitem__(self, index: object) -> Symbol:
        self._check_whole(index)
        return self

    def _check_whole(self, index: object) -> None:
        if index is not Ellipsis and not (isinstance(index, slice) and index == slice(None)):
            self._refuse_part()

    def _refuse_part(self) -> NoReturn:
        raise TypeError(
            f"{self.trace.name}: a fusion works on whole fields, as in y[...] = x. "
            "To work on a part, pass a view, such as y.even."
        )

    __add__, __radd__, __iadd__ = _binary("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __isub__, __imul__ = _in_place("subtract"), _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = cast(Any, (_binary("equal"), _binary("not_equal")))
    __and__, __or__ = _binary("logical_and"), _binary("logical_or")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("absolute"), _unary("logical_not")
    __pos__ = copy
    conj = conjugate = _unary("conjugate")
    real, imag = _part("real"), _part("imag")

    @property
    def even(self) -> NoReturn:
        self._refuse_part()

    odd = even

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{self.trace.name}: this call cannot be fused. A fusion can call only latred.blas, "
            "other fusions and a few of NumPy's functions."
        )

    def __pow__(self, exponent: object) -> Any:
        if isinstance(exponent, numbers.Real) and exponent == 0.5:
            return apply("sqrt", self)
        if not (isinstance(exponent, numbers.Real) and exponent in range(-64, 65)):
            raise TypeError(
                f"{self.trace.name}: a power must be a constant integer from -64 to 64, or 0.5. "
                "Others are not correctly rounded, so their bits would differ between devices."
            )
        count = int(float(exponent))
        if count == 0:
            return apply("where", self == self, 1, 1)
        power = self.copy()
        for _ in range(abs(count) - 1):
            power = power * self
        return power if count > 0 else 1 / power

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            self._refuse_numpy(ufunc.__name__)
        return apply(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: object, args: Any, options: Any) -> Any:
        if (function.__name__, len(args)) not in (("where", 3), ("real", 1), ("imag", 1)):
            self._refuse_numpy(function.__name__)
        return apply(function.__name__, *args)

    def sum(self) -> NoReturn:
        self._refuse_numpy("sum")

    def _refuse_numpy(self, name: str) -> NoReturn:
        raise TypeError(
            f"{self.trace.name}: this use of numpy.{name} cannot be fused. Use arithmetic, "
            "comparisons, abs, conj, numpy's sqrt, where, maximum and minimum, or latred.blas."
        )

    def _refuse_number(self) -> NoReturn:
        raise TypeError(
            f"{self.trace.name}: a value is not known while the fusion is traced, so Python cannot "
            "branch on it or convert it. Use numpy.where and numpy.sqrt."
        )

    __bool__ = __float__ = __complex__ = __index__ = __iter__ = _refuse_number


class Variable(Symbol):
    """A field argument. It is read anew at each use, since another name for it may have stored."""

    def __init__(self, trace: Trace, position: int) -> None:
        super().__init__(trace, -1, uniform=False)
        self._position = position

    def read(self) -> int:
        return self.trace.record("read", detail=self._position)

    def _store(self, value: object) -> None:
        self.trace.record("store", value, detail=self._position)


class Part(Symbol):
    """A real or imaginary part. In NumPy it is a view, so a store must not pass in silence."""

    def _store(self, value: object) -> None:
        raise TypeError(
            f"{self.trace.name}: .real and .imag cannot be stored to. Store the whole value, as in "
            "y[...] = re + 1j * im, or work on a .copy()."
        )


class Result:
    """A reduction's result, which exists only once the kernel has ended."""

    def __init__(self, trace: Trace, step: int) -> None:
        self.trace, self.step = trace, step

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{self.trace.name}: a reduction's result cannot be used inside its own fusion. "
            "Return it, and pass it to a second call."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = refuse
    __truediv__ = __rtruediv__ = __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __bool__ = __float__ = __complex__ = __array_ufunc__ = conjugate = conj = refuse
    __eq__ = __ne__ = __pos__ = __rpow__ = __int__ = __array_function__ = refuse
    real = imag = property(refuse)


def trace(name: str, function: Callable[..., Any], parameters: tuple[Parameter, ...]) -> Trace:
    """Run the function on symbols."""
    tape = Trace(name, parameters)
    returned = function(
        *(
            Variable(tape, position)
            if role == "field"
            else Symbol(tape, tape.record("coefficient", detail=position), uniform=True)
            for position, (_, role) in enumerate(parameters)
        )
    )
    results = [] if returned is None else _flattened(returned)
    if not all(isinstance(result, Result) for result in results):
        raise TypeError(
            f"{name}: a fusion can return only reductions, such as blas.norm2(x). "
            "To keep a field, store it with y[...] = value."
        )
    if not results and not any(step.operation == "store" for step in tape.steps):
        raise TypeError(
            f"{name}: the fusion stores nothing and returns nothing. "
            "Store with y += value or y[...] = value; y = value only moves the name."
        )
    tape.results = tuple(result.step for result in results)
    tape.returns_tuple = isinstance(returned, tuple | list)
    return tape


def _flattened(returned: object) -> list[Any]:
    if isinstance(returned, tuple | list):
        return [result for part in returned for result in _flattened(part)]
    return [returned]
