"""How numbers get from one rank's device to another's: through the host, or through NCCL."""

from __future__ import annotations

from typing import Any, Protocol

from latred.ranks.channel import channel_of
from latred.ranks.exchange import Exchange, Step
from latred.ranks.host import HostTransport
from latred.ranks.nccl import NcclTransport
from latred.storage.devices import HOST


class Transport(Protocol):
    name: str

    def exchange(self, exchange: Exchange, interior: Step | None, boundary: Step) -> None:
        """Launch any interior while the halos travel, and the boundary once they are there."""

    def refuse(self, waits: bool) -> None:
        """Take part in a reduction, only to tell the other ranks that it has failed."""

    def cannot_capture(self, name: str) -> ValueError:
        """The error for halos that are prepared while a graph is being captured."""


def uses_nccl(name: str, comm: Any, device: str) -> bool:
    return channel_of(name, comm).wants_nccl and device != HOST


def transport_of(name: str, comm: Any, device: str) -> Transport:
    """Making one sends nothing. The ranks meet when it is first used."""
    channel = channel_of(name, comm)
    if device not in channel.transports:
        kind = NcclTransport if uses_nccl(name, comm, device) else HostTransport
        channel.transports[device] = kind(channel, device)
    transport: Transport = channel.transports[device]
    return transport
