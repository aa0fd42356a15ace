"""The in-place methods of Segments: formulas that run in turn, each handing a value to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latred import blas
from latred.arguments.roles import FIELD
from latred.backends.plan import Handover
from latred.engine.operation import Operation, Outs, Recipe
from latred.fusion import primitives as p
from latred.fusion.parameters import Array, Complex, Real
from latred.regions import Region
from latred.storage.storage import distinct
from latred.traced.formula import Formula
from latred.traced.planning import recipe_of
from latred.traced.request import Request

_MAX_AXES = 16  # within which every stage takes views in place, or none does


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


class InStages(Operation):
    """Each formula takes the first of the fields, and as its coefficient the last result, or 0."""

    def __init__(self, formulas: Sequence[Formula], region: Region) -> None:
        labels = max((formula.field_names for formula in formulas), key=len)
        super().__init__(formulas[0].name, dict.fromkeys(labels, FIELD))
        self._formulas, self._region = formulas, region

    def prepare(self, values: list[Any], outs: Outs) -> Recipe:
        name, handed, requests = self.name, 0.0, []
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
            request = Request(name, formula, self._region, coefficients + fields, None, 0, may_step)
            request.check()
            for output in request.program.outputs:
                request.outs = [Handover.of(request.segmentation.shape, output.dtype)]
                handed = request.outs[0]
            requests.append(request)
        recipe = recipe_of(requests)
        if recipe.load:  # of the first stage's 0, which never changes
            recipe.load(requests[0].values)
        return replace(recipe, load=None)
