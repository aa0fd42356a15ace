"""Which messages are sent, and their order among starts, threads and communicators."""

import threading
import time
from contextlib import nullcontext

import numpy as np
from common import host

import latred
from checks.bodies import SHIFT, started
from checks.job import DIMS, check
from latred import (
    Lattice,
    blas,
    block,
)
from latred.ranks.channel import channel_of

SPIN = """extern "C" __global__ void spin() {
  for (long long start = clock64(); clock64() - start < 400000000;) {}
}"""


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
def a_start_fills_out_whichever_thread_ends_it(job):
    from mpi4py import MPI

    x, out = job.wrap(np.full(3, 2.0)), job.xp.zeros(1)
    is_on_gpu = job.device != "cpu"
    if is_on_gpu:
        job.xp.cuda.Device().synchronize()
        keep_busy = job.xp.RawKernel(SPIN, "spin")
    with job.xp.cuda.Stream(non_blocking=True) if is_on_gpu else nullcontext():
        for is_repeated in (False, True):
            out.fill(0)
            if is_on_gpu and is_repeated:  # so that a write on the default stream would come late
                keep_busy((1,), (1,), (), stream=job.xp.cuda.Stream.null)
            pending = blas.norm2.start(x, out=out)
            while channel_of("", job.comm).queue and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
                time.sleep(0.001)
            job.equal(host(pending.wait()), 12 * job.size)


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
