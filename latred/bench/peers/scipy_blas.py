"""The BLAS that SciPy is built with: OpenBLAS, in its wheels."""

from __future__ import annotations

from functools import partial
from typing import Any

from scipy.linalg import get_blas_funcs

from latred.bench.peers import Forms, in_sequence


def _routine(name: str, x: Any) -> Any:
    return get_blas_funcs(name, dtype=x.dtype)


def _views(*arrays: Any) -> list[list[Any]]:
    """As complex and as real numbers, since a library may thread or tune only one routine."""
    return [list(arrays), [x.view(x.real.dtype) for x in arrays]]


def norm2(x: Any) -> Forms:
    for (v,) in _views(x):
        yield partial(_routine("dotc", v), v, v)


def c_dot_product(x: Any, y: Any) -> Forms:
    yield partial(_routine("dotc", x), x, y)


def axpy(a: float, x: Any, y: Any) -> Forms:
    for u, v in _views(x, y):
        yield partial(_routine("axpy", u), u, v, u.size, a)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    return (in_sequence(update, norm) for update in axpy(a, x, y) for norm in norm2(y))


def block_dot(x: Any, y: Any) -> Forms:
    yield partial(_routine("gemm", x), 1.0, x.T, y.T, trans_a=2)


def block_caxpy(matrix: Any, x: Any, y: Any) -> Forms:
    gemm = _routine("gemm", x)
    yield lambda: gemm(1.0, x.T, matrix, 1.0, y.T, overwrite_c=True).T
