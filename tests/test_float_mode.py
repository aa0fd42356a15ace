"""Another library may flush subnormals or round another way. No result may notice."""

import ctypes
import platform
from contextlib import contextmanager

import numpy as np
import pytest
from common import bits

import latred
from latred import Lattice, SpinorField, blas, block, qcd, solvers, timeslice

# The word of fenv_t that holds the modes, and their bits there: x86's MXCSR, and Arm's FPCR.
CONTROLS = {"x86_64": (7, 0x8040, 0x4000, 0x6000), "aarch64": (0, 1 << 24, 1 << 22, 3 << 22)}
pytestmark = pytest.mark.skipif(platform.machine() not in CONTROLS, reason="needs x86-64 or Arm")

WORD, FLUSH, UPWARD, TOWARD_ZERO = CONTROLS.get(platform.machine(), (0,) * 4)
MODES = {"flush": FLUSH, "upward": UPWARD, "toward zero": TOWARD_ZERO}
LATTICE = Lattice((2, 2, 2, 2))
TINY, TINY_SINGLE = np.full(4, 1e-310), np.full(4, 1e-40, np.float32)
THIRDS = np.full((2, 2, 2, 2, 1, 1), 1 / 3) * [1, 1e-40]


@contextmanager
def mode(name):
    libc, saved, changed = ctypes.CDLL(None), (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libc.fegetenv(saved), libc.fegetenv(changed)
    changed[WORD] |= MODES[name]
    libc.fesetenv(changed)
    try:
        yield
        libc.fegetenv(now := (ctypes.c_uint32 * 8)())
        assert now[WORD] & (FLUSH | TOWARD_ZERO) == MODES[name]  # the caller's is left as it was
    finally:
        libc.fesetenv(saved)


def updated(update, values):
    update(field := latred.as_field(values).copy())
    return field.data


def sliced():
    x = SpinorField.from_numpy(LATTICE, THIRDS, device="cpu")
    timeslice.ax(TINY_SINGLE[:2], x)
    return x.data


CALLS = {
    "a sum of subnormals": lambda: latred.reduce(TINY),
    "a sum that rounds": lambda: latred.reduce(np.full(4, 1e-30)),
    "init": lambda: latred.reduce(TINY, init=0.0),
    "a maximum in single": lambda: latred.reduce(TINY_SINGLE, "max"),
    "a constant": lambda: latred.transform_reduce(np.ones(1), lambda x: x * TINY[0]),
    "a single coefficient": lambda: updated(lambda x: blas.ax(TINY_SINGLE[0], x), np.ones(1)),
    "a batch's": lambda: updated(lambda x: blas.ax(TINY_SINGLE[:1], [x]), np.ones(1)),
    "a resident one": lambda: updated(
        lambda x: blas.ax(latred.as_field(TINY_SINGLE[:1]), x), np.ones(1)
    ),
    "one for each slice": sliced,
    "a matrix": lambda: updated(lambda x: block.rotate([x], [[1e-40]]), np.ones(1, np.float32)),
    "from_numpy": lambda: SpinorField.from_numpy(LATTICE, THIRDS, "single", "cpu").data,
    "plaquette": lambda: qcd.plaquette(qcd.weak_field(LATTICE, 1, "cpu")),
    "cg": lambda: solvers.cg(np.diag([1.0, 2, 3, 7]), TINY).x,
    "gcr": lambda: solvers.gcr(np.diag([1.0, 2, 3, 7]), np.ones(4)).x,
}


@pytest.mark.parametrize("name", CALLS)
def test_the_mode_changes_no_bit(name):
    found = []
    for other in MODES:  # first, so that the call is prepared under one of them
        with mode(other):
            found.append(CALLS[name]())
    expected = CALLS[name]()
    assert np.all(np.asarray(expected) != 0) or name == "one for each slice"
    assert list(map(bits, found)) == [bits(expected)] * len(MODES)


def test_the_right_values_and_the_public_guard():
    with mode("flush"):
        total, flushed = CALLS["init"](), TINY[0] + TINY[1]
        with latred.default_arithmetic():
            kept = TINY[0] + TINY[1]
    assert (total, flushed, kept) == (4 * TINY[0], 0, 2 * TINY[0])
