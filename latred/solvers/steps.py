"""Vector steps that use their own sums, and so spare the host a wait."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from latred import Array, Field, Real, blas, fused


def for_vectors(like: Field, step: Any) -> Callable[..., Any]:
    """A fusion would not round half and quarter vectors between its lines, so those run one by one.

    Their conditions are then known at once, and a line can be skipped if one `is False`.
    """
    lines: Callable[..., Any] = np.errstate(all="ignore")(step.__wrapped__)
    return step if like.precision in ("double", "single") else lines


def step_length(rz: Any, pap: Any) -> Any:
    """That of CG. One that must not be taken is NaN, and so is the residual after it."""
    is_sound = (pap > 0) & (pap < math.inf) & (rz > 0) & (rz < math.inf)
    return np.where(is_sound, np.divide(rz, pap), math.nan)


@fused
def cg_descent(rz: Real, p: Array, ap: Array, r: Array) -> tuple[float, float]:
    """Return ⟨p,Ap⟩, and the new ‖r‖²."""
    pap = blas.re_dot_product(p, ap)
    return pap, blas.axpy_norm(-step_length(rz, pap), ap, r)
