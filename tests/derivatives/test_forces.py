"""The forces of lattice actions, against PyTorch's autograd on whole lattices."""

import numpy as np
import pytest
from actions import IN_BODIES, hops, in_torch, plaquette, rectangle, stout
from common import bits
from numpy.testing import assert_allclose

from latred import Lattice, LatticeField, Real, SpinorField, blas, fused, grad, qcd, vjp

LATTICE = Lattice((4, 2, 4, 6))


def assert_close(field, tensor):
    expected = tensor.resolve_conj().numpy()
    assert_allclose(field.to_numpy(), expected, 0, 1e-12 * abs(expected).max())


def links(device):
    return LatticeField.random(LATTICE, 1, (4, 3, 3), device=device) / 2


def smeared(steps):
    def action(on, U):
        for _ in range(steps):
            U = stout(on, U)
        return plaquette(on, U)

    return action


ACTIONS = {
    "plaquette": (plaquette, 1),
    "rectangle": (rectangle, 2),
    "one step": (smeared(1), 3),
    "three steps": (smeared(3), 7),
}


@pytest.mark.slow_except("plaquette")
@pytest.mark.parametrize("name", ACTIONS)
def test_a_gauge_action(torch, device, name):
    (action, passes), U = ACTIONS[name], links(device)

    @fused(fma=True)
    def scaled(beta: Real, U):
        return beta * action(IN_BODIES, U)

    tensor = torch.tensor(U.to_numpy(), requires_grad=True)
    (2.5 * action(in_torch(torch), tensor.unbind(4))).backward()
    assert_close(grad(scaled)(2.5, U), tensor.grad)
    assert grad(scaled).passes(2.5, U) == passes


@fused(fma=True)
def hopped(U, x):
    return hops(IN_BODIES, U, x)


@pytest.mark.slow
@pytest.mark.parametrize("subset", ["full", "odd"])
def test_the_hops_of_wilsons_operator(torch, device, subset):
    U, other = links(device), {"odd": "even"}.get(subset, subset)
    x = LatticeField.random(LATTICE, 2, (4, 3), device=device, subset=subset)
    y = LatticeField.random(LATTICE, 3, (4, 3), device=device, subset=other)
    tensors = [torch.tensor(field.to_numpy(), requires_grad=True) for field in (U, x)]
    hops(in_torch(torch), tensors[0].unbind(4), tensors[1]).backward(torch.tensor(y.to_numpy()))
    of_links, of_x = vjp(hopped, ("U", "x"))(U, x, y)
    assert (of_links.subset, of_x.subset) == ("full", subset)
    assert_close(of_links, tensors[0].grad)
    assert_close(of_x, tensors[1].grad)


@pytest.mark.slow
def test_the_vjp_of_an_operator_is_its_adjoint(device):
    D = qcd.Wilson(qcd.weak_field(LATTICE, 1, device=device), 0.1)
    x, y = (SpinorField.random(LATTICE, seed, device=device) for seed in (2, 3))

    @fused
    def applied(x):
        D(out := np.zeros_like(x), x)
        return out

    D.dagger(expected := y.zeros_like(), y)
    assert_allclose(vjp(applied)(x, y).to_numpy(), expected.to_numpy(), 0, 1e-13)


@pytest.mark.slow
def test_a_force_in_a_body_has_the_bits_of_one_outside(device):
    action, U = fused(lambda U: plaquette(IN_BODIES, U)), links(device)

    @fused
    def kick(P, U):
        P -= 0.25 * grad(action)(U)

    P = LatticeField.random(LATTICE, 2, (4, 3, 3), device=device)
    expected = P.copy()
    blas.axpy(-0.25, grad(action)(U), expected)
    kick(P, U)
    assert bits(P.to_numpy()) == bits(expected.to_numpy())
    assert kick.passes(P, U) == 1


@pytest.mark.slow
def test_the_links_may_be_stored_that_the_force_is_made_from(device):
    action, U = fused(lambda U: plaquette(IN_BODIES, U)), links(device)
    expected = U.to_numpy() - 0.25 * grad(action)(U).to_numpy()
    fused(lambda U: blas.axpy(-0.25, grad(action)(U), U))(U)
    assert_allclose(U.to_numpy(), expected, 0, 1e-14)
