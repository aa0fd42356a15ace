"""Everything public has a docstring in NumPy's style, whose examples run."""

import doctest
import enum
import inspect
import re
import typing

import pytest
from test_package import EXAMPLE, ROOT

import latred

MODULES = [latred.blas, latred.block, latred.timeslice, latred.solvers, latred.tuning, latred.qcd]
PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in (latred, *MODULES)
    for name in [*module.__all__, *["sum", "Tally"] * (module is latred)]
    if callable(thing := getattr(module, name)) and not typing.get_origin(thing)
}
IMPORTS = EXAMPLE.search((ROOT / "docs" / "reference.md").read_text("utf-8"))[1]
INTERNAL = "coarsened", "from_log", "neighbour"  # methods that docs/conf.py leaves out too
METHODS = {
    f"{owner}.{name}": method
    for owner, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for name, method in inspect.getmembers(
        kind, lambda x: inspect.isfunction(x) or inspect.ismethod(x)
    )
    if name[0] != "_" and name not in INTERNAL and method.__module__.startswith("latred")
}
# Users get these from a call, and do not make them.
RESULTS = "CompileError Eigenpairs Fusion IldgHeader Pending Profile ReduceArg Result Tally TuneKey"
NEEDS = {"latred.torch_function": "torch", "latred.save": "h5py", "latred.load": "h5py"}


def listed_parameters(thing):
    section = re.search(r"^Parameters\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(thing), re.M | re.S)
    heads = re.findall(r"^(\S.*?)(?: : .*)?$", section[1], re.M) if section else []
    return [name.lstrip("*") for head in heads for name in head.split(", ")]


def test_the_parameters_that_a_docstring_lists_are_the_real_ones():
    made_by_users = {
        name: thing
        for name, thing in (PUBLIC | METHODS).items()
        if thing.__name__ not in RESULTS.split() and not isinstance(thing, enum.EnumType)
    }
    assert len(made_by_users) > 160
    assert {name: listed_parameters(thing) for name, thing in made_by_users.items()} == {
        name: [x for x in inspect.signature(thing).parameters if x != "self"]
        for name, thing in made_by_users.items()
    }


def test_every_public_function_and_class_has_an_example():
    assert [
        x for x in PUBLIC if "\nExamples\n--------\n>>> " not in inspect.getdoc(PUBLIC[x])
    ] == []


@pytest.mark.slow_except("latred.blas.axpy_norm", "latred.fused", "latred.Field")
@pytest.mark.parametrize("name", [x for x, y in (PUBLIC | METHODS).items() if ">>>" in y.__doc__])
def test_the_examples_run(name, tmp_path, monkeypatch):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc((PUBLIC | METHODS)[name])
    exec(IMPORTS, names := {})
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(examples) == (0, len(examples.examples))
