"""Small helpers that tests share."""

import numpy as np


def host(array):
    """A NumPy or CuPy array as a NumPy array."""
    return array.get() if hasattr(array, "get") else np.asarray(array)


def bits(value):
    """The bytes of a number, a tuple of numbers or an array, for exact comparison."""
    return np.ascontiguousarray(host(value)).tobytes()


def gaussian_integers(seed, *shape):
    """Small enough for every sum of products to be exact, even in single precision."""
    return np.random.default_rng(seed).integers(-9, 10, (*shape, 2)) @ [1, 1j]


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array
