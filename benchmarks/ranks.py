"""What NCCL adds on one GPU, whose rank sends its sums and faces to itself."""

import os
from functools import partial
from unittest.mock import patch

from benchmarks.harness import DEVICE, ON_GPU, dims_of, family, installed, timed
from latred import Lattice, SpinorField, blas, qcd
from latred.geometry import halo
from latred.storage.devices import library

# Each case's lattice, and the axes along which it has halos.
_CASES = {
    "`norm2` with `out=`, 8⁴": ("8⁴", ""),
    "The Wilson operator with halos along t, 24⁴": ("24⁴", "t"),
    "The same with all eight faces": ("24⁴", "xyzt"),
}


def call_on(lattice, axes, comm):
    """The call, made once, and what it writes."""
    lattice = Lattice(dims_of(lattice), comm)
    x, y = (SpinorField.random(lattice, seed, device=DEVICE) for seed in (1, 2))
    if axes:
        call, out = partial(qcd.Wilson(qcd.weak_field(lattice, 1, DEVICE), 0.1), y, x), y.data
    else:
        call = partial(blas.norm2, x, out=(out := library(DEVICE).zeros(1)))
    call()
    return call, out


@family(_CASES if ON_GPU and installed("mpi4py") else [], runners=["With no messages"])
def track_nccl(case, _):
    from mpi4py import MPI

    os.environ["LATRED_NCCL"] = "1"
    lattice, axes = _CASES[case]
    alone, expected = call_on(lattice, axes, None)
    with patch.object(halo, "split_axes", lambda _: tuple(axis in axes for axis in "xyzt")):
        together, found = call_on(lattice, axes, MPI.COMM_SELF.Dup())
    assert (found == expected).all()
    return timed({"latred": [together], "With no messages": [alone]})
