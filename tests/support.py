"""Small helpers that tests share."""

import numpy as np


def host(array):
    """A NumPy or CuPy array as a NumPy array."""
    return array.get() if hasattr(array, "get") else np.asarray(array)


def bits(value):
    """The bytes of a number, a tuple of numbers or an array, for exact comparison."""
    return np.ascontiguousarray(host(value)).tobytes()
