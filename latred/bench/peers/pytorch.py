"""PyTorch, on tensors over the same memory."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from latred import settings
from latred.bench.peers import Forms, in_sequence


def runs_on(device: str) -> bool:
    return device == "cpu" or bool(torch.cuda.is_available())


def _tensors(*arrays: Any) -> list[Any]:
    torch.set_num_threads(settings.threads())
    return [torch.from_dlpack(x) for x in arrays]


def _reals(x: Any) -> Any:
    return torch.view_as_real(x).flatten(-2)


def norm2(x: Any) -> Forms:
    (x,) = _tensors(x)
    reals = _reals(x)
    yield lambda: torch.dot(reals, reals).item()
    yield lambda: torch.vdot(x, x).item()
    yield lambda: torch.linalg.vector_norm(reals).item() ** 2


def c_dot_product(x: Any, y: Any) -> Forms:
    x, y = _tensors(x, y)
    yield lambda: torch.vdot(x, y).item()


def axpy(a: float, x: Any, y: Any) -> Forms:
    x, y = _tensors(x, y)
    yield partial(y.add_, x, alpha=a)
    yield partial(_reals(y).add_, _reals(x), alpha=a)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    return (in_sequence(update, norm) for update in axpy(a, x, y) for norm in norm2(y))


def slice_norms(x: Any) -> Forms:
    (x,) = _tensors(x)
    reals = _reals(x)
    yield lambda: x.abs().square().sum(dim=(0, 2)).cpu().numpy()
    yield lambda: torch.linalg.vector_norm(reals, dim=(0, 2)).cpu().numpy() ** 2
    yield lambda: (torch.linalg.vector_norm(reals, dim=2).cpu().numpy() ** 2).sum(axis=0)
    yield lambda: reals.square().sum(dim=(0, 2)).cpu().numpy()


def block_dot(x: Any, y: Any) -> Forms:
    x, y = _tensors(x, y)
    yield lambda: (y @ x.mH).cpu().numpy().T


def block_caxpy(matrix: Any, x: Any, y: Any) -> Forms:
    matrix, x, y = _tensors(matrix, x, y)
    yield partial(y.addmm_, matrix.T, x)


def reduce_sum(x: Any) -> Forms:
    (x,) = _tensors(x)
    yield lambda: x.sum().item()


def reduce_max(x: Any) -> Forms:
    (x,) = _tensors(x)
    yield lambda: x.max().item()


def reduce_argmax(x: Any) -> Forms:
    (x,) = _tensors(x)
    yield lambda: x.argmax().item()


def segment_sums(x: Any, bounds: Any) -> Forms:
    x, bounds = _tensors(x, bounds)
    owners = torch.repeat_interleave(bounds.diff()).int()
    padded = x.new_zeros(len(x) + 1)
    yield lambda: torch.segment_reduce(x, "sum", offsets=bounds, unsafe=True)
    yield lambda: x.new_zeros(len(bounds) - 1).index_add_(0, owners, x)
    yield in_sequence(partial(torch.cumsum, x, 0, out=padded[1:]), lambda: padded[bounds].diff())
