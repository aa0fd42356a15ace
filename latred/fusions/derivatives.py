"""`latred.grad` and `latred.vjp`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from latred.backends import backend
from latred.compiler.derivatives.pullback import pullback
from latred.compiler.trace.parameters import CONSTANT_ROLES, Parameter
from latred.compiler.trace.symbols import Symbol
from latred.compiler.trace.tape import current
from latred.fusions.decorators import fusion_of
from latred.fusions.formula import Formula
from latred.fusions.protocol import Fusion
from latred.regions import WHOLE, Region, over_regions
from latred.signatures import signature_of
from latred.storage import devices
from latred.storage.foreign import host_values, is_on_gpu, is_tensor, storage_of
from latred.storage.storage import Operand, Storage

Names = str | Sequence[str] | None


def grad(f: Any, wrt: Names = None) -> Fusion[..., Any]:
    """The gradient of a fusion, as a fusion of the same arguments.

    The gradient of S is ∂S/∂Re + i ∂S/∂Im, as in PyTorch.

    Parameters
    ----------
    f : Fusion
        It stores nothing, and returns one real number.
    wrt : str or tuple of str, optional
        The name of a parameter of f. A tuple of names gives a tuple of gradients. The default is
        the first field.

    Examples
    --------
    >>> action = latred.fused(lambda x: latred.sum(x * latred.shift(x, 0)))
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.grad(action)(x).to_numpy()
    array([4., 2., 4., 2.])
    """
    formula = formula_of("grad", f)
    found: Fusion[..., Any] = derived(f"grad({formula.name})", formula, wrt, None, f._region)
    return found


def vjp(f: Any, wrt: Names = None) -> Fusion[..., Any]:
    """A fusion of f's arguments, and then of one cotangent for each of its results.

    It returns the gradient of Σ Re⟨cotangent, result⟩, which for a linear operator applies the
    adjoint.

    Parameters
    ----------
    f : Fusion
        It stores nothing.
    wrt : str or tuple of str, optional
        The name of a parameter of f. A tuple of names gives a tuple of gradients. The default is
        the first field.

    Examples
    --------
    >>> forward = latred.fused(lambda x: latred.shift(x, 0))
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> latred.vjp(forward)(x.zeros_like(), x).to_numpy()
    array([3., 0., 1., 2.])
    """
    formula = formula_of("vjp", f)
    if not hasattr(f, "_for_cotangents"):  # whose parameters are not yet known
        _positions(f"vjp({formula.name})", formula, wrt)
    found: Fusion[..., Any] = _vjp(f, wrt, f._region)
    return found


def formula_of(name: str, f: Any) -> Formula:
    if not isinstance(formula := getattr(f, "_formula", None), Formula):
        raise TypeError(
            f"{name}: f is a {type(f).__name__}. Pass a function that is decorated with "
            "latred.fused, or one of latred.blas."
        )
    if name != "vjp" and hasattr(f, "_for_cotangents"):
        raise TypeError(f"{name}: f is a vjp. Call it in a fusion, and pass that.")
    return formula


def _positions(name: str, formula: Formula, wrt: Names) -> tuple[int, ...]:
    labels = [x.name for x in formula.parameters]
    chosen = formula.field_names[:1] if wrt is None else [wrt] if isinstance(wrt, str) else wrt
    for label in chosen if isinstance(chosen, list | tuple) and chosen else [wrt]:
        if label not in labels:
            raise ValueError(f"{name}: wrt is {label!r}. Name some of {', '.join(labels)}.")
        if (role := formula.parameters[labels.index(label)].role) == "seed":
            raise TypeError(f"{name}: {label} is a seed, which has no gradient.")
        if role in CONSTANT_ROLES:
            raise TypeError(
                f"{name}: {label} is a constant, which has no gradient. Annotate it latred.Real."
            )
    return tuple(map(labels.index, chosen))


def derived(
    name: str, formula: Formula, wrt: Names, cotangents: Sequence[Parameter] | None, region: Region
) -> Any:
    """Each derivative is made once, so that a body may ask for it each time that it is traced."""
    positions, as_tuple = _positions(name, formula, wrt), isinstance(wrt, list | tuple)
    key: Hashable = name, positions, as_tuple, cotangents and tuple(cotangents), region
    if key not in formula.derivatives:
        function = _function(formula, positions, as_tuple, cotangents)
        parameters = *formula.parameters, *(cotangents or ())
        own = Formula(name, function, None, False, True, formula.uses_fma, parameters=parameters)
        formula.derivatives[key] = fusion_of(own, region)
    return formula.derivatives[key]


def _function(
    formula: Formula, wrt: tuple[int, ...], as_tuple: bool, cotangents: Sequence[Parameter] | None
) -> Callable[..., Any]:
    function, is_grad = formula.function, cotangents is None
    roles, count = tuple(x.role for x in formula.parameters), len(formula.parameters)

    @functools.wraps(function)
    def derivative(*args: Any) -> Any:
        found = pullback(function, roles, args[:count], wrt, None if is_grad else args[count:])
        return tuple(found) if as_tuple else found[0]

    own = signature_of(function).parameters.values()
    more = [
        inspect.Parameter(x.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in cotangents or ()
    ]
    listed = [x.replace(default=x.empty) if more else x for x in own] + more
    vars(derivative)["__signature__"] = inspect.Signature(listed)
    derivative.__doc__ = f"The {'gradient' if is_grad else 'vjp'} of {formula.name}."
    return derivative


def _vjp(f: Any, wrt: Names, region: Region) -> Any:
    """Its cotangents tell which results f has, so each kind of them has a fusion of its own."""
    name, count = f"vjp({f._formula.name})", len(wrt) if isinstance(wrt, list | tuple) else 1

    def for_cotangents(args: Sequence[Any]) -> tuple[Any, list[Any]]:
        inner, own = f, list(args[: len(f._formula.parameters)])
        if hasattr(f, "_for_cotangents"):
            inner, own = f._for_cotangents(args[: -f._count])
        formula: Formula = inner._formula
        if len(args) <= len(own):
            raise TypeError(
                f"{name}: pass {', '.join(x.name for x in formula.parameters)}, and then a "
                "cotangent for each result."
            )
        fields = [x for x, p in zip(own, formula.parameters, strict=True) if p.role == "field"]
        pairs = [
            _cotangent(name, f"cotangent{k}", value, fields, region)
            for k, value in enumerate(args[len(own) :], len(own))
        ]
        fusion = derived(name, formula, wrt, [parameter for parameter, _ in pairs], region)
        return fusion, own + [value for _, value in pairs]

    def method(member: str) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            fusion, values = for_cotangents(args)
            return (getattr(fusion, member) if member else fusion)(*values, **options)

        return call

    found: Any = method("")
    found.__name__ = found.__qualname__ = name
    found.__doc__ = f"The vjp of {f._formula.name}. It takes its arguments, and then cotangents."
    vars(found).update(
        {x: method(x) for x in ("start", "flops", "bytes", "passes", "source", "reduce_arg")}
    )
    vars(found).update(
        _formula=f._formula, _region=region, _for_cotangents=for_cotangents, _count=count
    )
    found.over = over_regions(name, functools.partial(_vjp, f, wrt), region)
    return found


def _cotangent(
    name: str, label: str, value: Any, fields: Sequence[Any], region: Region
) -> tuple[Parameter, Any]:
    """A field, a number for each member and segment, or an array for each."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    is_batch = any(isinstance(x, list | tuple) for x in fields)
    if isinstance(value, Symbol):
        return Parameter(label, "complex" if value.uniform else "field"), value
    model = fields[0][0] if isinstance(fields[0], list | tuple) else fields[0]
    if current.get() or np.isscalar(value):
        is_field = isinstance(first, Operand)
        return Parameter(label, "field" if is_field else "complex", own_parts=2), value
    reference = storage_of(model, f"{name}: a field")
    if _is_field(first, reference, region):
        return Parameter(label, "field"), value
    array = _numbers(f"{name}: {label}", value, reference.device)
    segments = (
        region._segmentation(name, reference, 1, reference.comm is not None).shape
        if region is not WHOLE
        else ()
    )
    shape = array.shape[is_batch + len(segments) :]
    return Parameter(label, "complex", shape or None, 1 + array.is_complex), array


def _is_field(value: Any, reference: Storage, region: Region) -> bool:
    """A field with a site for each box holds the cotangents of sums."""
    if not isinstance(value, Operand):
        return not reference.domain and getattr(value, "shape", None) == reference.shape != ()
    if (own := value._storage).domain:
        return not region._is_coarse(own)
    return own.site_shape is not None or own.shape == reference.shape


def _numbers(what: str, value: Any, device: str) -> Storage:
    """In float64, on the device."""
    if isinstance(value, list | tuple) and all(isinstance(x, Operand) for x in value):
        with devices.current(device):
            value = devices.library(device).stack([x.data for x in value])
    is_array = isinstance(value, Operand) or is_tensor(value) or is_on_gpu(value, what)
    if is_array and (storage := storage_of(value, what)).device == device:
        return storage
    array = host_values(value, what)
    array = np.array(array, complex if array.dtype.kind == "c" else float, order="C")
    return storage_of(backend(device).upload(array), what)
