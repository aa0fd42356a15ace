"""Derived forces, beside those written by hand, JAX's and PyTorch's."""

from functools import partial

import latred
from benchmarks.bodies import actions
from benchmarks.bodies.stencils import dagger
from benchmarks.harness import DEVICE, ON_GPU, family, installed, random_fields, timed
from benchmarks.peers import planes
from latred import Lattice, qcd, shift

LATTICE = "24⁴" if ON_GPU else "8⁴"

# Each action, and its force by hand.
FORCES = {
    "The plaquette": (actions.plaquette, actions.plaquette_by_hand),
    "The rectangle": (actions.rectangle, actions.rectangle_by_hand),
    "Re⟨y, D(U) x⟩": (actions.wilson, actions.wilson_by_hand),
    "The `vjp` of a stout step": (actions.probed_stout, None),
    "The plaquette after a stout step": (partial(actions.smeared, 1), None),
    "The plaquette after three": (partial(actions.smeared, 3), None),
}


def fields_on(lattice):
    """A force's output and its four inputs."""
    spinors = random_fields(f"{lattice} double", (4, 3), (4, 3))
    return [*(qcd.weak_field(spinors[0].lattice, k, DEVICE, 0.3) for k in range(3)), *spinors]


def force_of(action):
    return actions.stout_vjp() if action is actions.probed_stout else actions.derived(action)


def in_jax(action, fields):
    on, jax = planes.library("JAX", complex), planes.import_jax()

    @on.compiled
    def force(on, U, *others):
        found = [g.conj() for g in jax.grad(partial(action, on))(U, *others)]
        if action is actions.probed_stout:
            return found
        return [actions.algebra(on, g @ dagger(u)) for g, u in zip(found, U, strict=True)]

    arrays = [on.load(field.to_numpy()) for field in fields[1:]]
    planes.check(force(*arrays), fields[0].to_numpy())
    return partial(force, *arrays)


@family(FORCES, runners=["latred in planes", "By hand", "By hand in planes", "JAX"])
def track_forces(case, _):
    (action, by_hand), fields = FORCES[case], fields_on(LATTICE)
    in_planes, force = [field.to(layout="planes") for field in fields], force_of(action)
    forms = {"latred": [partial(force, *fields)], "latred in planes": [partial(force, *in_planes)]}
    force(*fields)
    if installed("jax") and "after" not in case:  # which it takes minutes to compile
        forms["JAX"] = [in_jax(action, fields)]
    if by_hand:
        by_hand(*in_planes)
        assert latred.blas.max_abs(in_planes[0].to(layout="sites") - fields[0]) < 1e-10
        forms["By hand"] = [partial(by_hand, *fields)]
        forms["By hand in planes"] = [partial(by_hand, *in_planes)]
    return timed(forms, queued=True)


def phi4_density(phi, shift):
    return phi * (phi - 0.5 * (shift(phi, 0) + shift(phi, 1))) + 0.02 * (phi * phi - 1) ** 2


@family(["A φ⁴ action on 256 lattices of 8×8"] * bool(installed("torch")), runners=["PyTorch"])
def track_torch_function(*_):
    """Forward and backward."""
    import torch

    phi = torch.randn(256, 8, 8, dtype=torch.float64, device=DEVICE, requires_grad=True)
    action = latred.fused(lambda phi: latred.sum(phi4_density(phi, shift)))
    functions = {
        "latred": latred.torch_function(action, Lattice((8, 8)), batched=True),
        "PyTorch": lambda phi: phi4_density(phi, lambda x, k: x.roll(-1, -1 - k)).sum((1, 2)),
    }
    steps = {
        name: lambda f=f: torch.autograd.grad(f(phi).sum(), phi)[0] for name, f in functions.items()
    }
    torch.testing.assert_close(*(step() for step in steps.values()))
    return timed({name: [step] for name, step in steps.items()})
