"""cuBLAS, through CuPy's wrappers and through its thin bindings."""

from __future__ import annotations

from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy import cublas
from cupy_backends.cuda.libs import cublas as binding

from latred.bench.peers import Forms, in_sequence

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def _bound(name: str, *arguments: Any) -> Any:
    """A routine with all its arguments. Numbers on the host go in and out as NumPy arrays."""
    vector = next(x for x in arguments if isinstance(x, cupy.ndarray))
    handle, words = cupy.cuda.device.get_cublas_handle(), []
    for x in arguments:
        words += [x.data.ptr, 1] if isinstance(x, cupy.ndarray) else [x.ctypes.data]
    routine = getattr(binding, _PREFIXES[vector.dtype.char] + name)
    return lambda _alive=arguments: routine(handle, vector.size, *words)


def _dot(x: Any, y: Any) -> Forms:
    result = np.zeros(1, x.dtype)
    yield in_sequence(_bound("dotc" if x.dtype.kind == "c" else "dot", x, y, result), result.item)
    yield lambda: (cublas.dotc if x.dtype.kind == "c" else cublas.dot)(x, y).item()


def norm2(x: Any) -> Forms:
    reals = x.view(x.real.dtype)
    yield from _dot(reals, reals)
    yield from _dot(x, x)
    yield lambda: cublas.nrm2(reals).item() ** 2


def c_dot_product(x: Any, y: Any) -> Forms:
    return _dot(x, y)


def axpy(a: float, x: Any, y: Any) -> Forms:
    for u, v in ((x, y), (x.view(x.real.dtype), y.view(y.real.dtype))):
        yield in_sequence(_bound("axpy", np.full(1, a, u.dtype), u, v), lambda: y)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    return (in_sequence(update, norm) for update in axpy(a, x, y) for norm in norm2(y))


def block_dot(x: Any, y: Any) -> Forms:
    out = cupy.empty((len(x), len(y)), x.dtype, order="F")
    yield lambda: cublas.gemm("H", "N", x.T, y.T, out).get()
    if len(y) == 1:
        yield in_sequence(partial(cublas.gemv, "H", 1.0, x.T, y[0], 0.0, out[:, 0]), out.get)


def block_caxpy(matrix: Any, x: Any, y: Any) -> Forms:
    columns = cupy.asfortranarray(matrix)
    yield lambda: cublas.gemm("N", "N", x.T, columns, y.T, 1.0, 1.0).T
    if len(y) == 1:
        yield in_sequence(partial(cublas.gemv, "N", 1.0, x.T, columns[:, 0], 1.0, y[0]), lambda: y)


def block_rotate(matrix: Any, x: Any, y: Any) -> Forms:
    """Into a second set, since cuBLAS cannot work in place."""
    columns = cupy.asfortranarray(matrix)
    yield lambda: cublas.gemm("N", "N", x.T, columns, y.T).T
    if len(y) == 1:
        yield in_sequence(partial(cublas.gemv, "N", 1.0, x.T, columns[:, 0], 0.0, y[0]), lambda: y)
