"""Small helpers that tests share."""

import contextlib
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

import latred
from latred.cli import main

HAS_GPU = len(latred.available_devices()) > 1
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"))]


def slow_after(count, cases):
    """The default run takes only the first cases."""
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.slow) for case in cases[count:])]


def counting(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def host(array):
    """A NumPy or CuPy array as a NumPy array."""
    return array.get() if hasattr(array, "get") else np.asarray(array)


def bits(value):
    """The bytes of a number, a tuple of numbers or an array, for exact comparison."""
    return np.ascontiguousarray(host(value)).tobytes()


@contextlib.contextmanager
def allocating_less_than(nbytes):
    """Assert that the block's peak of host memory stays below `nbytes`."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


def gaussian_integers(seed, *shape):
    """Small enough for every sum of products to be exact, even in single precision."""
    return np.random.default_rng(seed).integers(-9, 10, (*shape, 2)) @ [1, 1j]


def integer_fields(device, count, lattice, site=(4, 3), precision="double", real=False, **sites):
    shape = (sites["ls"], *lattice.dims[::-1]) if "ls" in sites else lattice.dims[::-1]
    values = (gaussian_integers(seed, *shape, *site) for seed in range(count))
    values = (v.real if real else v for v in values)
    return [latred.LatticeField.from_numpy(lattice, v, precision, device, **sites) for v in values]


def wide(field):
    return field.to_numpy().astype(complex)


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def captured(cupy, function):
    """Return a function that replays what `function` enqueues."""
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            function()
        finally:
            graph = stream.end_capture()

    def replay():
        cupy.cuda.Device().synchronize()
        graph.launch(stream)
        stream.synchronize()

    return replay


def status_of(args):
    """Of a command line, whose parser leaves by an exception."""
    try:
        return main([str(arg) for arg in args])
    except SystemExit as stop:
        return stop.code
