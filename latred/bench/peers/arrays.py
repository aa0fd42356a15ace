"""NumPy with SciPy, or CuPy with cupyx: the expressions that a user would write."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from latred.bench.peers import Forms, in_sequence
from latred.storage.devices import to_host


def _sparse(x: Any, submodule: str = "") -> Any:
    package = "scipy" if isinstance(x, np.ndarray) else "cupyx.scipy"
    return importlib.import_module(f"{package}.sparse{submodule}")


def norm2(x: Any) -> Forms:
    reals = x.view(x.real.dtype)
    yield lambda: np.vdot(x, x).item().real
    yield lambda: np.dot(reals, reals).item()
    yield lambda: np.linalg.norm(reals).item() ** 2


def c_dot_product(x: Any, y: Any) -> Forms:
    yield lambda: np.vdot(x, y).item()


def axpy(a: float, x: Any, y: Any) -> Forms:
    xs, ys = x.view(x.real.dtype), y.view(y.real.dtype)
    yield lambda: np.add(y, a * x, y)
    yield lambda: np.add(ys, a * xs, ys).view(y.dtype)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    return (in_sequence(update, norm) for update in axpy(a, x, y) for norm in norm2(y))


def slice_norms(x: Any) -> Forms:
    reals = x.view(x.real.dtype)
    rows, columns = reals[:, :, None, :], reals[:, :, :, None]
    yield lambda: to_host((reals * reals).sum(axis=2).sum(axis=0))
    yield lambda: to_host(np.einsum("ptk,ptk->t", reals, reals))
    yield lambda: to_host((rows @ columns).sum(axis=(0, 2, 3)))


def block_dot(x: Any, y: Any) -> Forms:
    yield lambda: to_host(x.conj() @ y.T)


def block_caxpy(matrix: Any, x: Any, y: Any) -> Forms:
    yield lambda: np.add(y, matrix.T @ x, y)


def reduce_sum(x: Any) -> Forms:
    yield lambda: x.sum().item()


def reduce_max(x: Any) -> Forms:
    yield lambda: x.max().item()


def reduce_argmax(x: Any) -> Forms:
    yield lambda: x.argmax().item()


def segment_sums(x: Any, bounds: Any) -> Forms:
    starts, count = bounds[:-1], len(bounds) - 1
    xp = importlib.import_module(type(x).__module__.partition(".")[0])
    positions = xp.arange(x.size, dtype=np.int32)
    ones = xp.ones_like(x), positions, bounds.astype(np.int32)
    selector = _sparse(x).csr_matrix(ones, shape=(count, x.size))
    yield lambda: xp.add.reduceat(x, starts)
    yield lambda: selector @ x


def cg(matvec: Callable[[Any], Any], b: Any, rtol: float) -> Forms:
    linalg = _sparse(b, ".linalg")
    operator = linalg.LinearOperator((b.size, b.size), matvec=matvec, dtype=b.dtype)
    yield lambda: linalg.cg(operator, b, rtol=rtol)[0]
