"""Every family's results are global, with one rank's bits."""

import math

import numpy as np
import pytest
from common import host

import latred
from checks.bodies import spin_pairs
from checks.job import DIMS, check
from latred import (
    blas,
    block,
    timeslice,
)


@check
def blas_reductions_are_global(job):
    def results(lattice, precision):
        x, y = (job.random(lattice, seed, precision=precision) for seed in (1, 2))
        found = [
            blas.c_dot_product(x, y),
            *blas.heavy_quark_residual_norm(x, y),
            *blas.heavy_quark_residual_norm(x.odd, y.odd),
            blas.axpy_norm(-0.75, x, y),
        ]
        if precision == "double":
            found += [blas.norm(x), *blas.max_deviation(x, y), *blas.norm2([x, y])]
        return found

    for precision in ("double", "half"):
        expected = results(job.whole, precision)
        for lattice in job.lattices:
            job.same_bits(results(lattice, precision), expected)
    a, b = (job.random(job.whole, seed).to_numpy() for seed in (1, 2))
    ratios = (abs(b) ** 2).sum((4, 5)) / (abs(a) ** 2).sum((4, 5))
    found = results(job.lattices[0], "double")
    job.close([found[0], found[3]], [np.vdot(a, b), ratios.mean()], 1e-10)


@check
def block_products_are_global(job):
    def results(lattice):
        x = [job.random(lattice, seed, spin=1) for seed in range(35)]
        return block.c_dot_product(x, x[:2]), block.h_dot_product(x, x)

    expected = results(job.whole)
    for lattice in job.lattices[:2]:
        for found, wanted in zip(results(lattice), expected, strict=True):
            job.same_bits(found, wanted)
    rows = np.random.default_rng(0).integers(-99, 100, (3, 1001)).astype(float)
    parts = [job.share(row) for row in rows]
    job.equal(block.re_dot_product(parts, parts[:2]), rows @ rows[:2].T)


@check
def time_slices_are_global(job):
    whole = job.random(job.whole, 1)
    squares = abs(whole.to_numpy()) ** 2
    factors = np.arange(1.0, DIMS[3] + 1)
    scaled = whole.copy()
    timeslice.ax(factors, scaled)
    for lattice in job.lattices:
        x = job.random(lattice, 1)
        for k, axis in enumerate("tzyx"):
            job.close(timeslice.norm2(x, axis), squares.sum(tuple(set(range(6)) - {k})))
            job.same_bits(timeslice.norm2(x, axis), timeslice.norm2(whole, axis))
            job.same_bits(timeslice.norm2(x.odd, axis), timeslice.norm2(whole.odd, axis))
        timeslice.ax(factors, x)
        job.is_part_of(x, scaled)


@check
def sums_are_exact_over_unequal_and_empty_parts(job):
    job.equal(latred.reduce(job.share(np.array([1e16, 1, -1e16, 1]))), 2)
    job.equal(latred.reduce(job.wrap(np.array_split([1e16, 1, -1e16, 1], job.size)[job.rank])), 2)
    rng = np.random.default_rng(1)
    values = rng.normal(size=50021) * 10.0 ** rng.integers(-10, 10, 50021)
    job.same_bits(latred.reduce(job.share(values)), latred.reduce(job.xp.asarray(values)))
    job.close(latred.reduce(job.share(values)), math.fsum(values), 1e-15)
    job.equal(latred.reduce(job.share(values), init=3.0), latred.reduce(job.share(values)) + 3)
    job.equal(latred.reduce(job.wrap(np.zeros(0))), 0)
    job.equal(latred.reduce(job.wrap([math.inf if job.rank == 1 else 1.0])), math.inf)
    job.equal(latred.reduce(job.wrap([math.inf if job.rank else -math.inf])), math.nan)
    table = rng.integers(-99, 100, (1001, 5))
    job.equal(latred.reduce(job.share(table), "sum", axis=0), table.sum(axis=0))
    parts = [job.share(row) for row in table.T * 0.5]
    job.equal(latred.transform_reduce(parts, lambda x: abs(x)), abs(table).sum(axis=0) / 2)


@check
def wide_results_are_global(job):
    table = np.random.default_rng(2).integers(-99, 100, (9, 5003)).astype(float)
    job.equal(latred.reduce(job.share(table), "sum", axis=0), table.sum(axis=0))


@check
def heavy_quark_counts_the_sites_of_unequal_parts(job):
    x, r = np.random.default_rng(3).normal(size=(2, 101, 4, 3, 2)) @ [1, 1j]
    found = blas.heavy_quark_residual_norm(*(job.share(a, site_shape=(4, 3)) for a in (x, r)))
    job.close(found[2], np.mean((abs(r) ** 2).sum((1, 2)) / (abs(x) ** 2).sum((1, 2))))


@check
def extremes_and_their_indices_are_global(job):
    # Few distinct values, so that ties lie on different ranks.
    table = np.random.default_rng(4).integers(-20, 20, (1001, 3)).astype(float)
    table[-1, 2] = 50
    for op in ("min", "max", "argmin", "argmax"):
        job.equal(latred.reduce(job.share(table), op), getattr(table, op)())
    job.equal(latred.reduce(job.share(table), "argmax", axis=0), table.argmax(axis=0))
    with pytest.raises(ValueError, match="no elements"):
        latred.reduce(job.wrap(np.zeros(0)), "max")

    # The last rank's array stays where it is, while the part before it grows.
    last = job.xp.ones(1)
    for length in (2, 5):
        part = last if job.rank == job.size - 1 else job.xp.zeros(length)
        found = latred.reduce(latred.as_field(part, comm=job.comm), "argmax")
        job.equal(found, length * (job.size - 1))


@check
def indices_on_a_lattice_are_those_of_the_whole_data(job):
    for seed, options in enumerate([{}, {}, {}, {"subset": "odd"}, {"ls": 2}]):
        expected = host(job.random(job.whole, seed, **options).data).real.argmax()
        for lattice in job.lattices:
            x = job.random(lattice, seed, **options)
            job.equal(latred.transform_reduce(x, lambda z: z.real, "argmax"), expected)


@check
def nan_on_one_rank_reaches_all(job):
    for holder in range(job.size):
        x = job.wrap([2.0, math.nan if job.rank == holder else 1.0])
        job.equal([latred.reduce(x, op) for op in ("max", "min", "sum")], math.nan)
        job.equal(blas.max_abs(x), math.nan)
        job.equal(latred.reduce(x, "argmax"), 2 * holder + 1)


@check
def a_users_reducer_is_global(job):
    class Least(latred.Reducer):
        output = np.dtype([("offset", "i8"), ("value", "f8")])

        def initialize_body(self, dst):
            return f"{dst}->offset = -1; {dst}->value = 1e300;"

        def transform_body(self, dst, src, offset):
            return f"{dst}->offset = {offset}; {dst}->value = *{src};"

        def combine_body(self, accumulated, value):
            return f"if ({value}->value < {accumulated}->value) *{accumulated} = *{value};"

    values = np.random.default_rng(5).uniform(1, 2, 4099)
    job.equal(latred.reduce(job.share(values), Least()).item(), (values.argmin(), values.min()))


@check
def out_receives_the_global_result(job):
    x, whole = job.random(job.lattices[0], 1), job.random(job.whole, 1)
    norm, slices, matrix = job.xp.zeros(1), job.xp.zeros(DIMS[3]), job.xp.zeros((2, 1), complex)
    blas.norm2(x, out=norm)
    timeslice.norm2(x, out=slices)
    block.c_dot_product([x, x], [x], out=matrix)
    job.same_bits(host(norm), [blas.norm2(whole)])
    job.same_bits(host(slices), timeslice.norm2(whole))
    job.same_bits(host(matrix), block.c_dot_product([whole, whole], [whole]))
    expected = blas.axpy_norm(blas.norm2(whole), whole, whole.copy())
    job.equal(blas.axpy_norm(norm, x, x.copy()), expected)


@check
def sums_of_any_size_merge_as_on_one_rank(job):
    rng = np.random.default_rng(6)
    for _ in range(300):
        # Neighbouring scales, so that some ranks' low bins are dropped and others are not.
        exponents = rng.integers(-1074, 1000) - rng.integers(0, rng.choice([50, 170]), (12, 1))
        table = np.ldexp(rng.normal(size=(12, 5)), exponents + rng.choice([0, 20], 5))
        table[1] = -table[2]
        for part in (table[:, 0], table[:, :3], table):
            expected = latred.reduce(job.xp.array(part), axis=0)
            job.same_bits(latred.reduce(job.share(part), axis=0), expected)


@check
def regions_ignore_the_grid(job):
    def outcome(lattice):
        x, *basis = (job.random(lattice, seed) for seed in range(4))
        slices = latred.Slices("t", [(0, 0, 0), (1, -2, 5)])
        sums = [
            spin_pairs.over(slices)([x, basis[0]], x),
            block.h_dot_product.over(slices)(basis, basis),
            blas.axpy_norm.over(latred.Slices("z"))(np.arange(24).reshape(2, 12), x, basis[1:]),
        ]
        boxes = latred.Aggregates(lattice, (2, 1, 1, 1))
        coarse = latred.LatticeField.zeros(boxes.coarse, (2, 3), device=job.device)
        boxes.orthonormalize(basis, chiral=True)
        boxes.restrict(coarse, basis, x)
        boxes.prolong(x, basis, coarse)
        norms = blas.norm2.over(boxes)(x)
        return [*sums, latred.sum(norms)], [x, coarse, norms]

    sums, fields = outcome(job.whole)
    for lattice in job.lattices:
        found, parts = outcome(lattice)
        for ours, theirs in zip(found, sums, strict=True):
            job.same_bits(ours, theirs)
        for part, whole in zip(parts, fields, strict=True):
            job.is_part_of(part, whole)
    with pytest.raises(ValueError, match="a rank's part"):
        latred.Aggregates(job.lattices[0], (2, 2, 2, 12))
