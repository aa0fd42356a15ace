"""The in-place methods of Segments: formulas that run in order, each handing the next a value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latred import blas
from latred.arguments.roles import FIELD
from latred.backends.plan import Handover
from latred.compiler.trace import primitives as p
from latred.compiler.trace.annotations import Array, Complex, Real
from latred.engine.operation import CallSpec, Operation, Outs
from latred.fusions.checked_call import CheckedCall, check_call
from latred.fusions.formula import Formula
from latred.fusions.planning import plan_calls
from latred.regions import Region
from latred.storage.storage import distinct

_MAX_AXES = 16  # within which every formula takes views in place, or none does


def _gather_norm(v: Array) -> float:
    return blas.norm(v)


def _rescale(norm: Real, v: Array) -> None:
    v /= np.where(norm == 0, 1.0, norm)


def _gather_mean(v: Array) -> float:
    return p.finish(lambda sum, atoms: sum / atoms, p.total(v), p.count(v))


def _scatter_mean(mean: Complex, v: Array) -> None:
    v -= mean


def _gather_gamma(f: Array, g: Array) -> float:
    def polak_ribiere(gg: Any, dgg: Any) -> Any:
        return np.where((gg == 0) | (abs(dgg / gg) <= 1e-12), 0.0, dgg / gg)

    return p.finish(polak_ribiere, blas.norm2(g), blas.re_dot_product(f - g, f))


def _scatter_direction(gamma: Real, f: Array, g: Array, d: Array) -> float:
    g[...] = f
    d[...] = np.where(gamma == 0, f, f + gamma * d)
    f[...] = d
    return blas.norm(d)


def _formulas(name: str, *functions: Any) -> list[Formula]:
    return [Formula(f"Segments.{name}", function, higher=()) for function in functions]


NORMALIZE = _formulas("normalize", _gather_norm, _rescale)
CENTER = _formulas("center", _gather_mean, _scatter_mean)
CONJUGATE_GRADIENT = _formulas("conjugate_gradient", _gather_gamma, _scatter_direction, _rescale)


class Chain(Operation):
    """Each formula takes the first of the fields, and as its coefficient the last result, or 0."""

    def __init__(self, formulas: Sequence[Formula], region: Region) -> None:
        labels = max((formula.field_names for formula in formulas), key=len)
        super().__init__(formulas[0].name, dict.fromkeys(labels, FIELD))
        self._formulas, self._region = formulas, region

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, calls = self.name, []
        handed: Any = 0.0
        for label, field in zip(self.roles, values, strict=True):
            if field.is_fixed:
                raise TypeError(
                    f"{name}: {label} is {field.precision}. Use double or single precision."
                )
        if len(distinct(values)) < len(values) and values[0].size:
            raise ValueError(f"{name}: f, g and d overlap. Pass three arrays.")
        may_step = all(field.is_native and len(field.shape) <= _MAX_AXES for field in values)
        for formula in self._formulas:
            fields = values[: len(formula.field_names)]
            coefficients: list[Any] = [handed] * (len(formula.parameters) - len(fields))
            call = check_call(name, formula, self._region, coefficients + fields, None)
            call = cast(CheckedCall, call)
            handovers = [
                Handover.of(call.segmentation.shape, o.dtype) for o in call.program.outputs
            ]
            calls.append(replace(call, outs=handovers or None, may_step=may_step))
            handed = next(iter(handovers), handed)
        spec = plan_calls(calls)
        if spec.write:  # of the first formula's 0, which never changes
            spec.write(calls[0].values)
        return replace(spec, write=None)
