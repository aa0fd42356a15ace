"""How fields are dealt out to the ranks, and what stays local."""

import os
import pickle

import numpy as np
import pytest

from checks.job import DIMS, check
from latred import (
    Lattice,
    SpinorField,
    blas,
    block,
    settings,
    timeslice,
)


@check
def parts_tile_the_lattice(job):
    job.equal(Lattice(DIMS, job.comm).grid, (1, 1, 1, job.size))
    for lattice in job.lattices:
        owners = np.zeros(DIMS[::-1], int)
        for index in job.comm.allgather(lattice.local_slices):
            owners[index] += 1
        job.equal(owners, 1)
    with pytest.raises(ValueError, match="split evenly"):
        Lattice((4, 4, 4, 5), job.comm)
    for wrong in ((1, 1, 1, job.size), type(job.comm)()):
        with pytest.raises(TypeError, match="intracommunicator"):
            Lattice(DIMS, wrong)
    with pytest.raises(ValueError, match="local x extent"):
        Lattice((job.size, 4, 4, 4), job.comm, (job.size, 1, 1, 1), "even-odd")


@check
def random_fields_ignore_the_grid(job):
    for options in ({}, {"subset": "odd"}, {"ls": 2}, {"precision": "half"}):
        whole = job.random(job.whole, 5, **options)
        for lattice in job.lattices:
            job.is_part_of(job.random(lattice, 5, **options), whole)
    unseeded = job.random(job.lattices[0], None)
    job.equal(len(set(job.comm.allgather(blas.norm2(unseeded.local)))), job.size)


@check
def point_sources_and_parity_are_global(job):
    expected = np.zeros((*DIMS[::-1], 4, 3))
    expected[10, 3, 2, 6, 1, 2] = 1
    for lattice in job.lattices:
        source = SpinorField.point_source(lattice, (6, 2, 3, 10), (1, 2), device=job.device)
        job.equal(source.to_numpy(), expected[lattice.local_slices])
        job.equal([blas.norm2(source.even), blas.norm2(source.odd)], [0, 1])


@check
def one_time_slice_is_copied_by_its_ranks(job):
    whole, lattice = job.random(job.whole, 1).to_numpy(), job.lattices[0]
    flat = SpinorField.zeros(Lattice((*DIMS[:3], 1)), device=job.device)
    timeslice.copy(7, "to_3d", flat, job.random(lattice, 1))
    job.equal(flat.to_numpy()[0], whole[7] * (7 // lattice.local_dims[3] == job.rank))


@check
def local_sums_do_not_communicate(job):
    x = job.random(job.lattices[0], 1)
    if job.rank == 1:  # the other ranks take no part
        squares = abs(x.to_numpy()) ** 2
        job.close(blas.norm2(x.local), squares.sum())
        job.close(timeslice.norm2(x.local), squares.sum((1, 2, 3, 4, 5)))
        job.close(block.c_dot_product([x.local], [x.local]), [[squares.sum()]])
    with pytest.raises(ValueError, match="same ranks"):
        blas.c_dot_product(x, x.local)


@check
def a_pickled_part_loads_only_in_its_place(job):
    x = job.random(job.lattices[0], 1)
    job.equal(blas.norm2(pickle.loads(pickle.dumps(x))), blas.norm2(x))
    whole, part = job.comm.allgather((pickle.dumps(x), pickle.dumps(x.local)))[job.rank - 1]
    with pytest.raises(ValueError, match=f"but this is rank {job.rank} of"):
        pickle.loads(whole)
    job.equal(blas.norm2(pickle.loads(part)), job.comm.allgather(blas.norm2(x.local))[job.rank - 1])


@check
def a_local_lattice_has_local_fields(job):
    x = job.random(job.lattices[0], 1)
    if job.rank == 1:
        y = job.random(x.lattice.local, 1)
        job.equal([y.comm, blas.xmy_norm(x.local, y)], [None, 0])


@check
def copies_keep_their_ranks(job):
    x = job.random(job.lattices[0], 1)
    for copy in (x.copy(), x.to(device="cpu"), pickle.loads(pickle.dumps(x)), x + x.zeros_like()):
        job.equal(blas.norm2(copy), blas.norm2(job.random(job.whole, 1)))


@check
def ranks_share_the_cores(job):
    job.equal(settings.threads() <= max(1, os.cpu_count() // job.size), True)
