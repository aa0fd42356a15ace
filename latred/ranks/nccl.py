"""The transport through NCCL, whose messages are launches on a stream.

MPI only introduces the ranks. Communicators with the same ranks share one of NCCL's, which is
never destroyed: that would wait for the other ranks, and for every graph that captured it.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from latred.backends import abi, backend
from latred.ranks import ending
from latred.ranks.channel import Channel, agreed
from latred.ranks.exchange import Exchange, Step
from latred.ranks.messages import disagreed, refused
from latred.storage import devices
from latred.storage.storage import address_of

# That of a reduction on the device: a header, and room for a few sums on all the bins.
OPENING_WORDS = abi.HEADER_WORDS + abi.FEW_SUMS * (1 + 2 * abi.GRID_BINS)

_groups: dict[object, Any] = {}


class NcclTransport:
    name = "NCCL"

    def __init__(self, channel: Channel, device: str) -> None:
        self._channel, self.device, self.ranks = channel, device, channel.comm.Get_size()
        self.group: Any = None  # a backends.cuda.collectives.Group, once the ranks have met
        self.verdict = backend(device).host_memory(8).view(np.int64)  # which kernels may set
        self.verdict[0] = 0

    def ready(self, name: str, waits: bool = True) -> Any:
        """Return the group. `waits` is how a rank without NCCL would make this call."""
        self._channel.check(name)
        self.check(name)
        if self.group is None:
            if backend(self.device).is_capturing():
                raise self.cannot_capture(name)
            self._channel.meet(name, waits, connects=True)
            self.group = self._connect(name)
        return self.group

    def check(self, name: str) -> None:
        """Raise if a kernel has found that the ranks' last reductions did not match."""
        if verdict := self.verdict[0]:
            self.verdict[0] = 0
            raise (disagreed, refused)[verdict - 1](name)

    def wait(self, name: str) -> None:
        self._channel.finish()  # another rank may need those messages before it sends these
        backend(self.device).synchronize()
        self.check(name)

    def exchange(self, exchange: Exchange, interior: Step | None, boundary: Step) -> None:
        group, device = self.ready(exchange.name), backend(self.device)
        if (is_capturing := device.is_capturing()) and not exchange.is_captured:
            exchange.is_captured = True
            devices.kept.append(exchange)

        def deliver() -> None:
            group.exchange(exchange.sends, exchange.receives)
            exchange.unpack()

        group.take_turn()
        exchange.pack()
        try:
            group.side_by_side(interior, deliver) if interior else deliver()
        finally:  # even Ctrl-C must not leave a field half written
            boundary()
            group.end_turn()
            if not is_capturing:
                device.mark(exchange)  # which keeps its buffers until then

    def refuse(self, waits: bool) -> None:
        if self.group is None:
            return self._channel.refuse(waits)
        words = np.zeros(OPENING_WORDS, np.int64)
        words[0] = 1 << abi.REFUSAL_BIT
        if not (device := backend(self.device)).is_capturing():
            with devices.current(self.device):
                self.group.take_turn()
                opening = device.upload(words)
                self.group.all_reduce(address_of(opening), OPENING_WORDS, "SUM")
                self.group.end_turn()
        return None

    def cannot_capture(self, name: str) -> ValueError:
        return ValueError(
            f"{name}: the ranks set this call up when it is first made, which a CUDA graph cannot "
            "capture. Make the call once before the capture."
        )

    def _connect(self, name: str) -> Any:
        comm = self._channel.comm
        # NCCL lets ranks share a GPU if they pass for different hosts.
        host = os.environ.get("NCCL_HOSTID", "")

        def introduce() -> tuple[str, str, int]:
            return host, _library(name).gpu_identity(self.device), os.getpid()

        members, first = tuple(agreed(name, comm, introduce)), dict[object, int]()
        for rank, member in enumerate(members):
            if (other := first.setdefault(member[:2], rank)) != rank:
                raise ValueError(
                    f"{name}: ranks {other} and {rank} share a GPU, which NCCL refuses. Give each "
                    "rank its own, under Slurm with --gpu-bind=none, or unset LATRED_NCCL."
                )
        if members not in _groups:
            library, rank = _library(name), comm.Get_rank()
            ticket = agreed(name, comm, lambda: None if rank else library.ticket())[0]
            _groups[members] = library.Group(self.device, ticket, rank, len(members))
            ending.steps.append(_groups[members].end)
        return _groups[members]


def _library(name: str) -> Any:
    from latred.backends.cuda import collectives

    if not collectives.version():
        raise ImportError(
            f"{name}: LATRED_NCCL is 1, but CuPy finds no NCCL. Install latred's nccl12 or nccl13 "
            "extra, or unset it."
        )
    return collectives
