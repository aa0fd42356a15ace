"""`latred.torch_function`. A batch is a fifth dimension, so that it takes one launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from latred.arguments.roles import CONSTANT, INTEGER
from latred.compiler.derivatives.pullback import without_stores
from latred.compiler.trace.parameters import Parameter
from latred.fields.lattice_field import LatticeField
from latred.fusions.decorators import fusion_of, kernel
from latred.fusions.derivatives import derived, formula_of
from latred.fusions.formula import Formula
from latred.fusions.site_sum import sum as total
from latred.geometry.lattice import Lattice
from latred.regions import WHOLE, Slices
from latred.signatures import signature_of
from latred.storage.foreign import storage_of
from latred.storage.storage import Storage

_KNOWN = {"constant": CONSTANT, "integer": INTEGER}


def torch_function(f: Any, lattice: Lattice, batched: bool = False) -> Callable[..., Any]:
    """A fusion as a differentiable function of PyTorch tensors.

    Parameters
    ----------
    f : Fusion
        It stores nothing.
    lattice : Lattice
        The lattice of its fields.
    batched : bool, optional
        Whether each field has one more axis in front.

    Returns
    -------
    callable
        It takes each field as a tensor `(t, z, y, x, *site)`, and each coefficient as a number or a
        tensor with no axes. Its results are tensors on the same device.

    Examples
    --------
    >>> import torch
    >>> action = latred.torch_function(latred.fused(lambda x: latred.sum(x**2)), Lattice((3,)))
    >>> x = torch.arange(3.0, requires_grad=True)
    >>> action(x).backward()
    >>> x.grad
    tensor([0., 2., 4.])
    """
    inner = formula_of("torch_function", f)
    if f._region is not WHOLE:
        raise ValueError("torch_function: f has a region. Return a field, and sum that in PyTorch.")
    if not isinstance(lattice, Lattice):
        raise TypeError(f"torch_function: lattice is a {type(lattice).__name__}. Pass a Lattice.")
    formula = Formula(
        inner.name, _guarded(inner.function, batched), is_users=True, uses_fma=inner.uses_fma
    )
    fusion = fusion_of(formula, Slices("s") if batched else WHOLE)
    link = _Link(fusion, lattice._with(order="lexicographic"), batched)
    signature = signature_of(inner.function)

    @functools.wraps(inner.function)
    def function(*args: Any, **named: Any) -> Any:
        if named or len(args) != len(formula.parameters):
            (bound := signature.bind(*args, **named)).apply_defaults()
            args = tuple(bound.arguments.values())
        return _autograd().Call.apply(link, *map(link.checked, formula.parameters, args))

    return function


def _guarded(function: Callable[..., Any], batched: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def body(*args: Any) -> Any:
        return without_stores(function, args, batched)

    return body


class _Result(NamedTuple):
    is_field: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Link:
    """A fusion between tensors. That of its derivative is one too."""

    def __init__(self, fusion: Any, lattice: Lattice, batched: bool) -> None:
        import torch

        self._torch, self._fusion, self._lattice, self._batched = torch, fusion, lattice, batched
        self._formula: Formula = fusion._formula
        self._results = WeakKeyDictionary[Formula, dict[Hashable, tuple[list[_Result], bool]]]()
        self._floats = torch.float32, torch.float64, torch.complex64, torch.complex128
        self._wrappers: dict[Hashable, tuple[dict[str, Any], Callable[[Any], Storage]]] = {}
        self._pullbacks: dict[Hashable, _Link] = {}

    def checked(self, parameter: Parameter, value: Any) -> Any:
        torch, what = self._torch, f"{self._formula.name}: {parameter.name}"
        is_tensor, sites = isinstance(value, torch.Tensor), self._lattice.local_dims[::-1]
        if parameter.role == "field":
            if not is_tensor:
                raise TypeError(f"{what} is a {type(value).__name__}. Pass a PyTorch tensor.")
            if value.dtype not in self._floats:
                raise TypeError(f"{what} is {value.dtype}. Convert it to float32 or float64.")
            if value.shape[self._batched :][: len(sites)] != sites:
                raise ValueError(
                    f"{what} has the shape {tuple(value.shape)}. It must start with "
                    f"{'the axis of the batch, and then ' * self._batched}{sites}."
                )
        elif is_tensor and parameter.role in ("real", "complex"):
            if value.ndim:
                raise ValueError(f"{what} is a coefficient, but has axes. Pass one number.")
            return value.to(torch.promote_types(value.dtype, torch.float64))
        return value

    def _field(self, array: Any) -> LatticeField:
        return LatticeField(self._lattice, array, ls=len(array) if self._batched else None)

    def _argument(self, parameter: Parameter, value: Any) -> Any:
        if not isinstance(value, self._torch.Tensor) or parameter.role in (*_KNOWN, "seed"):
            return value
        if value.is_cpu and not value.ndim:
            return value.item()
        if not value.data_ptr():  # as autograd's own zeros have no memory
            value = self._torch.zeros(value.shape, dtype=value.dtype, device=value.device)
        if value.is_conj() or value.is_neg() or not value.is_contiguous():
            value = value.resolve_conj().resolve_neg().contiguous()
        if not value.is_cpu:
            return self._wrapped(parameter, value)
        if (found := self._wrappers.get(key := (parameter.role, value.shape, value.dtype))) is None:
            array = np.from_dlpack(value.detach())
            found = array.__array_interface__, self._wrapped(parameter, array).wrapper()
            self._wrappers[key] = found
        interface = found[0] | {"data": (value.data_ptr(), False)}  # which spares the checks
        return found[1](np.asarray(SimpleNamespace(__array_interface__=interface, owner=value)))

    def _wrapped(self, parameter: Parameter, array: Any) -> Storage:
        name = f"{self._formula.name}: {parameter.name}"
        return storage_of(self._field(array) if parameter.role == "field" else array, name)

    def run(self, args: Sequence[Any]) -> tuple[Any, list[_Result]]:
        parameters = self._formula.parameters
        values = list(map(self._argument, parameters, args))
        fields = [value for x, value in zip(parameters, args, strict=True) if x.role == "field"]
        if not fields[0].is_cpu:
            return self._without_a_wait(values, fields)
        arrays, results, as_tuple = self._called(values)
        tensors = tuple(map(self._torch.from_numpy, arrays))
        return (tensors if as_tuple else tensors[0]), results

    def _called(self, values: list[Any]) -> tuple[list[Any], list[_Result], bool]:
        if (returned := self._fusion(*values)) is None:
            raise TypeError(f"{self._formula.name}: it returns nothing. Return sums or fields.")
        arrays, results, as_tuple = [], [], isinstance(returned, tuple)
        for result in returned if as_tuple else [returned]:
            is_field = isinstance(result, LatticeField)
            arrays.append(array := result._storage.array if is_field else np.array(result))
            results.append(_Result(is_field, array.shape, array.dtype))
        return arrays, results, as_tuple

    def _without_a_wait(self, values: list[Any], fields: list[Any]) -> tuple[Any, list[_Result]]:
        """The results go to `out`. A first call, which waits, finds what they are like."""
        torch, device = self._torch, fields[0].device
        known = [
            _KNOWN[x.role].wrap(value, x.name) if x.role in _KNOWN else None
            for x, value in zip(self._formula.parameters, values, strict=True)
        ]
        found = self._results.setdefault(self._formula.now().for_call(known), {})
        if (key := tuple((x.shape, x.dtype) for x in fields)) not in found:
            found[key] = self._called(values)[1:]
        results, as_tuple = found[key]
        tensors = tuple(
            torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=device) for x in results
        )
        out = [self._field(t) if x.is_field else t for x, t in zip(results, tensors, strict=True)]
        self._fusion(*values, out=tuple(out) if as_tuple else out[0])
        return (tensors if as_tuple else tensors[0]), results

    def _pullback(self, needed: Sequence[bool], results: list[_Result]) -> _Link:
        formula, first = self._formula, len(needed)
        wrt = tuple(x.name for x, on in zip(formula.parameters, needed, strict=True) if on)
        kinds = ((x.is_field, x.shape[self._batched :], x.dtype.kind == "c") for x in results)
        cotangents = tuple(
            Parameter(f"cotangent{k}", "field")
            if is_field
            else Parameter(f"cotangent{k}", "complex", shape or None, 1 + is_complex)
            for k, (is_field, shape, is_complex) in enumerate(kinds, first)
        )
        fusion = derived(f"vjp({formula.name})", formula, wrt, cotangents, self._fusion._region)
        return _Link(fusion, self._lattice, self._batched)

    def gradients(
        self, args: Sequence[Any], needed: tuple[bool, ...], results: list[_Result], given: Any
    ) -> list[Any]:
        if (link := self._pullbacks.get(key := (needed, *results))) is None:
            link = self._pullbacks[key] = self._pullback(needed, results)
        if self._torch.is_grad_enabled():  # for a derivative of this one
            found = iter(_autograd().Call.apply(link, *args, *given))
        else:
            found = iter(link.run([*args, *given])[0])
        return [_like(next(found), x) if on else None for x, on in zip(args, needed, strict=True)]


def _like(gradient: Any, argument: Any) -> Any:
    """A coefficient has one for each member of a batch."""
    if gradient.ndim > argument.ndim:
        gradient = _autograd().Total.apply(gradient)
    return gradient.real if gradient.is_complex() and not argument.is_complex() else gradient


@kernel
def _total(terms: Any) -> Any:
    return total(terms)


class _Functions(NamedTuple):
    Call: Any
    Total: Any


@functools.cache
def _autograd() -> _Functions:
    """They are made late, as PyTorch is optional."""
    import torch

    base: Any = torch.autograd.Function

    class Call(base):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, link: _Link, *args: Any) -> Any:
            returned, ctx.results = link.run(args)
            ctx.link, ctx.others = link, [None if torch.is_tensor(x) else x for x in args]
            ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in args))
            return returned

        @staticmethod
        def backward(ctx: Any, *given: Any) -> Any:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            args = [other if tensor is None else tensor for tensor, other in pairs]
            return None, *ctx.link.gradients(args, ctx.needs_input_grad[1:], ctx.results, given)

    class Total(base):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, terms: Any) -> Any:
            ctx.shape = terms.shape
            return _total(terms, out=terms.new_empty(()))

        @staticmethod
        def backward(ctx: Any, given: Any) -> Any:
            return given.expand(ctx.shape)

    return _Functions(Call, Total)
