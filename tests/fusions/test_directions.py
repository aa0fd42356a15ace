"""Bodies that are one loop over directions, whose turns a GPU runs side by side if it may."""

import numpy as np
import pytest
from common import gaussian_integers
from numpy.testing import assert_array_equal
from stencils import rolled

import latred
from latred import Lattice, LatticeField, shift
from latred.compiler.arrays import body as bodies
from latred.compiler.arrays import rolling

LATTICE = Lattice((4, 6, 2, 10))


@pytest.fixture(autouse=True)
def _loops_in_short_bodies(monkeypatch):
    monkeypatch.setattr(bodies, "_STRAIGHT_COST", 0)
    monkeypatch.setattr(rolling, "_SHORT_ENOUGH", 4)
    monkeypatch.setattr(rolling, "_LEAST_SAVING", 4)


def path(U, mu, shift):
    return U[mu] @ shift(U[mu - 1], mu % 4)


def own_direction(out, X, U, shift):
    for mu in range(len(U)):
        X[mu] = path(U, mu, shift) + 2 * X[mu].mT
        out[mu] = X[mu] @ U[mu]


def old_value_stored_elsewhere(out, X, U, shift):
    for mu in range(len(U)):
        out[mu] = X[mu] - path(U, mu, shift)
        X[mu] = U[mu] @ U[mu - 1]


def another_directions_old_value(out, X, U, shift):
    X[...] = np.stack([path(U, mu, shift) @ X[mu - 1] for mu in range(len(U))])


def another_directions_new_value(out, X, U, shift):
    for mu in range(len(U)):
        X[mu] = path(U, mu, shift)
    for mu in range(len(U)):
        out[mu] = X[-1 - mu] @ U[mu]


def one_directions_old_value(out, X, U, shift):
    X[...] = np.stack([path(U, mu, shift) + X[0] for mu in range(len(U))])


def much_in_common(out, X, U, shift):
    common = path(X, 0, shift) @ X[1] @ X[2]
    for mu in range(len(U)):
        out[mu] = common @ U[mu]


@pytest.mark.parametrize(
    ("body", "site", "layout", "is_shared_out"),
    [
        (own_direction, (4, 3, 3), "sites", True),
        (own_direction, (6, 2, 2), "planes", True),
        (own_direction, (2, 8, 8), "sites", True),
        (old_value_stored_elsewhere, (4, 2, 2), "sites", True),
        (another_directions_old_value, (4, 2, 2), "sites", False),
        (another_directions_new_value, (4, 3, 3), "sites", False),
        (one_directions_old_value, (4, 2, 2), "sites", False),
        (much_in_common, (4, 2, 2), "sites", False),
    ],
)
def test_turns_have_numpys_values(device, body, site, layout, is_shared_out):
    arrays = [gaussian_integers(seed, *LATTICE.dims[::-1], *site) for seed in range(3)]
    fields = [LatticeField.from_numpy(LATTICE, a, device=device).to(layout=layout) for a in arrays]
    fusion = latred.fused(lambda out, X, U: body(out, X, U, shift))
    fusion(*fields)
    body(*(np.moveaxis(array, 4, 0) for array in arrays), rolled)
    for field, expected in zip(fields, arrays, strict=True):
        assert_array_equal(field.to_numpy(), expected)
    assert ("first_iteration" in fusion.source(*fields)) == is_shared_out
