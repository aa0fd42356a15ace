import os
from pathlib import Path

import numpy as np
import pytest
from common import DEVICES, HAS_GPU
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Tests run side by side, and OpenBLAS's idle threads spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1)

# Seeded, and with no deadline, since a first call compiles its kernel.
settings.register_profile("latred", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("latred")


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
    """The folder with the real gauge files that the README lists."""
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
