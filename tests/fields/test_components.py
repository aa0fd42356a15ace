"""Taking sites apart, and putting them together."""

import numpy as np
import pytest
from common import bits, integer_fields
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, LatticeField

LATTICE = Lattice((4, 3, 2))


@pytest.mark.parametrize("index", [1, (slice(None), -1), (..., slice(0, 3, 2)), (3, 1, 0), None])
def test_part_of_each_site_is_a_view(device, index):
    U, V = integer_fields(device, 2, LATTICE, (4, 2, 3))
    expected, where = U.to_numpy(), (*[slice(None)] * 3, *np.index_exp[index])
    part = U.site[index]
    U.site[index] = V.site[index]
    U.site[index] += V.site[index]
    U.odd.site[index] *= 1
    expected[where] = 2 * V.to_numpy()[where]
    assert_array_equal(U.to_numpy(), expected)
    assert_array_equal(part.to_numpy(), expected[where])
    U.site[index] = 0
    assert not part.to_numpy().any()


@pytest.mark.parametrize("precision", ["half", "quarter"])
def test_in_fixed_point_it_is_an_exact_copy_that_cannot_be_written(device, precision):
    U = LatticeField.random(LATTICE, 1, (4, 3), precision=precision, device=device)
    part = U.site[2]
    assert (part.precision, bits(part.to_numpy())) == ("single", bits(U.to_numpy()[..., 2, :]))
    with pytest.raises(TypeError, match="cannot be assigned"):
        U.site[2] = part
    with pytest.raises(ValueError, match="read-only"):
        part[...] = 0


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stack_is_numpys_on_each_site(device, axis):
    fields = integer_fields(device, 2, LATTICE, (2, 3), "single", subset="odd", ls=2)
    fields += integer_fields(device, 1, LATTICE, (2, 3), real=True, subset="odd", ls=2)
    found = latred.stack(fields, axis)
    assert (found.precision, found.subset, found.ls) == ("double", "odd", 2)
    expected = np.stack([field.to_numpy() for field in fields], axis + 4 * (axis >= 0))
    assert_array_equal(found.to_numpy(), expected)
    assert latred.stack([field.to("half") for field in fields[:2]]).precision == "half"


def test_slips_are_named():
    x = LatticeField.zeros(LATTICE, (2, 3))
    for call, error, message in (
        (lambda: x.site[2], IndexError, r"shape \(2, 3\)"),
        (lambda: x.site[[0, 1]], TypeError, "integers and slices"),
        (lambda: latred.as_field(np.ones(3)).site, TypeError, "no sites"),
        (lambda: latred.stack([]), TypeError, "one or more"),
        (lambda: latred.stack([x, x.site[0]]), ValueError, "site shape"),
        (lambda: latred.stack([x.even, x.odd]), ValueError, "one subset"),
        (lambda: latred.stack([x], 3), ValueError, "axis is 3"),
    ):
        with pytest.raises(error, match=message):
            call()
