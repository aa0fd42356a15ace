"""Other libraries' arrays may move, have work queued, or need to know of writes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Protocol

from latred.storage import devices

_LEGACY_STREAM = 1


class Owner:
    """A producer of DLPack on a GPU, which holds its memory still but keeps its stream secret."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self._place = self.place()

    def place(self) -> object:
        """Changes if the memory does."""
        return None

    def stream(self) -> int | str | None:
        """Its stream; None if it needs no ordering, "unknown" if it will not say."""
        devices.library("cuda").from_dlpack(self.array)  # orders its work before ours
        return "unknown"

    def note_write(self) -> None:
        """Called when latred has changed the values."""

    def check(self) -> None:
        if self.place() != self._place:
            raise ValueError(
                f"the {type(self.array).__name__} under a field has been resized, or has moved in "
                "memory, since it was wrapped. Wrap it again."
            )


class InterfaceOwner(Owner):
    """An array known by its __cuda_array_interface__."""

    def place(self) -> object:
        return self.array.__cuda_array_interface__["data"][0]

    def stream(self) -> int | None:
        stream: int | None = self.array.__cuda_array_interface__.get("stream")
        return stream


class TensorOwner(Owner):
    def place(self) -> object:
        return self.array.data_ptr(), self.array.numel()

    def stream(self) -> int | None:
        if not self.array.is_cuda:
            return None
        cuda = sys.modules["torch"].cuda
        return cuda.current_stream(self.array.device).cuda_stream or _LEGACY_STREAM

    def note_write(self) -> None:
        """Autograd then refuses to use the values that it saved."""
        if not self.array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(self.array)


class Owned(Protocol):
    """Memory that another library may own."""

    device: str
    owner: Owner | None


@contextmanager
def in_step(storages: Iterable[Owned], written: Iterable[Owned] = ()) -> Iterator[None]:
    """Use memory that others may own: after their queued work, and before their next."""
    owned = [(s.device, s.owner) for s in storages if s.owner is not None]
    for _, owner in owned:
        owner.check()
    for storage in written:
        if storage.owner is not None:
            storage.owner.note_write()
    handles = {owner.stream() for _, owner in owned} - {None}
    if not handles:
        yield
        return
    cuda = devices.library("cuda").cuda
    with devices.current(owned[0][0]):
        ours = cuda.get_current_stream()
        known = handles - {"unknown", ours.ptr or _LEGACY_STREAM}
        theirs = [] if ours.ptr and ours.is_capturing() else [_borrowed(cuda, h) for h in known]
        for stream in theirs:
            ours.wait_event(stream.record())
        yield
        for stream in theirs:
            stream.wait_event(ours.record())
        if "unknown" in handles:
            ours.synchronize()


def _borrowed(cuda: Any, handle: Any) -> Any:
    return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
