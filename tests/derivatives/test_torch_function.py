"""Fusions as PyTorch functions, against the same lines in PyTorch."""

import math

import numpy as np
import pytest
from common import bits

import latred
from latred import Complex, Lattice, LatticeField, Real, blas, fused, shift, torch_function

LATTICE = Lattice((4, 6))


@fused
def phi4(phi, kappa: Real, power: int = 4):
    return latred.sum(phi**power - kappa * phi * (shift(phi, 0) + shift(phi, 1)))


def phi4_in_torch(phi, kappa):
    return (phi**4 - kappa * phi * (phi.roll(-1, -1) + phi.roll(-1, -2))).sum((-2, -1))


@pytest.fixture
def leaf(torch, device):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()

    return make


def assert_agree(torch, ours, theirs, *leaves):
    """In their values, and in the first and second derivatives of a function of those."""
    found = []
    for function in ours, theirs:
        results = function(*leaves)
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(abs(x + 1).sum() for x in results)
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        second = torch.autograd.grad(sum((abs(x) ** 2).sum() for x in first), leaves)
        found.append([*results, *first, *second])
    torch.testing.assert_close(*found, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("batch", [(), (3,)], ids=["one", "batched"])
def test_an_action(torch, leaf, batch):
    ours = torch_function(phi4, LATTICE, batched=bool(batch))
    assert_agree(torch, ours, phi4_in_torch, leaf(*batch, 6, 4), leaf())


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(), (2,)], ids=["one", "batched"])
def test_fields_and_sums_of_complex_tensors(torch, device, leaf, batch):
    outside = LatticeField.random(Lattice((4, 6), order="lexicographic"), 1, (2,), device=device)

    @fused
    def layer(a: Complex, x, m):
        y = a * m @ shift(x, 0) / blas.norm(x) + outside
        return y, latred.sum(y * x), blas.norm2(outside)

    def theirs(a, x, m):
        size = torch.linalg.vector_norm(x, dim=(-3, -2, -1), keepdim=True)
        constant = torch.tensor(outside.to_numpy(), device=device)
        y = a * (m * x.roll(-1, -2)[..., None, :]).sum(-1) / size + constant
        return y, (y * x).sum((-3, -2)), (abs(constant) ** 2).sum().expand(batch)

    complex_leaves = (leaf(*shape, dtype=torch.cdouble) for shape in [(), (*batch, 6, 4, 2)])
    ours = torch_function(layer, LATTICE, batched=bool(batch))
    assert_agree(torch, ours, theirs, *complex_leaves, leaf(*batch, 6, 4, 2, 2))


def test_single_precision_strided_tensors_and_named_arguments(torch, leaf):
    phi, kappa = leaf(4, 6, dtype=torch.float32), leaf(dtype=torch.float32)
    action = torch_function(phi4, LATTICE)
    found = torch.autograd.grad(action(kappa=kappa, phi=phi.T), (phi, kappa))
    torch.testing.assert_close(
        found, torch.autograd.grad(phi4_in_torch(phi.T, kappa), (phi, kappa))
    )
    assert action(phi.T, 0.0, 2).item() == pytest.approx((phi**2).sum().item())


def test_a_batch_has_the_bits_of_its_members_and_nothing_waits(torch, device, leaf):
    action, phi, kappa = torch_function(phi4, LATTICE, batched=True), leaf(5, 6, 4), leaf()
    action(phi, kappa).sum().backward()
    phi.grad = kappa.grad = None
    with torch.autograd.set_multithreading_enabled(False), latred.profile() as profile:
        (values := action(phi, kappa)).sum().backward()
    assert [x.calls for x in profile.values()] == [1] * 3
    assert device == "cpu" or not any(x.waits for x in profile.values())

    members = [LatticeField.from_numpy(LATTICE, x) for x in phi.detach().cpu().numpy()]
    expected = phi4(members, kappa.item())
    assert bits(values.detach().cpu().numpy()) == bits(expected)
    of_phi, of_kappa = latred.grad(phi4, ("phi", "kappa"))(members, kappa.item())
    assert bits(phi.grad.cpu().numpy()) == bits(np.array([x.to_numpy() for x in of_phi]))
    assert kappa.grad.item() == pytest.approx(math.fsum(of_kappa), rel=1e-15)


def test_a_tensor_that_changed_since_the_forward_pass_is_noticed(torch, leaf):
    value = torch_function(phi4, LATTICE)(phi := leaf(6, 4) * 1, 0.5)
    phi += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


def test_bad_input_is_refused(torch, leaf):
    action, phi = torch_function(phi4, LATTICE), leaf(6, 4)
    with pytest.raises(ValueError, match=r"phi has the shape \(4, 6\)"):
        action(phi.T, 0.5)
    with pytest.raises(TypeError, match="Pass a PyTorch tensor"):
        action(np.zeros((6, 4)), 0.5)
    with pytest.raises(TypeError, match=r"phi is torch\.float16"):
        action(phi.half(), 0.5)
    with pytest.raises(ValueError, match="kappa is a coefficient, but has axes"):
        action(phi, leaf(1))
    before = phi.detach().clone()
    with pytest.raises(TypeError, match="stores to a field"):
        torch_function(fused(lambda x: blas.ax(2.0, x)), LATTICE)(phi)
    assert torch.equal(phi, before)
    with pytest.raises((TypeError, ValueError), match="no field has a fifth dimension"):
        torch_function(fused(lambda x: shift(x, "s")), LATTICE, batched=True)(phi[None])
