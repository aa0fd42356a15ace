"""What latred keeps for a communicator: private duplicates, and the reductions under way.

Collectives must be posted in one order on all ranks, whenever each rank's kernel ends, and in
whatever order the results are waited for. So the openings are posted in the order of the starts on
one duplicate, and any further messages in that order on another.

Another rank may need this one's next message while this one is busy, or waits for something else.
So a wait moves all channels on, and so does a thread of latred's, if MPI allows one.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from latred import settings
from latred.backends.protocol import Marker
from latred.ranks import ending
from latred.ranks.messages import MAX_RANKS, Meeting, Message
from latred.storage import devices

Value = TypeVar("Value")
_SECONDS_BETWEEN_LOOKS = 0.01  # long enough for a solver's own waits to come first


class Started:
    """A reduction under way. Once its kernel has passed the marker, it has messages to send."""

    def __init__(
        self,
        messages: Generator[Message, None, Any],
        marker: Marker | None = None,
        device: str = devices.HOST,
    ) -> None:
        self.marker, self._device, self.is_done = marker, device, False
        self.result: Any = None
        self.error: Exception | None = None
        self.request: Any = None
        self._messages = messages

    def is_ready(self) -> bool:
        _helper.use(self._device)
        return self.marker is None or self.marker.done

    def post_next(self, comm: Any) -> None:
        try:
            _helper.use(self._device)
            self._message = next(self._messages)  # whose buffers MPI goes on using
        except StopIteration as end:
            self.result, self.is_done = end.value, True
        except Exception as error:  # which belongs to this one's wait, not to a later call
            self.error, self.is_done = error, True
        else:
            self.marker, self.request = None, self._message.post(comm)


class Channel:
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._status = MPI.Status()
        self.comm, self.is_freed, self.wants_nccl = comm, False, settings.nccl_wanted()
        self.transports: dict[str, Any] = {}  # by device
        self.queue: deque[Started] = deque()
        self._unposted: deque[Started] = deque()
        self._duplicates: list[Any] = []
        self._duplicating: Any = None
        self._for_halos: Any = None
        self._lock = threading.Lock()  # of whoever is moving it on

    def check(self, name: str) -> None:
        if self.is_freed or not self.comm:
            raise freed(name)

    def refuse(self, waits: bool) -> None:
        """Take part in a reduction, only to tell the other ranks that it has failed."""
        self._send(Meeting(self.wants_nccl).message, waits)

    def meet(self, name: str, waits: bool, connects: bool) -> None:
        """Raise on all ranks, unless all are here to set up the same transport."""
        meeting = Meeting(self.wants_nccl, "connect" if connects else "duplicate")
        if started := self._send(meeting.message, waits):
            self.wait(started)
        meeting.check(name, self.comm.Get_size())

    def _send(self, opening: Message, waits: bool) -> Started | None:
        """By the way on which the others' reduction would open."""
        if not waits:
            self.start(started := Started(message for message in [opening]))
            return started
        self.finish()
        opening.send(self.comm)
        return None

    def start(self, started: Started) -> None:
        if not self._duplicates:
            self._duplicate(self.comm)
        self._unposted.append(started)
        self.queue.append(started)
        _helper.watch(self)
        self.progress()

    def _duplicate(self, comm: Any) -> None:
        duplicate, self._duplicating = comm.Idup()
        self._duplicates.append(duplicate)

    def progress(self) -> None:
        """Move the reductions on, as far as takes no waiting."""
        if not self._lock.acquire(False):
            return time.sleep(0)  # lets the thread that has it go on
        try:
            while self._duplicating:
                if not self._duplicating.Test():
                    return None
                if len(self._duplicates) == 1:
                    self._duplicate(self._duplicates[0])
            queue, unposted = self.queue, self._unposted
            while unposted and unposted[0].is_ready():
                unposted.popleft().post_next(self._duplicates[0])
            while queue and (queue[0].is_done or queue[0].request is not None):
                if queue[0].is_done:
                    queue.popleft()
                elif queue[0].request.Test():
                    queue[0].post_next(self._duplicates[1])
                else:
                    break
        finally:
            self._lock.release()
        return None

    def wait(self, started: Started) -> Any:
        self._complete(started)
        if started.error:
            raise started.error
        return started.result

    def _complete(self, started: Started) -> None:
        if marker := started.marker:
            marker.synchronize()  # which raises if its kernel has failed
        while not started.is_done:
            _progress_all()

    def finish(self) -> None:
        """Another rank may be waiting for these before it joins the next collective."""
        for started in self.queue.copy():
            self._complete(started)

    def wait_for(self, receives: Iterable[Any], sends: Iterable[Any], tag: int) -> bool:
        """Return whether all that arrived had this tag, and fitted its buffer."""
        status, is_agreed = self._status, True
        for request in receives:
            try:
                while not (request.Test(status) if _busy else request.Wait(status)):
                    _progress_all()
                is_agreed &= status.tag == tag
            except RuntimeError as error:
                if not _is_truncation(error):
                    raise
                is_agreed = False
        for request in sends:
            while not (request.Test() if _busy else request.Wait()):
                _progress_all()
        return is_agreed

    def private(self, name: str) -> Any:
        """A duplicate on which no receive of the user's can take a message."""
        if self._for_halos is None:
            self.meet(name, waits=True, connects=False)
            self._for_halos = self.comm.Dup()
        return self._for_halos

    def close(self) -> None:
        """MPICH may call this inside a wait, where no other call is safe, so the rest is done
        later. Open MPI calls it at once, and does not keep a communicator for its Idup."""
        from mpi4py import MPI

        while len(self._duplicates) == 1 and MPI.get_vendor()[0] == "Open MPI":
            _progress_all()
        self.is_freed = True
        _closed.append(self)

    def free_duplicates(self) -> None:
        with self._lock:
            for duplicate in filter(None, (*self._duplicates, self._for_halos)):
                duplicate.Free()


_busy: set[Channel] = set()  # those that may have reductions under way
_closed: list[Channel] = []
_keys: list[int] = []
_registry = threading.RLock()


def _is_truncation(error: Exception) -> bool:
    from mpi4py import MPI

    return isinstance(error, MPI.Exception) and error.Get_error_class() == MPI.ERR_TRUNCATE


def _progress_all() -> None:
    for channel in _busy.copy():
        channel.progress()
        if not channel.queue:
            _busy.discard(channel)
            if channel.queue:  # started by another thread meanwhile
                _busy.add(channel)


class _Helper:
    """The thread that moves reductions on while the program is elsewhere, until none is left."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._may_run: bool | None = None
        self._has_work = False

    def watch(self, channel: Channel) -> None:
        _busy.add(channel)
        self._has_work = True
        if self._thread is None and self._may_run is not False:
            from mpi4py import MPI

            with _registry:
                self._may_run = MPI.Query_thread() == MPI.THREAD_MULTIPLE
                if self._may_run and self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="latred", daemon=True)
                    self._thread.start()

    def use(self, device: str) -> None:
        """This thread starts on GPU 0, where its first word to CUDA would make a context."""
        if device != devices.HOST and threading.current_thread() is self._thread:
            devices.select(device)

    def _run(self) -> None:
        while self._may_run:
            self._has_work = False
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            _progress_all()
            with _registry:
                self._thread = None  # first, so that a start that is missed here makes another
                if not (_busy or self._has_work):
                    return
                self._thread = threading.current_thread()

    def stop(self) -> None:
        with _registry:
            self._may_run, thread = False, self._thread
        if thread:
            thread.join()


_helper = _Helper()


def channel_of(name: str, comm: Any) -> Channel:
    """It lives as long as the communicator."""
    if not comm:
        raise freed(name)
    if (channel := comm.Get_attr(key := _key())) is None:
        if comm.Get_size() > MAX_RANKS:
            raise ValueError(f"{name}: {comm.Get_size()} ranks are past the limit of {MAX_RANKS}.")
        _free_closed()
        comm.Set_attr(key, channel := Channel(comm))
    found: Channel = channel
    return found


def _free_closed() -> None:
    with _registry:
        for channel in [channel for channel in _closed if not channel.queue]:
            _closed.remove(channel)
            channel.free_duplicates()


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

    with _registry:
        if not _keys:
            _keys.append(MPI.Comm.Create_keyval(delete_fn=lambda _, key, channel: channel.close()))
            ending.watch()
            ending.steps.append(_end)
    return _keys[0]


def _end(is_failing: bool) -> None:
    """Reductions that were dropped still end, since another rank may be waiting for them."""
    _helper.stop()
    for channel in () if is_failing else _busy.copy():
        channel.finish()
