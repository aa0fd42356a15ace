"""Fields whose sites run fastest give the bits of those in the default layout."""

import pickle

import families
import numpy as np
import pytest
from common import bits

import latred
from benchmarks.bodies import stencils
from latred import Lattice, LatticeField, SpinorField, blas, qcd, solvers

LATTICE = Lattice((4, 2, 6, 4))


def planes(x):
    return x.to(layout="planes")


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("real", [False, True])
def test_the_layout_is_kept_by_copies_and_views(device, real):
    x = LatticeField.random(LATTICE, 1, (4, 3), real, device=device, ls=2)
    p = planes(x)
    assert (x.layout, p.layout, p.data.shape) == ("sites", "planes", x.data.shape)
    assert p.data.strides[-3] == p.dtype.itemsize
    kept = [
        p.copy(),
        p.zeros_like(),
        p.zeros_like(subset="odd"),
        p.to("single"),
        p.to(device="cpu"),
    ]
    kept += [p.even, p.s[1], p.site[2], p.local, 2 * p, latred.shift(p, 0)]
    assert {field.layout for field in kept} == {"planes"}
    others = [p.to("half"), p.zeros_like("quarter"), p.to(layout="sites"), latred.fma(p, x, x)]
    assert {field.layout for field in others} == {"sites"}
    for copy in (p, p.to(device="cpu"), others[2], pickle.loads(pickle.dumps(p))):
        assert bits(copy.to_numpy()) == bits(x.to_numpy())


def test_a_wrapped_array_with_its_sites_fastest_has_copies_in_c_order(device):
    wrapped = LatticeField(LATTICE, planes(x := SpinorField.random(LATTICE, 1, device=device)).data)
    moved = latred.shift(wrapped, "z")
    assert (wrapped.layout, moved.layout) == ("sites", "sites")
    assert wrapped.copy().data.flags.c_contiguous
    assert bits(moved.to_numpy()) == bits(stencils.rolled(x.to_numpy(), 2))


@pytest.mark.slow_except("blas", "block", "site_kernel")
@pytest.mark.parametrize("family", [name for name in families.FAMILIES if "reduce" not in name])
def test_every_family_takes_both_layouts(xp, family):
    work = families.Work(xp)
    work.fields[1::2] = map(planes, work.fields[1::2])
    getattr(work, family)()
    assert work.state() == families.outcome(xp, family)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["double", "single"])
def test_stencils_and_solvers(device, precision):
    def run(arranged):
        U = arranged(qcd.weak_field(LATTICE, 1, device).to(precision))
        x, y = (arranged(SpinorField.random(LATTICE, k, precision, device)) for k in range(2))
        stencils.laplace(y.odd, U, x)
        blas.axpy_norm(0.5, y.even, x.odd)
        result = solvers.cg(qcd.Wilson(U, 0.5).normal, x, rtol=1e-4)
        return stencils.plaquette(U), bits(y.to_numpy()), bits(result.x.to_numpy())

    assert run(planes) == run(lambda x: x)


def test_files_take_planes(device, tmp_path):
    pytest.importorskip("h5py")
    latred.save(tmp_path / "x.h5", planes(x := SpinorField.random(LATTICE, 1, device=device)))
    assert bits(latred.load(tmp_path / "x.h5").to_numpy()) == bits(x.to_numpy())


def test_layouts_that_are_refused():
    x = SpinorField.zeros(LATTICE)
    with pytest.raises(ValueError, match="layout is 'rows'"):
        x.to(layout="rows")
    with pytest.raises(ValueError, match="not half"):
        x.to("half", layout="planes")
    with pytest.raises(TypeError, match="no sites"):
        planes(latred.as_field(np.ones(3)))
