"""Sites that are taken by rows. Small integers make every value exact."""

import random

import numpy as np
import pytest
from common import gaussian_integers, slow_after
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField, Slices, blas, coordinate, shift

ROWS = 32, 7, 20, 16, 2, 3, 70, 4, 33, 12, 64, 1


def moved(value, offset, shift):
    for axis, steps in enumerate(offset):
        value = shift(value, axis, steps)
    return value


@pytest.mark.parametrize("seed", slow_after(3, range(24)))
def test_random_stencils_on_rows_of_any_length(device, seed):
    chooser, row = random.Random(seed), ROWS[seed % len(ROWS)]
    dims = row, *chooser.choice([(), (5,), (6, 3), (4, 3, 2)])
    order = "lexicographic" if row % 2 or seed % 3 == 2 else "even-odd"
    site, precision = (
        chooser.choice([(), (), (2,), (3,), (2, 2)]),
        ("single", "double")[seed // 2 % 2],
    )
    lattice, is_real = Lattice(dims, order=order), chooser.random() < 0.7
    offsets = [[chooser.choice([0, 0, 1, -1, 2, -3, 9]) for _ in dims] for _ in range(4)]
    offsets += [[1], [-1]]

    def stencil(y, x, shift, first):
        around = sum((k + 1) * moved(x, offset, shift) for k, offset in enumerate(offsets))
        return np.where(y.real > 0, around, y) + shift(first, 0, -2)

    @latred.fused
    def body(y, x):
        y[...] = stencil(y, x, shift, coordinate(0))
        return blas.c_dot_product(x, y), latred.sum(y)

    y, x = values = [gaussian_integers(seed + k, *dims[::-1], *site) for k in range(2)]
    y, x = values = [z.real if is_real else z for z in values]
    first = np.broadcast_to(np.arange(row).reshape(-1, *[1] * len(site)), x.shape)
    expected = stencil(y, x, lambda z, axis, steps: np.roll(z, -steps, len(dims) - 1 - axis), first)

    def fields():
        return [LatticeField.from_numpy(lattice, z, precision, device) for z in values]

    dot, total = body(*(found := fields()))
    assert_array_equal(found[0].to_numpy(), expected)
    assert_array_equal(total, expected.reshape(-1, *site).sum(0))
    assert dot == np.vdot(x, expected)
    if len(dims) > 1:
        terms = np.moveaxis(x.conj() * expected, len(dims) - 2, 0).reshape(dims[1], -1)
        assert_array_equal(body.over(Slices(1))(*fields())[0], terms.sum(1))


@pytest.mark.slow_except("sites")
@pytest.mark.parametrize("layout", ["sites", "planes"])
def test_a_parity_a_fifth_dimension_and_some_components(device, layout):
    @latred.fused
    def body(y, x, weight):
        y[1:] += shift(weight, 0, -1) * shift(shift(x[:2], "s"), 0) + shift(x[1:], 1, -1)
        return blas.norm2(y)

    lattice = Lattice((24, 4, 2))
    y, x = (gaussian_integers(k, 3, 2, 4, 24, 3).real for k in range(2))
    weight = gaussian_integers(2, 2, 4, 24).real
    ours, theirs = (
        LatticeField.from_numpy(lattice, z, "single", device, ls=3).to(layout=layout)
        for z in (y, x)
    )
    found = body(ours.odd, theirs.even, LatticeField.from_numpy(lattice, weight, "double", device))

    step = np.roll(weight, 1, 2)[..., None] * np.roll(x[..., :2], -1, (0, 3)) + np.roll(
        x[..., 1:], 1, 2
    )
    is_odd = np.indices(weight.shape).sum(0) % 2 == 1
    y[:, is_odd, 1:] += step[:, is_odd]
    assert_array_equal(ours.to_numpy(), y)
    assert found == (y[:, is_odd] ** 2).sum()


def test_rows_longer_than_a_unit_of_work(device):
    x = gaussian_integers(0, 3, 50_001).real
    field = LatticeField.from_numpy(Lattice(x.shape[::-1]), x, device=device)
    found, total = latred.fused(lambda x: (y := shift(x, 0) - shift(x, 1), blas.norm2(y)))(field)
    assert_array_equal(found.to_numpy(), expected := np.roll(x, -1, 1) - np.roll(x, -1, 0))
    assert total == (expected**2).sum()
