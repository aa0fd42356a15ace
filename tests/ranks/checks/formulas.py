"""Ranks must run one formula, and may differ in all else."""

import numpy as np
import pytest
from reducers import Fragments

import latred
from checks.job import check
from latred import Lattice, LatticeField, blas, block, shift, timeslice


def ones(job):
    lattice = Lattice((2, 4 * job.size), job.comm)
    values = np.ones((4, 2, 2))
    return LatticeField.from_numpy(lattice, values, device=job.device)


def scaled_norm(factor):
    return latred.fused(lambda x: blas.norm2(factor * x))


def shifted_dot(axis, steps):
    return latred.fused(lambda x: blas.re_dot_product(x, shift(x, axis, steps)))


def shifted_norm(index):
    return latred.fused(lambda x: blas.norm2(shift(x[index], "t")))


def reducer(transform):
    return Fragments("f8", "*dst = 0;", f"*dst = {transform};", "*accumulated += *value;")


@latred.fused
def component(k: int, x):
    return latred.sum(x[k])


@latred.fused
def update_after(x, y):
    found = blas.norm2(y)
    y += x
    return found


@check
def other_formulas_are_refused_on_all_ranks(job):
    x, y, is_last = ones(job), ones(job), job.rank == job.size - 1
    single, part = x.to("single"), job.wrap(np.ones(3))
    update_before = latred.fused(lambda x, y: (y.__iadd__(x), blas.norm2(y))[1])

    def projected(matrix):
        return latred.fused(lambda x: blas.norm2(np.array(matrix) @ x))(x)

    for call, usual, other in [
        (lambda f: f(x), blas.norm2, blas.norm1),
        (lambda f: f(x), blas.norm2, blas.norm),
        (lambda f: f.start(x).wait(), blas.norm2, blas.norm1),
        (lambda f: f.over(latred.Slices("t"))(x), blas.norm2, blas.norm1),
        (blas.norm2, x, single),
        (blas.norm2, x.even, x.odd),
        (lambda factor: scaled_norm(factor)(x), 2, 3),
        (lambda k: component(k, x), 0, 1),
        (projected, [[1, 2]], [[2, 1]]),
        (lambda f: f(x, y), update_after, update_before),
        (lambda f: f([x], [y]), block.c_dot_product, block.h_dot_product),
        (lambda op: latred.reduce(part, op), "max", "min"),
        (lambda op: latred.reduce(part, op), "argmax", "argmin"),
        (lambda f: latred.transform_reduce(part, f), abs, np.negative),
        (lambda text: latred.reduce(part, reducer(text)), "*src", "-*src"),
    ]:
        with pytest.raises(ValueError, match="disagree"):
            call(other if is_last else usual)
    job.equal(blas.norm2(x), 16 * job.size)


@check
def an_outside_value_that_changes_on_one_rank_is_refused(job):
    x, mass = ones(job), 2
    body = latred.fused(lambda x: blas.norm2(mass * x))
    job.equal(body(x), 4 * 16 * job.size)
    mass = 2 if job.rank else 3
    with pytest.raises(ValueError, match="disagree"):
        body(x)
    mass = 3
    job.equal(body(x), 9 * 16 * job.size)


@check
def other_halos_are_refused(job):
    """Only the first rank's halo has other reals, or more. Its neighbours find that out."""
    x, out = ones(job), ones(job)
    shift(x, "t")
    for first, rest in ((0, 1), (..., 1)):
        with pytest.raises(ValueError, match=r"disagree|another rank refused"):
            shifted_norm(rest if job.rank else first)(x)
    if job.size == 2:
        with pytest.raises(ValueError, match="disagree about the neighbours"):
            latred.fused(lambda out, x: blas.copy(out, shift(x, "t", 1 - 2 * job.rank)))(out, x)
    job.equal(shifted_dot("t", 1)(x), 16 * job.size)


@check
def ranks_may_differ_in_all_but_the_formula(job):
    x, is_last, total = ones(job), job.rank == job.size - 1, 16 * job.size
    for unlike in (x.copy(), x.to(layout="planes")):  # and the others pass one field twice
        job.equal(blas.re_dot_product(x, unlike if is_last else x), total)
        job.equal(component(1, unlike if is_last else x), total / 2)
    job.equal(scaled_norm(np.float32(2) if is_last else 2)(x), 4 * total)
    job.equal(shifted_dot("t" if is_last else 1, 1)(x), total)
    job.equal((timeslice.norm2 if is_last else blas.norm2.over(latred.Slices("t")))(x), 4)

    factor = job.xp.full(1, 2.0) if is_last else 1
    job.equal(blas.axpy_norm(factor, x, x.zeros_like()), total + 3 * 16)

    strided = job.xp.ones(8)[:: 1 + is_last]
    found = latred.reduce(
        latred.as_field(strided, job.comm), out=job.xp.zeros(1) if is_last else None
    )
    job.equal(found.item() if is_last else found, 8 * job.size - 4)
    job.equal(latred.reduce(job.wrap(np.ones(2, "f4" if is_last else "f8"))), 2 * job.size)


@check
def ranks_may_differ_in_their_devices(job):
    x = ones(job).to(device=job.device if job.rank else "cpu")
    job.equal([blas.norm2(x), shifted_dot("t", 1)(x)], 16 * job.size)
