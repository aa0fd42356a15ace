"""Setting an attribute of a public object takes effect, or raises."""

import enum
import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField, SpinorField, blas, block, qcd, solvers, timeslice, tuning

LATTICE = Lattice((4, 2, 2, 2))
SETTABLE = {"data", "even", "odd", "calls", "seconds", "bytes", "passes", "waits"}


def wilson(seed=1, device="cpu", kind=qcd.Wilson):
    return kind(qcd.weak_field(LATTICE, seed, device), 0.1)


def public_objects():
    x, ones = SpinorField.zeros(LATTICE, device="cpu", ls=2), np.ones(4)
    with latred.profile() as profile:
        blas.norm2(ones)
    yield from (x, x.s, x.site, LatticeField.zeros(LATTICE, device="cpu"), latred.as_field(ones))
    yield from (LATTICE, latred.Slices("t", [(0, 0, 0)]), latred.Aggregates(LATTICE, (2, 2, 2, 2)))
    yield from (latred.Segments([0], [2]), latred.SiteKernel("", "f", out="write"))
    yield from (profile, profile["norm2"], blas.norm2.start(ones), blas.norm2.reduce_arg(ones))
    yield from (latred.Policy(), latred.CpuPolicy(), latred.TuneKey("", "", "", 0, 0, 0))
    yield from (wilson(), wilson().schur, qcd.IldgHeader((4,) * 4, 64, 3, None, 0))
    yield from (solvers.cg(np.eye(4), ones), solvers.lanczos(np.diag([1.0, 2, 3, 4]), ones, 1))


def public_classes():
    """Without those that have no objects of latred's, and errors and constants."""
    modules = latred, blas, block, qcd, solvers, timeslice, tuning
    found = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    classes = {kind for kind in found if inspect.isclass(kind)} - {latred.Fusion, latred.Reducer}
    return {kind for kind in classes if not issubclass(kind, Exception | enum.Enum)}


def test_no_public_object_takes_an_attribute_that_does_nothing():
    things = list(public_objects())
    assert public_classes() <= set(map(type, things))
    for thing in things:
        names = {name for name in dir(thing) if not name.startswith("_")}
        for name in names | {"mass", "Even"}:
            with pytest.raises(AttributeError):
                delattr(thing, name)
            if name not in SETTABLE & names:
                with pytest.raises(AttributeError):
                    setattr(thing, name, object())


def test_an_update_in_place_may_go_through_an_attribute():
    x = latred.as_field(np.ones(3))
    x.local *= 2
    assert x.data.tolist() == [2] * 3


def test_a_users_subclass_keeps_its_own_attributes():
    D = wilson(kind=type("Clover", (qcd.Wilson,), {"__module__": __name__}))
    D.csw = 1.5
    assert D.csw == 1.5


def test_no_object_shares_a_list_or_an_array_with_its_maker():
    starts, momenta, dims = np.array([0, 2]), np.array([[1, 0, 0]]), [4, 2]
    segments, slices = latred.Segments(starts, [2, 1]), latred.Slices("t", momenta)
    lattice = Lattice(dims)
    starts[1], momenta[0, 0], dims[0] = 3, 2, 6
    assert segments.reduce(np.arange(4.0)).tolist() == [1, 2]
    assert (slices.momenta, lattice.dims) == (((1, 0, 0),), (4, 2))
    for array in (segments.starts, segments.counts, segments.work_units):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.slow
def test_every_copy_of_the_links_follows_set_links(device):
    weights = [np.array(1.0) for _ in range(4)]
    D, fresh = qcd.Wilson(qcd.weak_field(LATTICE, 1, device), 0.1, weights), wilson(2, device)
    schur = D.schur

    def applied(full, even):
        for precision in ("double", "single", "half"):
            x = SpinorField.random(LATTICE, 1, precision, device)
            full(y := x.zeros_like(), x)
            even(z := x.even.zeros_like(), x.even)
            yield y.to_numpy(), z.to_numpy()

    list(applied(D, schur))
    weights[0][...] = 5
    D.set_links(qcd.weak_field(LATTICE, 2, device))
    assert_array_equal(list(applied(D, schur)), list(applied(fresh, fresh.schur)))
