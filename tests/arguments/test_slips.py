"""A newcomer's slips are told with their cause, and not with a side effect of it."""

import numpy as np
import pytest

import latred
from latred import Aggregates, Lattice, LatticeField, Slices, SpinorField, blas, qcd, solvers

LATTICE = Lattice((4, 2, 2, 2))
BOXES, GAMMA = Aggregates(LATTICE, (2, 2, 2, 2)), np.diag([1, 1, -1, -1])


@latred.fused
def with_gamma(x):
    return blas.norm2(GAMMA @ x)


@latred.fused
def by_coordinate(x):
    return blas.norm2(x[latred.coordinate(0)])


def schur():
    return qcd.Wilson(qcd.weak_field(LATTICE, device="cpu"), 0.1).schur


def coarse():
    return LatticeField.zeros(BOXES.coarse, (1,), device="cpu")


SLIPS = {
    "plain arrays have no sites": lambda x, y: with_gamma(x.to_numpy()),
    "An index must be a constant": lambda x, y: by_coordinate(x),
    r"field's \.data\.real": lambda x, y: blas.axpy.over(BOXES)(
        blas.c_dot_product.over(BOXES)(x, y), x, y
    ),
    "all members of the batch share it": lambda x, y: blas.axpy([1, 2], [x, x], y),
    "axpy: a has entries of unlike shapes": lambda x, y: blas.axpy.over(Slices())(
        [1, np.ones(2)], [x, y], [x, y]
    ),
    r"norm2\.over\(\) takes 1": lambda x, y: blas.norm2.over(Slices(), x),
    "already over Slices": lambda x, y: blas.norm2.over(Slices()).over(BOXES),
    "basis is a generator. Pass a list": lambda x, y: BOXES.orthonormalize(v for v in (x, y)),
    r"zeros\(aggregates.coarse": lambda x, y: BOXES.restrict(np.zeros(2, complex), [x], y),
    "The output is the first": lambda x, y: BOXES.restrict(y, [x], coarse()),
    "path is a SpinorField": lambda x, y: latred.save(x, "x.h5"),
    "x is .* Pass an even field": lambda x, y: solvers.pipelined_cg(schur().normal, x),
    "b is a list": lambda x, y: schur().reduced([x, y]),
}


@pytest.mark.parametrize("words", SLIPS)
def test_a_slip_is_named(words):
    x, y = (SpinorField.random(LATTICE, seed, device="cpu") for seed in (1, 2))
    before = [x.to_numpy().copy(), y.to_numpy().copy()]
    with pytest.raises((TypeError, ValueError), match=words):
        SLIPS[words](x, y)
    assert np.array_equal([x.to_numpy(), y.to_numpy()], before)
