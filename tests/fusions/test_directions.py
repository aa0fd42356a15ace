"""Bodies that are one loop over directions, whose iterations a GPU runs side by side if it may."""

import directions
import numpy as np
import pytest
from common import gaussian_integers
from numpy.testing import assert_array_equal

import latred
from benchmarks.bodies.stencils import rolled
from latred import Lattice, LatticeField, shift
from latred.compiler.arrays import body as bodies
from latred.compiler.arrays import rolling

LATTICE = Lattice((4, 6, 2, 10))


@pytest.fixture(autouse=True)
def _loops_in_short_bodies(monkeypatch):
    monkeypatch.setattr(bodies, "_STRAIGHT_COST", 0)
    monkeypatch.setattr(rolling, "_SHORT_ENOUGH", 4)
    monkeypatch.setattr(rolling, "_LEAST_SAVING", 4)


@pytest.mark.slow_except("own_direction-site1-planes")
@pytest.mark.parametrize(
    ("body", "site", "layout"),
    [
        (directions.own_direction, (4, 3, 3), "sites"),
        (directions.own_direction, (6, 2, 2), "planes"),
        (directions.own_direction, (2, 8, 8), "sites"),
        (directions.old_value_stored_elsewhere, (4, 2, 2), "sites"),
        (directions.another_directions_old_value, (4, 2, 2), "sites"),
        (directions.another_directions_new_value, (4, 3, 3), "sites"),
        (directions.one_directions_old_value, (4, 2, 2), "sites"),
        (directions.much_in_common, (4, 2, 2), "sites"),
    ],
)
def test_directions_have_numpys_values(device, body, site, layout):
    """tests/compiler/test_iterations.py shows which of these bodies may run side by side."""
    arrays = [gaussian_integers(seed, *LATTICE.dims[::-1], *site) for seed in range(3)]
    fields = [LatticeField.from_numpy(LATTICE, a, device=device).to(layout=layout) for a in arrays]
    latred.fused(lambda out, X, U: body(out, X, U, shift, len(U)))(*fields)
    body(*(np.moveaxis(array, 4, 0) for array in arrays), rolled, site[0])
    for field, expected in zip(fields, arrays, strict=True):
        assert_array_equal(field.to_numpy(), expected)
