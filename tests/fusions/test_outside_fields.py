"""A field that a body takes from outside is one more argument, and so are an operator's links."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from common import bits, counting, integer_fields, wide
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies.solvers import cg_iterations
from benchmarks.bodies.stencils import rolled
from latred import Lattice, LatticeField, SpinorField, blas, fused, qcd, shift
from latred.fusions import formula

LATTICE = Lattice((4, 2, 2, 4))


def fields(device, count, site=(2, 2), **how):
    return integer_fields(device, count, LATTICE, site, **how)


def test_it_does_all_that_an_argument_does(device):
    x, U = fields(device, 2)

    def body(x, U):
        rows = np.stack([row * len(U) for row in U])
        chosen = np.where(U[0, 0] == U, U.conj().mT, abs(U) ** 2 / U.shape[0])
        return x @ U + U @ x - rows + 2 * shift(U, 0) + chosen + np.eye(2) @ -U + np.trace(U).real

    assert_array_equal(fused(lambda x: body(x, U))(x).to_numpy(), fused(body)(x, U).to_numpy())
    assert_array_equal(fused(lambda x: x + U.site[1])(x).to_numpy(), wide(x) + wide(U)[..., 1:, :])
    assert fused(lambda x: blas.norm2(x) / blas.norm(U))(x) == blas.norm2(x) / blas.norm(U)


def test_it_is_looked_up_at_each_call_and_not_traced_again(device):
    x, first, second = fields(device, 3)
    params = SimpleNamespace(U=first)
    dot = fused(lambda x: blas.c_dot_product(x, params.U))
    arg = dot.reduce_arg(x)
    for _ in range(2):
        with counting(formula, "trace") as trace:
            for params.U in (first, second):
                params.U *= 2
                assert dot(x) == arg.launch() == np.vdot(wide(x), wide(params.U))
    assert not trace.called
    params.U = x.to("single")
    assert dot(x) == blas.norm2(x)


def test_it_may_be_stored_to_and_be_an_argument_too(device):
    x, spare = fields(device, 2)

    def body(x):
        spare[...] = shift(x, 0)
        blas.ax(2, spare)
        x += spare

    before = wide(x)
    fused(body)(x)
    assert_array_equal(wide(spare), 2 * rolled(before, 0))
    assert_array_equal(wide(x), before + wide(spare))
    fused(body)(spare)
    assert_array_equal(wide(spare), 8 * rolled(before, 0, 2))
    with pytest.raises(ValueError, match="all members of the batch share it"):
        fused(body)([x, x.copy()])


def test_its_halves_and_its_numbers_are_those_of_the_call(device):
    x, U = fields(device, 2)
    by_half = fused(lambda x: blas.c_dot_product(x, U.odd))
    by_value = fused(lambda x: blas.norm2(x * U.to_numpy().real.max()))
    for _ in range(2):
        U *= 2
        assert by_half(x.odd) == np.vdot(wide(x.odd), wide(U))
        assert by_value(x) == blas.norm2(x) * wide(U).real.max() ** 2


def test_no_fusion_keeps_it_alive():
    x, U = fields("cpu", 2)
    params, memory = SimpleNamespace(U=U), weakref.ref(U.data)
    dot = fused(lambda x: 2 * blas.c_dot_product(x, params.U))
    dot(x)
    params.U = x
    del U
    gc.collect()
    assert memory() is None
    assert dot(x) == 2 * blas.norm2(x)


def test_a_field_that_does_not_suit_the_call_is_refused():
    (x,), elsewhere = fields("cpu", 1), LatticeField.zeros(Lattice((2, 2)), device="cpu")
    with pytest.raises(ValueError, match="outside field 1 and x have different sites"):
        fused(lambda x: x + elsewhere)(x)
    with pytest.raises(ValueError, match="zeros_like"):
        fused(lambda x: x + LatticeField.zeros(LATTICE, device="cpu"))(x)


# Operators


def wilson(device):
    return qcd.Wilson(qcd.weak_field(LATTICE, seed=1, device=device), mass=0.1)


def spinors(device, count, **how):
    return [SpinorField.random(LATTICE, seed, device=device, **how) for seed in range(count)]


@pytest.mark.slow_except("D-double")
@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("name", ["D", "dagger", "normal", "hop", "schur", "schur.normal"])
def test_an_operator_has_the_bits_that_it_has_outside(device, name, precision):
    D = wilson(device)
    apply = eval("D" if name == "D" else f"D.{name}")
    x, out, expected = spinors(device, 3, precision=precision)
    if name == "hop":
        x, out, expected = x.even, out.odd, expected.odd
    elif "schur" in name:
        x, out, expected = x.even, out.even, expected.even
    body = fused(lambda out, x: apply(out, x))
    for _ in range(2):
        with counting(formula, "trace") as trace:
            body(out, x)
        apply(expected, x)
        assert bits(out.to_numpy()) == bits(expected.to_numpy())
        D.set_links(qcd.weak_field(LATTICE, seed=2, device=device))
    assert not trace.called
    assert body.passes(out, x) == {"normal": 2, "schur": 2, "schur.normal": 4}.get(name, 1)


def test_a_local_array_counts_as_the_field_that_it_was_made_like(device):
    D, (x,), (exact,) = wilson(device), spinors(device, 1, precision="quarter"), spinors(device, 1)

    @fused
    def apply(x, like):
        D(out := np.zeros_like(x), t := np.zeros_like(like).__iadd__(x))
        return out, t

    for like, least, most in ((exact, 0, 1e-14), (x, 1e-6, 1e-3)):
        found, t = apply(x.to("double"), like)
        D(exact, t)
        assert least <= abs(wide(found) - wide(exact)).max() < most
    with pytest.raises(ValueError, match="an even field"):
        fused(lambda out, x: D.schur(out, x))(exact, found)


@pytest.mark.slow
def test_iterations_of_cg_share_three_kernels(device):
    cg = cg_iterations(D := wilson(device))
    (b,) = spinors(device, 1)
    x, r, p, rr = b.zeros_like(), b.copy(), b.copy(), blas.norm2(b)
    assert cg.source(rr, x, r, p, 8) == cg.source(rr, x, r, p, 1)
    assert (cg.passes(rr, x, r, p, 8), cg.bytes(rr, x, r, p, 8)) == (24, 8 * 22 * x.nbytes)
    for _ in range(12):
        rr = cg(rr, x, r, p, 8)
    D.normal(p, x)
    assert_allclose(wide(p), wide(b), atol=1e-9)
    assert rr == blas.norm2(r) < 1e-18


@pytest.mark.slow
def test_minimal_residual_steps_never_wait(device):
    D = wilson(device)

    def smooth(x, b, dot, local):
        r, t = local(b), local(b)
        D(t, x)
        r[...] = b - t
        for _ in range(4):
            D(t, r)
            tr, tt = dot(t, r)
            a = tr.real / tt + 1j * (tr.imag / tt)
            blas.caxpy(a, r, x)
            blas.caxpy(-a, t, r)

    (x, b), (expected, _) = spinors(device, 2), spinors(device, 2)
    body = fused(lambda x, b: smooth(x, b, blas.c_dot_product_norm_a, np.zeros_like))
    with latred.profile() as profile:
        body(x, b)
    smooth(expected, b, blas.c_dot_product_norm_a, SpinorField.zeros_like)
    assert bits(x.to_numpy()) == bits(expected.to_numpy())
    assert [(tally.passes, tally.waits) for tally in profile.values()] == [(9, 0)]
