"""A new pickle names only public modules, so that the others are free to move."""

import inspect
import io
import pickle
import pydoc
import typing

import pytest

import latred
from latred import blas, block, qcd, solvers, timeslice, tuning

MODULES = latred, blas, block, qcd, solvers, timeslice, tuning


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("latred") or module in [m.__name__ for m in MODULES], name
        return super().find_class(module, name)


def round_trip(thing, protocol=None):
    return PublicOnly(io.BytesIO(pickle.dumps(thing, protocol))).load()


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_classes_and_functions(module):
    for name, thing in vars(module).items():
        if name in module.__all__ or module is latred:
            is_named = inspect.isclass(thing) or inspect.isfunction(thing)
            if is_named and not name.startswith("_"):
                assert round_trip(thing) is thing


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_objects(protocol):
    lattice = latred.Lattice((4, 2))
    x = latred.SpinorField.random(lattice, 1, device="cpu")
    with latred.profile() as profile:
        norm2 = blas.norm2(x)
    assert blas.norm2(round_trip(x, protocol)) == norm2
    regions = latred.Slices("t", [(1,)]), latred.Aggregates(lattice, (2, 2))
    for thing in (lattice, profile, latred.Policy(), *regions):
        assert round_trip(thing, protocol) == thing


def test_help_and_annotations_still_work():
    assert "periodic lattice" in pydoc.render_doc(latred.Lattice)
    assert "def as_field" in inspect.getsource(latred.as_field)
    assert typing.get_type_hints(solvers.Result)["x"] is typing.Any
