"""What latred keeps for a communicator: private duplicates, and the reductions under way.

Collectives must be posted in one order on all ranks, whenever each rank's kernel ends, and in
whatever order the results are waited for. So the openings are posted in the order of the starts on
one duplicate, and any further messages in that order on another.
"""

from __future__ import annotations

import atexit
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from latred.backends.protocol import Marker
from latred.ranks.exchange import Message, refusal

Value = TypeVar("Value")

MAX_RANKS = 2**21 - 1  # a message counts ranks in 21 bits


class Started:
    """A reduction under way. Once its kernel has passed the marker, it has messages to send."""

    def __init__(self, marker: Marker | None, messages: Generator[Message, None, Any]) -> None:
        self.marker, self.is_done = marker, False
        self.result: Any = None
        self.error: Exception | None = None
        self.request: Any = None
        self._messages = messages

    def post_next(self, comm: Any) -> None:
        try:
            if self.marker:
                self.marker.synchronize()
            self._message = next(self._messages)  # whose buffers MPI goes on using
        except StopIteration as end:
            self.result, self.is_done = end.value, True
        except Exception as error:  # which belongs to this one's wait, not to a later call
            self.error, self.is_done = error, True
        else:
            self.marker, self.request = None, self._message.post(comm)


class Channel:
    def __init__(self, comm: Any) -> None:
        self.comm, self.is_freed = comm, False
        self.queue: deque[Started] = deque()
        self._unposted: deque[Started] = deque()
        self._duplicates: list[Any] = []
        self._duplicating: Any = None
        self._for_halos: Any = None

    def refuse(self, waits: bool) -> None:
        """Take part in a reduction, only to tell the other ranks that it has failed."""
        if waits:
            self.finish()
            refusal().send(self.comm)
        else:
            self.start(Started(None, (message for message in [refusal()])))

    def start(self, started: Started) -> None:
        if not self._duplicates:
            self._duplicate(self.comm)
        self.queue.append(started)
        self._unposted.append(started)
        self.progress()

    def _duplicate(self, comm: Any) -> None:
        duplicate, self._duplicating = comm.Idup()
        self._duplicates.append(duplicate)

    def progress(self, until: Started | None = None) -> None:
        """Move the reductions on: as far as takes no waiting, or `until` that one is done."""
        while self._duplicating:
            if not (self._duplicating.Wait() if until else self._duplicating.Test()):
                return
            if len(self._duplicates) == 1:
                self._duplicate(self._duplicates[0])
        queue, unposted = self.queue, self._unposted
        while True:
            waits = until is not None and not until.is_done
            while unposted:
                is_due = until is not None and not until.is_done and until.request is None
                if not (is_due or unposted[0].marker is None or unposted[0].marker.done):
                    break
                unposted.popleft().post_next(self._duplicates[0])
            if not queue or not (queue[0].is_done or queue[0].request is not None):
                return
            if queue[0].is_done:
                queue.popleft()
            elif queue[0].request.Wait() if waits else queue[0].request.Test():
                queue[0].post_next(self._duplicates[1])
            else:
                return

    def wait(self, started: Started) -> Any:
        self.progress(until=started)
        if started.error:
            raise started.error
        return started.result

    def finish(self) -> None:
        """Another rank may be waiting for these before it joins the next collective."""
        if self.queue:
            self.progress(until=self.queue[-1])

    def wait_for(self, requests: list[Any]) -> None:
        for request in requests:
            while self.queue and not request.Test():
                self.progress()
            request.Wait()

    @property
    def private(self) -> Any:
        """A duplicate on which no receive of the user's can take a message."""
        if self._for_halos is None:
            self.finish()
            self._for_halos = self.comm.Dup()
        return self._for_halos

    def close(self) -> None:
        self.finish()
        self.is_freed = True
        _channels.discard(self)
        for duplicate in filter(None, (*self._duplicates, self._for_halos)):
            duplicate.Free()


_channels: set[Channel] = set()
_keys: list[int] = []
_making_keys = threading.Lock()


def channel_of(name: str, comm: Any) -> Channel:
    """It lives as long as the communicator."""
    if not comm:
        raise freed(name)
    if (channel := comm.Get_attr(key := _key())) is None:
        if comm.Get_size() > MAX_RANKS:
            raise ValueError(f"{name}: {comm.Get_size()} ranks are past the limit of {MAX_RANKS}.")
        comm.Set_attr(key, channel := Channel(comm))
        _channels.add(channel)
    found: Channel = channel
    return found


def freed(name: str) -> ValueError:
    return ValueError(
        f"{name}: the fields' communicator has been freed. Free it after their last use, or work "
        "on their .local."
    )


def agreed(name: str, comm: Any, attempt: Callable[[], Value]) -> list[Value]:
    """Return every rank's value. If one's attempt fails, all ranks raise."""
    if comm is None:
        return [attempt()]
    channel_of(name, comm).finish()
    try:
        value = attempt()
    except Exception as error:
        comm.allgather((None, _portable(error, comm.Get_rank())))
        raise
    outcomes = comm.allgather((value, None))
    for _, failure in outcomes:
        if failure:
            raise failure
    return [value for value, _ in outcomes]


def _portable(error: Exception, rank: int) -> Exception:
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"{error.strerror} (on rank {rank})", error.filename)
    kinds = TypeError, ValueError, MemoryError, ImportError, OSError
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    return kind(f"{error} (on rank {rank})")


def _key() -> int:
    from mpi4py import MPI

    with _making_keys:
        if not _keys:
            _keys.append(MPI.Comm.Create_keyval(delete_fn=lambda _, key, channel: channel.close()))
            # MPI deletes this communicator's attributes first when it is finalised.
            MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_finish_all), True)
            atexit.register(_finish_all)
    return _keys[0]


def _finish_all(*_: object) -> None:
    """Reductions that were dropped still end, unless the program is failing."""
    for channel in () if hasattr(sys, "last_value") else list(_channels):
        channel.finish()
