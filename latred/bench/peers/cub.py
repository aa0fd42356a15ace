"""CUB's DeviceReduce, fused by hand in cub.cu, built with nvcc and called through ctypes."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import cupy

from latred.backends import binaries
from latred.backends.cuda.scratch import pinned
from latred.bench.peers import Call, Forms

_SOURCE = Path(__file__).with_name("cub.cu")
_SCRATCH_BYTES = 1 << 20


@cache
def _library(architecture: str) -> ctypes.CDLL:
    command = [
        "nvcc",
        "-O3",
        "-std=c++17",
        f"-arch=sm_{architecture}",
        "-shared",
        "-Xcompiler=-fPIC",
    ]

    def build() -> bytes:
        with tempfile.TemporaryDirectory(prefix="latred-") as folder:
            subprocess.run([*command, _SOURCE, "-o", "cub.so"], cwd=folder, check=True)
            return Path(folder, "cub.so").read_bytes()

    key = _SOURCE.read_bytes(), command, subprocess.check_output(["nvcc", "--version"])
    return binaries.load(key, build, lambda path: ctypes.CDLL(str(path)))


def _call(name: str, result_type: type, a: float, x: Any, y: Any) -> Call:
    function = _library(x.device.compute_capability)[f"{name}_{x.real.dtype.name}"]
    scratch = cupy.empty(_SCRATCH_BYTES, "B")
    result: Any = pinned(16).view(result_type)[:1]
    words = x.data.ptr, y.data.ptr, x.nbytes // 16, scratch.data.ptr, scratch.size
    arguments = [ctypes.c_double(a), *map(ctypes.c_size_t, (*words, result.ctypes.data))]

    def call(_alive: object = (x, y, scratch)) -> Any:
        if status := function(*arguments):
            raise RuntimeError(f"CUB failed with CUDA error {status}.")
        return result.item()

    return call


def norm2(x: Any) -> Forms:
    yield _call("norm2", float, 0.0, x, x)


def c_dot_product(x: Any, y: Any) -> Forms:
    yield _call("c_dot_product", complex, 0.0, x, y)


def axpy_norm(a: float, x: Any, y: Any) -> Forms:
    yield _call("axpy_norm", float, a, x, y)
