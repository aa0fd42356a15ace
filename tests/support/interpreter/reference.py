"""Fields of small integers, and what NumPy makes of a body's lines on them."""

from unittest import mock

import numpy as np
import sitewise
from common import gaussian_integers

import latred
from interpreter.memory import Field

LATTICE = latred.Lattice((4, 3), order="lexicographic")


def fields(*sites, lattice=LATTICE, real=False, precision="double"):
    """One for each site shape."""
    arrays = (gaussian_integers(k, *lattice.dims[::-1], *site) for k, site in enumerate(sites))
    return [Field(lattice, array.real if real else array, precision) for array in arrays]


def in_numpy(function, *arguments):
    """The fields after a body that covers all their sites, and then its results."""
    arrays = {x: x.values.astype(np.result_type(x.values, float)) for x in fields_among(arguments)}
    shape = next(iter(arrays)).described.lattice.dims[::-1]
    sites = list(np.ndindex(shape))

    def symbol(x):
        if not isinstance(x, Field):
            return x
        return sitewise.Sitewise({site: arrays[x][(*site, ...)] for site in sites}, np.float64)

    def as_array(x):
        if not isinstance(x, sitewise.Sitewise):
            return x
        return np.reshape([x.arrays[site] for site in sites], shape + x.arrays[sites[0]].shape)

    def take(table, index):
        return sitewise.each(lambda k: np.asarray(table)[k.astype(int) % len(table)], index + 0)

    modules = sitewise.modules(shape, False, sites, np.float64)
    with (
        mock.patch.multiple(latred, take=take, **vars(modules["latred"])),
        mock.patch.multiple(latred.blas, **vars(modules["blas"])),
    ):
        results = function(*map(symbol, arguments))
    results = () if results is None else results if isinstance(results, tuple) else [results]
    return [*arrays.values(), *map(as_array, results)]


def fields_among(arguments):
    return list(dict.fromkeys(x for x in arguments if isinstance(x, Field)))


def assert_as_numpy(outcome, function, *arguments, rtol=0):
    found = [*map(outcome.of, fields_among(arguments)), *outcome.results]
    for got, right in zip(found, in_numpy(function, *arguments), strict=True):
        assert np.shape(got) == np.shape(right)
        np.testing.assert_allclose(got, right * 1, rtol=0, atol=rtol * np.abs(right * 1).max())
