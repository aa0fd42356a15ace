"""Fields of small matrices in NumPy's and JAX's best form: sites last, products written out."""

import functools
import os
from types import SimpleNamespace

import numpy as np


class Planes:
    """An array of the shape (row, column, t, z, y, x), which acts as a matrix on every site."""

    def __init__(self, array):
        self.array = array

    def __matmul__(self, other):
        a, b = self.array, other.array
        product = a[:, :1] * b[:1]
        for k in range(1, len(b)):
            product += a[:, k : k + 1] * b[k : k + 1]
        return Planes(product)

    def __add__(self, other):
        if isinstance(other, int) and other == 0:  # with which Python's sum starts
            return self
        return Planes(self.array + getattr(other, "array", other))

    def __mul__(self, other):
        return Planes(self.array * getattr(other, "array", other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return Planes(self.array - other.array)

    def __truediv__(self, number):
        return Planes(self.array * (1 / number))

    def conj(self):
        return Planes(self.array.conj())

    mT = property(lambda self: Planes(self.array.swapaxes(0, 1)))


@functools.cache
def import_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the GPU
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.tree_util.register_pytree_node(Planes, lambda x: ([x.array], None), lambda _, x: Planes(*x))
    return jax


def library(name, dtype):
    """The `on` of "NumPy" or "JAX", for complex numbers of this type."""
    jax = import_jax() if name == "JAX" else None
    xp = jax.numpy if jax else np

    def expm(x):
        """A short series, which holds only for small matrices of su(3)."""
        square = x @ x
        t, d, p = on.trace(square) / 2, on.trace(square @ x) / 3, [1, 0, 0]
        for n in range(14, 0, -1):
            p = [d * p[2] / n + 1, (t * p[2] + p[0]) / n, p[1] / n]
        return p[0] * on.constant(np.eye(3)) + p[1] * x + p[2] * square

    def load(array):
        """From (t, z, y, x, row, column), or as a list from (t, z, y, x, link, row, column)."""
        moved = xp.array(
            xp.moveaxis(xp.asarray(array), (0, 1, 2, 3), (-4, -3, -2, -1)),
            order="K" if jax else "C",
        )
        return list(map(Planes, moved)) if array.ndim == 7 else Planes(moved)

    def dot(a, b):
        return (a.array.conj() * b.array).real.sum() if jax else np.vdot(a.array, b.array).real

    on = SimpleNamespace(
        xp=xp,
        load=load,
        compiled=lambda function: (jax.jit if jax else lambda f: f)(
            functools.partial(function, on)
        ),
        shift=lambda x, axis, steps=1: Planes(xp.roll(x.array, -steps, -1 - axis)),
        expm=expm,
        constant=lambda m: Planes(m.astype(dtype)[..., None, None, None, None]),
        trace=lambda m: Planes((m.array[0, 0] + m.array[1, 1] + m.array[2, 2])[None, None]),
        dot=dot,
    )
    return on


def check(result, ours):
    """That a peer found latred's number, or the first time slice of latred's array."""
    if isinstance(result, Planes | list):
        ours = np.moveaxis(ours[0], (0, 1, 2), (-3, -2, -1))
        slices = [x.array[:, :, 0] for x in (result if isinstance(result, list) else [result])]
        result = np.array(slices).reshape(ours.shape)
    scale = np.abs(ours).max() + 1
    np.testing.assert_allclose(result, ours, 0, scale * np.finfo(result.dtype).eps ** 0.5)
