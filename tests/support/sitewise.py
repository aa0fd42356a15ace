"""What a body means: each line does what NumPy does to a site's array, at all sites at once.

NumPy itself is called for each site, so its rules for views and broadcasting hold as they are.
"""

from types import SimpleNamespace

import numpy as np
import scipy.linalg


class Sitewise(np.lib.mixins.NDArrayOperatorsMixin):
    """An array at each of some sites. A site is an index into the array of a whole lattice."""

    def __init__(self, arrays, real):
        self.arrays, self.real_type = arrays, real

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        result = each(getattr(ufunc, method), *inputs)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        return each(function, *args, **kwargs)

    def __getitem__(self, index):
        return each(lambda array: array[index], self)

    def __setitem__(self, index, value):
        values = {site: np.array(_at(site, value)) for site in self.arrays}
        for site, array in self.arrays.items():
            array[index] = values[site]

    def __getattr__(self, name):
        if callable(getattr(np.ndarray, name)):
            return lambda *args: each(lambda array: getattr(array, name)(*args), self)
        return each(lambda array: getattr(array, name), self)


def each(function, *args, **kwargs):
    """Call it at the sites that all its operands have, and round to their working precision."""
    listed = (x for arg in args for x in (arg if isinstance(arg, list) else [arg]))
    first, *others = (x for x in listed if isinstance(x, Sitewise))
    sites = (site for site in first.arrays if all(site in x.arrays for x in others))
    results = {site: function(*(_at(site, arg) for arg in args), **kwargs) for site in sites}
    return Sitewise({s: rounded(x, first.real_type) for s, x in results.items()}, first.real_type)


def _at(site, value):
    if isinstance(value, list):
        return [_at(site, x) for x in value]
    return value.arrays[site] if isinstance(value, Sitewise) else value


def rounded(array, real):
    """An array that has this precision already stays the view that it was."""
    array = np.asarray(array)
    types = {"f": real, "c": np.result_type(real, np.complex64)}
    return array.astype(types.get(array.dtype.kind, array.dtype), copy=False)


def modules(shape, has_fifth, covered, real):
    """Stand-ins for `latred` and `blas`, in a call that covers some sites of (s, t, z, y, x).

    Without those, each sum covers all the sites that its operand has.
    """

    def position(axis):
        return 0 if axis == "s" and has_fifth else len(shape) - 1 - axis

    def shift(value, axis, steps=1):
        k = position(axis)
        moved = {
            (*site[:k], (site[k] - steps) % shape[k], *site[k + 1 :]): array.copy()
            for site, array in value.arrays.items()
        }
        return Sitewise(moved, real)

    def coordinate(axis):
        return Sitewise({site: site[position(axis)] for site in np.ndindex(shape)}, real)

    def total(value):
        return sum(rounded(value.arrays[site], np.float64) for site in covered or value.arrays)

    return {
        "latred": SimpleNamespace(
            shift=shift, coordinate=coordinate, sum=total, expm=lambda m: each(scipy.linalg.expm, m)
        ),
        "blas": SimpleNamespace(norm2=lambda x: total(x.real**2 + x.imag**2).sum()),
    }
