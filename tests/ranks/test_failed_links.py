"""NCCL's failures and exits, with mocks for the library and for a GPU that never gets done."""

from unittest.mock import MagicMock, Mock

import pytest

pytest.importorskip("cupy")
import cupy

from latred.backends.cuda import scratch
from latred.storage import devices, waiting

pytestmark = pytest.mark.filterwarnings("ignore:\\s*nccl library could not be loaded")


@pytest.fixture
def link(monkeypatch):
    """A group, and its communicator, which fails at the third look."""
    from latred.backends.cuda import collectives

    for name in ("nccl", "runtime", "devices", "get_current_stream", "_streams_of"):
        monkeypatch.setattr(collectives, name, MagicMock())
    for runtime in (collectives.runtime, cupy.cuda.runtime, scratch.runtime):
        for query in ("eventQuery", "streamQuery"):
            monkeypatch.setattr(runtime, query, lambda handle: waiting.NOT_READY)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", Mock())
    monkeypatch.setattr(waiting, "checks", [])
    comm = collectives.nccl.NcclCommunicator.return_value
    comm.check_async_error.side_effect = [None, None, RuntimeError("remote error")]
    return collectives.Group("cuda:0", None, 0, 2), comm


WAITS = {
    "an event": lambda group: scratch._Event.synchronize(Mock()),
    "a copy to the host": lambda group: devices.to_host(Mock()),
    "the exit": lambda group: group.end(is_failing=False),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_failed_link_ends_a_wait_and_all_later_calls(link, wait):
    group, comm = link
    for call in (lambda: WAITS[wait](group), group.take_turn, waiting.check):
        with pytest.raises(RuntimeError, match=r"NCCL has failed \(remote error\)"):
            call()
    comm.abort.assert_called_once()


def test_a_failing_exit_ends_the_messages_and_waits_for_none(link):
    group, comm = link
    group.end(is_failing=True)
    assert [name for name, *_ in comm.method_calls] == ["abort"]


def test_a_gpu_is_known_by_its_uuid(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    from latred.backends.cuda.collectives import gpu_identity

    identity, start = gpu_identity("cuda:0"), cupy.cuda.runtime.getDeviceProperties(0)["uuid"][:16]
    assert (len(identity), identity[: 2 * len(start)]) == (32, start.hex())
