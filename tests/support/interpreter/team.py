"""The threads that share a site. Between two meetings, none may touch what another writes."""

import contextlib

from interpreter.memory import require
from latred.compiler.scalars.nodes import bytes_of

_ALL = "all"


class Team:
    def __init__(self, room, is_shared):
        self._room, self._is_shared, self._thread = room, is_shared, _ALL
        self._owners = {}  # of each byte of the buffers' room
        self.meet()

    @property
    def is_one_thread(self):
        return not self._is_shared or self._thread is not _ALL

    def meet(self):
        require(self._thread is _ALL, "only some threads come to a meeting")
        self._readers, self._writers = {}, {}

    @contextlib.contextmanager
    def as_thread(self, thread):
        require(not self._is_shared or self._thread is _ALL, "work is shared out twice")
        before, self._thread = self._thread, thread
        yield
        self._thread = before

    def touch_buffer(self, buffer, place, writes):
        if self._is_shared:
            size = bytes_of(buffer.type)
            first = 8 * self._room.starts[buffer] + place * size
            require(first + size <= 8 * self._room.words, f"{buffer.name} lies outside the room")
            for byte in range(first, first + size, min(size, 4)):
                self._touch(byte // 4 if size > 1 else (byte, "mask"), writes)
                if writes:
                    self._owners[byte // 4] = buffer
                require(self._owners[byte // 4] == buffer, f"{buffer.name} was overwritten")

    def touch_field(self, slot, reals, writes):
        for real in reals if self._is_shared else ():
            self._touch((slot, real), writes)

    def _touch(self, place, writes):
        """What they all write together, as a matrix function does, any of them may have written."""
        thread = object() if writes and self._thread is _ALL else self._thread
        others = {self._writers.get(place, thread), *self._readers.get(place, ()) * writes}
        require(others == {thread}, f"two threads touch {place} with no meeting between")
        if writes:
            self._writers[place] = thread
        elif self._thread not in (readers := self._readers.get(place, ())):
            self._readers[place] = (*readers[:1], self._thread)
