"""Small jobs for the host's own thread, whatever device the fields are on."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi, backend
from latred.backends.cpu import cxx
from latred.backends.sources import translation_unit
from latred.storage.devices import HOST
from latred.storage.storage import address_of


def host_job(family: str, definitions: str, arg: Any) -> Callable[[], object]:
    job = abi.Job(ctypes.addressof(arg), blocks=1, threads=1)
    job.memory = arg
    return partial(backend(HOST).load(family, definitions), ctypes.byref(job))


def acquiring_reader(word: NDArray[np.uint8]) -> Callable[[], bytes]:
    """Gives the eight bytes of a flag, by a load that no later one can overtake."""
    load, address = _acquire(), address_of(word)
    return lambda: load(address).to_bytes(8, sys.byteorder)


@cache
def _acquire() -> Callable[[int], int]:
    library = cxx.load(translation_unit("cpu", "acquire", None))
    return ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(("latred_acquire", library))


def symmetric_eigenpairs(
    matrix: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Like numpy.linalg.eigh, with the same bits on every processor."""
    exponent = math.frexp(abs(matrix).max())[1]
    work, vectors = np.ascontiguousarray(np.ldexp(matrix, -exponent)), np.eye(len(matrix))
    arg = abi.EigenproblemArg(address_of(work), address_of(vectors), len(matrix))
    host_job("eigenproblem", "using Kernel = EigenproblemKernel;", arg)()
    order = np.argsort(work.diagonal(), kind="stable")
    return np.ldexp(work.diagonal()[order], exponent), vectors[order].T
