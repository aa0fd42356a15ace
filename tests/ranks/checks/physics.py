"""The Wilson operator, the solvers and the flow ignore the grid."""

import os
from pathlib import Path

import numpy as np
from wilson_reference import wilson_matrix

import latred
from benchmarks.bodies import stencils
from checks.job import check
from latred import (
    Lattice,
    qcd,
    solvers,
)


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
