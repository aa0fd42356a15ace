"""Bodies that are printed with loops have NumPy's values, and the bits of straight code."""

import hashlib

import numpy as np
import pytest
from common import bits, gaussian_integers
from interpreter.calls import EAGER_LOOPS, STRAIGHT, Call, Way
from interpreter.memory import Field
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies import stencils
from benchmarks.bodies.stencils import rolled
from latred import Lattice, LatticeField, Slices, qcd, shift
from latred.compiler.scalars.nodes import Loop

pytestmark = pytest.mark.slow

SMALL = Lattice((4, 2, 2, 3), order="lexicographic")


def whole(seed, *site):
    return gaussian_integers(seed, *SMALL.dims[::-1], *site)


def noise(seed, *site):
    return np.random.default_rng(seed).normal(size=(*SMALL.dims[::-1], *site, 2)) @ [1, 1j]


def fields(device, *arrays, precision="double"):
    return [LatticeField.from_numpy(SMALL, array, precision, device) for array in arrays]


def in_order(a, b):
    """a @ b, term by term, with no fma anywhere."""
    terms = [
        (x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
        for k in range(a.shape[-1])
        for x, y in [(a[..., :, k, None], b[..., None, k, :])]
    ]
    re, im = (sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True))
    return re + 1j * im


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_product_of_propagators_keeps_the_order_of_its_terms(device, precision):
    a, b = fields(device, noise(1, 12, 12), noise(2, 12, 12), precision=precision)
    stencils.matrix_product(out := a.zeros_like(), a, b)
    expected = in_order(a.to_numpy(), b.to_numpy())
    assert bits(out.to_numpy()) == bits(expected.astype(out.dtype))
    stencils.matrix_product(a, a, b)
    assert bits(a.to_numpy()) == bits(out.to_numpy())


def test_a_nucleon_as_the_textbook_has_it(device):
    S = whole(1, 4, 4, 3, 3)
    density = stencils.nucleon_density(S, lambda *args: np.einsum(*args, optimize=True))
    found = stencils.nucleon.over(Slices("t"))(*fields(device, S))
    assert_array_equal(found, density.sum((1, 2, 3)))


def test_a_coarse_operator_with_links_of_48_by_48(device):
    arrays = whole(1, 9, 48, 48), whole(2, 48)
    A, x = fields(device, *arrays, precision="single")
    stencils.coarse_operator(out := x.zeros_like(), A, x)
    assert_array_equal(out.to_numpy(), stencils.coarse_hops(*arrays, rolled))


def test_the_flow_gives_milcs_values_with_the_same_bits_everywhere(device, gauge_data):
    published = {
        0: (1.05787, 1.03094, 0.0955429),
        1: (0.790042, 0.76505, 0.0389772),
        5: (0.152452, 0.125636, 0.00570391),
    }

    def flowed(device):
        U = qcd.read_ildg(gauge_data / "lat.sample.l4448.scidac", device=device).to("double")
        spare, X, found = U.zeros_like(), U.zeros_like(), {}
        for step in range(6):
            found[step] = *np.divide(stencils.energies(U), U.lattice.volume), stencils.charge(U)
            stencils.flow_step(U, spare, X, 0.1)
            U, spare = spare, U
        return found, hashlib.sha256(U.to_numpy()).digest()

    found, digest = flowed(device)
    for step, values in published.items():
        assert found[step] == pytest.approx(values, abs=1.5e-5)
    assert (found, digest) == flowed("cpu")


def test_the_charge_is_numpys(device):
    U = noise(1, 4, 3, 3)
    density = latred.fused(lambda U: stencils.charge_density(U))(*fields(device, U))
    assert_allclose(density.to_numpy(), stencils.charge_density(U, rolled), atol=1e-12)


SPARSE = np.array([[0, 1j, 2, 0, -1], [0, 0, 0, 0, 0], [1 + 1j, 0, 0.3, 1, -1j], [1, 1, 1, 1, 1]])


def chained(x, m):
    total = x[0]
    for k in range(1, 4):
        total = m * (total + shift(x[k], k, -k)) @ m
    return total


BODIES = {
    "planes": lambda x, m: sum(x[a] @ shift(x[b], a) @ m for a in range(4) for b in range(a)),
    "each direction": lambda x, m: np.stack([shift(x[k] @ m, k) * (k + 0.5) for k in range(4)]),
    "a chain": chained,
    "sparse factors": lambda x, m: np.einsum("ik,ajk,kl->aijl", SPARSE, x, m),
    "real factors": lambda x, m: np.einsum("ia,ajk->ijk", SPARSE.real[:, :4], x.real) * m.imag,
    "a shared product": lambda x, m: (p := x @ m) + p[::-1].conj() * np.trace(p[0]),
    "coordinates": lambda x, m: sum(x[k] @ m * shift(latred.coordinate(k), k) for k in range(4)),
    "sums along axes": lambda x, m: np.abs(x).sum((0, 2))[:, None] * m + np.vdot(x, x),
    "choices": lambda x, m: np.where(x.real > m.imag, np.exp(x.imag), np.sqrt(abs(m))),
}


@pytest.mark.parametrize(
    ("name", "fma"), [*((name, k % 2 == 0) for k, name in enumerate(BODIES)), ("planes", False)]
)
def test_loops_change_no_bit(device, name, fma):
    x, m = fields(device, noise(1, 4, 5, 5), noise(2, 5, 5), precision="single")
    if name != "sparse factors":
        x, m = x.site[:, :3, :3], m.site[:3, :3]

    def body(x, m):
        value = BODIES[name](x, m)
        return value, latred.blas.norm2(value)

    def run(way):
        stand_ins = (Field(SMALL, field.to_numpy(), "single") for field in (x, m))
        has_loops = bool(Call(body, *stand_ins, way=way, fma=fma).program.find(Loop))
        with way.taken():
            value, norm2 = latred.fused(body, fma=fma)(x, m)
        return has_loops, bits(value.to_numpy()), norm2

    straight, looped = run(STRAIGHT), run(Way(None, EAGER_LOOPS))
    assert (straight[0], looped[0]) == (False, True)
    assert looped[1:] == straight[1:]


def test_a_long_body_in_which_nothing_repeats(device):
    def body(x, y):
        values = [x[0], x[1], y[0], y[1]]
        for a, step, kind in np.random.default_rng(1).integers(0, (4, 3, 3), (11_000, 3)).tolist():
            b = (a + 1 + step) % 4
            values[a] = (np.multiply, np.add, np.subtract)[kind](
                values[a], values[b] if kind else 0.5
            )
        return np.stack(values)

    arrays = noise(1, 2).real, noise(2, 2).real
    expected = np.moveaxis(body(*(np.moveaxis(a, -1, 0) for a in arrays)), 0, -1)
    assert bits(latred.fused(body)(*fields(device, *arrays)).to_numpy()) == bits(expected.copy())


def test_the_largest_sites(device, tmp_path):
    x, on_cpu = (
        LatticeField.random(Lattice((2, 2)), 1, (128, 256), precision="single", device=where)
        for where in (device, "cpu")
    )
    values = x.to_numpy().astype(complex)
    assert np.unique(values).size == values.size
    assert bits(x.to_numpy()) == bits(on_cpu.to_numpy())

    @latred.fused
    def rows(x):
        x[...] = 2 * x[::-1]
        return x.sum(1), latred.blas.norm2(x)

    sums, norm2 = rows(x)
    assert_array_equal(x.to_numpy(), 2 * values[..., ::-1, :])
    assert_allclose(sums.to_numpy(), 2 * values[..., ::-1, :].sum(-1), atol=1e-3)
    assert norm2 == pytest.approx(4 * np.vdot(values, values).real, rel=1e-12)
    pytest.importorskip("h5py")
    latred.save(tmp_path / "x.h5", x)
    assert bits(latred.load(tmp_path / "x.h5").to_numpy()) == bits(x.to_numpy())
