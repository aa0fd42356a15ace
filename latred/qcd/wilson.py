"""The Wilson operator."""

from __future__ import annotations

import math
import numbers
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast

from latred import Lattice, LatticeField, SpinorField, as_field, blas, default_arithmetic
from latred.backends import backend
from latred.compiler.trace.symbols import Symbol
from latred.compiler.trace.tape import current, untraced
from latred.hints import Precision, Subset
from latred.qcd import hopping
from latred.qcd.gauge import check_gauge
from latred.scalars import scalar
from latred.sealed import Sealed
from latred.solvers import in_any_precision
from latred.storage.devices import resolve
from latred.storage.storage import Holder, Storage

# The precision of the links for each precision of the spinors.
_LINK_PRECISION: dict[Precision, Precision] = {
    "double": "double",
    "single": "single",
    "half": "half",
    "quarter": "half",
}


class _Operator(Holder, Sealed, ABC):
    """A matrix A on the spinors of one subset, or on lists of them."""

    _subset: Subset

    @in_any_precision
    def __call__(self, out: Any, x: Any) -> None:
        """out = A x

        Parameters
        ----------
        out, x : SpinorField or list of SpinorField
            4 × 3 fields of any precision.
        """
        self._apply(*_pair(out, x, self._subset), sign=-1.0)

    @in_any_precision
    def dagger(self, out: Any, x: Any) -> None:
        """out = A† x

        Parameters
        ----------
        out, x : SpinorField or list of SpinorField
            As for a plain call.
        """
        self._apply(*_pair(out, x, self._subset), sign=1.0)

    @in_any_precision
    def normal(self, out: Any, x: Any) -> None:
        """out = A†A x. Each thread keeps a field for A x, in the precision of x.

        Parameters
        ----------
        out, x : SpinorField or list of SpinorField
            As for a plain call.
        """
        out, x = _pair(out, x, self._subset)
        self._apply(between := self._room(x, self._subset), x, sign=-1.0)
        self._apply(out, between, sign=1.0)

    @abstractmethod
    def _apply(self, out: Any, x: Any, sign: float) -> None: ...

    @abstractmethod
    def _room(self, x: Any, subset: Subset) -> Any:
        """This thread's spare field for x, or for each member of a list."""


class Wilson(_Operator):
    """The Wilson operator D on a gauge field, periodic in space and antiperiodic in time.

    Dψ(n) = (m + Σ w_μ) ψ(n) − ½ Σ w_μ [(1 − γ_μ) U_μ(n) ψ(n+μ) + (1 + γ_μ) U_μ(n−μ)† ψ(n−μ)]

    The γ are in the DeGrand–Rossi basis. `D(out, x)` takes full fields, and reads links that are as
    precise as x.

    Parameters
    ----------
    gauge : LatticeField
        Its links are copied, so after a change call `set_links`. On a `gauge.local`, D is this
        rank's diagonal block, for `.local` fields: it has no hops between ranks.
    mass : float
        The bare mass m.
    weights : tuple of float, optional
        The w_μ for x, y, z and t.

    Attributes
    ----------
    diagonal : float
        m + Σ w_μ.

    Examples
    --------
    >>> lattice = Lattice((4, 4, 4, 4))
    >>> D = qcd.Wilson(qcd.weak_field(lattice), mass=0.5)
    >>> x = SpinorField.point_source(lattice)
    >>> D(out := x.zeros_like(), x)
    >>> blas.re_dot_product(x, out)
    4.5
    """

    _subset = "full"
    lattice: Lattice
    device: str
    diagonal: float

    @default_arithmetic()
    def __init__(
        self, gauge: SpinorField, mass: float, weights: Sequence[float] = (1, 1, 1, 1)
    ) -> None:
        check_gauge("Wilson", gauge)
        if not _is_finite(mass):
            raise ValueError(f"Wilson: mass is {mass!r}. Give a finite real number.")
        if len(weights) != 4 or not all(map(_is_finite, weights)):
            raise ValueError(f"Wilson: weights is {weights!r}. Give four finite real numbers.")
        self._weights = tuple(map(float, weights))
        diagonal = math.fsum([mass, *weights])
        vars(self).update(lattice=gauge.lattice, device=gauge.device, diagonal=diagonal)
        self._is_local = gauge.comm is None
        hops = LatticeField.zeros(self.lattice, (8, 3, 3), device=self.device)
        hops = hops if self.device == "cpu" else hops.to(layout="planes")  # as each loads best
        self._hops = {"double": hops.local if self._is_local else hops}
        self._unfilled: set[Precision] = set()
        self._scratch = threading.local()
        self.set_links(gauge)

    def set_links(self, gauge: SpinorField) -> None:
        """Copy the links again, after they have changed.

        Parameters
        ----------
        gauge : LatticeField
            The first field, or another of its kind.
        """
        check_gauge("Wilson.set_links", gauge)
        if (gauge.comm is None) != self._is_local or gauge.lattice != self.lattice:
            raise ValueError(f"Wilson.set_links: gauge does not lie on {self.lattice} as D does.")
        shares = zip(self.lattice.local_dims, self.lattice.dims, strict=True)
        walls = tuple(share * (self._is_local and share < whole) for share, whole in shares)
        hopping.prepare_hops(self._hops["double"], gauge, *self._weights, walls)
        for precision in self._hops.keys() - {"double"}:
            self._convert_hops(cast(Precision, precision))

    def hop(self, out: Any, x: Any, dagger: bool = False) -> None:
        """out = H x, where D = diagonal + H. It takes even sites to odd ones, and back.

        Parameters
        ----------
        out, x : SpinorField or list of SpinorField
            Full fields, or fields of opposite parities.
        dagger : bool, optional
            Whether to apply H† instead.
        """
        out, x = _pair(out, x, None)
        hopping.hop(out, x, self._links_for(x), 1.0, 1.0 if dagger else -1.0)

    @property
    def schur(self) -> Schur:
        """The Schur complement on the even sites."""
        return Schur(self)

    def _held(self) -> list[Storage]:
        return [hops._storage for hops in list(self._hops.values())]

    def _room(self, x: Any, subset: Subset) -> Any:
        if current.get() and not isinstance(x, list):
            return x.zeros_like()
        members = x if isinstance(x, list) else [x]
        if not members:
            return []
        precision, ls = members[0].precision, members[0].ls
        spare = vars(self._scratch).setdefault(f"{precision} {ls} {subset}", [])
        while len(spare) < len(members):
            zeros = SpinorField.zeros(self.lattice, precision, self.device, ls=ls, subset=subset)
            spare.append(zeros.local if self._is_local else zeros)
        return spare[: len(x)] if isinstance(x, list) else spare[0]

    def _apply(self, out: Any, x: Any, sign: float) -> None:
        hopping.wilson(out, x, self._links_for(x), self.diagonal, sign)

    def _links_for(self, x: Any) -> LatticeField:
        members = x if isinstance(x, list) else [x]
        precision = _LINK_PRECISION[members[0].precision] if members else "double"
        if precision not in self._hops or precision in self._unfilled:
            with untraced():
                self._convert_hops(precision)
            if precision in self._unfilled and (tape := current.get()):
                tape.is_fleeting = True
        return self._hops[precision]

    def _convert_hops(self, precision: Precision) -> None:
        """A captured copy is not made until its graph runs, so a later call makes it again."""
        self._unfilled.add(precision)
        hops = self._hops["double"]
        if precision not in self._hops:
            self._hops.setdefault(precision, hops.zeros_like(precision))
        blas.copy(self._hops[precision], hops)
        if not backend(resolve(self.device)).is_capturing():
            self._unfilled.discard(precision)


class Schur(_Operator):
    """S = d − H_eo H_oe / d on the even sites, where D = d + H. It is called as D is.

    D x = b is S x_e = `reduced(b)`, with x = `completed(x_e, b)`.

    Parameters
    ----------
    wilson : Wilson
        The operator D, whose `.schur` is this.

    Examples
    --------
    >>> lattice = Lattice((4, 4, 4, 4))
    >>> D = qcd.Wilson(qcd.weak_field(lattice), mass=0.5)
    >>> b = SpinorField.random(lattice, seed=1)
    >>> S = D.schur
    >>> x = S.completed(solvers.bicgstab(S, S.reduced(b)).x, b)
    >>> D(found := b.zeros_like(), x)
    >>> blas.norm(found - b) < 1e-7
    True
    """

    _subset = "even"

    def __init__(self, wilson: Wilson) -> None:
        if any(extent % 2 for extent in wilson.lattice.dims) or wilson.lattice.order != "even-odd":
            raise ValueError(
                f"Wilson.schur: {wilson.lattice} has an odd extent, or is not in even-odd order, "
                "so its even sites are not coupled to odd ones alone."
            )
        if not wilson.diagonal:
            raise ValueError("Wilson.schur: at this mass D's diagonal is zero, and has no inverse.")
        self._wilson = wilson

    def reduced(self, b: Any) -> SpinorField:
        """Return b_e − H_eo b_o / d.

        Parameters
        ----------
        b : SpinorField
            The right-hand side, on all sites.
        """
        b = _spinor("b", b)
        self._wilson.hop(even := b.zeros_like(subset="even"), b.odd)
        blas.xpay(b.even, -1 / self._wilson.diagonal, even)
        return cast(SpinorField, even)

    def completed(self, even: Any, b: Any) -> SpinorField:
        """Return the full x with these even sites, and x_o = (b_o − H_oe x_e) / d.

        Parameters
        ----------
        even : SpinorField
            The solution on the even sites.
        b : SpinorField
            The right-hand side, on all sites.
        """
        b, inverse = _spinor("b", b), 1 / self._wilson.diagonal
        x = b.zeros_like()
        blas.copy(x.even, _spinor("even", even, "even"))
        self._wilson.hop(x.odd, x.even)
        blas.axpby(inverse, b.odd, -inverse, x.odd)
        return cast(SpinorField, x)

    def _apply(self, out: Any, x: Any, sign: float) -> None:
        wilson = self._wilson
        links, odd = wilson._links_for(x), wilson._room(x, "odd")
        hopping.hop(odd, x, links, -1 / wilson.diagonal, sign)
        hopping.hop_and_add(out, odd, links, x, wilson.diagonal, sign)

    def _held(self) -> list[Storage]:
        return self._wilson._held()

    def _room(self, x: Any, subset: Subset) -> Any:
        return self._wilson._room(x, subset)


def _is_finite(number: object) -> bool:
    return isinstance(number := scalar(number), numbers.Real) and math.isfinite(number)


def _pair(out: Any, x: Any, subset: Subset | None) -> tuple[Any, Any]:
    """x is checked first: under a solver, it stands for the b that the user passed."""
    if _is_usual(x, subset) and _is_usual(out, subset):
        return out, x
    x = _spinors("x", x, subset)
    return _spinors("out", out, subset), x


def _is_usual(x: Any, subset: Subset | None) -> bool:
    """On a small lattice, the full checks would take as long as the kernel."""
    is_spinor = type(x) is SpinorField and x._storage.site_shape == (4, 3)
    return is_spinor and subset in (x._domain.subset, None)


def _spinors(label: str, obj: Any, subset: Subset | None) -> Any:
    """A field, or a list of them."""
    if not isinstance(obj, list | tuple):
        return _spinor(label, obj, subset)
    kinds = {isinstance(x, LatticeField) and x._storage.kind for x in obj}
    if len(kinds) == 1 and all(kinds):
        _spinor(label, obj[0], subset)  # which stands for all
        return list(obj)
    fields = [_spinor(label, member, subset) for member in obj]
    if len({(field.precision, field.ls) for field in fields}) > 1:
        raise TypeError(f"Wilson: the fields of {label} differ in precision, or in ls.")
    return fields


def _spinor(label: str, obj: Any, subset: Subset | None = "full") -> Any:
    if isinstance(obj, list | tuple):
        raise TypeError(f"Wilson: {label} is a list. Pass one field at a time.")
    if isinstance(obj, Symbol):  # a local array has the sites of whatever is stored in it
        if obj.shape != (4, 3) or subset not in (getattr(obj, "subset", subset), None):
            raise _wrong_spinor(label, "another kind of field", subset)
        return obj
    field = obj if isinstance(obj, LatticeField) else as_field(obj)
    if not isinstance(field, LatticeField):
        raise TypeError(f"Wilson: {label} has no lattice. Pass a SpinorField.")
    if field.site_shape != (4, 3) or subset not in (field.subset, None) or field.dtype.kind != "c":
        raise _wrong_spinor(label, field, subset)
    return field


def _wrong_spinor(label: str, found: object, subset: Subset | None) -> ValueError:
    kind = {"full": "a full", None: "a"}.get(subset, f"an {subset}")
    return ValueError(f"Wilson: {label} is {found}. Pass {kind} field of 4 spins × 3 colours.")
