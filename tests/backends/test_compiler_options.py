"""No option in CXX, and no default of a compiler's, changes a result."""

import ctypes
import importlib.util
import math
import shlex
import shutil
import sys

import numpy as np
import pytest
from children import run

from latred.backends.cpu import cxx

SOURCE = """extern "C" void compute(const double* x, double* y) {
  y[0] = (x[0] + x[1]) - x[0], y[1] = x[2] * x[2] - x[3], y[2] = x[4] / 10, y[3] = x[5] + 0.0;
  y[4] = x[6] != x[6], y[5] = x[1] * 0.1, y[6] = x[7] * 0.5;
  _Complex double z = {x[8], x[8]}, w = {x[9], x[9]};
  y[7] = __real__(z / w);
}"""
INPUTS = [1e16, 1, 1 + 2**-30, 1 + 2**-29, 3, -0.0, math.nan, 2**-1070, 2.0**1000, 2.0**999]
EXPECTED = [0, 0, 0.3, 0, 1, 0.1, 2**-1071, 2]

COMPILERS = {"GCC": "g++", "Clang": shlex.join([sys.executable, "-m", "ziglang", "cc"])}
REORDERING = "-fassociative-math -fno-signed-zeros -fno-trapping-math"
FOR_BOTH = ["-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffp-contract=fast"]
FOR_BOTH += [f"{REORDERING} -freciprocal-math -ffinite-math-only -fcx-limited-range -mdaz-ftz"]
OPTIONS = [(name, options) for name in COMPILERS for options in FOR_BOTH] + [
    ("GCC", "-mfpmath=387 -mpc32 -fsingle-precision-constant -fpack-struct -fshort-enums"),
    ("Clang", "-ffp-model=fast -fapprox-func -fno-honor-nans -ffp-eval-method=extended"),
]


def compiler(name):
    if not (shutil.which("g++") if name == "GCC" else importlib.util.find_spec("ziglang")):
        pytest.skip(f"needs {name}")
    return COMPILERS[name]


def wrapper(folder, line):
    (path := folder / "c++").write_text(f"#!/bin/sh\nexec {line}\n")
    path.chmod(0o700)
    return str(path)


def assert_is_strict():
    x, y = np.array(INPUTS), np.zeros(len(EXPECTED))
    cxx.load(SOURCE).compute(*(ctypes.c_void_p(array.ctypes.data) for array in (x, y)))
    assert y.tobytes() == np.array(EXPECTED).tobytes()
    assert (x * 1.0)[7:8].tobytes() == x[7:8].tobytes()  # the thread keeps its subnormals


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_options_in_cxx_change_no_result(monkeypatch, name, options):
    monkeypatch.setenv("CXX", f"{compiler(name)} {options}")
    assert_is_strict()


@pytest.mark.parametrize("name", COMPILERS)
@pytest.mark.parametrize("default", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations"])
def test_a_compilers_own_defaults_change_no_result(monkeypatch, tmp_path, name, default):
    monkeypatch.setenv("CXX", wrapper(tmp_path, f'{compiler(name)} {default} "$@"'))
    assert_is_strict()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        *((name, "-ffast-math", "fast math") for name in COMPILERS),
        ("GCC", "-fsingle-precision-constant", "rounds constants"),
        ("GCC", "-fpack-struct", "packs structures"),
        ("Clang", REORDERING, "reorders sums"),
        ("Clang", "-freciprocal-math", "reciprocals"),
        ("Clang", "-fno-signed-zeros", "sign of zero"),
        ("Clang", "-fno-honor-nans", "finite"),
    ],
)
def test_what_cannot_be_undone_is_refused(monkeypatch, tmp_path, name, options, cause):
    monkeypatch.setenv("CXX", wrapper(tmp_path, f'{compiler(name)} "$@" {options}'))
    with pytest.raises(ValueError, match=f"{cause}.*out of CXX"):
        cxx.load(SOURCE)


def test_a_sum_is_exact_under_fast_math():
    script = "import latred, numpy as np; print(latred.reduce(np.array([1e16, 1, -1e16, 1])))"
    assert run(script, CXX=f"{compiler('GCC')} -Ofast -ffp-contract=fast") == ["2.0"]
