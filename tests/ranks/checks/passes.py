"""Bodies of several passes, between which the ranks merge their sums and exchange halos."""

import numpy as np
import pytest
from common import host

import latred
from checks.job import check
from latred import Lattice, Real, Slices, blas, qcd, shift

SMALL = 4, 4, 12, 12


@check
def a_cg_body_has_one_ranks_bits(job):
    def solve(lattice):
        D = qcd.Wilson(qcd.weak_field(lattice, 1, job.device), 0.5)

        @latred.fused
        def iterate(rr: Real, x, r, p):
            for _ in range(2):
                D(t := np.zeros_like(p), p)
                alpha = rr / blas.norm2(t)
                D.dagger(s := np.zeros_like(p), t)
                r -= alpha * s
                previous, rr = rr, blas.norm2(r)
                x += alpha * p
                p[...] = r + rr / previous * p
            return rr

        r, out = job.random(lattice, 1), job.xp.zeros(1)
        x, p = r.zeros_like(), r.copy()
        iterate(iterate(blas.norm2(r), x, r, p), x, r, p, out=out)
        return iterate.start(out, x, r, p).wait(), blas.norm2(r), x

    (rr, norm2, x), (expected, _, whole) = solve(Lattice(SMALL, job.comm)), solve(Lattice(SMALL))
    job.equal([rr, norm2], [expected, expected])
    job.is_part_of(x, whole)


@latred.fused
def center(x):
    x -= (total := latred.sum(x)) / 4096
    x[...] = shift(x / blas.norm(x), "t")
    return total.T, blas.norm2(x)


@check
def used_sums_are_global_on_each_slice(job):
    for fusion in center, center.over(Slices("t")):
        x, whole = job.random(job.lattices[0], 1), job.random(job.whole, 1)
        for found, expected in zip(fusion(x), fusion(whole), strict=True):
            job.same_bits(found, expected)
        job.is_part_of(x, whole)
    part = job.share(values := np.arange(50.0))
    latred.fused(lambda x: blas.ax(1 / blas.max_abs(x), x))(part)
    job.equal(np.concatenate(job.comm.allgather(host(part.data))), values * (1 / 49))


@check
def a_rank_that_fails_before_its_passes_tells_the_others(job):
    @latred.fused
    def scale(a: latred.Complex, x):
        x *= a / blas.norm2(x)

    x = job.wrap(np.ones(3))
    scale(complex(3 * job.size), x)
    with pytest.raises((TypeError, ValueError)):
        scale(1j if job.rank else 1 + 0j, x)
    job.equal(host(x.data), 1)


@check
def gradients_have_one_ranks_bits(job):
    @latred.fused
    def action(k: Real, x, y):
        return blas.norm2(k * shift(x, 3) * shift(y, 2, -1) / blas.norm(x) + y)

    def gradients(lattice):
        return latred.grad(action, ("k", "x"))(0.5, job.random(lattice, 1), job.random(lattice, 2))

    (of_k, of_x), (expected, whole) = gradients(Lattice(SMALL, job.comm)), gradients(Lattice(SMALL))
    job.equal(of_k, expected)
    job.is_part_of(of_x, whole)


@check
def draws_and_far_shifts_have_one_ranks_bits(job):
    @latred.fused
    def noisy(rng: latred.Random, x):
        return x + shift(shift(rng.normal(3), 3), 0, -1)

    whole = noisy((1, "a"), job.random(job.whole, 1))
    for lattice in job.lattices:
        job.is_part_of(part := noisy((1, "a"), job.random(lattice, 1)), whole)
        for axis, steps in (0, 5), (1, -1), (2, 4), (3, -7):
            job.is_part_of(shift(part, axis, steps), shift(whole, axis, steps))
