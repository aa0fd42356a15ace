"""Checks that test_mpi.py runs on every rank of one launch: `mpi_checks.py DEVICE FOLDER`.

Each compares a field spread over ranks with NumPy, or bit for bit with the whole field on one rank.
Rank 0 prints a line of JSON for each: its name, and its first traceback or null.
"""

import json
import math
import os
import pickle
import sys
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import stencils
from common import bits, gaussian_integers, host
from gauge_writers import milc_bytes, nersc_bytes
from lime_writer import ildg_records, lime_bytes
from numpy.testing import assert_allclose, assert_array_equal
from wilson_reference import wilson_matrix

import latred
from latred import (
    Lattice,
    LatticeField,
    SpinorField,
    blas,
    block,
    qcd,
    settings,
    shift,
    solvers,
    timeslice,
)
from latred.ranks.channel import channel_of
from latred.workspace import scope

# On four ranks, the local extents in t and z are odd, and that in y is 1.
DIMS = (8, 4, 12, 12)
GRIDS = {
    2: [(1, 1, 1, 2), (2, 1, 1, 1)],
    3: [(1, 1, 1, 3), (1, 1, 3, 1)],
    4: [(1, 1, 1, 4), (4, 1, 1, 1), (1, 4, 1, 1), (1, 1, 4, 1), (2, 1, 1, 2), (1, 2, 2, 1)],
}
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


class Job:
    def __init__(self, comm, device, folder):
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.device, self.folder = device, Path(folder)
        self.xp = np if device == "cpu" else pytest.importorskip("cupy")
        self.whole = Lattice(DIMS)
        self.lattices = [Lattice(DIMS, comm, grid) for grid in GRIDS[comm.size]]
        self.failures = []

    def random(self, lattice, seed, **options):
        return SpinorField.random(lattice, seed, device=self.device, **options)

    def share(self, array, **options):
        """Unequal parts of an array, of which rank 0's is empty, and the last rank's small."""
        cuts = [0, *np.linspace(0, len(array) - 3, self.size - 1, dtype=int), len(array)]
        return self.wrap(array[cuts[self.rank] : cuts[self.rank + 1]], **options)

    def wrap(self, part, **options):
        return latred.as_field(self.xp.array(part), comm=self.comm, **options)

    def expect(self, comparison, *args, **options):
        """Note a failure and go on, so that the ranks stay in step."""
        try:
            comparison(*args, **options)
        except AssertionError:
            self.failures.append("".join(traceback.format_stack(limit=3)) + traceback.format_exc())

    def equal(self, found, expected):
        self.expect(assert_array_equal, found, expected)

    def close(self, found, expected, tolerance=1e-12):
        self.expect(assert_allclose, found, expected, rtol=tolerance, atol=tolerance)

    def same_bits(self, found, expected):
        self.equal(found, expected)
        self.equal(bits(found) == bits(expected), True)

    def is_part_of(self, part, whole):
        index = (slice(None),) * (part.ls is not None) + part.lattice.local_slices
        self.same_bits(part.to_numpy(), whole.to_numpy()[index])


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
def one_time_slice_is_copied_by_its_ranks(job):
    whole, lattice = job.random(job.whole, 1).to_numpy(), job.lattices[0]
    flat = SpinorField.zeros(Lattice((*DIMS[:3], 1)), device=job.device)
    timeslice.copy(7, "to_3d", flat, job.random(lattice, 1))
    job.equal(flat.to_numpy()[0], whole[7] * (7 // lattice.local_dims[3] == job.rank))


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
def reductions_take_few_collectives_and_updates_none(job):
    from mpi4py import MPI

    calls = []

    class Watched(type(job.comm)):
        def __getattribute__(self, name):
            if name != "Allreduce" and not name.startswith(("_", "Get_", "Set_", "Is_")):
                calls.append(name)
            return super().__getattribute__(name)

        def Allreduce(self, sent, received, op):
            calls.append({MPI.SUM.handle: "SUM", MPI.MAX.handle: "MAX"}[op.handle])
            super().Allreduce(sent, received, op)

    x = [job.random(Lattice(DIMS, Watched(comm := job.comm.Dup())), 0, spin=1)]
    x += [x[0].copy() for _ in range(34)]
    for reduction, expected in (
        (lambda: blas.axpy(1, x[0].copy(), x[1]), ""),
        (lambda: blas.norm2(x[0]), "SUM"),
        (lambda: blas.norm2(x[:4]), "SUM"),
        (lambda: block.c_dot_product(x, x), "SUM SUM"),
        (lambda: blas.max_abs(x[0]), "SUM MAX"),
        (lambda: latred.transform_reduce(x[0], lambda z: z.real, "argmax"), "SUM Allgather"),
    ):
        calls.clear()
        reduction()
        job.equal(" ".join(calls), expected)
    comm.Free()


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


def started(x, y):
    """With one message, with two, and with one that depends on the values."""
    tiny = x * 1e-140
    return [
        (blas.axpy_norm, 0.5, x, y),
        (block.c_dot_product, [x, y], [x, y]),
        (blas.max_deviation, x, y),
        (blas.c_dot_product_norm_a, tiny, tiny),
        (spin_pairs.over(latred.Slices("t", [(1, 0, 0)])), x, y),
    ]


@check
def started_reductions_end_in_any_order(job):
    expected = [f(*args) for f, *args in started(*(job.random(job.whole, k) for k in (1, 2)))]
    for lattice in job.lattices:
        x, y = (job.random(lattice, seed) for seed in (1, 2))
        pending = [f.start(*args) for f, *args in started(x, y)]
        blas.norm2.start(x)  # and dropped
        if job.rank % 2:
            pending[-1].wait()
        SHIFT(y, x, 3, 1)
        for k in np.random.default_rng(job.rank).permutation(5):
            job.same_bits(pending[k].wait(), expected[k])
    out = job.xp.zeros(1)
    job.equal(blas.norm2.start(x, out=out).wait() is out, True)
    job.equal(host(out), blas.norm2(x))


@check
def a_start_does_not_wait_for_other_ranks(job):
    x = job.random(Lattice(DIMS, comm := job.comm.Dup()), 1)
    for _ in range(2):
        if job.rank:
            job.comm.recv(source=job.rank - 1)
        pending = blas.norm2.start(x)
        if job.rank + 1 < job.size:
            job.comm.send(None, job.rank + 1)
        job.equal(pending.wait(), blas.norm2(job.random(job.whole, 1)))
    blas.max_abs.start(x)
    comm.Free()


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
def threads_may_reduce_in_opposite_orders(job):
    comms = [job.comm.Dup() for _ in range(2)]

    def work(comm):
        job.equal(
            latred.reduce(latred.as_field(job.xp.full(2, job.rank), comm), "max"), job.size - 1
        )

    threads = [threading.Thread(target=work, args=(comm,)) for comm in comms]
    for thread in threads[:: 1 if job.rank % 2 else -1]:
        thread.start()
        thread.join(0.05)
    for thread in threads:
        thread.join()


@check
def a_local_lattice_has_local_fields(job):
    x = job.random(job.lattices[0], 1)
    if job.rank == 1:
        y = job.random(x.lattice.local, 1)
        job.equal([y.comm, blas.xmy_norm(x.local, y)], [None, 0])


@check
def files_load_on_any_grid(job):
    def things(lattice):
        kinds = [{}, {"precision": "half", "subset": "odd", "ls": 2}]
        return {"x": [job.random(lattice, 1, **kind) for kind in kinds]}

    path, rows = job.folder / "fields.h5", np.arange(33.0).reshape(11, 3)
    extras = {"rows": job.share(rows), "array": None if job.rank else rows}
    latred.save(path, things(job.lattices[-1]) | extras)
    for lattice in job.lattices:
        found = latred.load(path, job.comm, lattice.grid, job.device)
        for part, whole in zip(found["x"], things(job.whole)["x"], strict=True):
            job.equal(part.lattice == lattice, True)
            job.is_part_of(part, whole)
    job.equal(found["array"], rows)
    job.equal(latred.reduce(found["rows"], "argmax", axis=0), 10)
    job.equal(latred.load(path, device="cpu")["rows"].data, rows)

    with pytest.raises(FileNotFoundError):
        latred.save(job.folder / "absent" / "fields.h5", found)
    with pytest.raises(ValueError, match="differ in names"):
        latred.save(path, {str(job.rank): found["rows"]})
    own = job.folder / f"{job.rank}.h5"
    for call in (lambda: latred.save(own, found), lambda: latred.load(own, job.comm)):
        with pytest.raises(ValueError, match="name different files"):
            call()
    assert not own.exists()
    if job.rank == 0:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    with pytest.raises(ValueError, match="fails its checksum"):
        latred.load(path, job.comm, device=job.device)


@check
def communicators_and_threads_keep_apart(job):
    half = job.comm.Split(job.rank % 2)
    x = job.xp.full(3, job.rank + 1.0)
    job.equal(latred.reduce(latred.as_field(x, comm=half)), 3 * half.allreduce(job.rank + 1))
    half.Free()

    def work(comm, value):
        field = latred.as_field(job.xp.full(7, value), comm=comm)
        job.equal([latred.reduce(field) for _ in range(20)], 7 * value * job.size)

    threads = [threading.Thread(target=work, args=(job.comm.Dup(), value)) for value in (1.0, 3.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@check
def copies_keep_their_ranks(job):
    x = job.random(job.lattices[0], 1)
    for copy in (x.copy(), x.to(device="cpu"), pickle.loads(pickle.dumps(x)), x + x.zeros_like()):
        job.equal(blas.norm2(copy), blas.norm2(job.random(job.whole, 1)))


SHIFT = latred.SiteKernel(
    """
    template <class Out, class In>
    LATRED_INLINE void shift(const Site& site, Out out, In x, double axis, double step) {
      out.store(site, x.load(site.neighbour(int(axis), int(step))));
    }
    """,
    "shift",
    out="write",
    x="stencil",
    axis="real",
    step="real",
)


@check
def halos_reach_every_neighbour(job):
    for options in ({}, {"subset": "odd"}, {"precision": "half"}, {"ls": 2, "subset": "even"}):
        subset = {None: "full", "odd": "even", "even": "odd"}[options.get("subset")]
        whole = job.random(job.whole, 1, **options).to_numpy()
        for lattice in job.lattices:
            x = job.random(lattice, 1, **options)
            precision = "single" if x.precision == "half" else x.precision
            out = SpinorField.zeros(lattice, precision, job.device, subset=subset, ls=x.ls)
            for axis in range(4):
                for step in (-1, 1):
                    SHIFT(out, x, axis, step)
                    shifted = np.roll(whole, -step, axis=-3 - axis)
                    job.equal(out.to_numpy(), shifted[..., *lattice.local_slices, :, :])


@check
def each_member_of_a_batch_has_its_halo(job):
    wholes = [job.random(job.whole, seed).to_numpy() for seed in range(3)]
    for lattice in job.lattices:
        xs, outs = ([job.random(lattice, seed) for seed in range(3)] for _ in range(2))
        axis = int(np.argmax(lattice.grid))
        SHIFT(outs, xs, axis, [1, -1, 1])
        for out, whole, step in zip(outs, wholes, (1, -1, 1), strict=True):
            job.equal(out.to_numpy(), np.roll(whole, -step, 3 - axis)[lattice.local_slices])


@check
def halos_pass_by_the_users_messages(job):
    comm = job.comm.Dup()
    x, received = job.random(Lattice(DIMS, comm), 1), np.zeros(1)
    from_anyone = comm.Irecv(received)
    SHIFT(x.zeros_like(), x, 3, 1)
    comm.Send(np.ones(1), (job.rank + 1) % job.size)
    from_anyone.Wait()
    job.equal(received, 1)
    comm.Free()


@check
def the_wilson_operator_ignores_the_grid(job):
    def results(lattice):
        gauge = qcd.weak_field(lattice, 7, device=job.device)
        operator, fields = qcd.Wilson(gauge, 0.1), [gauge]
        for precision in ("double", "half"):
            x = job.random(lattice, 1, precision=precision)
            fields.append(x.zeros_like())
            operator.normal(fields[-1], x)
        return qcd.plaquette(gauge), fields

    plaquette, fields = results(job.whole)
    for lattice in job.lattices:
        found, parts = results(lattice)
        job.equal(found, plaquette)
        for part, whole in zip(parts, fields, strict=True):
            job.is_part_of(part, whole)


@check
def a_local_wilson_operator_is_the_ranks_diagonal_block(job):
    dims = (4, 2, 2, 12)
    matrix = wilson_matrix(qcd.weak_field(Lattice(dims), 7, device=job.device).to_numpy(), 0.1)
    lattice = Lattice(dims, job.comm, (2, 1, 1, 2) if job.size == 4 else None)
    own = np.arange(matrix.shape[0]).reshape(*dims[::-1], 12)[lattice.local_slices].ravel()
    diagonal, x = matrix[own][:, own], job.random(lattice, 1).local
    wilson = qcd.Wilson(qcd.weak_field(lattice, 7, device=job.device).local, 0.1)
    wilson.normal(out := x.zeros_like(), x)
    job.close(out.to_numpy().ravel(), diagonal.conj().T @ (diagonal @ x.to_numpy().ravel()))


@check
def solvers_ignore_the_grid(job):
    def solutions(lattice):
        wilson = qcd.Wilson(qcd.weak_field(lattice, 7, device=job.device), 2.0)
        b = job.random(lattice, 1)
        return [
            solvers.cg(wilson.normal, b),
            solvers.mixed_cg(wilson.normal, b, precision="half"),
            solvers.bicgstab(wilson, b),
            solvers.gcr(wilson, b),
        ]

    dims = (2, 2, 2, 12)
    whole = Lattice(dims)
    expected = solutions(whole)
    for found, wanted in zip(solutions(Lattice(dims, job.comm)), expected, strict=True):
        job.equal([found.iterations, found.residual], [wanted.iterations, wanted.residual])
        job.is_part_of(found.x, wanted.x)
    matrix = wilson_matrix(qcd.weak_field(whole, 7, device=job.device).to_numpy(), 2.0)
    b = job.random(whole, 1).to_numpy().ravel()
    job.close(matrix @ expected[-1].x.to_numpy().ravel(), b, 1e-8)


@check
def each_rank_reads_its_part_of_a_gauge_file(job):
    whole = qcd.weak_field(job.whole, 3, device=job.device)
    intact, corrupt = job.folder / "intact.lime", job.folder / "corrupt.lime"
    others = {job.folder / "nersc": whole, job.folder / "milc": whole.to("single").to("double")}
    if job.rank == 0:
        for path, write in zip(others, (nersc_bytes, milc_bytes), strict=True):
            path.write_bytes(write(whole.to_numpy()))
        data = lime_bytes(ildg_records(whole.to_numpy()))
        intact.write_bytes(data)
        corrupt.write_bytes(data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:])
    job.comm.Barrier()
    for lattice in job.lattices:
        job.is_part_of(qcd.read_ildg(intact, job.device, job.comm, lattice.grid), whole)
        for path in others:
            job.is_part_of(qcd.read_gauge(path, job.device, job.comm, lattice.grid), others[path])
    with pytest.raises(ValueError, match="checksum"):
        qcd.read_ildg(corrupt, job.device, job.comm)
    with pytest.raises(FileNotFoundError, match="missing" if job.rank == 1 else "on rank 1"):
        qcd.read_ildg(job.folder / "missing" if job.rank == 1 else intact, job.device, job.comm)


@latred.fused
def moments(phi, x):
    x[0] += phi * np.exp(0.1j * latred.coordinate(0) * latred.coordinate("t"))
    return latred.sum(np.outer(x, x.conj())), blas.norm2(phi), blas.max_abs(x[1])


LAPLACE = latred.SiteKernel(
    """template <class Out, class In>
    LATRED_INLINE void hop(const Site& site, Out out, In x) {
      typename Out::Values sum{};
      for (int k = 1; k <= 8; ++k) {
        if (site.extent(k % 4) > 1) sum[0] += k * x.load(site.neighbour(k % 4, k > 4 ? 1 : -1))[0];
      }
      out.store(site, sum);
    }""",
    "hop",
    out="write",
    x="stencil",
)


@check
def small_lattices_and_site_algebra(job):
    def outcome(lattice):
        noise = latred.LatticeField.random(lattice, 1, real=True, device=job.device)
        x = latred.LatticeField.random(lattice, 2, 3, device=job.device, ls=2)
        LAPLACE(phi := noise.zeros_like(), noise)
        slices = [timeslice.norm2(x, axis) for axis in (0, "t", "s")]
        return phi, [*moments(phi, x), latred.sum(x), *slices]

    n = job.size
    for dims, grid in [((3 * n, 5), (n, 1)), ((2, 3, 3 * n), None), ((4 * n,), None)]:
        order = "lexicographic" if grid else None
        part, found = outcome(lattice := Lattice(dims, job.comm, grid, order))
        whole, expected = outcome(Lattice(dims))
        job.same_bits(part.to_numpy(), whole.to_numpy()[lattice.local_slices])
        for ours, theirs in zip(found, expected, strict=True):
            job.same_bits(ours, theirs)
    odd = Lattice((3 * n, 5), job.comm, (n, 1), "lexicographic")
    whole = latred.LatticeField.random(Lattice(odd.dims, order=odd.order), 3, real=True)
    part = latred.LatticeField.random(odd, 3, real=True, device=job.device)
    job.equal(latred.reduce(part, "argmax"), whole.to_numpy().argmax())


@latred.fused
def spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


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


@check
def random_stencils_ignore_the_grid(job):
    """They reach up to 15 sites, which is past the next rank, and round the lattice."""
    arrays = [gaussian_integers(k, *DIMS[::-1], *s) for k, s in enumerate([(2, 3), (3,), (3, 3)])]
    for seed in range(3):
        stencil, expected = stencils.random_stencil(seed), stencils.random_reference(seed, *arrays)
        for lattice in job.lattices:
            parts = [array[lattice.local_slices] for array in arrays]
            x, y, m = (LatticeField.from_numpy(lattice, p, device=job.device) for p in parts)
            total, dot = stencil(out := x.zeros_like(), x, y, m)
            job.equal(out.to_numpy(), expected[lattice.local_slices])
            job.equal(total, expected.reshape(-1, 2, 3).sum(0))
            job.equal(dot, np.vdot(arrays[0], expected))


@latred.fused
def corners(out, x, y):
    out[...] = shift(shift(x[::-1], "x"), "t", -2) * shift(latred.coordinate("t"), "t", 5)
    out += shift(shift(y, "z", 3), "s")
    return blas.norm2(out)


@check
def parities_precisions_and_batches_ignore_the_grid(job):
    def run(lattice):
        x, *outs = (job.random(lattice, k, precision="half", ls=2) for k in range(3))
        y = job.random(lattice, 3, precision="single")
        norms = corners.over(latred.Slices("z"))([out.even for out in outs], x.odd, y)
        return norms, outs[1], shift(x, "y", -3)

    expected, *wholes = run(job.whole)
    for lattice in job.lattices:
        norms, *parts = run(lattice)
        job.same_bits(norms, expected)
        for part, whole in zip(parts, wholes, strict=True):
            job.is_part_of(part, whole)


@check
def a_local_shift_wraps_round_the_ranks_share(job):
    body = latred.fused(lambda x: shift(x + latred.coordinate("t"), "t") * latred.extent("t"))
    x = job.random(lattice := job.lattices[0], 1)
    times = np.arange(DIMS[3])[lattice.local_slices[0]].reshape(-1, 1, 1, 1, 1, 1)
    job.equal(body(x.local).to_numpy(), np.roll(x.to_numpy() + times, -1, 0) * DIMS[3])


@check
def halos_take_a_gpus_way_on_any_device(job):
    """That is through copies on the host, and with no interior where the rows are split."""

    def result(lattice):
        x, y = (job.random(lattice, seed) for seed in (1, 2))
        qcd.Wilson(qcd.weak_field(lattice, 1, job.device), 0.1).normal(y, x)
        return y

    expected = result(job.whole)
    with patch("latred.ranks.host.HOST"), patch("latred.fusions.planning.HOST"), scope():
        for lattice in job.lattices:
            job.is_part_of(result(lattice), expected)


@check
def only_what_is_read_travels(job):
    sent = []

    class Watched(type(job.comm)):
        def Isend(self, buffer, *args):
            sent.append(buffer.nbytes)
            return super().Isend(buffer, *args)

    x = job.random(Lattice(DIMS, comm := job.comm.Dup()), 0)
    channel = channel_of("", comm)
    with patch.object(channel, "private", lambda name, own=channel.private: Watched(own(name))):
        latred.fused(lambda x: shift(x[1, :2], "t", 2) + shift(x[0], "x").sum())(x)
    job.equal(sent, [2 * math.prod(DIMS[:3]) * 2 * 16])
    comm.Free()


@check
def a_stencil_is_refused_on_all_ranks(job):
    @latred.fused
    def advance(x):
        x[...] = shift(x, "t")

    before = (x := job.random(job.lattices[0], 1)).to_numpy()
    with pytest.raises(ValueError, match="second field"):
        advance(x)
    with pytest.raises(ValueError, match="parity"):
        advance(x.odd)
    job.equal(x.to_numpy(), before)


@check
def a_flow_and_its_plaquette_ignore_the_grid(job):
    folder = os.environ.get("LATRED_TEST_DATA")

    def run(comm, grid):
        if folder and job.size != 3:
            path = Path(folder, "lat.sample.l4448.scidac")
            U = qcd.read_ildg(path, device=job.device, comm=comm, grid=grid).to("double")
        else:
            U = qcd.weak_field(Lattice((4, 4, 4, 6), comm, grid), 1, job.device)
        stencils.flow_step(U, flowed := U.zeros_like(), U.zeros_like(), 0.1)
        return flowed, [stencils.plaquette(U), stencils.charge(flowed), *stencils.energies(flowed)]

    whole, expected = run(None, None)
    part, found = run(job.comm, (1, 2, 1, 2) if job.size == 4 else None)
    job.is_part_of(part, whole)
    job.same_bits(found, expected)


@check
def each_slices_modes_ignore_the_grid(job):
    def modes(comm, grid):
        U = qcd.weak_field(lattice := Lattice((2, 2, 4, 6), comm, grid), 1, job.device, 0.5)
        like, over = job.random(lattice, 0, spin=1), latred.Slices("t")
        return solvers.lanczos(
            lambda out, x: stencils.laplace(out, U, x), like, 2, maxiter=20, basis_size=8, over=over
        )

    expected, found = modes(None, None), modes(job.comm, (1, 1, 2, 2) if job.size == 4 else None)
    job.same_bits(found.values, expected.values)
    job.is_part_of(found.vectors[1], expected.vectors[1])


@check
def ranks_share_the_cores(job):
    job.equal(settings.threads() <= max(1, os.cpu_count() // job.size), True)


def main(checks, device, folder, *names):
    from mpi4py import MPI

    job = Job(MPI.COMM_WORLD, device, folder)
    for name in names or checks:
        job.failures = []
        # An exception leaves the ranks out of step, so it ends the launch (python -m mpi4py).
        checks[name](job)
        everyone = [text for texts in job.comm.allgather(job.failures[:1]) for text in texts]
        if job.rank == 0:
            print(json.dumps([name, next(iter(everyone), None)]), flush=True)
    blas.max_abs.start(job.random(job.lattices[0], 1))  # which must not hang the exit


if __name__ == "__main__":
    main(CHECKS, *sys.argv[1:])
