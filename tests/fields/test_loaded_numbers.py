"""A number that `load` returns is an array with no axes. It serves wherever the number does."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import latred
from latred import Lattice, LatticeField, Slices, SpinorField, blas, qcd, solvers, timeslice

LATTICE = Lattice((4, 2, 2, 2))
MATRIX = np.diag([1.0, 2, 3, 4])


def spinor(seed=1, **options):
    return SpinorField.random(LATTICE, seed, device="cpu", **options)


def filled(n):
    (x := spinor())[...] = n(2.5)
    return x


def swapped(n):
    timeslice.swap(n(1), x := spinor(), spinor(2))
    return x


def applied(n):
    D = qcd.Wilson(qcd.weak_field(LATTICE, n(7), "cpu", n(0.25)), n(0.5), [n(1), n(2.0), 1, 1])
    D(y := spinor(), spinor(2))
    return y


USES = {
    "seed": lambda n: spinor(n(7), spin=n(1), color=n(3), ls=n(2)),
    "lattice": lambda n: repr(Lattice([n(4), n(2)], grid=[n(1), n(1)]).coarsened([n(2), n(1)])),
    "boxes": lambda n: repr(latred.Aggregates(LATTICE, [n(2)] * 4)),
    "site shape": lambda n: LatticeField.zeros(LATTICE, n(3), device="cpu"),
    "wrapped": lambda n: latred.as_field(np.ones((2, 3)), site_shape=n(3)).site_shape,
    "from_numpy": lambda n: SpinorField.from_numpy(
        LATTICE, np.ones((3, 2, 2, 2, 4, 3)), device="cpu", ls=n(3), site_shape=n(3)
    ),
    "point": lambda n: SpinorField.point_source(
        LATTICE, [n(1)] * 5, [n(2), n(1)], device="cpu", ls=n(2)
    ),
    "views": lambda n: spinor(ls=2).s[n(1)].site[n(2)],
    "stack": lambda n: latred.stack([spinor()], n(1)),
    "slices": lambda n: blas.norm2.over(Slices(n(3)))(spinor()),
    "timeslice": lambda n: timeslice.norm2(spinor(), n(3)),
    "reduce": lambda n: latred.reduce(np.ones((2, 3)), axis=n(0), init=n(2.0)),
    "policy": lambda n: repr(latred.CpuPolicy(n(128))),
    "factor": lambda n: n(2.0) * spinor() / n(4),
    "cg": lambda n: solvers.cg(MATRIX, np.ones(4), rtol=n(1e-3), maxiter=n(2)).x,
    "lanczos": lambda n: solvers.lanczos(MATRIX, np.ones(4), n(1), seed=n(7)).vectors[0],
    "fill": filled,
    "swap": swapped,
    "Wilson": applied,
}


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", [np.array, lambda n: np.array(n)[()]], ids=["array", "scalar"])
def test_numpys_numbers_serve_as_pythons(use, kind):
    results = [USES[use](number) for number in (kind, lambda n: n)]
    assert_equal(*(x.to_numpy() if isinstance(x, latred.Field) else x for x in results))


def test_an_array_of_another_kind_is_no_seed():
    for seed in (np.array(7.5), np.array([7, 8]), np.ma.masked_array(7, mask=True)):
        with pytest.raises(TypeError, match="seed is"):
            spinor(seed)
