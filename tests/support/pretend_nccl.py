"""The device's path over ranks, without a GPU: CPU fields take it, and MPI stands in for NCCL."""

import ctypes
import os
import sys
from unittest.mock import patch

import numpy as np

from latred.backends.cpu.backend import CpuBackend
from latred.ranks import nccl, transport

# The same steps as on a GPU, with a block's threads in turn.
MERGE_KERNEL = """}
#include "common/merge_steps.h"
namespace latred {
template <class Op, class Argument, bool IsShort>
struct MergeKernel {
  using Arg = Argument;
  static void run(const Arg& arg, i64 block, void*) {
    for (int k = 0; k < merge_threads; ++k)
      MergeSteps<Op, Arg, IsShort>::take(arg, block * merge_threads + k);
  }
};
"""


def _bytes(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def gpu_identity(device):
    return os.getpid()


def ticket():
    return None


class Group:
    """Of all the job's ranks."""

    def __init__(self, device, ticket, rank, ranks):
        from mpi4py import MPI

        self.mpi, self.comm = MPI, MPI.COMM_WORLD.Dup()

    def take_turn(self):
        """Each operation has ended when it returns."""

    end_turn = take_turn

    def end(self, is_failing):
        """No message is under way."""

    def clear(self, address, size):
        _bytes(address, size).fill(0)

    def all_reduce(self, address, words, op):
        values = _bytes(address, 8 * words).view(np.int64)
        self.comm.Allreduce(self.mpi.IN_PLACE, values, getattr(self.mpi, op))

    def all_gather(self, ours, all, size):
        self.comm.Allgather(_bytes(ours, size), _bytes(all, size * self.comm.size))

    def exchange(self, sends, receives):
        requests = [self.comm.Irecv(*message) for message in receives]
        self.mpi.Request.Waitall(requests + [self.comm.Isend(*message) for message in sends])

    def side_by_side(self, work, messages):
        work(), messages()


def install():
    """For the rest of this process, wherever LATRED_NCCL is 1."""
    load = CpuBackend.load

    def load_merges_too(self, family, definitions, flags=()):
        if family == "merge_steps":
            return load(self, "halo", MERGE_KERNEL + definitions)
        return load(self, family, definitions, flags)

    patch.object(CpuBackend, "load", load_merges_too).start()
    patch.object(transport, "HOST", None).start()
    patch.object(nccl, "_library", lambda name: sys.modules[__name__]).start()
