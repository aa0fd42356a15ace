"""Other libraries' ways to do each case's task.

A peer is a module. Its function of a task's name yields forms: calls that each do the whole task,
and return its result. The first is the plain one, and the fastest stands for the peer.
"""

from __future__ import annotations

import importlib
import importlib.util
import shutil
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Call: TypeAlias = Callable[[], Any]
Forms: TypeAlias = Iterator[Call]

_ON_CPU = {"NumPy": "arrays", "SciPy BLAS": "scipy_blas", "PyTorch": "pytorch"}
_ON_GPU = {
    "CuPy": "arrays",
    "ReductionKernel": "reduction_kernel",
    "cuBLAS": "cublas",
    "PyTorch": "pytorch",
    "CUB": "cub",
}


def in_sequence(first: Call, second: Call) -> Call:
    return lambda: (first(), second())[1]


def installed(device: str) -> dict[str, str]:
    """Each peer's name and module."""
    present = {"pytorch": importlib.util.find_spec("torch"), "cub": shutil.which("nvcc")}
    known = _ON_CPU if device == "cpu" else _ON_GPU
    return {name: module for name, module in known.items() if present.get(module, True)}


def able_to(task: str, device: str, only: str | None) -> dict[str, Callable[..., Forms]]:
    modules = {
        name: importlib.import_module(f"{__name__}.{module}")
        for name, module in installed(device).items()
        if only in (None, name)
    }
    if "PyTorch" in modules and not modules["PyTorch"].runs_on(device):
        del modules["PyTorch"]
    return {name: vars(module)[task] for name, module in modules.items() if task in vars(module)}
