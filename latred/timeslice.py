"""Operations on each time slice of lattice fields, after QUDA's blas3d.

A reduction returns one value for each slice of the whole lattice, and can slice along another
`axis`: "x", "y", "z", "t", the fifth dimension "s", or its number. A coefficient is one value, or
one for each time slice.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, Literal

from latred import blas
from latred.arguments import checks
from latred.arguments.checks import Use
from latred.compiler.trace.annotations import Array, Complex, Real
from latred.docstrings import with_parameters
from latred.fusions.decorators import built_in, variant
from latred.regions import Slices
from latred.scalars import scalar
from latred.storage.foreign import storage_of
from latred.storage.storage import Storage

__all__ = ["ax", "axpby", "c_dot_product", "caxpby", "copy", "norm2", "re_dot_product", "swap"]

_PARAMETERS = {
    **dict.fromkeys("xy", ("LatticeField", "In any precision.")),
    **dict.fromkeys("ab", ("float or array_like", "One value, or one for each time slice.")),
    **dict.fromkeys(("alpha", "beta"), ("complex or array_like", "One value, or one a slice.")),
    "axis": ("int or str", 'A number or a letter. "s", or 4, is the fifth dimension.'),
    "out": ("array", "It receives the results on the fields' device, and the host does not wait."),
    "t": ("int", "The slice's number on the whole lattice."),
    "direction": ('{"to_3d", "from_3d"}', "Whether x or y is written."),
}


@built_in("", higher=None)
def _scale(a: Real, x: Array) -> None:
    x *= a


@built_in("", higher=None)
def _exchange(x: Array, y: Array) -> None:
    x0 = x.copy()
    x[...] = y
    y[...] = x0


class _AlongAxes(dict[object, Callable[..., Any]]):
    """A reduction over the slices along each axis, by its number and by its letter."""

    def __init__(self, fusion: Any) -> None:
        self._name = f"timeslice.{fusion.__name__}"
        for axis in (*"xyzts", *range(5)):
            self[axis] = variant(fusion, self._name, Slices(axis))

    def along(self, axis: object) -> Callable[..., Any]:
        if not isinstance(axis, (str, int, numbers.Integral)) or axis not in self:
            if (number := scalar(axis)) is not axis:
                return self.along(number)
            raise ValueError(
                f'{self._name}: axis is {axis!r}. Use "x", "y", "z", "t", "s" or 0 to 4.'
            )
        return self[axis]


_NORM2, _RE_DOT, _C_DOT = map(_AlongAxes, (blas.norm2, blas.re_dot_product, blas.c_dot_product))
_AX = variant(_scale, "timeslice.ax", Slices("t"))
_AXPBY = variant(blas.axpby, "timeslice.axpby", Slices("t"))
_CAXPBY = variant(blas.caxpby, "timeslice.caxpby", Slices("t"))
_COPY = variant(blas.copy, "timeslice.copy")
_SWAP = variant(_exchange, "timeslice.swap")


@with_parameters(_PARAMETERS)
def norm2(x: Array, axis: int | str = "t", *, out: Any = None) -> Any:
    """Return ‖x(t)‖² for each slice.

    Returns
    -------
    numpy.ndarray
        One value for each slice of the whole lattice.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((2, 3)), np.ones((3, 2)))
    >>> timeslice.norm2(x), timeslice.norm2(x, axis="x")
    (array([2., 2., 2.]), array([3., 3.]))
    """
    return _NORM2.along(axis)(x, out=out)


@with_parameters(_PARAMETERS)
def re_dot_product(x: Array, y: Array, axis: int | str = "t", *, out: Any = None) -> Any:
    """Return Re⟨x(t),y(t)⟩ for each slice.

    Returns
    -------
    numpy.ndarray
        One value for each slice of the whole lattice.

    Examples
    --------
    >>> x, y = (LatticeField.from_numpy(Lattice((2, 3)), np.full((3, 2), v)) for v in (1.0, 2.0))
    >>> timeslice.re_dot_product(x, y)
    array([4., 4., 4.])
    """
    return _RE_DOT.along(axis)(x, y, out=out)


@with_parameters(_PARAMETERS)
def c_dot_product(x: Array, y: Array, axis: int | str = "t", *, out: Any = None) -> Any:
    """Return ⟨x(t),y(t)⟩ for each slice.

    Returns
    -------
    numpy.ndarray
        One value for each slice of the whole lattice.

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((2, 3)), np.full((3, 2), 1j))
    >>> timeslice.c_dot_product(x, 1j * x)
    array([0.+2.j, 0.+2.j, 0.+2.j])
    """
    return _C_DOT.along(axis)(x, y, out=out)


@with_parameters(_PARAMETERS)
def ax(a: Real, x: Array) -> None:
    """x(t) = aₜ x(t)

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((2, 3)), np.ones((3, 2)))
    >>> timeslice.ax([1, 2, 3], x)
    >>> x.to_numpy()[:, 0]
    array([1., 2., 3.])
    """
    _AX(a, x)


@with_parameters(_PARAMETERS)
def axpby(a: Real, x: Array, b: Real, y: Array) -> None:
    """y(t) = aₜ x(t) + bₜ y(t)

    Examples
    --------
    >>> x, y = (LatticeField.from_numpy(Lattice((2, 3)), np.full((3, 2), v)) for v in (1.0, 2.0))
    >>> timeslice.axpby([1, 2, 3], x, 10, y)
    >>> y.to_numpy()[:, 0]
    array([21., 22., 23.])
    """
    _AXPBY(a, x, b, y)


@with_parameters(_PARAMETERS)
def caxpby(alpha: Complex, x: Array, beta: Complex, y: Array) -> None:
    """y(t) = αₜ x(t) + βₜ y(t)

    Examples
    --------
    >>> x = LatticeField.from_numpy(Lattice((2, 3)), np.ones((3, 2), complex))
    >>> timeslice.caxpby([1j, 2j, 3j], x, 1, y := x.copy())
    >>> y.to_numpy()[:, 0]
    array([1.+1.j, 1.+2.j, 1.+3.j])
    """
    _CAXPBY(alpha, x, beta, y)


@with_parameters(_PARAMETERS)
def copy(t: int, direction: Literal["to_3d", "from_3d"], x: Array, y: Array) -> None:
    """Copy slice t of y to x ("to_3d"), or x to that slice ("from_3d").

    x lies on a lattice of time extent 1. Over ranks, only those that hold slice t do anything.

    Examples
    --------
    >>> y = LatticeField.from_numpy(Lattice((2, 3)), np.arange(6.0).reshape(3, 2))
    >>> timeslice.copy(1, "to_3d", x := LatticeField.zeros(Lattice((2, 1)), real=True), y)
    >>> x.to_numpy()
    array([[2., 3.]])
    """
    name, t = "timeslice.copy", scalar(t)
    if direction not in ("to_3d", "from_3d"):
        raise ValueError(f'{name}: direction is {direction!r}. Use "to_3d" or "from_3d".')
    flat, full, to_flat = _spinor(name, "x", x), _spinor(name, "y", y), direction == "to_3d"
    checks.same_device(name, [Use("x", flat), Use("y", full)])
    thin, wide = (field.domain for field in (flat, full))
    if (
        not (thin and wide)
        or thin.lattice.dims[-1] != 1
        or flat.site_shape != full.site_shape
        or ((thin.lattice.local_dims[:-1], thin.ls) != (wide.lattice.local_dims[:-1], wide.ls))
    ):
        raise ValueError(
            f"{name}: x must have y's site shape and extents in space, and a time extent of 1. "
            f"It has shape {flat.shape}, and y has {full.shape}."
        )
    if thin.halves != wide.halves:
        raise ValueError(f"{name}: x is on {thin.lattice} but y on {wide.lattice}. Use one order.")
    checks.outputs(name, [Use("x", flat, to_flat), Use("y", full, not to_flat)])
    pieces = _pieces(name, full, t)
    # The site (x, y, z) of an odd slice has the other parity than it has at t = 0.
    shift = t + sum(wide.lattice.origin[:-1]) - sum(thin.lattice.origin)
    parities = [(parity + shift) % wide.halves for parity in wide.parities]
    if sorted(parities) != list(thin.parities):
        raise ValueError(
            f"{name}: x is {thin.subset}, which does not hold the sites of slice {t} of the "
            f"{wide.subset} field y. On an odd slice, even and odd change places."
        )
    if pieces:
        flats = _pieces(name, flat, 0, parities)
        _COPY(*((flats, pieces) if to_flat else (pieces, flats)))


@with_parameters(_PARAMETERS)
def swap(t: int, x: Array, y: Array) -> None:
    """Exchange slice t of x and of y.

    Examples
    --------
    >>> x, y = (LatticeField.from_numpy(Lattice((2, 3)), np.full((3, 2), v)) for v in (1.0, 2.0))
    >>> timeslice.swap(1, x, y)
    >>> x.to_numpy()[:, 0]
    array([1., 2., 1.])
    """
    name, t = "timeslice.swap", scalar(t)
    uses = [Use(label, _spinor(name, label, v), True, 0) for label, v in (("x", x), ("y", y))]
    checks.same_sites(name, uses)
    checks.precisions(name, uses, ())
    checks.outputs(name, uses)
    pieces = [_pieces(name, use.storage, t) for use in uses]
    if pieces[0]:
        _SWAP(*pieces)


def _spinor(name: str, label: str, field: Array) -> Storage:
    storage = storage_of(field, f"{name}: {label}")
    if storage.domain is None:
        raise TypeError(f"{name}: {label} is a plain array, with no lattice. Pass a SpinorField.")
    return storage


def _pieces(name: str, field: Storage, t: int, parities: list[int] | None = None) -> list[Storage]:
    """The contiguous runs of slice t, parity by parity; none if another rank holds it."""
    domain = field.domain
    if not isinstance(t, numbers.Integral):
        raise TypeError(f"{name}: t is {t!r}. Pass an integer.")
    if domain is None or not 0 <= t < domain.lattice.dims[-1]:
        raise ValueError(f"{name}: t is {t}, outside the lattice. Count slices from 0.")
    local = t - domain.lattice.origin[-1]
    if not 0 <= local < domain.lattice.local_dims[-1]:
        return []
    held = parities or domain.parities
    if len(domain.lattice.dims) == 1 and domain.halves == 2:  # a slice is one site, of one parity
        held, local = [parity for parity in held if parity == t % 2], local // 2
    halves = [(parity,) * (len(domain.parities) - 1) for parity in held]
    fifths = [(s,) for s in range(domain.ls)] if domain.ls else [()]
    return [field.view_at((*half, *fifth, local)) for half in halves for fifth in fifths]
