import os
import sys
from pathlib import Path

import numpy as np
import pytest
from common import DEVICES, HAS_GPU
from hypothesis import settings
from threadpoolctl import threadpool_limits

from latred import workspace

# Tests run side by side, and OpenBLAS's idle threads spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1)

# Seeded, and with no deadline, since a first call compiles its kernel.
settings.register_profile("latred", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("latred")


def case_of(item):
    """A test's id, without its device."""
    words = item.callspec.id.split("-")
    if "device" in item.callspec.params:
        words.remove(item.callspec.params["device"])
    return "-".join(words)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(config, items):
    named, found = set(), set()
    for item in items:
        if sample := item.get_closest_marker("slow_except"):
            named |= {(item.originalname, case) for case in sample.args}
            found.add((item.originalname, case_of(item)))
            if case_of(item) not in sample.args:
                item.add_marker("slow")
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS and named - found:
        raise pytest.UsageError(f"slow_except names cases that do not exist: {named - found}")


@pytest.fixture(scope="session", autouse=True)
def _children_share_bytecode(tmp_path_factory):
    """Where none may be written beside the sources, each child would compile latred's again."""
    if sys.dont_write_bytecode:
        own = tmp_path_factory.getbasetemp()
        shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(shared / "bytecode"))


@pytest.fixture(autouse=True)
def _own_prepared_calls():
    """A full cache empties itself, so one that earlier tests had filled could do so at any call."""
    with workspace.scope():
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    """Runs the test on each kind of device."""
    return request.param


@pytest.fixture
def xp(device):
    """The device's array library."""
    return np if device == "cpu" else pytest.importorskip("cupy")


@pytest.fixture
def cupy():
    """CuPy, for a test that needs a GPU."""
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return pytest.importorskip("cupy")


@pytest.fixture
def gauge_data():
    """The folder with the real gauge files that docs/contributing.md lists."""
    folder = os.environ.get("LATRED_TEST_DATA")
    if not folder:
        pytest.skip("LATRED_TEST_DATA does not name the folder with the sample gauge fields")
    return Path(folder)


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch
