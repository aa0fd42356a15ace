"""Stencils, and the neighbours that travel for them."""

import math
from unittest.mock import patch

import numpy as np
import random_stencils
from common import gaussian_integers

import latred
from benchmarks.bodies import stencils
from checks.bodies import SHIFT
from checks.job import DIMS, check
from latred import (
    Lattice,
    LatticeField,
    SpinorField,
    blas,
    qcd,
    shift,
    timeslice,
)
from latred.ranks.channel import channel_of
from latred.workspace import scope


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


@check
def random_stencils_ignore_the_grid(job):
    """They reach up to 15 sites, which is past the next rank, and round the lattice."""
    arrays = [gaussian_integers(k, *DIMS[::-1], *s) for k, s in enumerate([(2, 3), (3,), (3, 3)])]
    for seed in range(3):
        stencil, expected = (
            random_stencils.random_stencil(seed),
            random_stencils.random_reference(seed, *arrays),
        )
        for lattice in job.lattices:
            parts = [array[lattice.local_slices] for array in arrays]
            x, y, m = (LatticeField.from_numpy(lattice, p, device=job.device) for p in parts)
            total, dot = stencil(out := x.zeros_like(), x, y, m)
            job.equal(out.to_numpy(), expected[lattice.local_slices])
            job.equal(total, expected.reshape(-1, 2, 3).sum(0))
            job.equal(dot, np.vdot(arrays[0], expected))


@check
def tiny_and_large_sites_have_their_halos(job):
    def around(x, shift=shift):
        return sum(k * shift(x, k % 4, (1, -1)[k // 5]) for k in range(1, 9)) + shift(
            shift(x, 0), 3
        )

    body = latred.fused(lambda x: (y := around(x), blas.c_dot_product(x, y)))
    for site, part in [((), np.real), ((3,), np.asarray), ((10, 6), np.asarray)]:
        whole = part(gaussian_integers(0, *DIMS[::-1], *site))
        expected = around(whole, stencils.rolled)
        for lattice in job.lattices:
            x = LatticeField.from_numpy(lattice, whole[lattice.local_slices], device=job.device)
            found, dot = body(x)
            job.equal(found.to_numpy(), expected[lattice.local_slices])
            job.equal(dot, np.vdot(whole, expected))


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
