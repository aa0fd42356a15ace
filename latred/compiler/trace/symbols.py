"""Symbols, which stand for a fusion's arguments, and record what Python and NumPy do to them."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from latred.compiler import operations as op
from latred.compiler.operations import Operation
from latred.compiler.positions import Places, places_in
from latred.compiler.trace.sorts import Sort, is_logic, sort_of_constant
from latred.compiler.trace.steps import Complete, Gather, Read, Scatter, StepOp, Store
from latred.compiler.trace.tape import Trace, Traceable, expression
from latred.storage.storage import Operand

# NumPy's functions that have a meaning on symbols, by name. The files beside this add them.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_signature = cache(inspect.signature)
_INSTEAD = {
    "lattice": " Use latred.extent and latred.coordinate.",
    "astype": " Values have the working precision. To make a comparison a number, multiply by 1.",
    "dtype": " A field has a .precision, and np.zeros_like makes an array of its type.",
}


def apply(step: StepOp, *inputs: object) -> Any:
    """Record a step on symbols and constants, and return its symbol."""
    tape = next(value.tape for value in inputs if isinstance(value, Symbol))
    inputs = tuple(as_symbols(x, tape) if isinstance(x, Operand) else x for x in inputs)
    uniform = all(value.uniform for value in inputs if isinstance(value, Symbol))
    if tape.has_masks_as_numbers:
        operands = [Symbol(tape, tape.step_of(value), uniform) for value in inputs]
        as_masks = is_logic(step, [x._sort for x in operands])
        inputs = tuple(x != 0 if as_masks else x for x in operands)
    return Symbol(tape, tape.record(step, *inputs), uniform)


def _unary(operation: Operation) -> Callable[[Symbol], Any]:
    return lambda self: apply(operation, self)


def _binary(operation: Operation) -> Callable[[Symbol, object], Symbol | Any]:
    return lambda self, other: apply(operation, self, other)


def _product(operator: Callable[[Symbol, object], Any]) -> Callable[[Symbol, object], Symbol | Any]:
    def product(self: Symbol, other: object) -> Any:
        self.refuse_matrix(other)
        return operator(self, other)

    return product


def _reflected(operation: Operation) -> Callable[[Symbol, object], Symbol | Any]:
    return lambda self, other: apply(operation, other, self)


def _in_place(operator: Callable[[Symbol, object], Any]) -> Callable[[Symbol, object], Symbol]:
    def update(self: Symbol, other: object) -> Any:
        result = operator(self, other)
        if self.uniform or (type(self) is Symbol and self.tape.is_number(self)):
            return result
        self._store(result)  # with no cast: where NumPy would need one, it refuses the line
        return self

    return update


def _in_mask(operation: Operation) -> Callable[[Symbol, object], Symbol]:
    """A mask that is changed in place stays a mask, where a store would make it a number."""

    def update(self: Symbol, other: object) -> Any:
        result = apply(operation, self, other)
        if self.uniform or self.tape.is_number(self):
            return result
        if type(self) is Symbol:
            self._step = result.read()
        else:
            self[...] = result
        return self

    return update


def _part(operation: Operation) -> property:
    return property(lambda self: Part(self, operation), lambda self, _: Part.refuse_store(self))


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: self.call(name, (self, *args), options)


class Symbol(Traceable):
    """A coefficient (uniform), or a site of a field or of an expression in fields."""

    _MEMBERS = frozenset(("tape", "uniform", "real", "imag"))

    def __init__(self, tape: Trace, step: int, uniform: bool) -> None:
        self.tape, self._step, self.uniform = tape, step, uniform

    def read(self) -> int:
        return self._step

    @property
    def _sort(self) -> Sort:
        return self.tape.sort(self._step)

    def _with_sort(self, *sorts: Sort) -> Any:
        """Give a new value the highest of these."""
        self.tape.set_sort(self._step, max(sorts))
        return self

    def copy(self, *_: object) -> Any:
        """Return the present value, which later stores leave alone."""
        return Symbol(self.tape, self.read(), self.uniform)

    __pos__ = __copy__ = __deepcopy__ = copy

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tape.shape_of(self)

    site_shape = property(lambda self: self.shape)

    @property
    def precision(self) -> str:
        """That of a field, or of the field that this was made like."""
        return self.tape.precision_of(self)

    def zeros_like(self) -> Any:
        return self.call("zeros_like", (self,), {})

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return cast(int, self.on_places(len, self.located()[1]))

    def __iter__(self) -> Iterator[Symbol]:
        return (self[k] for k in range(len(self)))

    def located(self) -> tuple[Symbol, Places]:
        """The symbol that owns its elements, and their places there."""
        return self, places_in(self.shape)

    def on_places(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Have NumPy do to arrays of places what the body does to symbols."""
        try:
            return function(*arrays)
        except (IndexError, TypeError, ValueError) as error:
            if str(error).startswith(f"{self.tape.name}: "):
                raise
            shapes = " and ".join(str(np.shape(array)) for array in arrays)
            kind = TypeError if isinstance(error, TypeError) else ValueError
            cause = f"on sites of shape {shapes}, {str(error).strip().rstrip('.')}."
            raise kind(f"{self.tape.name}: {cause}{expression()}") from None

    def rearranged(self, function: Callable[[Places], Any]) -> Symbol:
        """Move its elements as the function moves an array's: into a view, or into a copy."""
        owner, places = self.located()
        chosen = self.on_places(function, places)
        view = View(owner, np.asarray(chosen))
        return view if np.shares_memory(chosen, places) else cast(Symbol, view.copy())

    def __getitem__(self, index: Any) -> Symbol:
        return self if _is_whole(index) else self.rearranged(partial(self._indexed, index))

    def _indexed(self, index: Any, places: Places) -> Any:
        """Arrays of indices multiply out, so their product is counted before it is made."""
        given = index if isinstance(index, tuple) else (index,)
        entries = [np.asarray(x) if isinstance(x, list | tuple | range) else x for x in given]
        listed = [isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in entries]
        if any(listed):
            pairs = list(zip(entries, listed, strict=True))
            rest = places[tuple(x.ravel()[:1] if is_listed else x for x, is_listed in pairs)]
            shape = np.broadcast_shapes(*(x.shape for x, is_listed in pairs if is_listed))
            self.tape.check_size(math.prod(shape) * rest.size)
        return places[index]

    def __setitem__(self, index: Any, value: object) -> None:
        if self.uniform:
            raise TypeError(f"{self.tape.name}: a coefficient cannot be stored to. Pass a field.")
        value = self._cast(as_symbols(value, self.tape) if isinstance(value, Operand) else value)
        if _is_whole(index):
            self._store(value)
        else:
            owner, places = self.located()
            View(owner, np.asarray(self.on_places(partial(self._indexed, index), places)))._store(
                value
            )

    def _cast(self, value: object) -> object:
        """What NumPy makes of a value that it stores in a mask, or among integers."""
        if self._sort is Sort.FLOAT:
            return value
        x: Any = Symbol(self.tape, self.tape.step_of(value), uniform=False)
        if x._sort <= self._sort:
            return x
        if self._sort is Sort.MASK:
            return x != 0
        whole = np.where(x < 0, np.ceil(x), np.floor(x)) + 0  # integers have no −0
        return whole._with_sort(Sort.INTEGER)

    def _store(self, value: object) -> None:
        sort = self._sort
        self._step = self.tape.record(op.AS_ELEMENT, self.tape.assigned(self, value))
        self.tape.has_masks_as_numbers |= self._with_sort(sort, self._sort)._sort is Sort.MASK

    def refuse_matrix(self, other: object) -> None:
        if isinstance(other, np.matrix):
            raise TypeError(
                f"{self.tape.name}: with a numpy.matrix, * and ** are matrix operations. Use @, or "
                f"its .A to work element by element.{expression()}"
            )

    def __pow__(self, exponent: object) -> Any:
        self.refuse_matrix(exponent)
        if isinstance(exponent, numbers.Real) and exponent == 0.5:
            return apply(op.SQRT, self)
        if not (isinstance(exponent, numbers.Real) and exponent in range(-64, 65)):
            return apply(op.POWER, self, exponent)
        count, sorts = int(float(exponent)), (Sort.INTEGER, self._sort, sort_of_constant(exponent))
        if count == 0:
            return apply(op.WHERE, self == self, 1, 1)._with_sort(*sorts)
        base = power = apply(op.NUMBER, self)._with_sort(*sorts)
        for _ in range(abs(count) - 1):
            power = power * base
        return power if count > 0 else 1 / power

    def __rpow__(self, base: object) -> Any:
        self.refuse_matrix(base)
        if isinstance(base, numbers.Real) and base == -1:
            return apply(op.MINUS_ONE_TO, self)._with_sort(self._sort, sort_of_constant(base))
        return apply(op.POWER, base, self)

    def __matmul__(self, other: object) -> Any:
        return self.call("matmul", (self, other), {})

    def __rmatmul__(self, other: object) -> Any:
        return self.call("matmul", (other, self), {})

    __add__, __radd__ = _binary(op.ADD), _reflected(op.ADD)
    __sub__, __rsub__ = _binary(op.SUBTRACT), _reflected(op.SUBTRACT)
    __mul__, __rmul__ = map(_product, (_binary(op.MULTIPLY), _reflected(op.MULTIPLY)))
    __truediv__, __rtruediv__ = _binary(op.DIVIDE), _reflected(op.DIVIDE)
    __mod__, __rmod__ = _binary(op.REMAINDER), _reflected(op.REMAINDER)
    __floordiv__, __rfloordiv__ = _binary(op.FLOOR_DIVIDE), _reflected(op.FLOOR_DIVIDE)
    __iadd__, __isub__, __imul__ = map(_in_place, (__add__, __sub__, __mul__))
    __itruediv__, __ipow__, __imatmul__ = map(_in_place, (__truediv__, __pow__, __matmul__))
    __imod__, __ifloordiv__ = map(_in_place, (__mod__, __floordiv__))
    __lt__, __le__ = _binary(op.LESS), _binary(op.LESS_EQUAL)
    __gt__, __ge__ = _binary(op.GREATER), _binary(op.GREATER_EQUAL)
    __eq__, __ne__ = cast(Any, (_binary(op.EQUAL), _binary(op.NOT_EQUAL)))
    __and__ = __rand__ = _binary(op.AND)
    __or__ = __ror__ = _binary(op.OR)
    __iand__, __ior__ = _in_mask(op.AND), _in_mask(op.OR)
    __neg__, __abs__, __invert__ = _unary(op.NEGATIVE), _unary(op.ABSOLUTE), _unary(op.NOT)
    real, imag = _part(op.REAL), _part(op.IMAG)

    sum, mean, trace, dot = map(_method, ("sum", "mean", "trace", "dot"))
    max, min, prod, any, all, clip = map(_method, ("max", "min", "prod", "any", "all", "clip"))
    argmax, argmin, cumsum, round = map(_method, ("argmax", "argmin", "cumsum", "round"))
    ravel, swapaxes, diagonal = map(_method, ("ravel", "swapaxes", "diagonal"))
    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))

    def conj(self) -> Any:
        """As in NumPy, a real array's is the array itself."""
        if self.uniform or not self.tape.is_users:
            return apply(op.CONJUGATE, self)
        if (is_complex := self.tape.is_complex(self)) is None:
            return Conjugate(self)
        return apply(op.CONJUGATE, self) if is_complex or self.tape.is_number(self) else self

    conjugate = conj

    def transpose(self, *axes: Any) -> Symbol:
        return self.rearranged(lambda places: places.transpose(*axes))

    def flatten(self) -> Any:
        return self.ravel().copy()

    def reshape(self, *shape: Any, **options: Any) -> Symbol:
        return self.rearranged(lambda places: places.reshape(*shape, **options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        if isinstance(next(iter(options.get("out", ())), None), np.ndarray):
            raise TypeError(
                f"{self.tape.name}: a field's values cannot be fused into a NumPy array."
                f"{expression()} Write s = s + ..., or start from numpy.zeros_like of a field."
            )
        if method != "__call__" or options:
            self.refuse_numpy(ufunc.__name__)
        if operation := op.UFUNCS.get(ufunc.__name__):
            return apply(operation, *inputs)
        return self.call(ufunc.__name__, inputs, {})

    def __array_function__(self, function: Any, types: object, args: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self.call(name, args, options)

    def call(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        args = as_symbols(args, self.tape)
        options = {key: as_symbols(value, self.tape) for key, value in options.items()}
        try:
            _signature(FUNCTIONS[name]).bind(self, *args, **options)
        except (KeyError, TypeError):
            self.refuse_numpy(name)
        return FUNCTIONS[name](self, *args, **options)

    def refuse_numpy(self, name: str) -> NoReturn:
        raise TypeError(
            f"{self.tape.name}: this use of numpy.{name} cannot be fused.{expression()} Use "
            f"latred.blas, or numpy's {', '.join([*op.UFUNCS, *FUNCTIONS])}."
        ) from None

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{self.tape.name}: this call cannot be fused. A fusion can call only latred.blas, "
            "shift, sum, take and expm, other fusions, and some of NumPy's functions. To build an "
            "array, use numpy.stack. "
            f"An index must be a constant; to choose by a value, use numpy.where or "
            f"latred.take.{expression()}"
        )

    def _refuse_number(self) -> NoReturn:
        raise TypeError(
            f"{self.tape.name}: a value is not known while the fusion is traced, so Python cannot "
            "branch on it, index with it or convert it. Use numpy.where and numpy.sqrt."
            + expression()
        )

    __bool__ = __float__ = __complex__ = __index__ = _refuse_number

    @property
    def even(self) -> NoReturn:
        raise TypeError(
            f"{self.tape.name}: a fusion works on whole fields, as in y[...] = x. "
            "To work on some sites, pass a view, such as y.even."
        )

    odd = s = even

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            where = "" if name.startswith("_") else expression()
            instead = _INSTEAD.get(name, "")
            raise AttributeError(f".{name} cannot be used in a fusion.{where}{instead}")

    def __setattr__(self, name: str, value: object) -> None:
        if not (name.startswith("_") or name in self._MEMBERS):
            raise TypeError(
                f"{self.tape.name}: .{name} cannot be set in a fusion. Store with y[...] = value."
            )
        super().__setattr__(name, value)


def _is_whole(index: object) -> bool:
    return index is Ellipsis or (isinstance(index, slice) and index == slice(None))


class Variable(Symbol):
    """A field argument. It is read anew at each use, since another name for it may have stored."""

    def __init__(self, tape: Trace, position: int) -> None:
        super().__init__(tape, -1, uniform=False)
        self._position = position

    def read(self) -> int:
        return self.tape.record(Read(self._position))

    @property
    def position(self) -> int:
        return self._position

    @property
    def subset(self) -> str:
        return self.tape.subset_of(self._position)

    @property
    def _sort(self) -> Sort:
        return Sort.FLOAT

    def _store(self, value: object) -> None:
        self.tape.record(Store(self._position), self.tape.assigned(self, value))


class View(Symbol):
    """Some elements of another symbol. As in NumPy, each sees the other's stores."""

    def __init__(self, owner: Symbol, places: Places) -> None:
        super().__init__(owner.tape, -1, owner.uniform)
        self._owner, self._places = owner, places

    @property
    def shape(self) -> tuple[int, ...]:
        return self._places.shape

    def located(self) -> tuple[Symbol, Places]:
        return self._owner, self._places

    def read(self) -> int:
        return self.tape.record(Gather(self._places), self._owner)

    @property
    def _sort(self) -> Sort:
        return self._owner._sort

    def _store(self, value: object) -> None:
        self._owner._store(apply(Scatter(self._places), self._owner, value))


class Conjugate(Symbol):
    """The .conj() of what may be complex, and is then a copy, or real, and is then a view."""

    def __init__(self, whole: Symbol) -> None:
        super().__init__(whole.tape, apply(op.CONJUGATE, whole).read(), uniform=False)
        self._whole = whole

    def read(self) -> int:
        return self.tape.record(op.IF_COMPLEX, Symbol(self.tape, self._step, False), self._whole)

    def _store(self, value: object) -> None:
        self.tape.need_sites()


class Part(Symbol):
    """A real or imaginary part. In NumPy it is a view, so a store must not pass in silence."""

    def __init__(self, whole: Symbol, operation: Operation) -> None:
        super().__init__(whole.tape, -1, whole.uniform)
        self._whole, self._operation = whole, operation

    def read(self) -> int:
        return self.tape.record(self._operation, self._whole)

    @property
    def _sort(self) -> Sort:
        return self._whole._sort

    def located(self) -> tuple[Symbol, Places]:
        """A complex array's part is strided, which decides whether NumPy copies it."""
        places, gap = super().located()[1], 1 + bool(self.tape.is_complex(self._whole))
        return self, np.repeat(places[..., None], gap, -1)[..., 0]

    def refuse_store(self, value: object = None) -> None:
        raise TypeError(
            f"{self.tape.name}: .real and .imag cannot be stored to. Store the whole value, as in "
            "y[...] = re + 1j * im, or work on a .copy()."
        )

    _store = refuse_store


class Result(Symbol):
    """A reduction's result, at this `step`. Once the body uses it, it is a coefficient."""

    def __init__(self, tape: Trace, step: int) -> None:
        super().__init__(tape, -1, uniform=True)
        self._result = step

    @property
    def step(self) -> int:
        return self._result

    def read(self) -> int:
        if self._step < 0:
            self.tape.need_sites()
            self._step = self.tape.record(Complete(), Symbol(self.tape, self._result, True))
        return self._step

    @property
    def _sort(self) -> Sort:
        return Sort.FLOAT

    def copy(self, *_: object) -> Any:
        return self


def as_symbols(value: Any, tape: Trace) -> Any:
    """The same, with a symbol for each field from outside, also within lists."""
    if isinstance(value, Operand):
        return Variable(tape, tape.position_of(value._storage))
    is_listed = type(value) in (list, tuple)
    return type(value)(as_symbols(x, tape) for x in value) if is_listed else value
