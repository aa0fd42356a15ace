"""What one rank gets wrong raises on all."""

from types import SimpleNamespace

import numpy as np
import pytest
from common import bits

import latred
from checks.bodies import SHIFT
from checks.job import DIMS, check
from latred import (
    Lattice,
    blas,
    block,
    shift,
    timeslice,
)


@check
def ranks_refuse_together(job):
    last = job.rank == job.size - 1
    job.equal(latred.reduce(job.wrap([4, 5] if job.rank else np.array([])), "max"), 5)
    with pytest.raises(TypeError, match="float64 and int64"):
        job.wrap([1] if last else [1.0])
    with pytest.raises(TypeError, match="float16"):
        job.wrap(np.ones(2, "f2" if last else "f8"))
    with pytest.raises(ValueError, match="disagree"):
        latred.reduce(job.wrap(np.ones(2, "f4" if last else "f8")), "max")
    with pytest.raises(ValueError, match="disagree"):
        latred.reduce(job.wrap(np.ones((2, 7 + last))), axis=0)
    x = job.wrap(np.ones(3))
    with pytest.raises(ValueError, match="disagree"):
        blas.norm2([x] * (2 + last))
    for call in (blas.re_dot_product, lambda *args: blas.re_dot_product.start(*args).wait()):
        with pytest.raises(ValueError, match="shape" if last else "another rank refused"):
            call(x, job.xp.ones(3 + last))
    job.equal(blas.norm2(x), 3 * job.size)

    field, Slices = job.random(job.lattices[0], 1), latred.Slices
    products = block.c_dot_product.over(Slices("t", [(last + 0, 0, 0)]))
    for call in (blas.norm2.over(Slices("t", [(0, last + 0, 0)])), lambda x: products(x, x)):
        with pytest.raises(ValueError, match="same slices and momenta"):
            call(field)
    named = blas.norm2.over(Slices("t" if last else 3))
    job.equal(named(field), timeslice.norm2(job.random(job.whole, 1)))

    if job.size == 4:  # with x fastest, ranks 0 and 3 have the same places as with t fastest
        place = [job.rank % 2, 0, 0, job.rank // 2]
        sizes = {"global_size": [4] * 4, "grid_size": [2, 1, 1, 2], "size": [2, 4, 4, 2]}
        info = SimpleNamespace(mpi_comm=job.comm, mpi_size=4, grid_coord=place, **sizes)
        data = job.xp.zeros((2, 4, 4, 1, 4, 3), complex)
        for call in (latred.as_field, blas.norm2):
            with pytest.raises(ValueError, match=r"another order|another rank refused"):
                call(SimpleNamespace(latt_info=info, data=data, L5=0))


@check
def a_freed_communicator_is_refused_before_any_write(job):
    for is_prepared in (False, True):
        lattice = Lattice(DIMS, job.comm.Dup())
        x, y = (job.random(lattice, seed) for seed in (1, 2))
        calls = lambda: blas.axpy_norm(1, x, y), lambda: SHIFT(y, x, 3, 1)  # noqa: B023
        for call in calls * is_prepared:
            call()
        lattice.comm.Free()
        before = bits(y.data)
        for call in calls:
            with pytest.raises(ValueError, match="freed"):
                call()
        job.equal(bits(y.data) == before, True)


@check
def a_stencil_is_refused_on_all_ranks(job):
    @latred.fused
    def advance(x):
        x[...] = shift(x, "t")

    before = (x := job.random(job.lattices[0], 1)).to_numpy()
    with pytest.raises(ValueError, match="parity"):
        advance(x.odd)
    job.equal(x.to_numpy(), before)
