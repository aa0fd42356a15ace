"""Random bodies do what NumPy does at every level, and have the same bits on every way through.

With -m "", LATRED_TEST_SEEDS=1000:2000 runs those seeds.
"""

import os
import random
from contextlib import suppress

import numpy as np
import pytest
import random_bodies
from common import bits, gaussian_integers, slow_after
from fusions.test_random_bodies import (
    function_of,
    in_numpy,
    is_refused,
    shape_of,
    tolerances,
)
from interpreter.calls import EAGER_LOOPS, ROLLED, SHORT_MEMORY, STRAIGHT, WAYS, Call, Way
from interpreter.memory import Field
from random_bodies import View, random_body, style_of

import latred
from latred import Lattice, blas
from latred.compiler.schedule import Schedule
from latred.fusions.parities import NeedsPasses

SEEDS = range(*map(int, os.environ.get("LATRED_TEST_SEEDS", "200").split(":")))

pytestmark = pytest.mark.filterwarnings("ignore:.*neither stored nor summed")


@pytest.fixture(autouse=True)
def _small_sites(monkeypatch):
    """Under low thresholds they take the paths of large ones, in far less time."""
    for name, style in random_bodies.STYLES.items():
        monkeypatch.setitem(random_bodies.STYLES, name, style._replace(sizes=(2, 2, 3)))


def way_of(seed):
    """Each threshold is as usual, low, or a few times that."""
    chooser = random.Random(seed)
    low = (EAGER_LOOPS | SHORT_MEMORY).items()
    thresholds = {k: x * chooser.choice([1, 1, 3, 10]) for k, x in low if chooser.random() < 0.8}
    schedule = Schedule(
        fetches=True, has_loops=chooser.random() < 0.8, longest_run=chooser.choice([2, 6, 24])
    )
    return Way(schedule, thresholds)


def fields_of(body):
    """Halves of small integers, on which arithmetic is exact."""
    for seed, field in enumerate(body.fields):
        values = np.round(gaussian_integers(seed, *shape_of(body), *field.site_shape) / 4) / 2
        values = values.real if field.is_real else values
        yield Field(Lattice(body.dims), values, field.precision, body.ls)


def calls_of(body, fields, ways):
    """None, if the body needs several passes or is refused."""
    arguments = [
        fields[x.field].view(x.subset, x.direction) if isinstance(x, View) else x
        for x in body.arguments.values()
    ]
    fusion, calls = function_of(body, latred=latred, blas=blas), []
    for way in ways:
        with suppress(NeedsPasses):
            is_refused(
                body, lambda way=way: calls.append(Call(fusion, *arguments, way=way, fma=body.fma))
            )
        if not (calls and calls[0].sees_sites):
            break
    return calls


@pytest.mark.parametrize("seed", slow_after(45, SEEDS), ids=lambda seed: f"{seed} {style_of(seed)}")
def test_every_level_does_what_numpy_does(seed):
    body = random_body(seed)
    print(body.source, body._replace(source=...), sep="\n")
    fields = list(fields_of(body))
    ways = (WAYS["forgetful"], ROLLED) if seed % 2 else (STRAIGHT, way_of(seed))
    ways += (WAYS[("shared", "shared and rolled")[seed // 2 % 2]],)
    if not (calls := calls_of(body, fields, ways)):
        return
    before = [field.values for field in fields]
    expected, rough = (in_numpy(body, before, real) for real in (np.float64, np.float32))
    allowed = tolerances(body, expected, rough)

    def checked(outcome):
        found = [*map(outcome.of, fields), *outcome.results]
        for number, (got, right, tolerance) in enumerate(
            zip(found, expected, allowed, strict=True)
        ):
            assert got.shape == np.shape(right)
            rounding = np.finfo(got.dtype).eps * abs(right) * (got.real.dtype == np.float32)
            is_right = abs(got - right) <= tolerance + rounding
            assert is_right.all(), f"in number {number} of the fields and results"
        return b"".join(map(bits, found))

    if calls[0].sees_sites:
        for call in calls:
            checked(call.run_graph(call.rolled))
    assert len({checked(call.run(seed=seed)) for call in calls}) == 1
