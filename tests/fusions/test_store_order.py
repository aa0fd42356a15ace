"""Every load gives the value that holds at its line of the body, whatever is stored later."""

import numpy as np
import pytest
from common import bits, gaussian_integers
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies.stencils import rolled
from latred import Lattice, LatticeField, shift

LATTICE = Lattice((4, 2, 2, 6))


def arrays(count, *site, lattice=LATTICE):
    return [gaussian_integers(seed, *lattice.dims[::-1], *site) for seed in range(count)]


def fields(device, arrays, precision="double", lattice=LATTICE):
    return [LatticeField.from_numpy(lattice, array, precision, device) for array in arrays]


def step(p, x, m):
    x += 0.5 * p
    p[...] = m @ p


def step_with_a_function(p, x, m):
    x += np.exp(0.1 * p)
    p[...] = p[..., ::-1, :] * m


def leapfrog(prev, cur, w, shift=shift):
    new = shift(w, 0) + 2 * cur - prev
    prev[...] = cur
    cur[...] = new


def forward_staples(U, mu, shift=shift):
    def link(nu):
        return U[..., nu, :, :]

    others = (nu for nu in range(4) if nu != mu)
    return sum(link(nu) @ shift(link(mu), nu) @ shift(link(nu), mu).conj().mT for nu in others)


def smear_a_half(half, U):
    half[...] = np.stack([forward_staples(U, mu) for mu in range(4)])


@pytest.mark.parametrize(("body", "site"), [(step, (12, 12)), (step_with_a_function, (8, 3))])
def test_an_update_in_place_reads_the_old_value_of_a_later_store(device, body, site):
    expected = arrays(3, *site)
    latred.fused(body)(*(found := fields(device, expected)))
    body(*expected)
    for field, array in zip(found, expected, strict=True):
        assert_allclose(field.to_numpy(), array, rtol=1e-14)


@pytest.mark.parametrize("precision", ["half", "quarter"])
def test_a_fixed_point_copy_takes_the_old_codes(device, precision):
    cur, prev, w = fields(device, arrays(3, 4, 3), precision)
    old, expected = cur.copy(), [x.to_numpy() for x in (prev, cur, w)]
    latred.fused(lambda cur, prev, w: leapfrog(prev, cur, w))(cur, prev, w)
    leapfrog(*expected, rolled)
    assert bits(prev.codes()) + bits(prev.scales()) == bits(old.codes()) + bits(old.scales())
    assert_allclose(cur.to_numpy(), expected[1], atol=0.002 if precision == "half" else 0.3)


def test_fixed_point_fields_swap_exactly_beside_a_shift(device):
    @latred.fused
    def swap(a, b, w):
        a[...], b[...] = b.copy(), a.copy()
        return latred.sum(shift(w, 0)[0, 0])

    a, b, w = fields(device, arrays(3, 4, 3), "half")
    expected = [bits(x.to_numpy()) for x in (b, a)]
    swap(a, b, w)
    assert [bits(x.to_numpy()) for x in (a, b)] == expected


@pytest.mark.slow
def test_directions_do_not_read_each_others_results_through_a_parity_view(device):
    (links,) = arrays(1, 4, 3, 3)
    (U,) = fields(device, [links])
    latred.fused(smear_a_half)(U.even, U)
    staples = np.stack([forward_staples(links, mu, rolled) for mu in range(4)], 4)
    is_even = np.indices(links.shape[:4]).sum(0) % 2 == 0
    assert_array_equal(U.to_numpy(), np.where(is_even[..., None, None, None], staples, links))


@pytest.mark.parametrize("plain", [False, True])
def test_a_full_field_sees_what_was_stored_to_its_half(device, plain):
    @latred.fused
    def body(half, whole, y, z):
        half[...] = 2 * y
        z[...] = shift(whole, "x", 2) + 3 * shift(whole, "x") + 5 * whole

    lattice = Lattice((4, 5))
    x, y, z = fields(device, values := arrays(3, lattice=lattice), lattice=lattice)
    body(x.even.data if plain else x.even, x, y, z.even)
    is_even = np.indices((5, 4)).sum(0) % 2 == 0
    new = np.where(is_even, 2 * values[1], values[0])
    expected = np.roll(new, -2, 1) + 3 * np.roll(new, -1, 1) + 5 * new
    assert_array_equal(z.to_numpy(), np.where(is_even, expected, values[2]))
    with pytest.raises(ValueError, match="overlaps"):
        body(x.odd.data, x, y, z.even)


def test_shifts_add_up_past_32_bits(device):
    @latred.fused
    def far(x):
        here = np.stack([latred.coordinate(0), x])
        for _ in range(2049):
            here = shift(here, 0, 2**20)
        return here

    x = LatticeField.from_numpy(Lattice((3,)), np.arange(3.0), device=device)
    assert far(x).to_numpy().tolist() == [[(k + 2049 * 2**20) % 3] * 2 for k in range(3)]
