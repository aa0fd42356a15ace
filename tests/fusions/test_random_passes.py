"""Random bodies of several passes do what NumPy does, and no cut changes a bit.

With -m "", LATRED_TEST_SEEDS=1000:2000 runs those seeds.
"""

import os

import numpy as np
import pytest
from common import bits, slow_after
from random_passes import SITE, SUBSETS, Writer, box_of, cut_at_random, in_numpy

import latred
from latred import Aggregates, Lattice, LatticeField, Slices, blas

SEEDS = range(*map(int, os.environ.get("LATRED_TEST_SEEDS", "18").split(":")))
ERRORS = {"double": 1e-12, "single": 1e-4, "half": 1e-3}

pytestmark = pytest.mark.filterwarnings("ignore:.*neither stored nor summed")


def fields_of(body, device):
    how = {"device": device, "ls": body.ls, "noise": "uniform"}
    return [
        LatticeField.random(Lattice(body.dims), seed, SITE, precision=precision, **how)
        for seed, precision in enumerate(body.precisions)
    ]


def outcome(body, device):
    """The fields after the call, and then its results."""
    fields = fields_of(body, device)
    exec(body.source, names := {"np": np, "latred": latred, "blas": blas, "outside": fields[-1]})
    fusion = latred.fused(names["body"])
    if body.region != "whole":
        boxes = Aggregates(fields[0].lattice, box_of(body))
        fusion = fusion.over(Slices("t") if body.region == "slices" else boxes)
    views = ((fields[k], SUBSETS[parities]) for k, parities in body.arguments.values())
    results = fusion(0.75, *(x if subset == "full" else getattr(x, subset) for x, subset in views))
    return [x.to_numpy() if isinstance(x, LatticeField) else x for x in (*fields, *(results or ()))]


@pytest.mark.parametrize("seed", slow_after(1, SEEDS))
def test_a_body_does_what_numpy_does_however_it_is_cut(device, seed, monkeypatch):
    body = Writer(seed).body()
    print(body.source, body._replace(source=...), sep="\n")
    shape = (body.ls or 1, *body.dims[::-1], *SITE)
    arrays = [x.to_numpy().astype(complex).reshape(shape) for x in fields_of(body, device)]
    results = in_numpy(body, arrays, 0.75)
    found, error = outcome(body, device), max(map(ERRORS.get, body.precisions))
    for got, right in zip(
        found, [*(x if body.ls else x[0] for x in arrays), *results], strict=True
    ):
        assert np.shape(got) == right.shape
        assert (abs(got - right) <= error * max(1, abs(right).max())).all()

    cut_at_random(monkeypatch, seed)
    assert list(map(bits, outcome(body, device))) == list(map(bits, found))
