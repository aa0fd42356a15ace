"""The Wilson operator."""

from __future__ import annotations

import math
import numbers
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from latred import LatticeField, SiteKernel, SpinorField, as_field, blas, default_arithmetic
from latred.backends import backend
from latred.hints import Precision
from latred.qcd.gauge import check_gauge
from latred.storage.devices import resolve

_SOURCE = Path(__file__).with_name("wilson.h")
_prepare_hops = SiteKernel(
    _SOURCE,
    "prepare_hops",
    hops="write",
    gauge="stencil",
    **{f"w_{axis}": "real" for axis in "xyzt"},
    isolated="real",
)
_wilson = SiteKernel(
    _SOURCE, "wilson", out="write", x="stencil", gauge="read", diagonal="real", sign="real"
)

# The precision of the links for each precision of the spinors.
_LINK_PRECISION: dict[Precision, Precision] = {
    "double": "double",
    "single": "single",
    "half": "half",
    "quarter": "half",
}


class Wilson:
    """The Wilson operator D on a gauge field, periodic in space and antiperiodic in time.

    Dψ(n) = (m + Σ w_μ) ψ(n) − ½ Σ w_μ [(1 − γ_μ) U_μ(n) ψ(n+μ) + (1 + γ_μ) U_μ(n−μ)† ψ(n−μ)]

    The γ are in the DeGrand–Rossi basis, and `weights` are the w_μ for x, y, z and t. `D(out, x)`
    takes full 4 × 3 fields of any precision, and reads links as precise as x. The links are
    copied, so a later change to `gauge` has no effect. On a `gauge.local`, D is this rank's
    diagonal block, for `.local` fields: it has no hops between ranks.
    """

    @default_arithmetic()
    def __init__(
        self, gauge: SpinorField, mass: float, weights: Sequence[float] = (1, 1, 1, 1)
    ) -> None:
        check_gauge("Wilson", gauge)
        if not _is_finite(mass):
            raise ValueError(f"Wilson: mass is {mass!r}. Give a finite real number.")
        if len(weights) != 4 or not all(map(_is_finite, weights)):
            raise ValueError(f"Wilson: weights is {weights!r}. Give four finite real numbers.")
        self.lattice, self.device = gauge.lattice, gauge.device
        self._diagonal = math.fsum([mass, *weights])
        self._is_local = gauge.comm is None
        hops = self._zeros("double", spin=8, color=9)
        _prepare_hops(hops, gauge, *weights, self._is_local)
        self._hops = {"double": hops}
        self._unfilled: set[Precision] = set()
        self._scratch = threading.local()

    def __call__(self, out: Any, x: Any) -> None:
        """out = D x"""
        self._apply(_spinor("out", out), _spinor("x", x), sign=-1.0)

    def dagger(self, out: Any, x: Any) -> None:
        """out = D† x"""
        self._apply(_spinor("out", out), _spinor("x", x), sign=1.0)

    def normal(self, out: Any, x: Any) -> None:
        """out = D†D x. Each thread keeps a field for D x, in the precision of x."""
        out, x = _spinor("out", out), _spinor("x", x)
        scratch, kind = vars(self._scratch), f"{x.precision} {x.ls}"
        if kind not in scratch:
            scratch[kind] = self._zeros(x.precision, ls=x.ls)
        self._apply(scratch[kind], x, sign=-1.0)
        self._apply(out, scratch[kind], sign=1.0)

    def _zeros(self, precision: Precision, **sites: Any) -> SpinorField:
        zeros = SpinorField.zeros(self.lattice, precision, self.device, **sites)
        return zeros.local if self._is_local else zeros

    def _apply(self, out: LatticeField, x: LatticeField, sign: float) -> None:
        precision = _LINK_PRECISION[x.precision]
        if precision not in self._hops or precision in self._unfilled:
            self._convert_hops(precision)
        _wilson(out, x, self._hops[precision], self._diagonal, sign)

    def _convert_hops(self, precision: Precision) -> None:
        """A captured copy is not made until its graph runs, so a later call makes it again."""
        self._unfilled.add(precision)
        hops = self._hops["double"]
        if precision not in self._hops:
            self._hops.setdefault(precision, hops.zeros_like(precision))
        blas.copy(self._hops[precision], hops)
        if not backend(resolve(self.device)).is_capturing():
            self._unfilled.discard(precision)


def _is_finite(number: object) -> bool:
    return isinstance(number, numbers.Real) and math.isfinite(number)


def _spinor(label: str, obj: Any) -> LatticeField:
    field = as_field(obj)
    if not isinstance(field, LatticeField):
        raise TypeError(f"Wilson: {label} has no lattice. Pass a SpinorField.")
    if field.site_shape != (4, 3) or field.subset != "full" or field.dtype.kind != "c":
        raise ValueError(f"Wilson: {label} is {field}. Pass a full field of 4 spins × 3 colours.")
    return field
