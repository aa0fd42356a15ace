"""The transport through the host: MPI sends a GPU's halos from pinned copies, which are kept."""

from __future__ import annotations

from typing import Any

from latred.backends import backend
from latred.ranks.channel import Channel
from latred.ranks.exchange import Exchange, Parcels, Step
from latred.ranks.messages import OtherHalos
from latred.storage.devices import HOST


class HostTransport:
    name = "MPI"

    def __init__(self, channel: Channel, device: str) -> None:
        self._channel, self.device = channel, device

    def exchange(self, exchange: Exchange, interior: Step | None, boundary: Step) -> None:
        """The host waits for the device once, until the faces have reached it."""
        channel, device, buffers = self._channel, backend(self.device), exchange.buffers
        channel.check(exchange.name)
        if device.is_capturing():
            raise self.cannot_capture(exchange.name)
        comm = channel.private(exchange.name)
        sends, receives = exchange.on_host = exchange.on_host or self._on_host(exchange)

        def post() -> tuple[list[Any], list[Any]]:
            arriving = [comm.Irecv(*parcel) for parcel in receives]  # with any tag
            return arriving, [comm.Isend(words, rank, exchange.tag) for words, rank in sends]

        device.follow(buffers.last_use)
        exchange.pack()
        self._copy(sends, exchange.sends)
        requests = ([], []) if (packed := device.mark(None)) else post()
        try:
            if interior:
                interior()
        finally:  # even Ctrl-C must not leave a field half written
            if packed:
                packed.synchronize()
                requests = post()
            is_agreed = channel.wait_for(*requests, exchange.tag)
            self._copy(exchange.receives, receives)
            exchange.unpack()
            boundary()
            buffers.last_use = device.mark(exchange)
        if not is_agreed:
            raise OtherHalos(
                f"{exchange.name}: the ranks disagree about the neighbours that this call reads. "
                "Make the same calls on all, with the same shifts and precisions."
            )

    def _on_host(self, exchange: Exchange) -> tuple[Parcels, Parcels]:
        if self.device == HOST:
            return exchange.sends, exchange.receives
        buffers, parcels, end = exchange.buffers, [], 0
        if buffers.on_host is None:
            buffers.on_host = backend(self.device).host_memory(
                buffers.sent.size + buffers.halos.size
            )
        for words, rank in exchange.sends + exchange.receives:
            parcels.append((buffers.on_host[end : (end := end + words.nbytes)].view("i8"), rank))
        return parcels[: len(exchange.sends)], parcels[len(exchange.sends) :]

    def _copy(self, targets: Parcels, sources: Parcels) -> None:
        for (target, _), (source, _) in zip(targets, sources, strict=True):
            if target is not source:
                backend(self.device).copy(target, source)

    def refuse(self, waits: bool) -> None:
        self._channel.refuse(waits)

    def cannot_capture(self, name: str) -> ValueError:
        return ValueError(
            f"{name}: halos go through the host, so a CUDA graph cannot capture them. With "
            "LATRED_NCCL=1 they stay on the GPUs."
        )
