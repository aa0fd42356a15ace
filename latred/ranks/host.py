"""The transport through the host: kernels write to its memory, and MPI sends that."""

from __future__ import annotations

from typing import Any

from latred.backends import backend
from latred.ranks.channel import Channel
from latred.ranks.exchange import Exchange, Step


class HostTransport:
    name = "MPI"

    def __init__(self, channel: Channel, device: str) -> None:
        self._channel, self.device = channel, device

    def memory(self, size: int) -> Any:
        return backend(self.device).host_memory(size)

    def exchange(self, exchange: Exchange, interior: Step, boundary: Step) -> None:
        """The host waits for the device once, until the faces are packed."""
        channel, device, buffers = self._channel, backend(self.device), exchange.buffers
        channel.check(exchange.name)
        if device.is_capturing():
            raise self.cannot_capture(exchange.name)
        comm = channel.private(exchange.name)

        def post() -> list[Any]:
            receives = [comm.Irecv(*message) for message in exchange.receives]
            return receives + [comm.Isend(*message) for message in exchange.sends]

        device.follow(buffers.last_use)
        exchange.pack()
        requests = [] if (packed := device.mark(None)) else post()
        try:
            interior()
        finally:  # even Ctrl-C must not leave a field half written
            if packed:
                packed.synchronize()
                requests = post()
            channel.wait_for(requests)
            exchange.unpack()
            boundary()
            buffers.last_use = device.mark(exchange)

    def refuse(self, waits: bool) -> None:
        self._channel.refuse(waits)

    def cannot_capture(self, name: str) -> ValueError:
        return ValueError(
            f"{name}: halos go through the host, so a CUDA graph cannot capture them. With "
            "LATRED_NCCL=1 they stay on the GPUs."
        )
