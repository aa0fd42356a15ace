"""CuPy's ReductionKernel, fused by hand."""

from __future__ import annotations

import math
from typing import Any

import cupy

from latred.bench.peers import Forms

# A ReductionKernel cannot write to its inputs, so y goes in as an address.
_row_norms = cupy.ReductionKernel(
    "float64 alpha, T x, uint64 y, int64 width",
    "float64 total",
    "norm(((T*)y)[_i * width + _J] += T::value_type(alpha) * x)",
    "a + b",
    "total = a",
    "0",
    "axpy_norm",
)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    # Each result gets only one block, so one result would leave the GPU idle.
    for most in (64, 1024, 8192):
        rows = x.reshape(math.gcd(x.size, most), -1)
        args = a, rows, cupy.uint64(y.data.ptr), cupy.int64(rows.shape[1])
        yield lambda args=args: _row_norms(*args, axis=1).sum().item()  # type: ignore[misc]
